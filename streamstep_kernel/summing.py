"""Drives the loops that validate, partition, sort and merge blocks of count lines."""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

from streamstep_kernel.key_sort import ENTRY_BYTES, MAX_BUDGET, KeyIndex
from streamstep_kernel.layout import BLOCK_INTS
from streamstep_kernel.loader import native
from streamstep_kernel.memory import Buffer, Bytes, Ints, Scratch

BLOCK = 1 << 18
COUNT_BYTES = 21
type BuildOverflowError = Callable[[bytes], Exception]


class LineScanner:
    """Single passes over count lines. A method returns None if the kernel declines the block."""

    def __init__(self, key_fields: int) -> None:
        self._key_fields = key_fields
        self._lines, self._out, self._seen = Scratch(), Scratch(), Ints(2)

    def sum_adjacent(self, block: bytes) -> tuple[bytes, int, bool] | None:
        """Return the summed block, the input's line count, and whether its keys are ordered."""
        out = self._out.get_empty(len(block))
        if native.sum_adjacent(self._lines.load(block), self._key_fields, self._seen, out) < 0:
            return None
        return out.take(), self._seen[0], not self._seen[1]

    def filter_min_count(self, block: bytes, min_count: int) -> tuple[bytes, int, int] | None:
        """Return the lines that reach `min_count`, and the line count and sum of `block`."""
        out = self._out.get_empty(len(block))
        min_count = min(min_count, 1 << 62)
        total = native.filter_min_count(self._lines.load(block), min_count, self._seen, out)
        if total < 0:
            return None
        return block if out.end[0] == len(block) else out.take(), self._seen[0], total

    def partition(
        self,
        blocks: Iterable[bytes],
        partitions: int,
        capacity: int,
        get_partition: Callable[[bytes], int],
    ) -> Iterator[tuple[int, bytes]]:
        """Yield (partition, block) pairs. Each partition buffers up to `capacity` bytes."""
        out, sizes, scratch = Bytes(partitions * capacity), Ints(partitions), Scratch()

        def take(partition: int) -> bytes:
            size, sizes[partition] = sizes[partition], 0
            return bytes(out.view[partition * capacity : partition * capacity + size])

        for block in map(bytes, blocks):
            lines, at = scratch.load(block), 0
            while (at := native.partition_count_lines(lines, at, out, sizes, capacity)) < len(
                block
            ):
                line = block[at : block.index(b"\n", at) + 1]
                partition = get_partition(line.rpartition(b"\t")[0])
                yield partition, take(partition) + line
                at += len(line)
        yield from ((number, take(number)) for number in range(partitions) if sizes[number])


def _get_last_key(lines: Buffer) -> bytes:
    return lines.take()[:-1].rpartition(b"\n")[2].rpartition(b"\t")[0]


def _choose_capacity(needed: int, when_full: int) -> int:
    # Small at first, since a tiny job should not pay for clearing huge pages.
    return BLOCK // 4 if needed <= BLOCK // 4 else max(2 * needed, when_full)


class CountSorter:
    """Buffers count lines, and returns them partitioned and sorted, with equal keys summed."""

    def __init__(
        self, budget: int, partitions: int, build_overflow_error: BuildOverflowError
    ) -> None:
        self._budget, self._build_overflow_error = min(budget, MAX_BUDGET), build_overflow_error
        self._lines, self._index, self._sizes = Buffer.empty(0), KeyIndex(0), Ints(partitions)
        self._largest_block = 0
        self._out = Scratch()

    def add(self, block: bytes) -> None:
        """Buffer the lines of `block`, which may exceed the budget."""
        start, index = self._lines.end[0], self._index
        if (needed := start + len(block)) > len(self._lines.data):
            lines = Buffer.empty(_choose_capacity(needed, self._budget + BLOCK))
            lines.append(self._lines.data.view[:start])
            self._lines = lines
        if (needed := index.count + len(block)) > len(index.entries) // 2:
            index = index.copy_with_capacity(
                _choose_capacity(needed, self._budget // ENTRY_BYTES + 2 * BLOCK)
            )
        self._lines.append(block)
        self._largest_block, self._index = max(self._largest_block, len(block)), index
        index.count = native.index_count_lines(
            self._lines, start, self._sizes, index.entries, index.count
        )

    def is_full(self) -> bool:
        """Return whether the budget is used up."""
        return self._lines.end[0] + self._index.count * ENTRY_BYTES >= self._budget

    def drain(self) -> Iterator[Iterator[bytes]]:
        """Yield the blocks of each partition in turn. Consume them before requesting the next."""
        sizes = self._sizes
        self._index.sort(self._lines.data)
        for size, stop in zip(sizes.view, accumulate(sizes.view), strict=False):
            yield self._gather_blocks(stop - size, stop)
        self._sizes = Ints(len(sizes))
        self._index.count = self._lines.end[0] = 0

    def _gather_blocks(self, index: int, stop: int) -> Iterator[bytes]:
        out = self._out.get_empty(BLOCK + self._largest_block + COUNT_BYTES)
        while index < stop:
            index = native.gather_count_lines(
                self._lines, self._index.entries, index, stop, out, BLOCK
            )
            if index < 0:
                raise self._build_overflow_error(_get_last_key(out))
            yield out.take()


class CountMerger:
    """Merges sorted blocks that arrive in the order of their first keys, and sums equal keys."""

    def __init__(self, build_overflow_error: BuildOverflowError) -> None:
        self._build_overflow_error = build_overflow_error
        self._text = Buffer.empty(0)  # the blocks, one after another
        self._blocks, self._tree, self._count = Ints(0), Ints(0), 0
        self._out = Buffer.empty(0)
        self.held_bytes = self._new_bytes = 0

    def add(self, block: bytes) -> Iterator[bytes]:
        """Add `block`, and return merged blocks whose keys precede its first key."""
        if not block:
            return iter(())
        self._ensure_capacity(len(block))
        start, index = self._text.end[0], self._count * BLOCK_INTS
        self._text.append(block)
        self._blocks[index], self._blocks[index + 1] = start, start + len(block)
        self._count += 1
        self.held_bytes += len(block)
        self._new_bytes += len(block)
        # Starting a merge costs time for each block held, so a few blocks may wait for more.
        return self._merge(to_end=False) if 16 * self._new_bytes >= self.held_bytes else iter(())

    def finish(self) -> Iterator[bytes]:
        """Yield all remaining lines."""
        if self._count:
            yield from self._merge(to_end=True)
        if self._out.end[0]:
            yield self._out.take()

    def _merge(self, to_end: bool) -> Iterator[bytes]:
        text, blocks, count, out = self._text.data, self._blocks, self._count, self._out
        self.held_bytes -= native.stop_before_last(text, blocks, count, to_end)
        self._new_bytes = 0
        while outcome := native.merge_count_lines(text, blocks, count, self._tree, out, BLOCK):
            if outcome < 0:
                raise self._build_overflow_error(_get_last_key(out))
            yield out.take()
        self._count = native.drop_empty_blocks(blocks, count)

    def _ensure_capacity(self, size: int) -> None:
        if BLOCK + size + COUNT_BYTES > len(self._out.data):
            pending, self._out = self._out.take(), Buffer.empty(2 * BLOCK + size)
            self._out.append(pending)
        if self._count * BLOCK_INTS == len(self._blocks):
            blocks, capacity = self._blocks, 2 * self._count + 64
            self._blocks, self._tree = Ints(capacity * BLOCK_INTS), Ints(4 * capacity)
            self._blocks.view[: len(blocks)] = blocks.view
        if self._text.end[0] + size > len(self._text.data):
            self._compact(self.held_bytes + size)

    def _compact(self, needed: int) -> None:
        """Move what is left of the blocks to the front, of a larger buffer if need be."""
        old: Bytes = self._text.data
        if 3 * needed > 2 * len(old):
            self._text = Buffer.empty(2 * needed)
        text, blocks = self._text, self._blocks
        text.end[0] = 0
        for index in range(0, self._count * BLOCK_INTS, BLOCK_INTS):
            start = text.end[0]
            text.append(old.view[blocks[index] : blocks[index + 1]])
            blocks[index], blocks[index + 1] = start, text.end[0]
