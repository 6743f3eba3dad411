"""The stages of a run that are the same on every runner: check the job, and return a result."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from streamstep.model.errors import Refused, StreamstepError
from streamstep.model.job import Counters, Job, Result, Step
from streamstep.runners import output, shipping
from streamstep.storage import get_scheme, is_within, normalize_uri, results
from streamstep.storage.context import Context
from streamstep.storage.inputs import Inputs, find_inputs


@contextmanager
def refuse_on_error() -> Iterator[None]:
    """Nothing has started yet, so any error in here is a refusal."""
    try:
        yield
    except Refused:
        raise
    except (StreamstepError, OSError) as error:
        raise Refused.from_error(error) from error


@refuse_on_error()
def check_output(job: Job, context: Context) -> bool:
    """Returns whether the output directory exists: it is then empty, or --overwrite replaces it."""
    named = (entry for step in job.steps for entry in (*step.files, *step.archives))
    _refuse_overwriting(job, (normalize_uri(shipping.parse_file_spec(entry)[0]) for entry in named))
    return output.check_output(job.output, job.overwrite, context)


@refuse_on_error()
def check_input(job: Job, context: Context) -> Inputs:
    """List and check the job's input, which the first step reads."""
    return _check_step_input(job.steps[0], list_input(job, context), context)


def list_input(job: Job, context: Context) -> Inputs:
    inputs = find_inputs(job.inputs, job.steps[0], context, job.input_list)
    _refuse_overwriting(job, (file.uri for file in inputs.files))
    return inputs


@refuse_on_error()
def list_step_inputs(job: Job, first: Inputs, context: Context) -> list[Inputs]:
    """For each step, the files that it reads apart from the output of earlier steps."""
    found = [first]
    for number, step in enumerate(job.steps[1:], 2):
        inputs = Inputs([], [])
        if paths := job.get_step_inputs(number)[1]:
            inputs = _check_step_input(step, find_inputs(paths, step, context), context)
            _refuse_overwriting(job, (file.uri for file in inputs.files))
        found.append(inputs)
    return found


def is_fully_listed(inputs: Inputs) -> bool:
    """False if only the cluster can see some of the input, such as HDFS on EMR."""
    unlisted = set(map(get_scheme, inputs.remote_patterns))
    return not unlisted or not unlisted - {get_scheme(file.uri) for file in inputs.files}


def _check_step_input(step: Step, inputs: Inputs, context: Context) -> Inputs:
    if step.plan.planner:
        step.plan.planner.check_input(step, inputs, context)
    return inputs


def _refuse_overwriting(job: Job, uris: Iterable[str]) -> None:
    if not job.overwrite:
        return
    directory = _resolve_uri(job.output)
    if read := next((uri for uri in uris if is_within(_resolve_uri(uri), directory)), None):
        raise Refused(
            f"--overwrite would remove {read}, which the job reads.",
            "Choose another --output.",
            code="output_holds_input",
        )


def _resolve_uri(uri: str) -> str:
    """Follow links. On HDFS, drop the host, because hdfs:///a and hdfs://host/a may be the same."""
    if get_scheme(uri) == "hdfs":
        return f"hdfs:///{''.join(uri.split('/', 3)[3:])}"
    return uri if get_scheme(uri) else os.path.realpath(uri)


def build_result(
    job: Job,
    runner: str,
    started: float,
    inputs: Inputs,
    counters: Sequence[Counters],
    context: Context,
) -> Result:
    """`started` is a reading of time.monotonic(). A skipped step has empty counters."""
    read_lines = partial(results.read_output_lines, job.output, context)
    return Result(job.output, runner, time.monotonic() - started, inputs.size, counters, read_lines)
