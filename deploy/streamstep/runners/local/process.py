"""Runs one streaming program: feeds it, reads it, times it out, and leaves nothing behind."""

import fcntl
import os
import selectors
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

from streamstep.model.job import Counters
from streamstep.runners.local.reporter import Reporter
from streamstep.runners.local.scheduler import Cancelled, TaskFailed
from streamstep.runners.process_group import kill_group, start_process_group

BLOCK = 1 << 18
PIPE_BYTES = 1 << 20
TICK_SECONDS = 0.05
# Waking for each small write would cost the program more than its own work does.
BATCHING_SECONDS = 0.001
# Hadoop's buffer and the pipe hold this much, so only a program that leaves more unread fails.
MAX_UNREAD_BYTES = 192 << 10


@dataclass
class ProgramFailed(TaskFailed):
    """A streaming program failed in a way that fails its task on Hadoop."""

    role: str
    command: str
    exit_code: int | None  # None if the program did not end by itself
    stderr: str = ""
    timed_out: bool = False
    has_unread_input: bool = False


class Program(NamedTuple):
    """How to start a streaming program, and when it has failed."""

    role: str
    command: str
    argv: list[str]
    directory: Path
    env: Mapping[str, str]
    timeout_seconds: float
    checks_exit_code: bool
    cancelled: threading.Event


class Process:
    """Iterate over it for the program's output. It raises ProgramFailed at the end if need be."""

    def __init__(
        self, program: Program, feed: Iterable[bytes], stderr_copy: BinaryIO | None = None
    ) -> None:
        self._program, self._feed, self._stderr_copy = program, feed, stderr_copy
        self._reporter = Reporter()
        self._last_activity = time.monotonic()
        self._is_reading_feed = False
        self._feed_error: BaseException | None = None
        self._unwritten_bytes = 0
        self._stopped = False

    @property
    def counters(self) -> Counters:
        """The counters that the program has reported."""
        return self._reporter.counters

    @property
    def stderr(self) -> str:
        """What the program wrote to stderr, without its reports, and shortened if it is long."""
        # A traceback names scripts by their path in the task's directory, which will be gone.
        return self._reporter.finish().replace(f'File "{self._program.directory}/', 'File "')

    def __iter__(self) -> Iterator[bytes]:
        with ExitStack() as cleanup:
            # The read end stays open here too, to measure what the program leaves in the pipe.
            read_end, write_end = (
                cleanup.enter_context(open(descriptor, mode, buffering=0))
                for descriptor, mode in zip(os.pipe(), ("rb", "wb"), strict=True)
            )
            process = self._start(read_end, cleanup)
            feeder = threading.Thread(
                target=self._write_input, args=(process, write_end), daemon=True
            )
            feeder.start()
            try:
                ended_by_itself = yield from self._read_output(process)
            finally:
                self._stopped = True
                kill_group(process)
                feeder.join()
            piped_bytes = fcntl.ioctl(read_end, termios.FIONREAD, bytes(4))
        if self._feed_error:
            raise self._feed_error
        code = process.returncode if process.returncode >= 0 else 128 - process.returncode
        program, stderr = self._program, self.stderr
        if not ended_by_itself:
            raise ProgramFailed(program.role, program.command, None, stderr, timed_out=True)
        if code and program.checks_exit_code:
            raise ProgramFailed(program.role, program.command, code, stderr)
        if self._unwritten_bytes + int.from_bytes(piped_bytes, sys.byteorder) > MAX_UNREAD_BYTES:
            raise ProgramFailed(program.role, program.command, code, stderr, has_unread_input=True)

    def _start(self, stdin: IO[bytes], cleanup: ExitStack) -> subprocess.Popen[bytes]:
        program = self._program
        shipped = program.directory / program.argv[0]
        group = start_process_group(
            [str(shipped) if shipped.is_file() else program.argv[0], *program.argv[1:]],
            cwd=program.directory,
            env=program.env,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
        )
        try:
            process = cleanup.enter_context(group)
        except (FileNotFoundError, PermissionError) as error:
            raise ProgramFailed(program.role, program.command, 127, str(error)) from error
        for pipe in (stdin, process.stdout):
            with suppress(AttributeError, OSError):  # Only Linux has this, and only up to a quota.
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)  # type: ignore[arg-type]
        return process

    def _write_input(self, process: subprocess.Popen[bytes], stdin: IO[bytes]) -> None:
        pipe = stdin.fileno()
        os.set_blocking(pipe, False)  # A child that escaped the group may hold the pipe for ever.
        writable = selectors.PollSelector()
        writable.register(pipe, selectors.EVENT_WRITE)
        try:
            self._is_reading_feed = True
            for item in self._feed:
                self._is_reading_feed = False
                self._unwritten_bytes += self._write(item, pipe, writable)
                if self._unwritten_bytes > MAX_UNREAD_BYTES:
                    break
                self._is_reading_feed = True
        except BaseException as error:
            self._feed_error = error
            kill_group(process)  # It must not take the end of the pipe for the end of its input.
        finally:
            self._is_reading_feed = False
            stdin.close()

    def _write(self, item: bytes, pipe: int, writable: selectors.BaseSelector) -> int:
        """Write `item` to `pipe`. Return the bytes that remain if the program has ended."""
        rest = memoryview(item)
        while True:
            try:
                sent = os.write(pipe, rest)
            except BlockingIOError:
                if self._stopped:
                    return len(rest)
                writable.select(TICK_SECONDS)
                continue
            self._last_activity = time.monotonic()
            if not (rest := rest[sent:]):
                return 0

    def _read_output(self, process: subprocess.Popen[bytes]) -> Generator[bytes, None, bool]:
        """Return False if the program exceeded its timeout."""
        assert process.stdout and process.stderr
        pipes = selectors.PollSelector()
        pipes.register(process.stdout, selectors.EVENT_READ)
        pipes.register(process.stderr, selectors.EVENT_READ)
        output = bytearray()
        while True:
            if self._program.cancelled.is_set():
                raise Cancelled
            if pipes.get_map():
                if exited := process.poll() is not None:
                    kill_group(process)
                ready = pipes.select(0 if exited else TICK_SECONDS)
            else:
                exited, ready = _wait(process), []
            if exited and not ready:
                yield bytes(output)
                return True
            for key, _ in ready:
                if not (data := os.read(key.fd, BLOCK)):
                    pipes.unregister(key.fileobj)
                elif key.fileobj is process.stderr:
                    self._reporter.feed(data)
                    if self._stderr_copy:
                        self._stderr_copy.write(data)
                        self._stderr_copy.flush()
                elif len(output) + len(data) < BLOCK // 2:
                    output += data
                    if len(data) < BLOCK // 8:
                        time.sleep(BATCHING_SECONDS)
                else:
                    yield bytes(output + data) if output else data
                    output.clear()
            if ready or self._is_reading_feed:
                self._last_activity = time.monotonic()
            elif 0 < self._program.timeout_seconds < time.monotonic() - self._last_activity:
                return False


def _wait(process: subprocess.Popen[bytes]) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(TICK_SECONDS)
    return process.returncode is not None
