"""Gives each worker its next item as soon as it is free, and replaces a worker that dies."""

import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from secrets import token_hex
from typing import Any, Self

from loky.backend import get_context

from streamstep.model.errors import JobFailed
from streamstep.parallel import shared_arrays, worker
from streamstep.parallel.shared_arrays import Pickled

EXIT_SECONDS = 10  # A thread that a mapper left running would keep its worker from exiting.


class _Worker:
    """One process, which runs one call at a time, so that a crash points to one item."""

    def __init__(self, array_prefix: str) -> None:
        # loky starts a process without importing __main__, so notebooks and plain scripts work.
        context = get_context("loky")
        self._connection, worker_connection = context.Pipe()
        arguments = (worker_connection, os.getpid(), array_prefix)
        self._process = context.Process(target=worker.serve, args=arguments)
        self._process.start()
        worker_connection.close()
        self._function = b""
        self.is_busy = False

    def call(self, function: bytes, item: bytes) -> Any:
        """Call the pickled `function` with the pickled `item`. Return its result, or raise."""
        try:
            self._connection.send((None if function is self._function else function, item))
            self._function = function
            while not self._connection.poll(1):
                if not self.is_alive:  # Its children may still hold the pipe open.
                    raise EOFError
            response = self._connection.recv_bytes()
        except EOFError, OSError:
            self._process.join(1)
            self.kill()
            raise _build_exit_error(self._process.exitcode) from None
        finally:
            self.is_busy = False
        succeeded, value = pickle.loads(response)
        if not succeeded:
            raise pickle.loads(value)
        return value

    @property
    def is_alive(self) -> bool:
        return bool(self._process.is_alive())

    def request_exit(self) -> None:
        """Ask for a normal exit, which flushes the files that the function left open."""
        with suppress(OSError):
            self._connection.send(None)

    def wait_for_exit(self) -> None:
        """Wait up to EXIT_SECONDS for the process to exit, then kill it."""
        try:
            self._process.join(EXIT_SECONDS)
        finally:
            self.kill()
            self._connection.close()

    def kill(self) -> None:
        """Kill the process and wait for it."""
        with suppress(ProcessLookupError):
            if self.is_alive:
                os.kill(self._process.pid, signal.SIGKILL)
        self._process.join()


def _build_exit_error(exit_code: int) -> JobFailed:
    if exit_code < 0:
        cause = f"A worker died of signal {-exit_code}: {signal.strsignal(-exit_code)}."
    else:
        cause = f"A worker ended with exit code {exit_code}."
    fix = "If it ran out of memory, use fewer workers." if exit_code == -signal.SIGKILL else ""
    return JobFailed(cause, fix, code="worker_died")


class Pool:
    """A thread in this process serves each worker. `_workers` is indexed by slot."""

    def __init__(self, workers: int, retries: int) -> None:
        self._workers: list[_Worker | None] = [None] * workers
        self._retries = retries
        self._array_prefix = f"streamstep-{token_hex(8)}-"
        self._lock = threading.RLock()
        self._failure: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        processes = list(filter(None, self._workers))
        try:
            for process in processes:
                process.request_exit()
            for process in processes:
                process.wait_for_exit()
        finally:
            shared_arrays.remove_array_files(self._array_prefix)

    def map[Item, Outcome](
        self, function: Callable[[Item], Outcome], items: Iterable[Item], role: str
    ) -> list[Outcome]:
        """Return `function(item)` for each of `items`, in order.

        `role` is "mapper" or "reducer". Only the reducer may modify the arrays that it gets.
        """
        outcomes: dict[int, Outcome] = {}
        free_slots: SimpleQueue[int] = SimpleQueue()
        for slot in range(len(self._workers)):
            free_slots.put(slot)

        def run(slot: int, item: Pickled, index: int) -> None:
            try:
                item_index = index if role == "mapper" else None
                outcomes[index] = self._call_with_retries(
                    slot, pickled_function, item.data, item_index
                )
            except BaseException as error:
                self._fail(error)
            finally:
                item.remove_files()
                free_slots.put(slot)

        with ThreadPoolExecutor(len(self._workers)) as threads:
            try:
                # A worker must exist to remove the shared arrays if this process is killed.
                self._get_live_worker(0)
                pickled_function = shared_arrays.pickle_with_shared_arrays(
                    function, self._array_prefix
                ).data
                # Items are read in the caller's thread, as a database cursor requires, and each
                # is pickled before the next is read, as a generator may reuse one object.
                for index, item in enumerate(items):
                    slot = free_slots.get()
                    self._get_live_worker(slot)
                    pickled = shared_arrays.pickle_with_shared_arrays(
                        item, self._array_prefix, role == "reducer"
                    )
                    threads.submit(run, slot, pickled, index)
                for _ in self._workers:
                    free_slots.get()
            except BaseException as error:
                self._fail(error)
        if self._failure:
            raise self._failure
        return [outcomes[index] for index in range(len(outcomes))]

    def _fail(self, failure: BaseException) -> None:
        with self._lock:
            self._failure = self._failure or failure
            for process in filter(None, self._workers):
                if process.is_busy:
                    process.kill()

    def _get_live_worker(self, slot: int) -> _Worker:
        with self._lock:
            if self._failure:
                raise self._failure
            process = self._workers[slot]
            if not (process and process.is_alive):
                process = self._workers[slot] = _Worker(self._array_prefix)
            return process

    def _call_with_retries(self, slot: int, function: bytes, item: bytes, index: int | None) -> Any:
        for retries_left in reversed(range(self._retries + 1)):
            with self._lock:
                process = self._get_live_worker(slot)
                process.is_busy = True
            try:
                return process.call(function, item)
            except Exception as error:
                if not retries_left:
                    origin = "reducer" if index is None else f"item at index {index}"
                    error.add_note(
                        f"Raised by the {origin}, on each of {self._retries + 1} attempts."
                    )
                    error.item_position = index  # type: ignore[attr-defined]
                    raise
