"""Indexes frames for key_sort.py, and merges sorted frames. Equal keys keep their order."""

from streamstep_kernel.layout import FRAME_HEADER
from streamstep_kernel.memory import Buffer, Bytes, Ints
from streamstep_kernel.native.frames import get_frame_size, get_key_size
from streamstep_kernel.native.intrinsics import entry, inline, prefetch
from streamstep_kernel.native.key_sort import (
    LOOK_AHEAD,
    MORE,
    PREFIX_BYTES,
    get_key_extent,
    load_prefix,
    set_entry,
)
from streamstep_kernel.native.text import compare, copy


@inline
def load_frame_prefix(frames: Bytes, at: int) -> int:
    return load_prefix(frames, at + FRAME_HEADER, get_key_size(frames, at))


@entry
def add_entries(frames: Buffer, at: int, partitions: Ints, entries: Ints, count: int) -> int:
    """Index the frames from `at` on. The partition is their first prefix, so it sorts first."""
    first = count
    while at < frames.end[0]:
        partition = partitions[count - first] if len(partitions) else 0
        size = get_key_size(frames.data, at)
        set_entry(entries, count, partition << 8 | MORE, at + FRAME_HEADER, size)
        count += 1
        at += get_frame_size(frames.data, at)
    return count


@entry
def count_partitions(entries: Ints, count: int, sizes: Ints) -> int:
    """Must run before the sort, which overwrites the partitions with prefixes."""
    for index in range(count):
        sizes[entries[2 * index] >> 8] += 1
    return 0


@entry
def gather(frames: Bytes, entries: Ints, index: int, stop: int, out: Buffer, limit: int) -> int:
    """Copy frames in the entries' order until `limit` bytes are written. Return the next entry."""
    written = 0
    while index < stop and written < limit:
        prefetch(frames, get_key_extent(entries, min(index + LOOK_AHEAD, stop - 1))[0])
        at = get_key_extent(entries, index)[0] - FRAME_HEADER
        written = copy(out.data, written, frames, at, get_frame_size(frames, at))
        index += 1
    out.end[0] = written
    return index


@inline
def is_before(blocks: Bytes, cursors: Ints, prefixes: Ints, run: int, other: int) -> bool:
    if prefixes[run] != prefixes[other]:
        return prefixes[run] < prefixes[other]
    order = 0
    if prefixes[run] & 255 == MORE:
        at, other_at = cursors[run], cursors[other]
        skip = FRAME_HEADER + PREFIX_BYTES
        size, other_size = (
            get_key_size(blocks, at) - PREFIX_BYTES,
            get_key_size(blocks, other_at) - PREFIX_BYTES,
        )
        order = compare(blocks, at + skip, size, blocks, other_at + skip, other_size)
    return order < 0 if order else run < other


@entry
def merge(
    blocks: Bytes, cursors: Ints, ends: Ints, prefixes: Ints, tree: Ints, out: Buffer, limit: int
) -> int:
    """Merge one block of each run into `out`, through a tournament tree of winners.

    Return the run whose block ran out, or -1 once `out` holds `limit` bytes. A run that has
    ended has its cursor at its end; at least one has not.
    """
    runs = 0
    for run in range(len(cursors)):
        runs += 1 if cursors[run] < ends[run] else 0
    leaf = runs
    for run in range(len(cursors)):
        if cursors[run] < ends[run]:
            prefixes[run] = load_frame_prefix(blocks, cursors[run])
            tree[leaf] = run
            leaf += 1
    for node in range(runs - 1, 0, -1):
        left, right = tree[2 * node], tree[2 * node + 1]
        tree[node] = left if is_before(blocks, cursors, prefixes, left, right) else right
    leaves = len(tree) - len(cursors)  # The end of `tree` says which leaf each run has.
    for leaf in range(runs, 2 * runs):
        tree[leaves + tree[leaf]] = leaf
    while out.end[0] < limit:
        run = tree[1]
        size = get_frame_size(blocks, cursors[run])
        out.end[0] = copy(out.data, out.end[0], blocks, cursors[run], size)
        cursors[run] += size
        if cursors[run] == ends[run]:
            return run
        prefixes[run] = load_frame_prefix(blocks, cursors[run])
        node = tree[leaves + run]
        while node > 1:
            opponent = tree[node ^ 1]
            run = run if is_before(blocks, cursors, prefixes, run, opponent) else opponent
            node >>= 1
            tree[node] = run
    return -1
