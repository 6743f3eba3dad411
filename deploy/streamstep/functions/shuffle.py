"""Moves groups of values through a transport, as pickled blocks sorted by key and position."""

import pickle
import tempfile
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from heapq import heappop, heappush
from itertools import count
from operator import itemgetter
from typing import Any
from zlib import crc32

from streamstep.tasks.attempt import MAP_OUTPUT, TaskAttempt
from streamstep.tasks.protocol import Block

# The encoded key, the encoded position in the input, the key itself, and some of its values.
type Group = tuple[bytes, bytes, Any, list[Any]]

BLOCK_BYTES = 1 << 17
MEMORY_PER_BLOCK_BYTE = 12  # once a block is unpickled
_get_sort_key = itemgetter(0, 1)


def encode_position(path: str, start: int, ordinal: int) -> bytes:
    """Return bytes that sort as the record `ordinal` of the split at `start` of `path` does."""
    return b"%b\0%b%b" % (
        path.encode(errors="surrogateescape"),
        start.to_bytes(8),
        ordinal.to_bytes(8),
    )


def emit_groups(
    groups: list[Group], value_bytes: float, attempt: TaskAttempt, emit: Callable[[Block], object]
) -> None:
    """Partition and sort `groups`, and `emit` them. `value_bytes` is the mean size of a value."""
    partitions: list[list[Group]] = [[] for _ in range(max(attempt.reducer_count, 1))]
    for group in groups:
        partitions[crc32(group[0]) % len(partitions)].append(group)
    for partition, members in enumerate(partitions):
        # Two stable sorts compare bytes alone, which is faster than one that compares tuples.
        members.sort(key=itemgetter(1))
        members.sort(key=itemgetter(0))
        for block in _split_blocks(members, value_bytes):
            first_key, last_key = (b"".join(_get_sort_key(block[index])) for index in (0, -1))
            emit(Block(partition, first_key, last_key, pickle.dumps(block)))
    attempt.counters[MAP_OUTPUT] += sum(map(len, map(itemgetter(3), groups)))


def _split_blocks(groups: Iterable[Group], value_bytes: float) -> Iterator[list[Group]]:
    """Yield `groups` in lists of about BLOCK_BYTES. A group with more values is split."""
    max_values = int(BLOCK_BYTES / value_bytes) + 1
    block: list[Group] = []
    size = 0.0
    for group in groups:
        if len(values := group[3]) > max_values:
            yield from filter(None, [block])
            for start in range(0, len(values), max_values):
                yield [(*group[:3], values[start : start + max_values])]
            block, size = [], 0
            continue
        block.append(group)
        if (size := size + 2 * len(group[0]) + len(values) * value_bytes) > BLOCK_BYTES:
            yield block
            block, size = [], 0
    yield from filter(None, [block])


def merge_groups(blocks: Iterable[bytes], attempt: TaskAttempt) -> Iterator[list[Group]]:
    """Yield the groups of `blocks` in order of key and position, within the attempt's memory.

    The blocks arrive in the order of their first groups, so whatever sorts before the next block
    is final. The rest, about one block of each sorted run, stays in memory or is spilled.
    """
    heap: list[tuple[tuple[bytes, bytes], int, list[Group], int, Iterator[bytes]]] = []
    sequence = count()

    def push_next_block(source: Iterator[bytes]) -> None:
        if data := next(source, b""):
            block = pickle.loads(data)
            heappush(heap, (_get_sort_key(block[0]), next(sequence), block, len(data), source))

    push_next_block(iter(blocks))
    pending: list[Group] = []
    held: list[tuple[tuple[bytes, bytes], int]] = []  # the last sort key and size of each block
    held_bytes = added_bytes = 0
    while heap:
        _, _, block, size, source = heappop(heap)
        pending += block
        held.append((_get_sort_key(block[-1]), size))
        push_next_block(source)
        # Sorting only once the new blocks outweigh the old ones keeps the total time linear.
        if (added_bytes := added_bytes + size) < held_bytes and heap:
            continue
        pending.sort(key=_get_sort_key)
        end = bisect_right(pending, heap[0][0], key=_get_sort_key) if heap else len(pending)
        yield pending[:end]
        del pending[:end]
        held = [entry for entry in held if heap and entry[0] > heap[0][0]]
        held_bytes, added_bytes = sum(map(itemgetter(1), held)), 0
        if 2 * held_bytes * MEMORY_PER_BLOCK_BYTE > attempt.memory:
            value_bytes = held_bytes / max(sum(len(group[3]) for group in pending), 1)
            push_next_block(_spill_groups(pending, value_bytes, attempt.directory))
            pending, held, held_bytes = [], [], 0


def _spill_groups(groups: list[Group], value_bytes: float, directory: str) -> Iterator[bytes]:
    """Write the sorted `groups` to a temporary file, and yield its blocks."""
    with tempfile.TemporaryFile(dir=directory) as file:
        sizes = [file.write(pickle.dumps(block)) for block in _split_blocks(groups, value_bytes)]
        groups.clear()
        file.seek(0)
        yield from map(file.read, sizes)
