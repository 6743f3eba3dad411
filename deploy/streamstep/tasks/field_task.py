"""--field before a command: the task reads records, and feeds their fields to the user's mapper."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from streamstep.model import settings
from streamstep.model.capacity import Capacity
from streamstep.model.errors import Refused
from streamstep.model.job import Job, Step
from streamstep.model.replay import Replay
from streamstep.model.temporary_names import get_original_uri
from streamstep.storage import Entry, Store, get_scheme
from streamstep.storage.context import Context
from streamstep.storage.splits import Split
from streamstep.streaming.commands import is_java_class
from streamstep.streaming.lines import align_to_lines
from streamstep.tasks import task_code
from streamstep.tasks.attempt import TaskAttempt, TaskCounters
from streamstep.tasks.planner import TaskPlanner
from streamstep.tasks.protocol import Task
lazy from streamstep import readers
lazy from streamstep.runners.local.failures import explain_failure
lazy from streamstep.runners.local.process import Process, Program, ProgramFailed
lazy from streamstep.tasks.hadoop.planning import ENTRY_POINT, add_manifest, add_task


@dataclass(frozen=True)
class FieldTask(Task):
    """Starts the mapper once for each split, as Hadoop does. Hadoop shuffles the lines itself."""

    name = "mapper"
    reads = "lines"

    argv: Sequence[str] = ()  # the mapper's command, as Hadoop has split it
    checks_exit_code: bool = True

    def configure(self, step: Step) -> Self:
        is_checked = settings.get_bool(step.settings, "stream.non.zero.exit.is.failure", True)
        return replace(self, checks_exit_code=is_checked)

    def read_lines(
        self, split: Split, store: Store, options: readers.ReadOptions, counters: TaskCounters
    ) -> Iterator[bytes]:
        """Return the mapper's input for `split`, in blocks."""
        return readers.read_mapper_lines(split, store, options, counters)

    def _read_splits(
        self,
        splits: Iterable[Split],
        get_store: Callable[[str], Store],
        options: readers.ReadOptions,
        counters: TaskCounters,
    ) -> Iterator[tuple[Split, Iterator[bytes]]]:
        for split in splits:
            yield split, self.read_lines(split, get_store(split.file.uri), options, counters)

    def transform(self, attempt: TaskAttempt) -> Iterator[bytes]:
        """Yield the mapper's output, in whole lines."""
        with suppress(OSError):  # Hadoop does the same for a shipped program.
            os.chmod(self.argv[0], 0o755)
        for split, lines in attempt.read_input(self._read_splits):
            uri = get_original_uri(split.file.uri)
            values = uri if get_scheme(uri) else f"file:{uri}", str(split.start), str(split.length)
            env = dict(os.environ)
            for name, value in zip(settings.SPLIT_SETTINGS, values, strict=True):
                for spelling in (name, settings.OLD_NAMES[name]):
                    env[spelling.replace(".", "_")] = value
            program = Program(
                "mapper",
                " ".join(self.argv),
                list(self.argv),
                Path.cwd(),
                env,
                0,  # Hadoop enforces the timeout.
                self.checks_exit_code,
                threading.Event(),
            )
            try:
                feed = attempt.report_heartbeats(lines)
                yield from align_to_lines(Process(program, feed, sys.stderr.buffer))
            except ProgramFailed as failure:
                replay = Replay.from_ranges(1, [(uri, split.start, split.length)])
                raise explain_failure(failure, "A map task", [split]).replace(
                    replay=replay
                ) from None


class FieldPlanner(TaskPlanner):
    """The step stays a command step. On this machine, the local runner feeds the mapper itself."""

    task: FieldTask
    runs_commands = True

    def _check_options(self, step: Step) -> None:
        if step.input_format or step.io or is_java_class(step.mapper):
            raise Refused(
                "--field gives a program lines of text, so it does not go with --io or a Java "
                "class as --input-format or --mapper.",
                f"Remove one. Here --input-format takes {', '.join(readers.INPUT_FORMATS)}.",
                code="unsupported_option",
            )

    def plan_for_cluster(
        self,
        step: Step,
        files: Sequence[Entry],
        capacity: Capacity,
        context: Context,
        unlisted: Sequence[str],
    ) -> Step:
        """Return `step` with its mapper behind our entry point."""
        step = add_manifest(self.task, step, files, unlisted, capacity)
        wrapper = task_code.build_python_command(capacity, ENTRY_POINT, "pipe")
        return add_task(self.task, step.replace_plan(mapper_wrapper=wrapper), (), capacity, context)


def plan_field_steps(job: Job) -> Job:
    """Return `job` with a planner for each command step whose mapper reads records."""
    return replace(
        job, steps=[step if step.plan.planner else _plan_step(step) for step in job.steps]
    )


def _plan_step(step: Step) -> Step:
    if not step.fields:
        has_format = step.input_format and step.input_format in readers.INPUT_FORMATS
        if step.csv or step.where or step.add_field or step.has_custom_decoding or has_format:
            raise Refused(
                "A command gets a file's own bytes, so --where, --add-field, --csv, --encoding, "
                "--errors and --input-format NAME need --field.",
                "Name the fields that the mapper should get with --field.",
                code="unsupported_option",
            )
        return step
    options = readers.ReadOptions(tuple(step.fields), as_json=len(step.fields) > 1)
    return step.replace_plan(planner=FieldPlanner(FieldTask(options)))
