"""`run`, which the command line is a thin layer over."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from streamstep.functions.planning import plan_function_steps
from streamstep.model import job as model
from streamstep.model import settings
from streamstep.model.errors import Refused
from streamstep.model.job import Job, PathLike, Step
from streamstep.model.keys import apply_key_settings
from streamstep.model.listener import Listener
from streamstep.results import Result, add_readers
from streamstep.runners import Emr, Runner, select_runner_class
from streamstep.runners.output import mark_as_sample
from streamstep.runners.temporary_input import materialize_input
from streamstep.storage import get_scheme, normalize_uri
from streamstep.storage.aws import Aws
from streamstep.storage.compression import get_codec_suffix
from streamstep.storage.context import Context
from streamstep.tasks.field_task import plan_field_steps
from streamstep.writers import FORMATS, find_format
lazy from streamstep.config import loading
lazy from streamstep.count.step import word_count
lazy from streamstep.runners.claims import lock_output
lazy from streamstep.runners.local.replay import replay as replay_locally
lazy from streamstep.runners.reruns import run_unless_finished

# One row for each kind of task that a Step's own fields select. Each gives its steps a planner.
TASK_KINDS = (plan_function_steps, plan_field_steps)


def run(
    job: Job | PathLike,
    runner: Runner | None = None,
    *,
    listener: Listener | None = None,
    region: str | None = None,
    profile: str | None = None,
    requester_pays: bool = False,
    no_sign_request: bool = False,
) -> Result:
    """Run `job`, or the job file of that path. By default the output's scheme picks the runner.

    Raises Refused if nothing was started, and JobFailed if the job did not finish.
    """
    job = job if isinstance(job, Job) else loading.Job.load(job)
    runner = runner or getattr(job, "runner", None) or select_runner_class(job.output)()
    aws_options: dict[str, Any] = {"region": region, "profile": profile}
    aws_options |= {"requester_pays": requester_pays, "no_sign_request": no_sign_request}
    aws = Aws(**{**getattr(job, "aws", {}), **{k: v for k, v in aws_options.items() if v}})
    context = Context(listener, aws)
    with materialize_input(_add_requirements(_plan_job(job), runner), context) as planned:
        result = _run_once(planned, runner, context)
    sample_bytes = planned.steps[0].plan.sample_bytes
    if sample_bytes and result.finished:
        mark_as_sample(result.output, sample_bytes, context)
    last = job.steps[-1] if job.steps else Step()
    # With a secondary sort, the reducer's own key has fewer fields than the shuffle's.
    key_fields = 1 if last.partition_by or last.sort_by else last.key_fields or 1
    declared_counters = result.step_counters[: max(len(job.steps), 1)]
    result = replace(result, sample_bytes=sample_bytes, step_counters=declared_counters)
    return add_readers(result, context, key_fields)


def _run_once(job: Job, runner: Runner, context: Context) -> model.Result:
    """Run `job` under a lock on its output, unless --resume finds that output finished."""
    run_job = partial(runner.run, job, context)
    if isinstance(runner, Emr):  # Its claim on the output outlives the launcher.
        return run_job()
    with ExitStack() as stack:
        if get_scheme(job.output) == "s3":
            stack.enter_context(lock_output(job.output, context))
        name = type(runner).__name__.lower()
        return run_unless_finished(job, name, run_job, context) if job.resume else run_job()


def describe_run(job: Job, runner: Runner, context: Context) -> dict[str, Any]:
    """Describe what `run` would start. Nothing is changed."""
    with materialize_input(_add_requirements(_plan_job(job), runner), context) as planned:
        return runner.describe(planned, context)


def replay(job: Job, task: str, context: Context) -> None:
    """Run the input of one failed task on this machine. No output is written."""
    with materialize_input(_plan_job(job), context) as planned:
        replay_locally(planned, task, context)


def _plan_job(job: Job) -> Job:
    *earlier, last = job.steps or [word_count()]
    # A step that reads an earlier one needs at least one part file, even an empty one.
    steps = [*(replace(step, lazy_output=False) for step in earlier), last]
    job = replace(job, output=normalize_uri(job.output), steps=steps)
    for plan_steps in TASK_KINDS:
        job = plan_steps(job)
    *earlier, last = map(apply_key_settings, job.steps)
    last = _resolve_output_format(last, job.output)
    sized = (step.replace_plan(sample_bytes=job.sample) for step in (*earlier, last))
    return replace(
        job, steps=[s.plan.planner.prepare_step(s) if s.plan.planner else s for s in sized]
    )


def _add_requirements(job: Job, runner: Runner) -> Job:
    """Return `job` with the packages that this machine has for its tasks, and the nodes lack."""
    planners = [step.plan.planner for step in job.steps if step.plan.planner and runner.scheme]
    names = [name for planner in planners for name in planner.get_requirements()]
    return replace(job, pip=list(dict.fromkeys([*job.pip, *names])))


def _resolve_output_format(step: Step, output: str) -> Step:
    """Return the last `step` with the format that it or the suffix of `output` names."""
    name, planner = step.output_format or find_format(output), step.plan.planner
    if name not in FORMATS:
        return step
    if planner and "output_format" in planner.step_options:
        if (suffix := get_codec_suffix(output)) and settings.COMPRESS not in step.settings:
            raise Refused(
                f"--output {output} is a directory, and {suffix} would not compress its parts.",
                f"Remove {suffix}. For compressed lines, add --conf {settings.COMPRESS}=true.",
                code="unsupported_output_format",
            )
        return replace(step, output_format=name)
    # A command prints its own lines, which may well be the text format that the suffix names.
    is_own_text = not step.output_format and name != "parquet" and step.is_command_step
    if name == "tsv" or is_own_text:
        return replace(step, output_format=None)
    raise Refused(
        f"{output} would hold tab-separated lines: only functions and select write {name}.",
        f"Write to a directory, and convert it: streamstep fetch DIRECTORY result.{name} --merge",
        code="unsupported_output_format",
    )
