"""Prepares and runs one step whose mapper and reducer are programs."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
lazy import getpass

from streamstep.model import settings
from streamstep.model.errors import JobFailed
from streamstep.model.job import Counters, Job, Step, add_counters
from streamstep.model.listener import Silent
from streamstep.runners import shipping
from streamstep.runners.local.environment import build_task_variables
from streamstep.runners.local.failures import ProgramCrashed, explain_failure
from streamstep.runners.local.options import LocalOptions
from streamstep.runners.local.programs import check_program
from streamstep.runners.local.scheduler import Attempt, Scheduler
from streamstep.runners.local.semantics import interpret_step
from streamstep.runners.local.splits import plan_map_tasks
from streamstep.runners.local.task_logs import TaskLogs
from streamstep.runners.local.tasks import PreparedStep, StreamingTask, to_hadoop_uri
from streamstep.runners.machine import load_kernel
from streamstep.runners.runtime import launcher
from streamstep.storage import Entry
from streamstep.storage.context import Context
from streamstep.storage.splits import Split
from streamstep_kernel.sorting import Run
lazy from streamstep.runners.local.bad_record import find_bad_record

MAX_COUNTERS = 120
DEFAULT_SORT_MB = 128


def prepare_steps(
    job: Job,
    local: LocalOptions,
    scratch: Path,
    logs: TaskLogs,
    context: Context,
    only: Sequence[int] = (),
) -> dict[int, PreparedStep]:
    """Gather and check the files of each step that runs programs, by its number from 1."""
    shipped = {
        number: shipping.gather_files(step, scratch / f"files-{number}", context)
        for number, step in enumerate(job.steps, 1)
        if step.is_command_step and (number in only or not only)
    }
    python, search_path = launcher.get_default_python(job), launcher.build_search_path(job, scratch)
    site = launcher.install_local_packages(job, shipped.values(), scratch, context.listener)
    packages = [shipping.ShippedFile("streamstep-packages", site.directory)] if site else []
    steps = {}
    for number, (step, files) in shipped.items():
        steps[number] = PreparedStep(
            step=step,
            number=number,
            semantics=interpret_step(step),
            settings=_build_job_settings(job, step, number),
            links=_unpack_archives([*files, *packages], scratch / f"archives-{number}"),
            files=files,
            python=python,
            env=_build_cmdenv(step, packages, search_path),
            sort_budget=(local.sort_mb or DEFAULT_SORT_MB) << 20,
            variation=local.variation,
            logs=logs,
            context=context,
        )
        _check_programs(steps[number])
    return steps


def _build_job_settings(job: Job, step: Step, number: int) -> dict[str, str]:
    try:
        user = getpass.getuser()
    except KeyError, OSError:  # A container's user may have no name.
        user = str(os.getuid())
    return {
        settings.JOB_NAME: job.name,
        "mapreduce.job.user.name": user,
        **step.settings,
        "mapreduce.job.id": f"job_local{os.getpid()}_{number:04}",
        settings.REDUCES: str(step.reduce_tasks),
        settings.OUTPUT_DIR: to_hadoop_uri(job.output),
    }


def _build_cmdenv(
    step: Step, packages: Sequence[shipping.ShippedFile], search_path: str
) -> dict[str, str]:
    env = shipping.build_task_environment(step, *(item.name for item in packages))
    # Tasks have a TMPDIR of their own, so they could not find a kernel that is kept there.
    return {"STREAMSTEP_CACHE": load_kernel(Silent()), "PATH": search_path, **env}


def _unpack_archives(files: Sequence[shipping.ShippedFile], directory: Path) -> dict[str, Path]:
    links = {}
    for item in files:
        links[item.name] = item.path
        if item.is_archive:
            links[item.name] = directory / item.name
            shipping.unpack(item.path, links[item.name])
    return links


def _check_programs(prepared: PreparedStep) -> None:
    semantics = prepared.semantics
    commands = [
        ("map", "mapper", semantics.mapper),
        ("map", "combiner", prepared.step.combiner),
        ("reduce", "reducer", semantics.reducer),
    ]
    for phase, role, command in commands:
        # Building the variables also refuses a ${name} that only a cluster knows.
        known = prepared.build_task_settings(phase, Attempt(0, 0, Path(), lambda _: None))
        known |= dict.fromkeys([*settings.SPLIT_SETTINGS, settings.MAPS], "0")
        search_path = build_task_variables(known, prepared.env, phase).get("PATH", os.defpath)
        if command:
            check_program(role, prepared.build_argv(command), prepared.links, search_path)


def run_step(
    prepared: PreparedStep, files: Sequence[Entry], parts: Path, scheduler: Scheduler
) -> Counters:
    """Run the tasks of `prepared` on `files`, and leave the output in the directory `parts`."""
    step, semantics = prepared.step, prepared.semantics
    if step.plan.lists_input:
        listing = parts.with_name("manifest.txt")
        listing.write_bytes(b"".join(os.fsencode(file.uri) + b"\n" for file in files))
        files = [Entry(str(listing), listing.stat().st_size)]
    splits = plan_map_tasks(files, step, semantics, scheduler.workers, prepared.context)
    prepared = prepared._replace(settings={**prepared.settings, settings.MAPS: str(len(splits))})
    tasks = run_maps(prepared, splits, scheduler)
    tasks += _run_reduces(prepared, tasks, scheduler) if semantics.reducers else []
    counters: Counters = {}
    for task in tasks:
        task.commit(parts)
        add_counters(counters, task.counters)
    limit = settings.get_int(step.settings, "mapreduce.job.counters.max", MAX_COUNTERS)
    if sum(map(len, counters.values())) > limit:
        raise JobFailed(
            f"The job has more than {limit} counters, and Hadoop would fail it.",
            "Print such figures as output instead.",
            code="too_many_counters",
        )
    return counters


def run_maps(
    prepared: PreparedStep, splits: Sequence[Sequence[Split]], scheduler: Scheduler
) -> list[StreamingTask]:
    """Run one map task for each sequence in `splits`, and return the finished tasks."""
    size = sum(split.length for task_input in splits for split in task_input)
    return _run_phase(prepared, "map", StreamingTask.map, splits, size, scheduler)


def _run_reduces(
    prepared: PreparedStep, maps: Sequence[StreamingTask], scheduler: Scheduler
) -> list[StreamingTask]:
    runs: list[Sequence[Run]] = [
        [run for task in maps for run in task.runs.get(partition, ())]
        for partition in range(prepared.semantics.reducers)
    ]
    size = sum(sum(run.blocks) for task_input in runs for run in task_input)
    work = partial(
        StreamingTask.reduce, even_if_empty=prepared.step.plan.reduces_empty_input and not size
    )
    return _run_phase(prepared, "reduce", work, runs, size, scheduler)


def _run_phase[Input](
    prepared: PreparedStep,
    phase: str,
    work: Callable[[StreamingTask, Input], None],
    inputs: Sequence[Input],
    size: int,
    scheduler: Scheduler,
) -> list[StreamingTask]:
    latest: dict[int, StreamingTask] = {}
    failed: dict[JobFailed, int] = {}

    def run(task_input: Input, attempt: Attempt) -> StreamingTask:
        task = latest[attempt.task] = StreamingTask(prepared, phase, attempt, scheduler.cancelled)
        work(task, task_input)
        return task

    def explain_task(error: Exception, name: str, task: int) -> JobFailed:
        failure = explain_failure(error, name, latest[task].splits if task in latest else ())
        failed[failure] = task
        return failure

    try:
        return scheduler.run_phase(
            phase, [partial(run, task_input) for task_input in inputs], size, explain_task
        )
    except ProgramCrashed as crash:
        raise _add_bad_record(crash, latest[failed[crash]]) from None


def _add_bad_record(crash: ProgramCrashed, task: StreamingTask) -> ProgramCrashed:
    text, replay = find_bad_record(task, crash.details)
    # A list of the input files is gone when the run ends.
    replay = None if task.prepared.step.plan.lists_input else replay
    return crash.replace(cause=f"{crash.cause}\n{text}".strip(), replay=replay)
