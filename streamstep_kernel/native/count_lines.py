"""Loops over `key<TAB>count` lines. The key is everything before the last tab."""

from streamstep_kernel.layout import MAX_COUNT_DIGITS
from streamstep_kernel.memory import Buffer, Bytes, Ints
from streamstep_kernel.native.frames import get_partition
from streamstep_kernel.native.intrinsics import (
    LANES,
    entry,
    find_highest_bit,
    find_lowest_bit,
    inline,
    likely,
    match_bytes,
    prefetch,
)
from streamstep_kernel.native.key_sort import LOOK_AHEAD, MORE, get_key_extent, set_entry
from streamstep_kernel.native.text import (
    MINUS,
    NEWLINE,
    TAB,
    ZERO,
    compare,
    copy,
    end_count_line,
    find_between,
    is_digit,
)
from streamstep_kernel.native.vectors import find_differing_bytes

DECLINED = -1
TOO_LARGE = 10**MAX_COUNT_DIGITS


@inline
def split_line(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """Return the position of the line's last tab, and the start of the next line."""
    newlines = match_bytes(text, at, NEWLINE, NEWLINE)
    if likely(newlines):
        tabs = match_bytes(text, at, TAB, TAB) & (newlines ^ (newlines - 1))
        return at + find_highest_bit(tabs | 1), at + find_lowest_bit(newlines) + 1
    tab = newline = find_between(text, at + LANES, end, NEWLINE, NEWLINE)
    while tab > at and text[tab] != TAB:
        tab -= 1
    return tab, newline + 1


@inline
def count_shared_bytes(text: Bytes, at: int, other: int, max_size: int) -> int:
    shared = find_lowest_bit(find_differing_bytes(text, at, other))
    compared = LANES
    while shared == compared and shared < max_size:
        shared += find_lowest_bit(find_differing_bytes(text, at + shared, other + shared))
        compared += LANES
    return min(shared, max_size)


@inline
def compare_keys(text: Bytes, at: int, size: int, other: int, other_size: int) -> tuple[int, int]:
    """Return negative, zero or positive as the keys sort, and how many bytes they share."""
    shared = count_shared_bytes(text, at, other, min(size, other_size))
    left_value = text[at + shared] | (size - shared - 1) >> 63  # -1 where the key has ended
    right_value = text[other + shared] | (other_size - shared - 1) >> 63
    return left_value - right_value, shared


@inline
def read_count(text: Bytes, tab: int) -> tuple[int, int]:
    """Return the count after `tab`, and the next line's start or DECLINED if it is no number."""
    negative = text[tab + 1] == MINUS
    first = at = tab + 2 if negative else tab + 1
    count = 0
    while is_digit(text[at]) and at - first < MAX_COUNT_DIGITS:
        count = 10 * count + text[at] - ZERO
        at += 1
    return -count if negative else count, at + 1 if at > first and text[at] == NEWLINE else DECLINED


@inline
def add_to_last_line(out: Bytes, last_tab: int, text: Bytes, tab: int) -> int:
    """Add the count after `tab` to the last line of `out`. Return its new end, or DECLINED."""
    digit = out[last_tab + 1] + text[tab + 1] - ZERO
    if likely((out[last_tab + 2] == NEWLINE) & (text[tab + 2] == NEWLINE) & (digit <= ZERO + 9)):
        out[last_tab + 1] = digit
        return last_tab + 3
    total = read_count(out, last_tab)[0] + read_count(text, tab)[0]
    return end_count_line(out, last_tab, total) if abs(total) < TOO_LARGE else DECLINED


@entry
def sum_adjacent(lines: Buffer, key_fields: int, seen: Ints, out: Buffer) -> int:
    """Check each line, and replace each run of lines that share a key by one line.

    `seen` gets the number of lines, and whether any is out of order. A block with a line that is
    not in canonical form is DECLINED, and parsed in Python.
    """
    text, end = lines.data, lines.end[0]
    at = written = number = out_of_order = key = key_end = last_tab = 0
    while at < end:
        tab = at - 1
        for _ in range(key_fields):
            tab = find_between(text, tab + 1, end, TAB, NEWLINE)
            if tab + 2 >= end or text[tab] != TAB:
                return DECLINED
        count, following = read_count(text, tab)
        if following == DECLINED:
            return DECLINED
        order = compare_keys(text, key, key_end - key, at, tab - at)[0] if number else -1
        if order:
            last_tab = written + tab - at
            written = copy(out.data, written, text, at, following - at)
            if not likely(text[tab + 1] > ZERO):  # Such as 007 or -0.
                written = end_count_line(out.data, last_tab, count)
        else:
            written = add_to_last_line(out.data, last_tab, text, tab)
            if written == DECLINED:
                return DECLINED
        out_of_order |= 1 if order > 0 else 0
        key, key_end, at = at, tab, following
        number += 1
    out.end[0], seen[0], seen[1] = written, number, out_of_order
    return 0


@entry
def filter_min_count(lines: Buffer, min_count: int, seen: Ints, out: Buffer) -> int:
    """Keep the lines whose count is at least `min_count`. Return the sum of all counts."""
    at = written = number = total = 0
    while at < lines.end[0]:
        tab, following = split_line(lines.data, at, lines.end[0])
        count, checked = read_count(lines.data, tab)
        total += count
        if checked == DECLINED or count < 0 or total >= TOO_LARGE:
            return DECLINED
        kept = copy(out.data, written, lines.data, at, following - at)
        written = kept if count >= min_count else written
        at = following
        number += 1
    out.end[0], seen[0] = written, number
    return total


@entry
def index_count_lines(lines: Buffer, at: int, sizes: Ints, entries: Ints, count: int) -> int:
    """Index the lines from `at` on, and count them in `sizes`, which has one item per partition."""
    text, end = lines.data, lines.end[0]
    while at < end:
        tab, following = split_line(text, at, end)
        partition = get_partition(text, at, tab, len(sizes)) if len(sizes) > 1 else 0
        set_entry(entries, count, partition << 8 | MORE, at, tab - at)
        sizes[partition] += 1
        count += 1
        at = following
    return count


@entry
def gather_count_lines(
    lines: Buffer, entries: Ints, index: int, stop: int, out: Buffer, limit: int
) -> int:
    """Copy about `limit` bytes of lines in the entries' order, adding up equal keys.

    Return the next entry, or DECLINED if the sum for the last line of `out` is too large.
    """
    text = lines.data
    written = last_prefix = last_at = 0
    last_size = -1
    while index < stop:
        ahead, ahead_size = get_key_extent(entries, min(index + LOOK_AHEAD, stop - 1))
        prefetch(text, ahead)
        prefetch(text, ahead + ahead_size + 8)
        at, size = get_key_extent(entries, index)
        may_be_equal = (entries[2 * index] ^ last_prefix) | (size ^ last_size) == 0
        if may_be_equal and compare(text, at, size, out.data, last_at, size) == 0:
            out.end[0] = written
            written = add_to_last_line(out.data, last_at + size, text, at + size)
            if written == DECLINED:
                return DECLINED
        elif written < limit:
            last_prefix, last_at, last_size = entries[2 * index], written, size
            newline = find_between(text, at + size, lines.end[0], NEWLINE, NEWLINE)
            written = copy(out.data, written, text, at, newline + 1 - at)
        else:
            break
        index += 1
    out.end[0] = written
    return index


@entry
def partition_count_lines(lines: Buffer, at: int, out: Bytes, sizes: Ints, capacity: int) -> int:
    """Append each line from `at` on to its partition, which has `capacity` bytes of `out`.

    Return the start of the first line that does not fit, or the end of the lines.
    """
    text, end = lines.data, lines.end[0]
    while at < end:
        tab, following = split_line(text, at, end)
        partition = get_partition(text, at, tab, len(sizes))
        if sizes[partition] + following - at + LANES > capacity:  # A copy writes past its end.
            break
        copy(out, partition * capacity + sizes[partition], text, at, following - at)
        sizes[partition] += following - at
        at = following
    return at
