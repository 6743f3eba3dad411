"""Runs a failed task's input again on this machine, and writes no output."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from streamstep.model.errors import JobFailed, Refused
from streamstep.model.job import Job
from streamstep.model.replay import OPTION, Replay
from streamstep.runners.local.bad_record import format_record
from streamstep.runners.local.failures import explain_failure
from streamstep.runners.local.options import LocalOptions
from streamstep.runners.local.process import ProgramFailed
from streamstep.runners.local.scheduler import Attempt, Scheduler
from streamstep.runners.local.streaming_step import prepare_steps, run_maps, run_step
from streamstep.runners.local.task_logs import TaskLogs
from streamstep.runners.local.task_packages import install_task_packages
from streamstep.runners.local.tasks import PreparedStep, StreamingTask
from streamstep.runners.machine import count_usable_cores, load_kernel
from streamstep.storage import Entry, normalize_uri
from streamstep.storage.context import Context
from streamstep.storage.inputs import find_inputs
from streamstep.storage.splits import Split
from streamstep.streaming.lines import split_lines

MAX_PREVIEW_LINES = 10
_ONE_ATTEMPT = {"mapreduce.map.maxattempts": "1", "mapreduce.reduce.maxattempts": "1"}


def replay(job: Job, task: str, context: Context) -> None:
    """Run the input that `task`, the value of --replay, names. A failure raises JobFailed."""
    if not (request := Replay.parse(task)):
        raise Refused(
            f"{OPTION} cannot be {task!r}.",
            "Write map:FILE:LINE, map:FILE:START+LENGTH or reduce. "
            "For a later step, start with its number: 2:map:FILE:LINE.",
            code="invalid_replay",
        )
    step = job.steps[request.step - 1] if request.step <= len(job.steps) else None
    if not step or (request.line and not step.is_command_step):
        raise Refused(
            f"The job has no step {request.step} that reads such input.",
            f"Use {OPTION} with the command whose failure offered it.",
            code="invalid_replay",
        )
    logs = TaskLogs()
    load_kernel(context.listener)
    with tempfile.TemporaryDirectory(prefix="streamstep-") as name:
        scratch = Path(name)
        (parts := scratch / "parts").mkdir()
        once = replace(step, settings={**step.settings, **_ONE_ATTEMPT})
        scheduler = Scheduler(
            once,
            count_usable_cores(),
            None,
            scratch / "attempts",
            "",
            context,
            logs,
            request.step,
            install_task_packages(job, scratch, context),
        )
        files = _list_step_input(job, request, context) if request.phase == "reduce" else []
        splits = [
            Split(_stat_file(uri, context), *rest) for uri, *rest in request.ranges if not files
        ]
        prepared = prepare_steps(job, LocalOptions(), scratch, logs, context, [request.step]).get(
            request.step
        )
        try:
            if not prepared:
                assert step.plan.planner
                once = replace(once, reducers=0) if splits else once
                step.plan.planner.run_locally(once, files, parts, scheduler, splits)
            elif files:
                run_step(prepared, files, parts, scheduler)
            elif request.line:
                _replay_line(prepared, *request.line, scratch / "line", scheduler)
            else:
                run_maps(prepared, [splits], scheduler)
        except OSError as error:
            raise explain_failure(error, "The replay", []) from error
        except JobFailed as failure:
            # The error shows the end of stderr. Debugging prints may come before that.
            lines = (
                line for line in logs.format_text().splitlines() if not line.startswith("==> ")
            )
            if any(line not in failure.cause for line in lines):
                context.listener.note(logs.format_text())
            raise failure.replace(replay=None) from None
    if logs.format_text():
        context.listener.note(logs.format_text())
    context.listener.note(f"No failure this time. Run the job again without {OPTION}.")


def _stat_file(uri: str, context: Context) -> Entry:
    file = context.get_store(uri).stat(normalize_uri(uri))
    if not file or file.is_directory:
        raise Refused(
            f"{OPTION} names {uri}, and there is no such file.",
            "Check its path.",
            code="invalid_replay",
        )
    return file


def _list_step_input(job: Job, request: Replay, context: Context) -> Sequence[Entry]:
    if request.step > 1 and not request.source:
        raise Refused(
            f"{OPTION} needs the input of step {request.step}.",
            f"Write {request.step}:reduce:INPUT.",
            code="invalid_replay",
        )
    named = [request.source] if request.source else job.inputs
    return find_inputs(named, job.steps[request.step - 1], context).files


def _replay_line(
    prepared: PreparedStep, uri: str, number: int, directory: Path, scheduler: Scheduler
) -> None:
    context = prepared.context
    task = StreamingTask(
        prepared, "map", Attempt(0, 0, directory, lambda _: None), scheduler.cancelled
    )
    task.splits = [Split.from_file(_stat_file(uri, context))]
    remaining = number - 1
    for lines in split_lines(task.read_input()):
        if remaining < len(lines):
            break
        remaining -= len(lines)
    else:
        raise Refused(
            f"{uri} has no line {number:,}.", f"Check the value of {OPTION}.", code="invalid_replay"
        )
    line = lines[remaining]
    context.listener.note(f"Line {number:,} of {uri}:\n    {format_record(line[:-1])}")
    printed: list[bytes] = []
    try:
        for block in task.run_program("mapper", prepared.semantics.mapper or "cat", [line]):
            printed += block.splitlines()[: MAX_PREVIEW_LINES - len(printed)]
    except ProgramFailed as failure:
        raise explain_failure(failure, "The replay", []) from None
    output = "".join(f"\n    {format_record(line)}" for line in printed)
    context.listener.note(f"The mapper printed:{output or ' nothing'}")
