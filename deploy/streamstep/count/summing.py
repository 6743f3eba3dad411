"""Sorts, partitions, merges and sums blocks of count lines, on the kernel."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter

from streamstep.count.errors import CountError
from streamstep.count.lines import (
    BLOCK_BYTES,
    build_overflow_error,
    format_line,
    get_first_key,
    parse_block,
    parse_untrusted_block,
)
from streamstep.count.spill import spill_blocks
from streamstep_kernel.summing import CountMerger, CountSorter, LineScanner

SORT_BYTES = 128 << 20
PARTITION_BYTES = 32 << 20
MAX_RUNS = 48


def get_partition(key: bytes, partition_count: int) -> int:
    """Return the partition that Hadoop's HashPartitioner gives `key`. Java's bytes are signed."""
    code = 1
    for byte in memoryview(key).cast("b"):
        code = (31 * code + byte) & 0x7FFFFFFF
    return code % partition_count


class CountReducer:
    """Operations on blocks of complete count lines. Each thread needs its own instance.

    Only `sum_adjacent` and `sort_and_sum` validate their input.
    """

    def __init__(self, tab_count: int = 0) -> None:
        """`tab_count` is the number of tabs within each key."""
        self._tab_count, self._scanner = tab_count, LineScanner(1 + tab_count)

    def create_sorter(self, memory: int, partition_count: int = 1) -> CountSorter:
        """Return a sorter that is full at `memory` bytes."""
        return CountSorter(memory, partition_count, build_overflow_error)

    def create_merger(self) -> CountMerger:
        """Return a merger for sorted blocks that arrive in the order of their first keys."""
        return CountMerger(build_overflow_error)

    def partition(
        self, blocks: Iterable[bytes], partition_count: int
    ) -> Iterator[tuple[int, bytes]]:
        """Yield (partition, block) pairs. The lines of each partition keep their order."""
        if partition_count == 1:
            return ((0, bytes(block)) for block in blocks if block)
        capacity = min(BLOCK_BYTES, PARTITION_BYTES // partition_count)
        return self._scanner.partition(
            blocks, partition_count, capacity, lambda key: get_partition(key, partition_count)
        )

    def merge(self, runs: Iterable[Iterable[bytes]]) -> Iterator[bytes]:
        """Merge `runs` of sorted blocks, summing equal keys. It holds about two blocks of each."""
        merger = self.create_merger()
        for block in heapq.merge(*(filter(len, run) for run in runs), key=get_first_key):
            yield from merger.add(block)
        yield from merger.finish()

    def merge_in_passes(
        self, runs: list[Iterator[bytes]], get_directory: Callable[[], str]
    ) -> Iterator[bytes]:
        """Merge any number of `runs` in bounded memory, spilling to `get_directory()`."""
        while len(runs) > MAX_RUNS:
            runs = [*runs[MAX_RUNS:], spill_blocks(self.merge(runs[:MAX_RUNS]), get_directory())]
        return self.merge(runs)

    def sum_adjacent(self, blocks: Iterable[bytes], is_sorted: bool) -> Iterator[bytes]:
        """Validate each line, and sum adjacent lines that have the same key.

        With `is_sorted`, a key out of byte order raises a CountError with the code `unsorted_keys`.
        """
        last_line, line_count = b"", 0
        for block in blocks:
            line_count -= bool(last_line)
            summed, block_lines, is_ordered = self._sum_block(last_line + block, line_count + 1)
            line_count += block_lines
            if is_sorted and not is_ordered:
                raise CountError(
                    f"The keys before line {line_count + 1} are not in byte order.",
                    "Remove --sorted.",
                    code="unsorted_keys",
                )
            cut = summed.rfind(b"\n", 0, -1) + 1
            last_line = summed[cut:]
            yield summed[:cut]
        yield last_line

    def _sum_block(self, block: bytes, first_line_number: int) -> tuple[bytes, int, bool]:
        """Return the summed block, the input's line count, and whether its keys are ordered."""
        if result := self._scanner.sum_adjacent(block):
            return result
        # The kernel rejects any line that is not in canonical form, such as `a<TAB> +1`.
        pairs = parse_untrusted_block(block, first_line_number, self._tab_count)
        sums = [(key, sum(map(itemgetter(1), run))) for key, run in groupby(pairs, itemgetter(0))]
        summed = b"".join([format_line(*pair) for pair in sums])
        return summed, block.count(b"\n"), sums == sorted(sums, key=itemgetter(0))

    def sort_and_sum(
        self, blocks: Iterable[bytes], get_directory: Callable[[], str]
    ) -> Iterator[bytes]:
        """Return each key of `blocks` once, in byte order, spilling to `get_directory()`."""
        sorter = self.create_sorter(SORT_BYTES)
        runs: list[Iterator[bytes]] = []
        for block in self.sum_adjacent(blocks, is_sorted=False):
            sorter.add(block)
            if sorter.is_full():
                runs.append(spill_blocks(chain.from_iterable(sorter.drain()), get_directory()))
        in_memory = chain.from_iterable(sorter.drain())
        if not runs:
            return in_memory
        runs.append(spill_blocks(in_memory, get_directory()))
        return self.merge_in_passes(runs, get_directory)

    def filter_min_count(self, block: bytes, min_count: int) -> tuple[bytes, int, int]:
        """Return the lines that reach `min_count`, and the line count and sum of all of `block`."""
        if result := self._scanner.filter_min_count(block, min_count):
            return result
        pairs = list(parse_block(block))  # The sum is negative, or overflows 64 bits.
        kept = b"".join([format_line(key, count) for key, count in pairs if count >= min_count])
        return kept, len(pairs), sum(count for _, count in pairs)
