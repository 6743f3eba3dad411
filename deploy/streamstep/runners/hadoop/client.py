"""Runs Hadoop's client for one step, follows its log, and explains a failure."""

import locale
import os
import re
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from streamstep.model.errors import JobFailed
from streamstep.model.job import Counters
from streamstep.runners.process_group import kill_group, start_process_group
from streamstep.runners.workflow import StepRun
from streamstep.storage.context import Context
from streamstep.streaming import client_log, diagnosis

KILL_TIMEOUT_SECONDS = 120
# The job's id, its progress and its counters are only logged at INFO.
_LOG4J = """log4j.rootLogger=INFO,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{ISO8601} %p %c (%t): %m%n
"""


def get_overridden_locale() -> str | None:
    """Return this process's locale if it is not UTF-8, in which Java would corrupt arguments."""
    return None if locale.getencoding().upper() == "UTF-8" else locale.setlocale(locale.LC_CTYPE)


def _build_environment(directory: Path) -> dict[str, str]:
    """Return variables that make the client log at INFO and keep its files in `directory`."""
    properties = directory / "log4j.properties"
    properties.write_text(_LOG4J)
    # A killed client leaves its unpacked jar in java.io.tmpdir. Hadoop splits options at spaces.
    temporary_directory = "." if " " in str(directory) else directory
    options = f"-Dlog4j.configuration={properties.as_uri()} -Djava.io.tmpdir={temporary_directory}"
    variables = {**os.environ, "HADOOP_ROOT_LOGGER": "INFO,console"}
    for name in ("HADOOP_OPTS", "HADOOP_CLIENT_OPTS"):  # hadoop-env.sh may replace either one.
        variables[name] = f"{os.environ.get(name, '')} {options}".strip()
    return {**variables, "LC_ALL": "C.UTF-8"} if get_overridden_locale() else variables


def run_step(
    command: list[str], run: StepRun, scratch: Path, label: str, context: Context
) -> Counters:
    """Run the client `command`, report its progress under `label`, and return its counters."""
    lines: list[str] = []
    splits_line = ""
    # A client that outlived us could write into the directories of the next run.
    with start_process_group(
        command,
        cwd=tempfile.mkdtemp(dir=scratch),  # In local mode, Hadoop links shipped files into it.
        env=_build_environment(Path(tempfile.mkdtemp(dir=scratch))),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as client:
        assert client.stdout
        try:
            for line in client.stdout:
                lines.append(line)
                splits_line = line if "number of splits:" in line else splits_line
                for phase, fraction in client_log.parse_progress(
                    splits_line + line, command
                ).items():
                    context.listener.progress(label + phase, fraction)
            client.wait()
        except BaseException:
            _kill_job(client, "".join(lines), context)
            raise
    log = "".join(lines)
    if client.returncode:
        raise _build_error(log, run, context)
    return client_log.parse_counters(log)


def _kill_job(client: subprocess.Popen[str], log: str, context: Context) -> None:
    kill_group(client)
    job_id = client_log.parse_job_id(log + (client.stdout.read() if client.stdout else ""))
    if job_id and not job_id.startswith("job_local"):
        command = [context.hadoop.find_program("mapred"), "job", "-kill", job_id]
        try:
            subprocess.run(command, capture_output=True, timeout=KILL_TIMEOUT_SECONDS, check=True)
            context.listener.note(f"Killed {job_id}.")
        except OSError, subprocess.SubprocessError:
            context.listener.warn(f"{job_id} may still be running. Run: {' '.join(command)}")


def _build_error(log: str, run: StepRun, context: Context) -> JobFailed:
    containers: dict[str, str] = {}
    log_hint = ""
    if application := client_log.parse_application_id(log):
        log_hint = f"Logs: yarn logs -applicationId {application}"
        containers = _fetch_container_logs(application, context)
    result = diagnosis.diagnose_step(log, list(containers), containers.__getitem__)
    failure = result.to_error(run.number, run.replay_input)
    return failure.replace(fix=f"{failure.fix}\n{log_hint}".strip())


def _fetch_container_logs(application: str, context: Context) -> dict[str, str]:
    """YARN aggregates a job's logs some seconds after it ends, if log aggregation is on."""
    command = [context.hadoop.find_program("yarn"), "logs", "-applicationId", application]
    command += ["-log_files", "stderr", "syslog", "-size", "-200000"]
    context.listener.note("The job failed. Fetching its logs.")
    logs: dict[str, str] = {}
    for delay in (2, 6, 12):
        time.sleep(delay)
        with suppress(OSError):
            process = subprocess.run(command, capture_output=True, errors="replace")
            sections = re.findall(
                r"(?ms)^Container: (container_\w+) .*?^LogContents:\n(.*?)^End of LogType",
                process.stdout,
            )
            logs = {name: "".join(t for n, t in sections if n == name) for name, _ in sections}
            if len(logs) > 1 and "LogAggregationType: LOCAL" not in process.stdout:
                break
    return logs
