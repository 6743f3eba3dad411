"""One attempt at a map task or a reduce task."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from streamstep.model import settings
from streamstep.model.job import Counters, Step, add_counters
from streamstep.runners.local import aggregate
from streamstep.runners.local.environment import build_task_variables
from streamstep.runners.local.feeding import RecentInput, RecordReader
from streamstep.runners.local.options import ShuffleVariation
from streamstep.runners.local.process import Process, Program, ProgramFailed
from streamstep.runners.local.scheduler import Attempt
from streamstep.runners.local.semantics import KeySplit, Semantics
from streamstep.runners.local.shuffle import MapOutput
from streamstep.runners.local.task_logs import LogName, TaskLogs
from streamstep.runners.runtime.interpreters import get_bundled_script_argv
from streamstep.runners.shipping import ShippedFile
from streamstep.storage import compression, get_scheme
from streamstep.storage.context import Context
from streamstep.storage.splits import Split
from streamstep.streaming.commands import split_command
from streamstep.streaming.lines import align_to_lines
from streamstep.streaming.task_reports import COUNTER_GROUP
from streamstep_kernel.records import Framer, Unframer
from streamstep_kernel.sorting import Run, merge


def to_hadoop_uri(uri: str) -> str:
    return uri if get_scheme(uri) else f"file:{uri}"


class PreparedStep(NamedTuple):
    """What all tasks of one step share."""

    step: Step
    number: int
    semantics: Semantics
    settings: Mapping[str, str]  # the step's own, and those that Hadoop adds to a job
    links: Mapping[str, Path]
    files: Sequence[ShippedFile]
    python: str  # the job's default interpreter
    env: Mapping[str, str]
    sort_budget: int
    variation: ShuffleVariation
    logs: TaskLogs
    context: Context

    def build_argv(self, command: str) -> list[str]:
        """Return the argv of `command`. The bundled scripts ignore the job's PYTHONPATH."""
        if argv := get_bundled_script_argv(command, self.files):
            return [self.python, "-E", *argv]
        argv = split_command(command)
        return [self.python, *argv[1:]] if self.step.plan.runs_edited_scripts else argv

    def build_task_settings(self, phase: str, attempt: Attempt) -> dict[str, str]:
        """Return the job's settings, with those that Hadoop adds for `attempt`."""
        job_id = self.settings["mapreduce.job.id"].removeprefix("job_")
        task_id = f"{job_id}_{phase[0]}_{attempt.task:06}"
        return {
            **self.settings,
            "mapreduce.task.id": f"task_{task_id}",
            "mapreduce.task.attempt.id": f"attempt_{task_id}_{attempt.number}",
            "mapreduce.task.partition": str(attempt.task),
            "mapreduce.task.ismap": str(phase == "map").lower(),
            settings.TASK_OUTPUT_DIR: to_hadoop_uri(str(attempt.directory / "output")),
        }


class StreamingTask:
    """One attempt at a task of a command step, in its own working directory."""

    def __init__(
        self, prepared: PreparedStep, phase: str, attempt: Attempt, cancelled: threading.Event
    ) -> None:
        self.prepared, self.phase, self.attempt = prepared, phase, attempt
        self._semantics, self._directory = prepared.semantics, attempt.directory
        self._cancelled = cancelled
        self.splits: Sequence[Split] = ()
        self._input_runs: Sequence[Run] = ()
        self.recent = RecentInput()
        self.runs: dict[int, list[Run]] = {}
        self.counters: Counters = {}
        for name in ("work", "tmp", "output"):
            (self._directory / name).mkdir(parents=True)
        for name, path in prepared.links.items():
            (self._directory / "work" / name).symlink_to(path)

    def copy_for_trial(self, directory: Path, cancelled: threading.Event) -> StreamingTask:
        """Return the same task in `directory`, for a trial that leaves no logs and no progress."""
        attempt = self.attempt._replace(directory=directory, advance=lambda _: None)
        copy = StreamingTask(
            self.prepared._replace(logs=TaskLogs()), self.phase, attempt, cancelled
        )
        copy.splits, copy._input_runs = self.splits, self._input_runs
        return copy

    def read_input(self) -> Iterator[bytes]:
        """Return the blocks that the mapper or the reducer gets on its standard input."""
        semantics = self._semantics
        if self.phase == "map":
            self.reader = RecordReader(semantics, self.prepared.context, self.attempt.advance)
            return self.reader.read(self.splits)
        if semantics.aggregates:
            separator = aggregate.SEPARATOR
        elif semantics.reducer:
            separator = semantics.reduce_input_separator
        else:
            separator = semantics.output_separator
        self._unframer = Unframer(separator, bool(semantics.sort_by))
        return self._merge_runs()

    def count_input_lines(self) -> int:
        """Return the number of input lines that have been read."""
        return self.reader.records if self.phase == "map" else self._unframer.records

    def map(self, splits: Sequence[Split]) -> None:
        """Run the mapper on `splits`, and sort its output or write it as a part file."""
        self.splits, semantics = splits, self._semantics
        records = self.recent.record_blocks(self.read_input())
        if semantics.mapper:
            lines = self.run_program("mapper", semantics.mapper, records)
        else:
            lines = align_to_lines(records)
        if semantics.reducers:
            written = self._sort(lines)
        else:
            written = self._write_part(lines, semantics.map_output)
        self._count("Map input records", self.count_input_lines())
        self._count("Map output records", written)
        if counts := self.reader.document_counts:
            add_counters(self.counters, {COUNTER_GROUP: dict(counts)})
        self._release_input()

    def _sort(self, lines: Iterable[bytes]) -> int:
        prepared = self.prepared
        if prepared.variation.reverse_values:
            lines = _permute_values(b"".join(lines), self._semantics.map_output)
        combiners = []
        if prepared.step.combiner and not self._semantics.aggregates:
            combiners = [partial(self.run_program, "combiner", prepared.step.combiner)]
        combiners *= prepared.variation.combiner_runs
        output = MapOutput(self._semantics, prepared.sort_budget, self._directory, combiners)
        for block in lines:
            output.add(block)
        output.spill()
        self.runs = output.runs
        return output.records

    def reduce(self, runs: Sequence[Run], even_if_empty: bool = False) -> None:
        """Run the reducer on the merged `runs`, and write its part file."""
        self._input_runs, semantics = runs, self._semantics
        lines = self.recent.record_blocks(self.read_input())
        if semantics.aggregates:
            lines = aggregate.aggregate(lines, semantics.output_separator)
            records = self._write_part(lines, None)
        elif not semantics.reducer:
            records = self._write_part(lines, None)
        elif any(run.blocks for run in runs) or (even_if_empty and not self.attempt.task):
            lines = self.run_program("reducer", semantics.reducer, lines)
            records = self._write_part(lines, semantics.reduce_output)
        else:
            # Hadoop starts a reducer that has no input, but drops its output and counters.
            for _ in self.run_program("reducer", semantics.reducer, []):
                pass
            self.counters = {}
            records = self._write_part([], None)
        self._count("Reduce input records", self.count_input_lines())
        self._count("Reduce output records", records)
        self._release_input()

    def _release_input(self) -> None:
        """A finished task is kept until its step ends, and its buffers must not be."""
        for name in ("recent", "reader", "_unframer"):
            vars(self).pop(name, None)

    def _merge_runs(self) -> Iterator[bytes]:
        for block in map(self._unframer.lines, merge(self._input_runs, str(self._directory))):
            self.attempt.advance(len(block))
            yield block

    def _count(self, name: str, amount: int) -> None:
        add_counters(self.counters, {settings.FRAMEWORK_COUNTERS: {name: amount}})

    def _write_part(self, blocks: Iterable[bytes], key_split: KeySplit | None) -> int:
        """A program's lines are split into key and value, and joined by the output's separator."""
        semantics, records = self._semantics, 0
        key_split = None if semantics.writes_lines_unchanged else key_split
        framer, unframer = Framer(*key_split or ()), Unframer(semantics.output_separator)
        part = self._directory / "output" / f"part-{self.attempt.task:05}{semantics.output_suffix}"
        with compression.create(str(part)) as file:
            for block in blocks:
                file.write(unframer.lines(framer.frame(block)) if key_split else block)
                records += framer.records if key_split else framer.count(block)
        if self.prepared.step.lazy_output and not records:
            part.unlink()
        return records

    def commit(self, parts: Path) -> None:
        """Move the part file, and any side files that the programs wrote, to the step's output."""
        _move_contents(self._directory / "output", parts)

    def run_program(self, role: str, command: str, feed: Iterable[bytes]) -> Iterator[bytes]:
        """Run `command` with `feed` as its input, and yield its output in blocks of whole lines."""
        prepared = self.prepared
        program = Program(
            role,
            command,
            prepared.build_argv(command),
            self._directory / "work",
            self._build_environment(),
            self._semantics.timeout_seconds,
            self._semantics.checks_exit_code,
            self._cancelled,
        )
        process, failed = Process(program, feed), False
        try:
            yield from align_to_lines(process)
        except ProgramFailed:
            failed = True
            raise
        finally:
            name = LogName(prepared.number, self.phase, self.attempt.task, role)
            prepared.logs.add(name, process.stderr, failed)
        add_counters(self.counters, process.counters)

    def _build_environment(self) -> dict[str, str]:
        named = self.prepared.build_task_settings(self.phase, self.attempt)
        for file, start, length in self.splits[:1]:
            values = (to_hadoop_uri(file.uri), str(start), str(length))
            named.update(zip(settings.SPLIT_SETTINGS, values, strict=True))
        variables = build_task_variables(named, self.prepared.env, self.phase)
        return {**variables, "TMPDIR": str(self._directory / "tmp")}


def _permute_values(lines: bytes, key_split: KeySplit) -> Iterator[bytes]:
    """Yield `lines` with each key's values reversed, and with adjacent values moved apart.

    Reversal alone would keep equal values adjacent, which Hadoop does not guarantee either.
    """
    groups = defaultdict(list)
    for line in reversed(lines.splitlines(keepends=True)):
        groups[tuple(line.split(key_split.separator)[: key_split.key_fields])].append(line)
    yield b"".join(line for group in groups.values() for line in (*group[::2], *group[1::2]))


def _move_contents(source: Path, target: Path) -> None:
    """As in Hadoop, directories of the same name are merged, and a later task's file wins."""
    for name in os.listdir(source) if source.is_dir() else ():
        if all(path.is_dir() and not path.is_symlink() for path in (source / name, target / name)):
            _move_contents(source / name, target / name)
        else:
            (source / name).replace(target / name)
