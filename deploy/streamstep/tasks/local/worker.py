"""Runs one attempt in a process of its own, which reports through pickles on its stdout.

A message is a number of bytes done, a warning, or last of all an Outcome or an exception.
"""

import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
lazy import subprocess
lazy import traceback

from streamstep.model.errors import StreamstepError
from streamstep.model.listener import Listener
from streamstep.storage.aws import Aws
from streamstep.storage.context import Context
from streamstep.tasks.local.phases import Outcome, Phase
lazy from streamstep.runners.local.reporter import Reporter
lazy from streamstep.runners.local.scheduler import Attempt, Scheduler, TaskFailed
lazy from streamstep.runners.process_group import start_process_group
lazy from streamstep.streaming.diagnosis import get_stderr_tail

REPORT_SECONDS = 0.05


def run_in_process(
    phase: Phase,
    name: str,
    function: Callable[..., Outcome],
    attempt: Attempt,
    scheduler: Scheduler,
    working_directory: Path,
) -> Outcome:
    """Call `function` in a new process, and return its outcome or raise its error."""
    request, stderr_path = attempt.directory / "request", attempt.directory / "stderr"
    request.write_bytes(pickle.dumps((phase, function, attempt.task)))
    search_path = os.pathsep.join([*scheduler.python_path, *map(os.path.abspath, sys.path)])
    message: object = 0
    with (
        stderr_path.open("w+b") as stderr,
        start_process_group(
            [sys.executable, "-P", "-m", "streamstep.tasks", "worker", str(request)],
            env={**os.environ, **scheduler.step.env, "PYTHONPATH": search_path},
            cwd=working_directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
        ) as process,
    ):
        assert process.stdout
        with suppress(EOFError, pickle.UnpicklingError):  # The process died.
            while isinstance(message := pickle.load(process.stdout), int | str):
                if isinstance(message, str):
                    scheduler.context.listener.warn(message)
                else:
                    attempt.advance(message)
        exit_code, reporter = process.wait(), Reporter()
        stderr.seek(0)
        while block := stderr.read(1 << 20):
            reporter.feed(block)
    log = reporter.finish()
    scheduler.add_log(name, attempt.task, phase.task.name, log, not isinstance(message, Outcome))
    if isinstance(message, Outcome):
        return message
    if isinstance(message, Exception):
        raise message
    hint = " It was killed, most often for lack of memory: lower --sort-mb." * (exit_code == -9)
    raise TaskFailed(f"it ended with exit code {exit_code}.{hint}\n{get_stderr_tail(log)}".strip())


class _PipeListener(Listener):
    """Sends messages to the launcher."""

    def __init__(self, pipe: BinaryIO) -> None:
        self._pipe, self.lock = pipe, threading.RLock()
        self._done = self._reported = 0

    def send(self, message: object) -> None:
        with self.lock:
            self._pipe.write(pickle.dumps(message))
            self._pipe.flush()

    def warn(self, message: str) -> None:
        self.send(message)

    def advance(self, size: int) -> None:
        self._done += size

    def report_progress(self) -> None:
        """Report until the launcher is gone, and then end the process."""
        try:
            while True:
                done = self._done
                self.send(done - self._reported)
                self._reported = done
                time.sleep(REPORT_SECONDS)
        finally:
            os._exit(1)


def run_worker(request: str, stdout: BinaryIO) -> int:
    """Run the attempt that `run_in_process` wrote to the file `request`."""
    listener = _PipeListener(stdout)
    threading.Thread(target=listener.report_progress, daemon=True).start()
    phase, function, task_index = pickle.loads(Path(request).read_bytes())
    phase.task.prepare_process()
    try:
        context = Context(listener, Aws(**phase.aws))
        outcome = function(task_index, Path(request).parent, context, listener.advance)
    except (StreamstepError, OSError) as error:
        outcome = error
    except Exception:
        traceback.print_exc()  # Now, since closing the pipe ends the process.
        os._exit(1)
    listener.lock.acquire()  # The outcome is the last message.
    listener.send(outcome)
    return 0
