"""No step outlives --max-hours, and no idle cluster runs without end."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from rig.nodes import relocate_script
from streamstep import Emr
from streamstep.runners.emr.launch import steps
from streamstep.runners.emr.names import format_job_tag
from streamstep.storage import bundle
from support import launch_on_emr, wait_until, write_file

RUN_ID = "0a1b2c3d"
STREAMING = ["hadoop-streaming", "-input", "s3://jobs/in"]
CAT_JOB = ["--mapper", "cat", "--skip-checks"]


class PrimaryNode:
    """Runs the real step wrapper and watchdog, with stubs for Hadoop, YARN and sudo."""

    def __init__(self, directory):
        self.directory, self._processes = directory, []
        programs = {
            "hadoop-streaming": "trap '' TERM; (cd /; exec sleep 100) & echo $! > child; wait",
            "sudo": f'echo "$@" > {directory}/sudo.log',  # It runs nothing.
            "yarn": f'echo "$@" >> {directory}/yarn.log; cat {directory}/applications',
        }
        for name, line in programs.items():
            write_file(directory / "bin" / name, f"#!/bin/sh\n{line}\n").chmod(0o755)
        write_file(directory / "instance.json", '{"isMaster": true}')
        write_file(directory / "yarn.log", "")
        path = f"{directory}/bin:{os.environ['PATH']}"
        self._env = {**os.environ, "PATH": path, "TMPDIR": str(directory)}

    def set_application(self, state, final_state):
        line = (
            f"application_1_0001\tjob\tSPARK\tme\tdefault\t  {state}\t  {final_state}\t10%\tN/A\n"
        )
        write_file(self.directory / "applications", line)

    def start(self, name, argv, **options):
        (cwd := self.directory / name).mkdir(exist_ok=True)
        process = subprocess.Popen(argv, env=self._env, cwd=cwd, start_new_session=True, **options)
        self._processes.append(process)
        return process

    def start_step(self, name, argv, seconds=100):
        (step,) = steps.build_steps(Emr(max_hours=seconds / 3600), RUN_ID, [(name, argv)])
        return self.start(name, step["HadoopJarStep"]["Args"], stderr=subprocess.PIPE, text=True)

    def start_watchdog(self, step_seconds):
        source = bundle.BOOTSTRAP.with_name("watchdog.sh").read_bytes()
        script = write_file(self.directory / "watchdog.sh", relocate_script(source, self.directory))
        arguments = ["1200", "s3://jobs/report", str(step_seconds), "1"]
        assert self.start("bootstrap", ["bash", script, *arguments]).wait() == 0

    def has_shut_down(self):
        log = self.directory / "sudo.log"
        return log.exists() and log.read_text() == "shutdown -h now\n"

    def close(self):
        for process in self._processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


@pytest.fixture(autouse=True)
def no_grace_period(monkeypatch):
    monkeypatch.setattr(steps, "GRACE_SECONDS", 0)


@pytest.fixture
def node(tmp_path):
    primary = PrimaryNode(tmp_path.resolve())
    yield primary
    primary.close()


def is_running(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())  # A zombie's is empty.
    return False


def test_step_timeout_kills_processes_and_job_and_fails_later_steps(node):
    node.set_application("RUNNING", "UNDEFINED")
    assert node.start_step("s-0", ["true"]).wait(30) == 0
    started = time.monotonic()
    assert node.start_step("s-1", STREAMING, seconds=1).wait(30) == 128 + signal.SIGKILL

    assert time.monotonic() - started >= 1
    wait_until(lambda: not is_running(int((node.directory / "s-1/child").read_text())), 10)
    assert (node.directory / "yarn.log").read_text().splitlines() == [
        f"application -list -appTags {format_job_tag(RUN_ID)}",
        "application -kill application_1_0001",
    ]
    assert node.start_step("s-2", ["true"]).wait(30) == 1


def test_cancelled_step_ends_its_command_and_kills_its_job(node):
    node.set_application("RUNNING", "UNDEFINED")
    step = node.start_step("s-1", ["sh", "-c", "echo $$ > pid; exec sleep 100"])
    pid_file = node.directory / "s-1/pid"
    wait_until(lambda: pid_file.exists() and pid_file.read_text())
    step.terminate()

    assert step.wait(30) == 128 + signal.SIGTERM
    wait_until(lambda: not is_running(int(pid_file.read_text())), 10)
    assert "application -kill" in (node.directory / "yarn.log").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("activity", ["installation", "application", "step"])
def test_watchdog_shuts_down_cluster_only_once_it_is_idle(node, activity):
    if activity == "application":
        node.set_application("RUNNING", "UNDEFINED")
    elif activity == "step":
        node.set_application("FINISHED", "SUCCEEDED")
    process = node.start("s-1" if activity == "step" else "shell", ["sleep", "100"])
    node.start_watchdog(step_seconds=100)
    time.sleep(5)
    assert not node.has_shut_down()

    if activity == "step":
        process.kill()
    node.set_application("FINISHED", "SUCCEEDED")
    wait_until(node.has_shut_down, 30)


def test_watchdog_shuts_down_cluster_whose_step_hangs_outside_yarn(node):
    node.set_application("FINISHED", "SUCCEEDED")
    node.start("s-1", ["sleep", "100"])
    node.start_watchdog(step_seconds=1)
    wait_until(node.has_shut_down, 30)


def test_step_timeout_fits_shell_arithmetic():
    assert steps.get_step_timeout(Emr(max_hours=1e30)) < 2**62


def test_request_limits_steps_of_extra_and_idle_time(aws):
    extra_steps = [
        {"Name": "command", "HadoopJarStep": {"Jar": "command-runner.jar", "Args": ["export"]}},
        {"Name": "jar", "HadoopJarStep": {"Jar": "s3://jobs/a.jar", "Args": ["export"]}},
    ]
    extra = json.dumps({"Steps": extra_steps})
    completed = launch_on_emr("--dry-run", *CAT_JOB, "--keep-cluster", "--extra", extra)
    request = json.loads(completed.stdout)

    assert [step["HadoopJarStep"]["Args"] for step in request["Steps"][1:]] == [
        ["timeout", "--verbose", "--signal=KILL", "86400", "export"],
        ["export"],
    ]
    assert request["BootstrapActions"][0]["ScriptBootstrapAction"]["Args"][2:] == ["86400", "2400"]
    assert "24 hours for each of 3 steps" in completed.stderr


def test_timeout_after_successful_job_suggests_resume(aws):
    def run_step(cluster, step):
        log = "Running job: job_1_0001\nJob job_1_0001 completed successfully\n"
        stderr = "timeout: sending signal KILL to command 'hadoop-streaming'\n"
        cluster.write_logs(
            {f"steps/{step['Id']}/syslog": log, f"steps/{step['Id']}/stderr": stderr}
        )
        return 137

    aws.emr.node.run_step = run_step
    error = launch_on_emr(*CAT_JOB, code=1).error
    assert error.code == "time_limit"
    assert "--resume" in error.fix


def test_step_that_hangs_before_its_job_terminates_cluster(real_emr):
    # Hadoop's client blocks on opening a settings file that is a pipe with no writer.
    os.mkfifo("settings.xml")
    client = real_emr.emr.node.directory / "bin/hadoop-streaming"
    client.write_text(client.read_text().replace('"$@"', f'-conf {os.getcwd()}/settings.xml "$@"'))

    assert launch_on_emr(*CAT_JOB, "--max-hours", 0.001, code=1).error.code == "time_limit"
    assert real_emr.emr.only_cluster.state == "TERMINATED_WITH_ERRORS"
    assert not real_emr.sent("TerminateJobFlows")


@pytest.mark.slow
def test_step_of_extra_that_hangs_is_killed_with_warning(real_emr):
    write_file(real_emr.emr.node.directory / "bin/hadoop-streaming", "#!/bin/sh\n")
    hang = {"Jar": "command-runner.jar", "Args": ["sleep", "100"]}
    step = {"Name": "export", "ActionOnFailure": "CONTINUE", "HadoopJarStep": hang}
    extra = json.dumps({"Steps": [step]})

    assert "'export'" in launch_on_emr(*CAT_JOB, "--extra", extra, "--max-hours", 0.0005).stderr
    assert real_emr.emr.only_cluster.steps[-1]["Status"]["State"] == "FAILED"
    assert real_emr.emr.only_cluster.state == "TERMINATED"
