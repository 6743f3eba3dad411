"""Turns the last error of a local task into the job's failure."""

from collections.abc import Iterable

from streamstep.model.errors import JobFailed, convert_task_error
from streamstep.runners.local.process import ProgramFailed
from streamstep.storage.splits import Split
lazy from streamstep.streaming import diagnosis


class ProgramCrashed(JobFailed):
    """A user's program failed. `details` has its exit code and its stderr."""

    details: ProgramFailed


def explain_failure(error: Exception, task_name: str, splits: Iterable[Split]) -> JobFailed:
    """Return the failure of the task `task_name`, which raised `error` on the input `splits`."""
    if not isinstance(error, ProgramFailed):
        return convert_task_error(error, task_name, "the task's scratch files")
    cause, fix, code, *_ = diagnosis.diagnose_program(
        f"The {error.role} `{error.command}`",
        error.exit_code,
        error.stderr,
        diagnosis.format_file_list(split.file.uri for split in splits),
        timed_out=error.timed_out,
        has_unread_input=error.has_unread_input,
    )
    failure = ProgramCrashed(f"{task_name} failed. {cause}", fix, code=code)
    failure.details = error
    return failure
