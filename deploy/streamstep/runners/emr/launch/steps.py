"""Builds a run's EMR steps: their time limit, the commit of --overwrite, and the clean-up."""

import math
import shlex
from collections.abc import Sequence

from streamstep.model.job import Job
from streamstep.runners.emr.launch.locations import Locations
from streamstep.runners.emr.names import (
    CLEANUP_STEP,
    COMMIT_STEP,
    STREAMING,
    Json,
    append_run_id,
    format_job_tag,
)
from streamstep.runners.emr.options import EmrOptions
from streamstep.runners.overwrite import build_commit_script
from streamstep.runners.reruns import build_marker_command
from streamstep.runners.workflow import get_steps_directory

GRACE_SECONDS = 5 * 60  # YARN stops a running job first, which leaves better logs.
MAX_SECONDS = 2**31  # The watchdog's shell arithmetic wraps around.
COMMAND_RUNNER = "command-runner.jar"
_JOB_TAGS = "mapreduce.job.tags="
_TIMEOUT = ["timeout", "--verbose", "--signal=KILL"]
# Runs "$@", which starts with `timeout`. $0 is the run's job tag.
_STEP_WRAPPER = (
    # The directory remains unless the step succeeds, so that the run's later steps fail at once.
    'lock=${TMPDIR:-/tmp}/$0; mkdir "$lock" || { echo An earlier step failed. >&2; exit 1; }; '
    # EMR cancels a step with SIGTERM, which `timeout` forwards to the command's process group.
    '"$@" & client=$!; trap "kill $client" TERM INT; wait $client && exec rmdir "$lock"; code=$?; '
    # A Hadoop job outlives its client.
    'for id in $(timeout 60 yarn application -list -appTags "$0" | cut -f1 | grep application_); '
    "do timeout 60 yarn application -kill $id; done; exit $code"
)
Command = tuple[str, list[str]]  # a step's name and argv


def get_step_timeout(emr: EmrOptions) -> int:
    """Return the number of seconds after which a step is killed."""
    return math.ceil(min(emr.max_hours * 3600, MAX_SECONDS)) + GRACE_SECONDS


def get_fingerprint_uri(locations: Locations) -> str:
    """Return where a launch with --resume uploads the job's fingerprint, for the marker."""
    return f"{locations.uploads}/fingerprint"


def build_final_commands(job: Job, locations: Locations) -> list[Command]:
    """Return the commands that follow the Hadoop steps, since the launcher may be gone by then."""
    commands = []
    write_marker = build_marker_command(locations.output, get_fingerprint_uri(locations))
    scripts = [write_marker] if job.resume else []
    if job.overwrite:  # Run.output reads the last argument.
        scripts.append(build_commit_script(locations.output, job.output))
        commands.append((COMMIT_STEP, ["bash", "-c", " && ".join(scripts), job.output]))
        scripts = []
    if len(job.steps) > 1:
        scripts.append(f"aws s3 rm --recursive {shlex.quote(get_steps_directory(job.output))}/")
    if scripts:
        commands.append((CLEANUP_STEP, ["bash", "-c", " && ".join(scripts)]))
    return commands


def build_steps(emr: EmrOptions, run_id: str, commands: Sequence[Command]) -> list[Json]:
    """Return an EMR step for each command. It has a time limit, and needs the earlier steps."""
    tag = format_job_tag(run_id)
    wrapper = ["bash", "-c", _STEP_WRAPPER, tag, *_TIMEOUT, str(get_step_timeout(emr))]
    # CANCEL_AND_WAIT would also cancel other users' steps.
    action = "CONTINUE" if emr.keep_cluster or emr.cluster_id else "TERMINATE_CLUSTER"
    return [
        {
            "Name": append_run_id(name, run_id),
            "ActionOnFailure": "CONTINUE" if name == CLEANUP_STEP else action,
            "HadoopJarStep": {"Jar": COMMAND_RUNNER, "Args": wrapper + _add_job_tag(argv, tag)},
        }
        for name, argv in commands
    ]


def _add_job_tag(argv: list[str], tag: str) -> list[str]:
    tagged = [f"{value},{tag}" if value.startswith(_JOB_TAGS) else value for value in argv]
    if tagged == argv and argv[0] == STREAMING:
        tagged[1:1] = ["-D", _JOB_TAGS + tag]
    return tagged


def add_step_timeout(step: Json, emr: EmrOptions) -> Json:
    """Return a step of --extra with a time limit. The watchdog limits a step that runs a jar."""
    jar_step = step["HadoopJarStep"]
    if jar_step["Jar"] != COMMAND_RUNNER:
        return step
    argv = [*_TIMEOUT, str(get_step_timeout(emr)), *jar_step.get("Args", ())]
    return {**step, "HadoopJarStep": {**jar_step, "Args": argv}}
