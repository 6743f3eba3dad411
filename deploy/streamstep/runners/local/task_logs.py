"""Keeps what a local run's programs wrote to stderr, for `streamstep logs`.

The logs stay out of the output directory, which holds only what Hadoop would write.
"""

import os
import threading
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from streamstep.model.errors import Refused
from streamstep.model.listener import Listener
from streamstep.model.units import format_count
from streamstep.storage import normalize_uri

MAX_CHARACTERS = 2 << 20
KEPT_RUNS = 50


class LogName(NamedTuple):
    """Identifies the stderr of one program of one task."""

    step: int
    phase: str
    task: int
    role: str


class TaskLogs:
    """Collects the logs of one run. A task's later attempt replaces its earlier one."""

    def __init__(self) -> None:
        self._logs: dict[LogName, str] = {}
        self._omitted: set[LogName] = set()
        self._size = 0
        self._lock = threading.Lock()

    def add(self, name: LogName, stderr: str, failed: bool) -> None:
        """Keep `stderr`, unless the logs would exceed MAX_CHARACTERS."""
        title = f"step {name.step}, {name.phase} task {name.task}, {name.role}"
        text = f"==> {title}{' (failed)' * failed} <==\n{stderr}\n" if stderr else ""
        with self._lock:
            self._size -= len(self._logs.pop(name, ""))
            # Tasks that succeed cannot use the capacity reserved for those that fail.
            if self._size + len(text) > MAX_CHARACTERS // (1 if failed else 2):
                self._omitted.update([name] if text else [])
            elif text:
                self._logs[name] = text
                self._size += len(text)

    def format_text(self) -> str:
        """Return all logs, each under a heading."""
        sections = [self._logs[name] for name in sorted(self._logs)]
        if omitted_count := len(self._omitted - self._logs.keys()):
            sections.append(f"[{format_count(omitted_count, 'more log')} omitted]\n")
        return "\n".join(sections)

    def save(self, output: str, listener: Listener) -> None:
        """Replace the logs of the last run to this output."""
        path = _get_log_path(output)
        with suppress(OSError):
            path.unlink()
        if not (text := self.format_text()):
            return
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            heading = f"Stderr of the local run that ended {time.strftime('%Y-%m-%d %H:%M:%S')}"
            path.write_text(f"{heading}\n\n{text}", encoding="utf-8")
        except OSError as error:
            listener.warn(f"Cannot keep the tasks' stderr: {error}. Set XDG_STATE_HOME.")
        with suppress(OSError):  # Another run may be removing the same files.
            for old in sorted(path.parent.glob("*.log"), key=os.path.getmtime)[:-KEPT_RUNS]:
                old.unlink()


def _get_log_path(output: str) -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    name = zlib.crc32(os.fsencode(normalize_uri(output)))
    return Path(state, "streamstep", "logs", f"{name:08x}.log")


def has_logs(output: str) -> bool:
    """Whether a program of the last local run to `output` wrote to stderr."""
    return os.path.exists(_get_log_path(output))


def read_logs(output: str) -> str:
    """Return the logs of the last local run to `output`."""
    if not has_logs(output):
        raise Refused(
            f"There are no logs for {output}. They are kept for the last {KEPT_RUNS} local runs "
            "whose tasks wrote to stderr.",
            "Name a local run's --output, or a run on EMR as `streamstep list` shows it. "
            "For a run on your own Hadoop, use `yarn logs`.",
            code="no_logs",
        )
    return _get_log_path(output).read_text(encoding="utf-8").rstrip()
