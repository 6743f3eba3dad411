"""Starts a program so that neither it nor its children can outlive this process."""

import fcntl
import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def start_process_group(argv: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """Start `argv` with Popen's `options`, and kill its process group when the block ends."""
    read_end, write_end = os.pipe()
    try:
        with subprocess.Popen(
            argv, start_new_session=True, pass_fds=[read_end], **options
        ) as process:
            try:
                _kill_when_closed(read_end, process.pid)
                yield process
            finally:
                kill_group(process)
    finally:
        os.close(read_end)
        os.close(write_end)


def _kill_when_closed(pipe: int, group: int) -> None:
    """Have Linux send the group SIGKILL when the pipe's only writer, which is us, goes away.

    That needs no code of ours to run, so it also works when we get SIGKILL. PR_SET_PDEATHSIG
    would need a fork for each start, and would not reach the program's children.
    """
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def kill_group(process: subprocess.Popen[Any]) -> None:
    """Send SIGKILL to `process` and its descendants."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
