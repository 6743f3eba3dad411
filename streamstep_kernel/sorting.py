"""An external sort of frames: sort what fits in memory, store it as runs, merge the runs."""

import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from tempfile import mkstemp
from typing import NamedTuple

from streamstep_kernel.key_sort import ENTRY_BYTES, MAX_BUDGET, KeyIndex
from streamstep_kernel.layout import FRAME_HEADER
from streamstep_kernel.loader import native
from streamstep_kernel.memory import Buffer, Bytes, Ints, Scratch

BLOCK = 1 << 18
MAX_RUNS = 128  # in one merge
MAX_MERGE_BYTES = 64 << 20


class Run(NamedTuple):
    """Sorted frames in a file, as blocks that each hold whole frames."""

    path: str
    offset: int
    blocks: Sequence[int]

    def read_into(self, target: memoryview, position: int) -> None:
        """Fill `target` with the file's bytes from `position`."""
        # Opened anew for each read, so that no limit on open files is too low.
        with open(self.path, "rb") as file:
            file.seek(position)
            if file.readinto(target) != len(target):
                raise OSError(f"The scratch file {self.path} is truncated.")


class Sorter:
    """Buffers frames up to `budget` bytes, and returns them partitioned and sorted."""

    def __init__(self, budget: int, partitions: int = 1) -> None:
        self._budget, self._partitions = min(budget, MAX_BUDGET), partitions
        self._frames, self._index = Buffer.empty(0), KeyIndex(0)
        self._largest_block = 0
        self._out = Scratch()
        self._one_partition = Ints(0)

    def has_room(self, frames: Buffer) -> bool:
        """Return whether `frames` fit in the budget."""
        used = self._frames.end[0] + self._index.count * ENTRY_BYTES
        return not self._index.count or used + frames.end[0] <= self._budget

    def add(self, frames: Buffer, partitions: Ints | None = None) -> None:
        """Buffer `frames`. `partitions` has the partition of each; the default is 0."""
        size, start = frames.end[0], self._frames.end[0]
        if start + size > len(self._frames.data):
            self._grow(start + size)
        self._frames.append(frames.data.view[:size])
        self._largest_block = max(self._largest_block, size)
        self._index.count = native.add_entries(
            self._frames,
            start,
            partitions or self._one_partition,
            self._index.entries,
            self._index.count,
        )

    def _grow(self, needed: int) -> None:
        # Small at first, since a tiny job should not pay for clearing huge pages.
        capacity = BLOCK // 2 if needed <= BLOCK // 2 else max(needed, self._budget)
        frames = Buffer.empty(capacity)
        frames.append(self._frames.data.view[: self._frames.end[0]])
        self._frames, self._index = frames, self._index.copy_with_capacity(capacity // FRAME_HEADER)

    def drain(self) -> Iterator[tuple[int, Iterator[Buffer]]]:
        """Yield each partition that has records, with its blocks. Consume them in order."""
        count, sizes = self._index.count, Ints(self._partitions)
        native.count_partitions(self._index.entries, count, sizes)
        self._index.sort(self._frames.data)
        for partition, stop in enumerate(accumulate(sizes.view)):
            if sizes[partition]:
                yield partition, self._gather_blocks(stop - sizes[partition], stop)
        self._index.count = self._frames.end[0] = 0

    def _gather_blocks(self, index: int, stop: int) -> Iterator[Buffer]:
        out = self._out.get_empty(BLOCK + self._largest_block)
        while index < stop:
            index = native.gather(self._frames.data, self._index.entries, index, stop, out, BLOCK)
            yield out


class RunFile:
    """A new file in `directory` that runs are appended to."""

    def __init__(self, directory: str) -> None:
        descriptor, self.path = mkstemp(dir=directory, prefix="run-")
        self._file = os.fdopen(descriptor, "wb")

    def __enter__(self) -> RunFile:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def write(self, blocks: Iterable[Buffer]) -> Run:
        """Append `blocks` as one run."""
        offset = self._file.tell()
        sizes = (self._file.write(block.data.view[: block.end[0]]) for block in blocks)
        return Run(self.path, offset, array("q", filter(None, sizes)))


def merge(runs: Sequence[Run], directory: str) -> Iterator[Buffer]:
    """Yield the frames of all `runs` in order. Extra merge passes write to `directory`."""
    runs = [run for run in runs if run.blocks]
    intermediate_paths: set[str] = set()
    while len(groups := list(_group_runs(runs))) > 1:
        runs = []
        for group in groups:
            with RunFile(directory) as file:
                runs.append(file.write(_merge_once(group)))
            for path in intermediate_paths.intersection(run.path for run in group):
                os.remove(path)
            intermediate_paths.add(file.path)
    yield from _merge_once(runs)


def _group_runs(runs: Sequence[Run]) -> Iterator[list[Run]]:
    group: list[Run] = []
    memory = 0
    for run in runs:
        memory += max(run.blocks)
        if len(group) >= MAX_RUNS or (len(group) >= 2 and memory > MAX_MERGE_BYTES):
            yield group
            group, memory = [], max(run.blocks)
        group.append(run)
    yield group


def _merge_once(runs: Sequence[Run]) -> Iterator[Buffer]:
    capacities = [max(run.blocks) for run in runs]
    starts = [0, *accumulate(capacities)]
    blocks, out = Bytes(starts[-1]), Buffer.empty(BLOCK + max(capacities, default=0))
    cursors, ends, prefixes = (Ints(len(runs)) for _ in range(3))
    tree = Ints(3 * len(runs))
    sizes = [iter(run.blocks) for run in runs]
    offsets = [run.offset for run in runs]

    def read_block(index: int) -> bool:
        size, start = next(sizes[index], 0), starts[index]
        runs[index].read_into(blocks.view[start : start + size], offsets[index])
        offsets[index] += size
        cursors[index], ends[index] = start, start + size
        return size > 0

    unfinished = sum(read_block(index) for index in range(len(runs)))
    while unfinished:
        emptied = native.merge(blocks, cursors, ends, prefixes, tree, out, BLOCK)
        if emptied >= 0 and not read_block(emptied):
            unfinished -= 1
        if emptied < 0 or not unfinished:
            yield out
            out.end[0] = 0
