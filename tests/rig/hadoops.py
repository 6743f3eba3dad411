"""The Hadoop of `make hadoop`: its local job runner, or a YARN and HDFS mini cluster."""

import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]
HOME, TOOLS = ROOT / ".hadoop", ROOT / ".tools"
HOME_FOR_JAVA_25 = TOOLS / "hadoop3.5"


def write_conf(directory, settings, name="core-site.xml"):
    directory.mkdir(exist_ok=True)
    shutil.copy(HOME / "conf/log4j.properties", directory)
    root = ElementTree.Element("configuration")
    for key, value in settings.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = key
        ElementTree.SubElement(entry, "value").text = str(value)
    # A *-default.xml would override core-site.xml, so each of its partners gets a copy.
    for site in (name, "mapred-site.xml", "yarn-site.xml", "hdfs-site.xml"):
        ElementTree.ElementTree(root).write(directory / site)
        if name != "core-site.xml":
            break


class LocalHadoop:
    is_yarn = False
    program = HOME / "bin/hadoop"

    def __init__(self, directory):
        self.directory = directory
        self.streaming_jar = next(HOME.rglob("hadoop-streaming-*.jar"))
        self.settings = {
            "hadoop.tmp.dir": directory / "tmp",
            "mapreduce.jobtracker.staging.root.dir": directory / "staging",
            "io.compression.codecs": "io.airlift.compress.zstd.ZstdCodec",
            "mapreduce.client.progressmonitor.pollinterval": 100,
            "mapreduce.client.completion.pollinterval": 100,
        }
        write_conf(directory / "conf", self.settings)

    @property
    def env(self):
        return {
            "HADOOP_HOME": str(HOME),
            "HADOOP_CONF_DIR": str(self.directory / "conf"),
            "HADOOP_OPTS": "-XX:TieredStopAtLevel=1",  # These jobs end before the JIT would pay.
        }

    def run(self, *arguments, cwd=None):
        env = {**os.environ, **self.env}
        command = [self.program, *arguments]
        return subprocess.run(command, env=env, cwd=cwd, capture_output=True, errors="replace")

    def configure(self, configurations):
        pass

    def container_logs(self, step_log):
        return {}


class MiniCluster(LocalHadoop):
    is_yarn = True

    def __init__(self, directory, python_directory, aws_variables):
        super().__init__(directory)
        checks = os.environ["STREAMSTEP_BOUNDS_CHECKS"]
        task_env = f"PATH={python_directory}:{os.defpath},STREAMSTEP_BOUNDS_CHECKS={checks}"
        task_env += f",HADOOP_HOME={HOME},HADOOP_CONF_DIR={directory}/conf"
        quick_java = "-XX:TieredStopAtLevel=1 --add-opens=java.base/java.lang=ALL-UNNAMED"
        self.settings |= {
            "fs.defaultFS": "hdfs://localhost:8020",
            "mapreduce.framework.name": "yarn",
            "mapreduce.jobhistory.address": "localhost:10020",
            "yarn.resourcemanager.hostname": "localhost",
            "yarn.is.minicluster": "true",
            "yarn.minicluster.fixed.ports": "true",
            "yarn.log-aggregation-enable": "true",
            "yarn.nodemanager.remote-app-log-dir": "/logs",
            "yarn.nodemanager.delete.debug-delay-sec": 3600,
            "yarn.nodemanager.disk-health-checker.enable": "false",
            "yarn.minicluster.control-resource-monitoring": "true",
            "mapreduce.minicluster.control-resource-monitoring": "true",
            "yarn.minicluster.yarn.nodemanager.resource.memory-mb": 8192,
            "yarn.nodemanager.resource.memory.enforced": "false",  # by polling, not by cgroups
            "yarn.nodemanager.vmem-check-enabled": "false",
            "yarn.nodemanager.resource-monitor.interval-ms": 500,
            "yarn.resourcemanager.application-timeouts.monitor.interval-ms": 500,
            "yarn.app.mapreduce.am.admin-command-opts": quick_java,
            "yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms": 200,
            "yarn.nodemanager.admin-env": ",".join(
                f"{name}={value}" for name, value in aws_variables.items()
            ),
            "mapreduce.admin.user.env": task_env,
            "mapreduce.admin.map.child.java.opts": quick_java,
            "mapreduce.admin.reduce.child.java.opts": quick_java,
            "mapreduce.task.timeout.check-interval-ms": 1000,
        }
        write_conf(directory / "conf", self.settings)
        self.configure(())
        manager, log = (
            "org.apache.hadoop.mapreduce.MiniHadoopClusterManager",
            directory / "cluster.log",
        )
        env = {**os.environ, **self.env}
        env["JAVA_HOME"] = str(Path(shutil.which("java")).resolve().parents[1])
        # The network is ours alone, so the usual ports are free.
        ports = ["-nnport", "8020", "-rmport", "8032", "-jhsport", "10020"]
        with log.open("w") as file:
            self._process = subprocess.Popen(
                [self.program, manager, "-format", *ports],
                env=env,
                cwd=directory,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        while "Started MiniMRCluster" not in log.read_text():
            assert self._process.poll() is None, log.read_text()[-3000:]
            time.sleep(0.5)

    def configure(self, configurations):
        """Apply a request's capacity-scheduler settings, as EMR would."""
        prefix = "yarn.scheduler.capacity"
        queues = {f"{prefix}.root.queues": "default", f"{prefix}.root.default.capacity": 100}
        queues[f"{prefix}.maximum-am-resource-percent"] = 1
        for entry in configurations:
            if entry["Classification"] == "capacity-scheduler":
                queues |= entry["Properties"]
        write_conf(self.directory / "conf", queues, "capacity-scheduler.xml")
        if hasattr(self, "_process"):
            process = self.run("org.apache.hadoop.yarn.client.cli.RMAdminCLI", "-refreshQueues")
            assert process.returncode == 0, process.stderr

    def container_logs(self, step_log):
        application = re.search(r"Submitted application (\w+)", step_log)
        time.sleep(3)  # The application master writes its last lines after the client has ended.
        logs = (
            self.directory.glob(f"target/**/*logDir*/{application[1]}/*/*") if application else ()
        )
        return {
            "/".join(["containers", *p.parts[-3:]]): p.read_text(errors="replace") for p in logs
        }

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
