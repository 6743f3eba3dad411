"""Runs the tasks of one step on a pool of workers, and retries each as Hadoop does."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from streamstep.model import settings
from streamstep.model.errors import JobFailed, StreamstepError, convert_task_error
from streamstep.model.job import Step
from streamstep.runners.local.task_logs import LogName, TaskLogs
from streamstep.runners.workspace import remove_tree
from streamstep.storage.context import Context


class Cancelled(Exception):
    """Another task has failed, or the user pressed Ctrl-C."""


class TaskFailed(Exception):
    """An attempt failed in a way that another attempt may not."""


class Attempt(NamedTuple):
    """Each attempt has its own directory, so that a failed attempt's files are never used."""

    task: int
    number: int
    directory: Path
    advance: Callable[[int], None]  # Reports bytes done, and raises Cancelled when it should stop.


class Scheduler:
    """Runs attempts in threads, which wait for processes or call code that releases the GIL."""

    def __init__(
        self,
        step: Step,
        workers: int,
        sort_mb: int | None,
        directory: Path,
        label: str,
        context: Context,
        logs: TaskLogs,
        step_number: int,
        python_path: Sequence[str],
    ) -> None:
        self.workers, self.sort_mb, self.context = workers, sort_mb, context
        self.cancelled = threading.Event()
        self.step, self._directory, self._label = step, directory, label
        self._logs, self._step_number = logs, step_number
        self.python_path = python_path  # the job's packages, for a task step's processes
        self._lock = threading.Lock()
        self._done = self._total = 0
        self._failure: BaseException | None = None

    def run_phase[Outcome](
        self,
        phase: str,
        tasks: Sequence[Callable[[Attempt], Outcome]],
        size: int,
        explain: Callable[[Exception, str, int], JobFailed] | None = None,
    ) -> list[Outcome]:
        """Run `tasks`, which read `size` bytes in all, and return their outcomes in order.

        `explain` converts a TaskFailed, given the task's name and index, to the job's failure.
        """
        self._done, self._total = 0, max(size, 1)
        self._advance(phase, 0)
        with ThreadPoolExecutor(self.workers) as pool:
            try:
                futures = [
                    pool.submit(self._run_task, phase, number, task, explain)
                    for number, task in enumerate(tasks)
                ]
                outcomes = [future.result() for future in futures]
            except BaseException as error:
                self.cancelled.set()
                pool.shutdown(cancel_futures=True)
                raise (self._failure or error) if isinstance(error, Cancelled) else error from None
        self._advance(phase, self._total)
        return outcomes

    def add_log(self, phase: str, task: int, role: str, stderr: str, failed: bool) -> None:
        """Keep the `stderr` of an attempt, for `streamstep logs`."""
        self._logs.add(LogName(self._step_number, phase, task, role), stderr, failed)

    def _advance(self, phase: str, size: int) -> None:
        with self._lock:
            self._done += size
            fraction = min(self._done / self._total, 1)
        self.context.listener.progress(self._label + phase, fraction)

    def _run_task[Outcome](
        self,
        phase: str,
        task: int,
        work: Callable[[Attempt], Outcome],
        explain: Callable[[Exception, str, int], JobFailed] | None,
    ) -> Outcome:
        attempts = settings.get_int(self.step.settings, f"mapreduce.{phase}.maxattempts", 4)
        number = done = 0

        def advance(size: int) -> None:
            nonlocal done
            if self.cancelled.is_set():
                raise Cancelled
            done += size
            self._advance(phase, size)

        while True:
            directory = self._directory / f"{phase}-{task}-{number}"
            try:
                advance(-done)
                directory.mkdir(parents=True)
                return work(Attempt(task, number, directory, advance))
            except (TaskFailed, StreamstepError, OSError, ValueError) as error:
                remove_tree(directory)
                number += 1
                # Bad input would only fail the same way again.
                if number >= attempts or isinstance(error, StreamstepError):
                    name = f"{self._label}{phase} task {task}".capitalize()
                    if explain and isinstance(error, TaskFailed):
                        failure = explain(error, name, task)
                    else:
                        failure = convert_task_error(error, name, self._directory.parent)
                    self._failure = self._failure or failure
                    self.cancelled.set()
                    raise Cancelled from error
