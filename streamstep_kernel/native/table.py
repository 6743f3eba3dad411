"""The hash table of tokens. A slot is half a cache line: head, tail, value, size and position.

A key of up to 16 bytes is its head and tail. A longer one has a hash as its tail, and lies in
the arena, where it is compared in full: two keys never share a count.
"""

from streamstep_kernel.layout import SLOT_INTS, Table, Tokens
from streamstep_kernel.memory import Bytes, Ints
from streamstep_kernel.native.intrinsics import (
    GOLDEN_RATIO,
    entry,
    find_lowest_bit,
    inline,
    likely,
    load8,
    mix,
    prefetch,
    shift_right,
    store8,
)
from streamstep_kernel.native.text import compare, copy
from streamstep_kernel.native.token_vectors import (
    HASHED_AT_ONCE,
    copy_key,
    hash_key,
    hash_keys,
    is_same_key,
)

HEAD, TAIL, VALUE, EXTENT = range(SLOT_INTS)
INLINE_SIZE = 16
SIZE_MASK = 0xFFFFFFFF
# Each slot is prefetched this many lookups early, so that it is in the cache in time.
LOOK_AHEAD = 48


@inline
def hash_pair(left: int, right: int) -> int:
    """Return a hash with good top bits. Without the second product, some seeds cluster."""
    return mix(left, right) * GOLDEN_RATIO


@inline
def scale(code: int, size: int) -> int:
    """Map a hash to 0..size-1 by its top bits, so that a larger table is filled front to back."""
    return shift_right(shift_right(code, 32) * size, 32)


@inline
def get_slot_bits(table: Table) -> int:
    return find_lowest_bit(len(table.slots) // SLOT_INTS)


@inline
def hash_tokens(table: Table, text: Bytes, tokens: Tokens, count: int) -> None:
    keys = tokens.keys
    for index in range(count):
        start, end = tokens.starts[index], tokens.ends[index]
        if likely(end - start <= INLINE_SIZE):
            copy_key(keys, 2 * index, text, start, end - start)
        else:
            tail, at = load8(text, end - 8), start + 8
            while at < end - 8:
                tail = mix(tail ^ table.seed, load8(text, at) ^ table.other_seed)
                at += 8
            keys[2 * index + HEAD], keys[2 * index + TAIL] = load8(text, start), tail
    for index in range(0, count, HASHED_AT_ONCE):
        hash_keys(keys, index, table.seed, table.other_seed, get_slot_bits(table), tokens.homes)
    for index in range(min(count, LOOK_AHEAD)):
        prefetch(table.slots, tokens.homes[index] * SLOT_INTS)


@inline
def find_slot(table: Table, text: Bytes, tokens: Tokens, index: int) -> int:
    """Return the slot of a hashed token. A new token gets one, with the value 0."""
    slots, keys, key = table.slots, tokens.keys, 2 * index
    slot, ahead = tokens.homes[index] * SLOT_INTS, tokens.homes[index + LOOK_AHEAD] * SLOT_INTS
    prefetch(slots, ahead)
    prefetch(slots, ahead + SLOT_INTS)  # A lookup often goes on to the next slot.
    start = tokens.starts[index]
    size, arena = tokens.ends[index] - start, table.arena
    # The usual case is a short key in its home slot. The extent of a long key is never its size.
    if likely(is_same_key(slots, slot, keys, key)) and likely(slots[slot + EXTENT] == size):
        return slot
    while slots[slot + EXTENT]:
        extent = slots[slot + EXTENT]
        if is_same_key(slots, slot, keys, key) and extent & SIZE_MASK == size:
            if size <= INLINE_SIZE:
                return slot
            if compare(arena.data, extent >> 32, size, text, start, size) == 0:
                return slot
        slot = (slot + SLOT_INTS) & (len(slots) - 1)
    position = 0
    if size > INLINE_SIZE:
        position = max(arena.end[0], 1)
        arena.end[0] = copy(arena.data, position, text, start, size)
    slots[slot + HEAD], slots[slot + TAIL] = keys[key + HEAD], keys[key + TAIL]
    slots[slot + EXTENT] = position << 32 | size
    table.keys[0] += 1
    return slot


@inline
def write_key(table: Table, slot: int, out: Bytes, to: int) -> int:
    extent = table.slots[slot + EXTENT]
    size = extent & SIZE_MASK
    if size > INLINE_SIZE:
        return copy(out, to, table.arena.data, extent >> 32, size)
    store8(out, to, table.slots[slot + HEAD])
    store8(out, to + 8, table.slots[slot + TAIL])
    return to + size


@entry
def move_slots(old: Ints, table: Table) -> int:
    new = table.slots
    for slot in range(0, len(old), SLOT_INTS):
        if old[slot + EXTENT]:
            free = (
                hash_key(old, slot, table.seed, table.other_seed, get_slot_bits(table)) * SLOT_INTS
            )
            while new[free + EXTENT]:
                free = (free + SLOT_INTS) & (len(new) - 1)
            for field in range(SLOT_INTS):
                new[free + field] = old[slot + field]
    return 0
