"""Errors are data. Code raises them and reads their fields; only `cli/` prints them."""

import errno
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, Self

lazy from streamstep.model.replay import Replay

_DISK_FULL = ("disk_full", "Free disk space: a sort needs about twice the size of the map output.")
_OS_ERRORS = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), _DISK_FULL),
    errno.EACCES: ("permission_denied", "Check the permissions of that file and of its directory."),
    errno.EMFILE: ("too_many_files", "Raise the limit with `ulimit -n 1024`, or lower --workers."),
    errno.ENOEXEC: ("no_interpreter", "Start the script with a #! line, or name its interpreter."),
}


class StreamstepError(Exception):
    """An error that the user can act on. `cause` and `fix` are text; programs read the rest."""

    def __init__(
        self,
        cause: str,
        fix: str = "",
        *,
        code: str = "",
        step: int | None = None,
        path: str | None = None,
        record_number: int | None = None,
        replay: Replay | None = None,
        resume_hint: str = "",
        errors: Sequence[StreamstepError] = (),
    ) -> None:
        super().__init__(cause, fix)
        self.cause, self.fix = cause, fix
        self.code = code  # a stable name for the kind of error: ours in snake_case, or AWS's
        self.step = step  # from 1
        self.path = path  # the file that the error is about
        self.record_number = record_number  # the line, row or record in `path`, from 1
        self.replay = replay  # the failed task's input, for --replay
        self.resume_hint = resume_hint  # which steps are kept for --resume, and where
        self.errors = errors  # the errors that this one combines

    def __str__(self) -> str:
        replay = self.replay and f"To repeat the failure on this machine: --replay {self.replay}"
        return "\n".join(filter(None, (self.cause, self.fix, replay, self.resume_hint)))

    @classmethod
    def from_error(cls, error: Exception, **changes: Any) -> Self:
        """Return an error of this class with the fields of `error`, updated with `changes`."""
        if not isinstance(error, StreamstepError):
            code, fix = _OS_ERRORS.get(getattr(error, "errno", 0), ("", "Fix that, and retry."))
            error = StreamstepError(
                str(error), fix, code=code, path=getattr(error, "filename", None)
            )
        converted = cls(error.cause)
        vars(converted).update(vars(error))
        return converted.replace(**changes)

    def replace(self, **changes: Any) -> Self:
        """Return a copy in which the fields in `changes` are replaced."""
        changed = copy(self)
        vars(changed).update(changes)
        changed.args = (changed.cause, changed.fix)
        return changed

    def rename_paths(self, rename: Callable[[str], str]) -> Self:
        """Return a copy with `rename` applied to each field that may name a temporary copy."""
        return self.replace(
            cause=rename(self.cause),
            fix=rename(self.fix),
            path=self.path and rename(self.path),
            replay=self.replay and self.replay.rename_paths(rename),
        )


class Refused(StreamstepError):
    """Nothing was started, and nothing was changed."""

    @classmethod
    def combine(cls, errors: Sequence[StreamstepError]) -> Self:
        """Return one refusal that lists all of `errors`."""
        if len(errors) == 1:
            return cls.from_error(errors[0], errors=errors)
        numbered = (
            f"{number}. {error.replace(replay=None)}".replace("\n", "\n   ")
            for number, error in enumerate(errors, 1)
        )
        return cls(
            "\n".join([f"{len(errors)} errors must be fixed first.", *numbered]),
            replay=next((error.replay for error in errors if error.replay), None),
            errors=errors,
        )


class JobFailed(StreamstepError):
    """The job started and did not finish."""


def convert_task_error(error: Exception, task_name: str, directory: object) -> JobFailed:
    """Return the failure of the task `task_name`, whose scratch files are in `directory`."""
    failure = JobFailed.from_error(error)
    if isinstance(error, StreamstepError):
        return failure
    if failure.code == "disk_full":  # An error from a write names no file.
        failure.path = str(failure.path or directory)
        failure.cause = f"the disk that holds {failure.path} is full ({error})."
    return failure.replace(cause=f"{task_name} failed: {failure.cause}")
