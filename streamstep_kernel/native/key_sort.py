"""Sorts an index of keys by the keys' bytes. Equal keys keep their order.

An entry of the index is two integers: a prefix, and the key's size and position. A prefix holds
seven bytes of the key and then how many are left (8 for "more"), so most comparisons never touch
the key itself.
"""

from streamstep_kernel.memory import Bytes, Ints
from streamstep_kernel.native.intrinsics import (
    count_bits,
    entry,
    find_highest_bit,
    inline,
    prefetch,
    shift_right,
    swap_bytes,
)
from streamstep_kernel.native.text import SIGN_BIT, load_bytes
from streamstep_kernel.native.vectors import INT_LANES, match_ints_below

PREFIX_BYTES = 7
MORE = 8
FEW_ENTRIES = 64
LOOK_AHEAD = 32


@inline
def load_prefix(text: Bytes, at: int, size: int) -> int:
    return (swap_bytes(load_bytes(text, at, min(size, PREFIX_BYTES))) | min(size, MORE)) ^ SIGN_BIT


@inline
def set_entry(entries: Ints, index: int, prefix: int, at: int, size: int) -> None:
    entries[2 * index], entries[2 * index + 1] = prefix, size << 32 | at


@inline
def get_key_extent(entries: Ints, index: int) -> tuple[int, int]:
    """Return the position and the size of an entry's key."""
    return entries[2 * index + 1] & 0xFFFFFFFF, entries[2 * index + 1] >> 32


@inline
def push(stack: Ints, top: int, low: int, high: int, depth: int) -> int:
    stack[top], stack[top + 1], stack[top + 2] = low, high, depth
    return top + 3 if high - low > 2 else top


@inline
def rank_sort(entries: Ints, low: int, high: int, spare: Ints, ends: Ints) -> None:
    """Order a few entries with no branch to mispredict. `ends[rank]` is where equal ones end."""
    count = (high - low) >> 1
    for index in range(count):
        spare[index] = entries[low + 2 * index]
        spare[count + index] = entries[low + 2 * index + 1]
        ends[index] = low + 2 * index
    for index in range(count):
        lower = match_ints_below(spare, 0, spare[index])
        at = INT_LANES
        while at < count:
            lower |= match_ints_below(spare, at, spare[index]) << at
            at += INT_LANES
        rank = count_bits(lower << (64 - count))
        target = ends[rank]
        entries[target], entries[target + 1], ends[rank] = (
            spare[index],
            spare[count + index],
            target + 2,
        )


@inline
def distribute(entries: Ints, low: int, high: int, shift: int, spare: Ints, ends: Ints) -> None:
    """Order entries by eight bits of their prefixes, and leave each bucket's end in `ends`."""
    for bucket in range(256):
        ends[bucket] = 0
    for index in range(low, high, 2):
        spare[index - low], spare[index - low + 1] = entries[index], entries[index + 1]
        ends[shift_right(entries[index] ^ SIGN_BIT, shift) & 255] += 2
    start = low
    for bucket in range(256):
        ends[bucket], start = start, start + ends[bucket]
    for index in range(0, high - low, 2):
        bucket = shift_right(spare[index] ^ SIGN_BIT, shift) & 255
        target = ends[bucket]
        entries[target], entries[target + 1] = spare[index], spare[index + 1]
        ends[bucket] = target + 2


@entry
def sort_keys(text: Bytes, entries: Ints, count: int, spare: Ints, stack: Ints, ends: Ints) -> int:
    """Run a most-significant-digit radix sort. `stack` holds the ranges that remain."""
    top = push(stack, 0, 0, 2 * count, -PREFIX_BYTES)
    while top:
        top -= 3
        low, high, depth = stack[top], stack[top + 1], stack[top + 2]
        differing = 0
        for index in range(low + 2, high, 2):
            differing |= entries[index] ^ entries[low]
        if not differing:
            if entries[low] & 255 == MORE:
                depth += PREFIX_BYTES
                # Backwards, as the stack goes, so that the prefetch also serves the next ranges.
                for index in range((high >> 1) - 1, (low >> 1) - 1, -1):
                    prefetch(text, get_key_extent(entries, max(index - LOOK_AHEAD, 0))[0] + depth)
                    at, size = get_key_extent(entries, index)
                    entries[2 * index] = load_prefix(text, at + depth, size - depth)
                top = push(stack, top, low, high, depth)
        elif high - low <= 2 * FEW_ENTRIES:
            rank_sort(entries, low, high, spare, ends)
            for rank in range((high - low) >> 1):
                top = push(stack, top, low + 2 * rank, ends[rank], depth)
        else:
            distribute(entries, low, high, max(find_highest_bit(differing) - 7, 0), spare, ends)
            for bucket in range(256):
                top = push(stack, top, low, ends[bucket], depth)
                low = ends[bucket]
    return 0
