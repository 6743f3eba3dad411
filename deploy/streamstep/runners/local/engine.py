"""Runs a job's steps on this machine, one after the other."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any
lazy import tempfile

from streamstep.model.errors import JobFailed, Refused, convert_task_error
from streamstep.model.job import Counters, Job, Result
from streamstep.runners import pipeline
from streamstep.runners.local.options import LocalOptions
from streamstep.runners.local.scheduler import Scheduler
from streamstep.runners.local.task_logs import TaskLogs
from streamstep.runners.local.task_packages import install_task_packages
from streamstep.runners.machine import count_usable_cores, load_kernel
from streamstep.runners.output import publish
from streamstep.runners.workflow import StepRun, Workflow, get_local_steps_directory, keep_parts
from streamstep.runners.workspace import create_workspace, remove_tree
from streamstep.storage import Entry, compression
from streamstep.storage.context import Context
from streamstep.storage.inputs import Inputs
lazy from streamstep.model.replay import Replay
lazy from streamstep.runners.local.failures import ProgramCrashed
lazy from streamstep.runners.local.semantics import interpret_step
lazy from streamstep.runners.local.streaming_step import prepare_steps, run_step
lazy from streamstep.runners.local.tasks import PreparedStep


def check_job(job: Job, context: Context) -> Inputs:
    """Refuse a job that cannot run here, and return its input."""
    for step in job.steps:
        if step.is_command_step:
            interpret_step(step)
        elif job.python:
            raise Refused(
                "The local runner cannot honour --python: it runs its own tasks on its own Python.",
                "Remove --python.",
                code="invalid_python_option",
            )
    pipeline.check_output(job, context)
    inputs = pipeline.check_input(job, context)
    first = job.steps[0]
    for file in () if first.plan.lists_input or first.plan.planner else inputs.files:
        compression.check_readable_here(file.uri)
    return inputs


def describe_job(job: Job, local: LocalOptions, context: Context) -> dict[str, Any]:
    """Return what `run_job` would do, for --dry-run."""
    inputs = check_job(job, context)
    with tempfile.TemporaryDirectory(prefix="streamstep-") as scratch:
        without_packages = replace(job, pip=(), requirements=None)
        prepared = _prepare(without_packages, local, Path(scratch), TaskLogs(), context)
    workflow = Workflow(job, inputs, get_local_steps_directory(job.output), context)
    return {
        "input_files": len(inputs.files),
        "input_bytes": inputs.size,
        "steps": [
            {**step.commands, "files": list(prepared[n].links) if n in prepared else []}
            for n, step in enumerate(job.steps, 1)
        ],
        "skipped_steps": [run.number for run in workflow.steps if run.is_finished],
        "output": job.output,
    }


def run_job(job: Job, local: LocalOptions, context: Context) -> Result:
    """Run the steps of `job` that are not finished, and publish the last one's output."""
    started = time.monotonic()
    inputs = check_job(job, context)
    counters: list[Counters] = [{} for _ in job.steps]
    logs = TaskLogs()
    with create_workspace(job.output) as scratch:
        with pipeline.refuse_on_error():
            load_kernel(context.listener)
            prepared = _prepare(job, local, scratch, logs, context)
            python_path = install_task_packages(job, scratch, context)
        workflow = Workflow(job, inputs, get_local_steps_directory(job.output), context)
        workflow.prepare()
        with workflow.keep_steps_on_failure():
            try:
                for run in workflow.pending:
                    parts = scratch / f"step-{run.number}" / "parts"
                    parts.mkdir(parents=True)
                    scheduler = Scheduler(
                        job.steps[run.number - 1],
                        local.workers or count_usable_cores(),
                        local.sort_mb,
                        parts.with_name("attempts"),
                        f"step {run.number} " if len(job.steps) > 1 else "",
                        context,
                        logs,
                        run.number,
                        python_path,
                    )
                    files = workflow.list_step_files(run)
                    counters[run.number - 1] = _run_step(run, prepared, files, parts, scheduler)
                    if run.output:
                        keep_parts(parts, run.output)
                publish(parts, job.output, context, job.overwrite)
            except OSError as error:
                raise convert_task_error(error, "The job", scratch) from error
            finally:
                logs.save(job.output, context.listener)
    return pipeline.build_result(job, "local", started, inputs, counters, context)


def _run_step(
    run: StepRun,
    prepared: dict[int, PreparedStep],
    files: list[Entry],
    parts: Path,
    scheduler: Scheduler,
) -> Counters:
    step = scheduler.step
    try:
        if step.plan.planner and not step.is_command_step:
            counters = step.plan.planner.run_locally(step, files, parts, scheduler)
        else:
            counters = run_step(prepared[run.number], files, parts, scheduler)
        if step.plan.planner:
            step.plan.planner.check_counters(counters)
    except JobFailed as failure:
        failure.step = run.number
        if isinstance(failure, ProgramCrashed) and failure.details.role == "reducer":
            failure.replay = Replay(run.number, "reduce")
        failure.replay = failure.replay and failure.replay.assign_step(run.number, run.replay_input)
        if failure.replay and failure.replay.line:
            failure.path, failure.record_number = failure.replay.line
        raise
    remove_tree(parts.with_name("attempts"))
    return counters


def _prepare(
    job: Job, local: LocalOptions, scratch: Path, logs: TaskLogs, context: Context
) -> dict[int, PreparedStep]:
    """Prepare the command steps. With none, their code is not imported."""
    has_commands = any(step.is_command_step for step in job.steps)
    return prepare_steps(job, local, scratch, logs, context) if has_commands else {}
