"""Collects the errors of the preflight checks, so that all are reported at once."""

from collections.abc import Iterator
from contextlib import contextmanager

from streamstep.model.errors import Refused, StreamstepError
from streamstep.model.listener import Listener
from streamstep.storage.aws import DENIED, translate_aws_errors


class Diagnostics:
    """Warnings go to the listener at once. Errors are kept for `refuse_if_any`."""

    def __init__(self, listener: Listener) -> None:
        self.warn = listener.warn
        self.errors: list[StreamstepError] = []

    def add_error(self, cause: str, fix: str, code: str = "", path: str | None = None) -> None:
        """Record a refusal with these fields."""
        self.errors.append(Refused(cause, fix, code=code, path=path))

    @contextmanager
    def collect_errors(self, subject: str, required: bool = False) -> Iterator[None]:
        """Record the block's error. Unless `required`, a denied or failed AWS call only warns."""
        try:
            with translate_aws_errors(f"check {subject}"):
                yield
        except StreamstepError as error:
            if not required and error.code in DENIED:
                self.warn(f"Skipped the check of {subject}: permission denied.")
            elif not required and getattr(error, "is_transient", False):
                self.warn(f"Skipped the check of {subject}: AWS did not answer ({error.code}).")
            else:
                self.errors.append(error)

    def refuse_if_any(self) -> None:
        """Raise one Refused that combines the distinct errors, if there are any."""
        if self.errors:
            raise Refused.combine(list({str(error): error for error in self.errors}.values()))
