"""Reads the map tasks' blocks from their scratch files, in the order of their first keys."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from streamstep.tasks.protocol import Task

# With fewer blocks in a range, a thread costs more than it saves. With more, output takes memory.
MIN_RANGE_BLOCKS, MAX_RANGE_BLOCKS = 4, 64
BLOCKS_PER_RUN = 4  # Each sorted run has one block that two ranges both read.


class StoredBlock(NamedTuple):
    """Where a Block's data is on disk."""

    first_key: bytes
    last_key: bytes
    path: str
    offset: int
    size: int


class KeyRange(NamedTuple):
    """The keys from `low` up to `high`, and the blocks that may hold them."""

    low: bytes
    high: bytes | None
    blocks: Sequence[StoredBlock]


def plan_key_ranges(
    blocks: Sequence[StoredBlock], thread_count: int, memory: int
) -> list[KeyRange]:
    """Divide a partition into ranges for `thread_count` threads, if their output fits `memory`."""
    run_count = 1 + sum(block.first_key <= before.last_key for before, block in pairwise(blocks))
    even_size = min(len(blocks) // thread_count + 1, MAX_RANGE_BLOCKS)
    range_size = max(even_size, MIN_RANGE_BLOCKS, BLOCKS_PER_RUN * run_count)
    range_bytes = (range_size + run_count) * max((block.size for block in blocks), default=0)
    if thread_count == 1 or 2 * range_bytes > memory:
        return [KeyRange(b"", None, blocks)]
    blocks = sorted(blocks)
    lows = sorted({b"", *(block.first_key for block in blocks[range_size::range_size])})
    remaining, overlapping, key_ranges = deque(blocks), list[StoredBlock](), []
    for low, high in zip(lows, [*lows[1:], None], strict=True):
        overlapping = [block for block in overlapping if block.last_key >= low]
        while remaining and (high is None or remaining[0].first_key < high):
            overlapping.append(remaining.popleft())
        key_ranges.append(KeyRange(low, high, overlapping))
    return key_ranges


def read_key_range(
    task: Task, key_range: KeyRange, advance: Callable[[int], None]
) -> Iterator[bytes]:
    """Yield the data of the blocks of `key_range`, cut to that range."""
    low, high, blocks = key_range

    def read_block(block: StoredBlock) -> tuple[bytes, bytes]:
        # Opened for each block, so that no limit on open files is too low.
        with open(block.path, "rb", buffering=0) as file:
            file.seek(block.offset)
            first_key, data = block.first_key, file.read(block.size)
        if len(data) < block.size:
            raise OSError(f"The scratch file {block.path} is truncated.")
        if first_key < low or (high is not None and block.last_key >= high):
            first_key, data = task.slice_block(data, low, high)
        advance(len(data))
        return first_key, data

    # A block that is cut at `low` has a new first key, and so a new position in the order.
    sliced = {block: read_block(block) for block in blocks if block.first_key < low}
    first_keys = {block: first_key for block, (first_key, _) in sliced.items()}
    for block in sorted(blocks, key=lambda block: (first_keys.get(block, block.first_key), block)):
        _, data = sliced.pop(block) if block in sliced else read_block(block)
        if data:
            yield data
