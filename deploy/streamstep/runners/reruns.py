"""Recognizes a job that is already running or has finished, by a digest of the whole job.

A run with --resume leaves an empty marker in its output. The marker's name has that digest, and
the count and total size of the part files.
"""

import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from streamstep.model.errors import Refused, StreamstepError
from streamstep.model.job import Job, Result
from streamstep.runners import output, pipeline
from streamstep.runners.fingerprint import compute_fingerprint
from streamstep.storage import Entry
from streamstep.storage.context import Context
from streamstep.storage.inputs import Inputs
from streamstep.storage.results import list_output_files

UNVERSIONED = "-unversioned"  # ends the fingerprint of a job whose input may change unnoticed


def compute_job_fingerprint(
    job: Job, step_inputs: Sequence[Inputs], runs_here: bool, context: Context
) -> str:
    """Return a digest of all that decides the output. `step_inputs` is from list_step_inputs."""
    digest, suffix = "", ""
    for step, inputs in zip(job.steps, step_inputs, strict=True):
        files = inputs.files
        if not pipeline.is_fully_listed(inputs) or not all(file.version for file in files):
            suffix = UNVERSIONED  # A retry still has the same digest: only the names count.
            uris = (*inputs.remote_patterns, *(file.uri for file in files))
            files = [Entry(uri, version=UNVERSIONED) for uri in uris]
        earlier = [digest, ascii(step.inputs)]
        digest = compute_fingerprint(job, step, Inputs(files, []), earlier, runs_here, context)
    return digest + suffix


def _format_marker_name(fingerprint: str, parts: Sequence[Entry]) -> str:
    return f"{output.JOB_MARKER_PREFIX}{fingerprint}-{len(parts)}-{sum(p.size for p in parts)}"


def build_marker_command(directory: str, fingerprint_uri: str) -> str:
    """Return a shell command that writes the marker of the result in `directory`, on S3."""
    read_fingerprint = shlex.join(["aws", "s3", "cp", fingerprint_uri, "-"])
    list_parts = shlex.join(["aws", "s3", "ls", f"{directory}/part-"])
    totals = """awk '{size += $3} END {printf "%d-%.0f", NR, size}'"""
    prefix = shlex.quote(f"{directory}/{output.JOB_MARKER_PREFIX}")
    return f"aws s3 cp - {prefix}$({read_fingerprint})-$({list_parts} | {totals}) </dev/null"


def can_skip_job(job: Job, fingerprint: str, context: Context) -> bool:
    """Return whether --resume finds every part that a job of `fingerprint` wrote to the output."""
    if job.resume and not fingerprint.endswith(UNVERSIONED):
        with suppress(StreamstepError, OSError):  # The run's own checks report these.
            parts, hidden_files = list_output_files(job.output, context)
            return _format_marker_name(fingerprint, parts) in hidden_files
    return False


def skip_job(job: Job, runner: str, started: float, inputs: Inputs, context: Context) -> Result:
    """Return the result that is already in the job's output."""
    context.listener.note(f"Nothing to run: {job.output} has the result of this job.")
    return pipeline.build_result(job, runner, started, inputs, [{} for _ in job.steps], context)


def run_unless_finished(
    job: Job, runner: str, run: Callable[[], Result], context: Context
) -> Result:
    """Return `run()`, or with --resume the result of the same job, for a local or Hadoop run."""
    started = time.monotonic()
    try:
        inputs = pipeline.list_input(job, context)
        step_inputs = pipeline.list_step_inputs(job, inputs, context)
        fingerprint = compute_job_fingerprint(job, step_inputs, True, context)
    except StreamstepError, OSError:
        return run()  # It reports the error.
    if can_skip_job(job, fingerprint, context):
        return skip_job(job, runner, started, inputs, context)
    result = run()
    with suppress(Refused):  # A job's settings can disable _SUCCESS.
        parts, _ = list_output_files(job.output, context)
        output.write_marker(job.output, _format_marker_name(fingerprint, parts), "", context)
    return result
