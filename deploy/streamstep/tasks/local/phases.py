"""One attempt at a local map task or reduce task, in a thread or in a worker process."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from streamstep.storage import compression
from streamstep.storage.context import Context
from streamstep.storage.splits import Split
from streamstep.streaming.lines import replace_separator
from streamstep.streaming.task_reports import METADATA_FILE
from streamstep.tasks.attempt import TaskAttempt, TaskCounters, TaskInput
from streamstep.tasks.local.shuffle import KeyRange, StoredBlock, plan_key_ranges, read_key_range
from streamstep.tasks.protocol import Block, Task

type Advance = Callable[[int], None]


class Phase(NamedTuple):
    """What all attempts of one step share."""

    task: Task
    reducer_count: int
    memory: int
    separator: str
    codec_suffix: str
    input_directory: str
    aws: Mapping[str, Any]
    map_counters: Mapping[str, int] = frozendict()

    def start_attempt(
        self, directory: Path, context: Context, advance: Advance
    ) -> tuple[Task, TaskAttempt]:
        """Return the started task, and an attempt that has no input yet."""
        attempt = TaskAttempt(
            context,
            self.task.read_options,
            self.reducer_count,
            self.memory,
            str(directory),
            advance,
            input_directory=self.input_directory,
            map_counters=Counter(self.map_counters),
        )
        return self.task.start(attempt), attempt

    def write_part(self, task: Task, output: Iterable[Any], directory: Path, index: int) -> Path:
        """Write `output` as part file number `index` in `directory`, and return its path."""
        part = directory / f"part-{index:05}{task.get_part_suffix()}{self.codec_suffix}"
        with compression.create(str(part)) as file:
            if task.writes_file():
                task.write(output, file)
            else:
                file.writelines(replace_separator(output, self.separator))
        return part


class Outcome(NamedTuple):
    """What a successful attempt leaves."""

    counters: TaskCounters
    parts: Sequence[Path] = ()
    side_files: Mapping[str, bytes] = frozendict()
    blocks: Mapping[int, Sequence[StoredBlock]] = frozendict()  # by partition


def _claim_shares(share_count: int, claims: Path, task_index: int) -> Iterator[int]:
    """Yield the index of each share that no other task has taken. A retry finds its own again."""
    for share_index in range(share_count):
        try:
            os.symlink(str(task_index), f"{claims}/{share_index}")
        except FileExistsError:
            if os.readlink(f"{claims}/{share_index}") != str(task_index):
                continue
        yield share_index


def run_map(
    phase: Phase,
    shares: Sequence[Sequence[Split]],
    claims: Path,
    task_index: int,
    directory: Path,
    context: Context,
    advance: Advance,
) -> Outcome:
    """Map the `shares` that this task claims as it goes, so that all tasks end together."""
    task, attempt = phase.start_attempt(directory, context, advance)
    claimed = _claim_shares(len(shares), claims, task_index)
    if not phase.reducer_count:
        parts = []
        for index in claimed:
            attempt.inputs = [TaskInput(shares[index])]
            parts.append(phase.write_part(task, task.transform(attempt), directory, index))
        return _finish_attempt(task, attempt, parts, len(shares))
    attempt.inputs = [TaskInput(split for index in claimed for split in shares[index])]
    blocks: dict[int, list[StoredBlock]] = defaultdict(list)
    with open(path := str(directory / "blocks"), "wb") as file:

        def store_block(block: Block) -> None:
            partition, first_key, last_key, data = block
            blocks[partition].append(StoredBlock(first_key, last_key, path, file.tell(), len(data)))
            file.write(data)
            advance(0)

        task.map(attempt, store_block)
    return Outcome(attempt.counters, blocks=blocks)


def run_reduce(
    phase: Phase,
    blocks: Sequence[StoredBlock],
    thread_count: int,
    task_index: int,
    directory: Path,
    context: Context,
    advance: Advance,
) -> Outcome:
    """Reduce one partition's `blocks`. Several threads each reduce a range of keys at a time."""
    task, attempt = phase.start_attempt(directory, context, advance)

    def reduce_range(key_range: KeyRange) -> tuple[list[Any], TaskCounters]:
        own = replace(attempt, counters=Counter())
        return list(task.reduce(own, read_key_range(task, key_range, advance))), own.counters

    def reduce_partition() -> Iterator[Any]:
        key_ranges = plan_key_ranges(blocks, thread_count, phase.memory)
        if len(key_ranges) == 1:
            yield from task.reduce(attempt, read_key_range(task, key_ranges[0], advance))
            return
        with ThreadPoolExecutor(thread_count) as pool:
            for output, counters in pool.map(reduce_range, key_ranges, buffersize=thread_count):
                attempt.counters.update(counters)
                yield from output

    part = phase.write_part(task, reduce_partition(), directory, task_index)
    return _finish_attempt(task, attempt, [part], phase.reducer_count)


def _finish_attempt(
    task: Task, attempt: TaskAttempt, parts: list[Path], part_count: int
) -> Outcome:
    """Return the outcome. As on Hadoop, the attempt that wrote the first part adds the metadata."""
    if parts and parts[0].name.startswith("part-00000"):
        counters = attempt.map_counters if attempt.reducer_count else attempt.counters
        if metadata := task.build_metadata(counters, part_count):
            attempt.side_files[METADATA_FILE] = metadata
    return Outcome(attempt.counters, parts, attempt.side_files)
