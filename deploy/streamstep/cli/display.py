"""Messages and progress, on stderr: bars in a terminal, plain lines in a log."""

import re
import sys
import threading
import time
from typing import Any, Self

lazy from rich.console import Console
lazy from rich.progress import Progress

from streamstep.model.errors import StreamstepError
from streamstep.model.listener import Listener

QUIET_SECONDS = 0.4  # A job that ends sooner shows no progress, and never imports rich.
LOG_SECONDS = 10
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that a file name or a word cannot control the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


class Display(Listener):
    """The command line's listener."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._started = self._logged_at = time.monotonic()
        self._last_line = ""
        self._bars: Any = None
        self._tasks: dict[str, Any] = {}
        self._fractions: dict[str, float] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end_progress()

    def end_progress(self) -> None:
        """Remove the progress bars."""
        with self._lock:
            if self._bars:
                self._bars.stop()
            self._bars, self._tasks = None, {}

    def note(self, message: str) -> None:
        with self._lock:
            if self._bars:
                self._bars.console.out(escape_control_characters(message), highlight=False)
            else:
                print(escape_control_characters(message), file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        self.note(f"Warning: {message}")

    def error(self, error: StreamstepError) -> None:
        """Print the cause and the fix of `error`."""
        self.note(f"Error: {error}")

    def progress(self, stage: str, fraction: float) -> None:
        with self._lock:
            now, before = time.monotonic(), self._fractions.get(stage)
            self._fractions[stage] = fraction
            if now - self._started < QUIET_SECONDS or fraction == before:
                return
            is_done = fraction == 1 and now - self._started > 1
            line = f"{stage} {fraction:.0%}"
            if sys.stderr.isatty():
                self._draw()
            elif (is_done or now - self._logged_at >= LOG_SECONDS) and line != self._last_line:
                self._logged_at, self._last_line = now, line
                self.note(line)

    def _draw(self) -> None:
        if not self._bars:
            self._bars = Progress(
                console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._bars.start()
        for stage, fraction in self._fractions.items():
            if stage not in self._tasks:
                self._tasks[stage] = self._bars.add_task(stage, total=1)
            self._bars.update(self._tasks[stage], completed=fraction)
