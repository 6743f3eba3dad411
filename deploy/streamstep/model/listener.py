"""Receives the messages and the progress of a run."""

lazy import logging


class Listener:
    """The default listener, which writes to the `streamstep` logger."""

    def note(self, message: str) -> None:
        """Receive an informational message."""
        logging.getLogger("streamstep").info(message)

    def warn(self, message: str) -> None:
        """Receive a warning."""
        logging.getLogger("streamstep").warning(message)

    def progress(self, stage: str, fraction: float) -> None:
        """Receive the `fraction` done of `stage`. It is called often, from any thread."""


class Silent(Listener):
    """Discards all messages."""

    def note(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...
