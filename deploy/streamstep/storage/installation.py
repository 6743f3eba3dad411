"""Finds the user's own Hadoop."""

import glob
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from streamstep.model.errors import Refused

_JAR_DIRECTORIES = (
    "{home}/share/hadoop/tools/lib",
    "{home}/libexec/share/hadoop/tools/lib",
    "{home}/../hadoop-mapreduce",
    "{home}",
    "/usr/lib/hadoop-mapreduce",
    "/usr/lib/hadoop",
    "/opt/cloudera/parcels/CDH/lib/hadoop-mapreduce",
)


@dataclass(frozen=True)
class Installation:
    """A Hadoop installation on this machine."""

    home: Path

    @classmethod
    def find(cls) -> Installation:
        """Return the installation that HADOOP_HOME or PATH names, or raise Refused."""
        # A task on YARN may have only HADOOP_COMMON_HOME. EMR has /usr/bin/hadoop.
        homes = filter(None, map(os.environ.get, ("HADOOP_HOME", "HADOOP_COMMON_HOME")))
        directories = [*(f"{home}/bin" for home in homes), *os.get_exec_path(), "/usr/bin"]
        hadoop = shutil.which("hadoop", path=os.pathsep.join(directories))
        if not hadoop:
            raise Refused(
                "There is no `hadoop` command on this machine.",
                "Set HADOOP_HOME, or put Hadoop's bin directory on PATH.",
                code="hadoop_not_found",
            )
        return cls(Path(hadoop).resolve().parent.parent)

    def find_program(self, name: str) -> str:
        """Return the path of `name`, which is hadoop, mapred or yarn."""
        return shutil.which(name, path=self.home / "bin") or name

    def find_streaming_jar(self) -> str:
        """Return HADOOP_STREAMING_JAR, or the installation's own jar, or raise Refused."""
        if jar := os.environ.get("HADOOP_STREAMING_JAR"):
            return os.path.abspath(jar)
        for directory in _JAR_DIRECTORIES:
            pattern = directory.format(home=glob.escape(str(self.home))) + "/hadoop-streaming*.jar"
            if jars := sorted(glob.glob(pattern), key=len):
                return jars[0]
        raise Refused(
            f"There is no hadoop-streaming jar under {self.home}.",
            "Set HADOOP_STREAMING_JAR to its path.",
            code="streaming_jar_not_found",
        )
