"""The two kinds of node behind the rig: one follows a test's script, one runs real Hadoop."""

import io
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from pathlib import Path

from rig.fake_hadoop import is_count_step, run_count_step
from rig.hadoops import write_conf
from rig.server import RIG_KEY

S3A = "org.apache.hadoop.fs.s3a"
YARN_CLI = "org.apache.hadoop.yarn.client.cli"
COMMITTER = "mapred.output.committer.class="
BOUND_TO_RUNTIME = r"^sh streamstep-bin/run |(?<=^env PYTHONPATH=. )\S*/(?=python3 )"
SUCCESS_LOG = """2027-01-05 10:00:02,140 INFO mapreduce.Job (main): Running job: job_1_0001
2027-01-05 10:01:02,000 INFO mapreduce.Job (main): Counters: 2
\tMap-Reduce Framework
\t\tMap input records=1200
"""


def get_option(step, flag):
    arguments = step["HadoopJarStep"]["Args"]
    return arguments[arguments.index(flag) + 1]


def get_streaming_arguments(step):
    """What follows `hadoop-streaming`, which a shell wraps on a shared cluster. Else nothing."""
    words = step["HadoopJarStep"]["Args"]
    return words[words.index("hadoop-streaming") + 1 :] if "hadoop-streaming" in words else []


def relocate_script(script, directory):
    """Return the bootstrap `script`, with `directory` in place of the node's state directories."""
    return re.sub(rb"/mnt/var/lib/(info|hadoop/steps)", lambda _: bytes(directory), script)


def relocate_zip(data, home):
    """Return the zip file `data` with /opt/streamstep replaced by `home` in its members."""
    relocated = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(relocated, "w") as target:
        for member in source.infolist():
            target.writestr(member, source.read(member).replace(b"/opt/streamstep", home.encode()))
    return relocated.getvalue()


class ScriptedNode:
    """Runs nothing. Tests replace its methods to simulate what they need."""

    def start(self, cluster):
        pass

    def stop(self, cluster):
        pass

    def bootstrap(self, cluster, action):
        return 0, ""

    def run_step(self, cluster, step):
        cluster.write_logs({f"steps/{step['Id']}/syslog": SUCCESS_LOG})
        return 0

    def hold_steps(self, until=lambda: False):
        """Steps keep running until they are stopped, or until `until()`."""

        def run_step(cluster, step):
            while not cluster.should_stop(step) and not until():
                time.sleep(0.02)
            return ScriptedNode.run_step(self, cluster, step)

        self.run_step = run_step


class LocalRunnerNode(ScriptedNode):
    """Gives a step's arguments to the local runner: real output, with no Java."""

    def run_step(self, cluster, step):
        arguments, code = get_streaming_arguments(step), 0
        if is_count_step(arguments):
            code = run_count_step(cluster.rig.server, arguments)
        elif arguments:
            # The local runner chooses the interpreter and commits the output itself.
            arguments = [re.sub(BOUND_TO_RUNTIME, "", argument) for argument in arguments]
            index = next(n for n, text in enumerate(arguments) if text.startswith(COMMITTER))
            del arguments[index - 1 : index + 1]
            code = self._run_locally(cluster.rig.server, arguments)
        return code or super().run_step(cluster, step)

    def _run_locally(self, server, arguments):
        """The output goes through a directory, because the launcher has claimed the one on S3."""
        index = arguments.index("-output") + 1
        with tempfile.TemporaryDirectory() as directory:
            output, arguments[index] = arguments[index].rstrip("/"), f"{directory}/out"
            command = [sys.executable, "-m", "streamstep", "--runner", "local", *arguments]
            code = subprocess.call(command, env={**os.environ, "AWS_ACCESS_KEY_ID": RIG_KEY})
            for path in sorted(Path(directory).glob("out/*"), reverse=True):  # _SUCCESS is last.
                server.put(f"{output}/{path.name}", path.read_bytes())
        return code


class HadoopNode(ScriptedNode):
    """Runs the bootstrap actions and steps that the launcher sent, with S3A against moto."""

    def __init__(self, server, hadoop, python_directory, directory):
        self.server, self.hadoop, self.directory = server, hadoop, directory
        self._process_groups = []
        self._python_directory = python_directory
        (directory / "bin").mkdir(parents=True)
        (directory / "instance.json").write_text('{"isMaster": true}')
        programs = {
            "sudo": 'exec "$@"',
            "dnf": f'echo "$@" >> {directory}/dnf.log',
            "shutdown": f"touch {directory}/shutdown",
            "hadoop": f'exec {hadoop.program} "$@"',
            "hadoop-streaming": f'exec {hadoop.program} jar {hadoop.streaming_jar} "$@"',
            "yarn": f"""case $1 in
                node) exec hadoop {YARN_CLI}.NodeCLI "${{@:2}}" ;;
                *) exec hadoop {YARN_CLI}.ApplicationCLI "$@" ;;
            esac""",
        }
        if not hadoop.is_yarn:
            programs["yarn"] = "exit 1"
        for name, line in programs.items():
            (directory / "bin" / name).write_text(f"#!/bin/bash\n{line}\n")
            (directory / "bin" / name).chmod(0o755)
        (directory / "bin/aws").symlink_to(Path(sys.executable).with_name("aws"))
        s3a = {
            "fs.s3.impl": f"{S3A}.S3AFileSystem",
            "fs.AbstractFileSystem.s3.impl": f"{S3A}.S3A",
            "fs.s3a.endpoint": server.url,
            "fs.s3a.endpoint.region": "us-east-1",
            "fs.s3a.path.style.access": "true",
            "fs.s3a.aws.credentials.provider": f"{S3A}.SimpleAWSCredentialsProvider",
            "fs.s3a.access.key": RIG_KEY,
            "fs.s3a.secret.key": "secret",
            "fs.s3a.input.stream.type": "classic",
        }
        self._settings = {**hadoop.settings, **s3a, "hadoop.tmp.dir": directory / "tmp"}

    def _build_env(self):
        directories = [self.directory / "bin", self._python_directory]
        env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        env |= {
            "PATH": os.pathsep.join([*map(str, directories), os.environ["PATH"]]),
            "STREAMSTEP_HOME": str(self.directory / "opt"),
            "XDG_CACHE_HOME": str(
                self.directory / "cache"
            ),  # The launcher's kernel is not on a node.
            "AWS_ACCESS_KEY_ID": RIG_KEY,
            "HADOOP_CONF_DIR": str(self.directory / "conf"),
        }
        return env | {"PIP_NO_INDEX": "1"}  # A node needs no package index.

    def start(self, cluster):
        write_conf(self.directory / "conf", self._settings)
        self.hadoop.configure(cluster.request.get("Configurations", ()))

    def stop(self, cluster):
        """End what the bootstrap actions left running."""
        while self._process_groups:
            with suppress(ProcessLookupError):
                os.killpg(self._process_groups.pop(), signal.SIGKILL)

    def bootstrap(self, cluster, action):
        script = self.directory / "bootstrap-action"
        script.unlink(missing_ok=True)
        source = self.server.get(action["Path"])
        script.write_bytes(relocate_script(source, self.directory))
        script.chmod(0o755)
        process = subprocess.Popen(
            ["sh", "-c", '"$0" "$@"', script, *action["Args"]],
            env=self._build_env(),
            cwd=self.directory,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        stderr = process.communicate()[1]
        if action["Path"].endswith("watchdog.sh"):
            self._process_groups.append(process.pid)
        return process.returncode, stderr

    def run_step(self, cluster, step):
        home = str(self.directory / "opt")
        command = [word.replace("/opt/streamstep", home) for word in step["HadoopJarStep"]["Args"]]
        for uri in re.findall(r"s3://[^,#]*/streamstep-bin\.zip", ",".join(command)):
            self.server.put(uri, relocate_zip(self.server.get(uri), home))
        work, log = self.directory / step["Id"], self.directory / f"{step['Id']}.log"
        work.mkdir()
        with log.open("w") as file:
            process = subprocess.Popen(
                command, env=self._build_env(), cwd=work, stdout=file, stderr=file
            )
        while process.poll() is None and not cluster.should_stop(step):
            time.sleep(0.05)
        process.terminate()  # as EMR cancels a step
        code, text = process.wait(), log.read_text(errors="replace")
        shutil.rmtree(work)
        cluster.write_logs({f"steps/{step['Id']}/syslog": text})
        cluster.write_logs(self.hadoop.container_logs(text) if code else {})
        return code
