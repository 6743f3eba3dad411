"""Counts keys that are made of ids: n-grams, and words or phrases by group or by document.

A function that takes a `width` is compiled once for each common width of slot, and once for any.
"""

from streamstep_kernel.layout import (
    BATCH,
    DOCUMENT,
    DOCUMENT_END,
    DOCUMENT_IN_CHUNK,
    FIRST_WORD,
    KEY_LOOK_AHEAD,
    KEYS,
    ONE_COUNT,
    RUN_LENGTH,
    KeyTable,
    Stream,
)
from streamstep_kernel.memory import Ints, Positions
from streamstep_kernel.native.intrinsics import (
    GOLDEN_RATIO,
    entry,
    inline,
    likely,
    load8,
    mix,
    prefetch,
)
from streamstep_kernel.native.table import scale


@inline
def get_home_slot(table: KeyTable, keys: Ints, key: int, width: int) -> int:
    code = table.seed
    for part in range(width - 1):
        code = mix(code ^ keys[key + part], table.other_seed)
    # A key in a slot has its count beside it. The group is never in the last integer.
    code = mix(code ^ (keys[key + width - 1] & table.masks[width - 1]), table.other_seed)
    return scale(code * GOLDEN_RATIO, table.capacity) * width


@inline
def list_keys(table: KeyTable, stream: Stream, at: int, stop: int, batch: Ints, width: int) -> int:
    """List the keys that end from `at` to `stop`, each with its count and then its home slot.

    Return where the list ends.
    """
    ids, groups, weights = stream
    state, reach = table.state, table.ngram - 1 + table.grouped
    run_length, group = state[RUN_LENGTH], groups[state[DOCUMENT_IN_CHUNK]]
    document = state[DOCUMENT] & table.document_mask
    key = 0
    for index in range(at, stop):
        if not likely(ids[index] != DOCUMENT_END):
            state[DOCUMENT] += 1
            state[DOCUMENT_IN_CHUNK] += 1
            group = groups[state[DOCUMENT_IN_CHUNK]]
            document = state[DOCUMENT] & table.document_mask
        run_length = (run_length + 1) & -(ids[index] >= FIRST_WORD)
        # It is quicker to write a key that will be overwritten than to branch.
        for part in range(width):
            batch[key + part] = load8(ids, index - reach + 2 * part) & table.masks[part]
        batch[key] |= group
        batch[key + width - 1] |= document | (weights[index] << 32 if len(weights) else ONE_COUNT)
        batch[key + width] = get_home_slot(table, batch, key, width)
        key += (width + 1) & -(run_length >= table.ngram)
    state[RUN_LENGTH] = run_length
    return key


@inline
def prefetch_slot(slots: Ints, slot: int, width: int) -> None:
    prefetch(slots, slot)
    prefetch(slots, slot + 2 * width - 1)  # A lookup often goes on to the next slot.


@inline
def add_count(table: KeyTable, old: int, new: int) -> int:
    """Return `old` plus the count of `new`, unless its document has already had the key."""
    is_repeat = (table.document_mask != 0) & ((old ^ new) & table.document_mask == 0)
    return (old & -ONE_COUNT) + new - is_repeat * ONE_COUNT


@inline
def add_keys(table: KeyTable, batch: Ints, end: int, width: int) -> None:
    slots, last, step = table.slots, width - 1, width + 1
    last_mask, limit, new = table.masks[last], table.capacity * width, 0
    for key in range(0, min(end, KEY_LOOK_AHEAD * step), step):
        prefetch_slot(slots, batch[key + width], width)
    key = 0
    while key < end:
        prefetch_slot(slots, batch[key + KEY_LOOK_AHEAD * step + width], width)
        slot = batch[key + width]
        while True:
            differing = (slots[slot + last] ^ batch[key + last]) & last_mask
            for part in range(last):
                differing |= slots[slot + part] ^ batch[key + part]
            # One branch for both the key's own slot and an empty one: neither can be predicted.
            if likely(min(differing != 0, slots[slot] != 0) == 0):
                break
            slot = slot + width if slot + width < limit else 0
        new += 1 if slots[slot] == 0 else 0
        for part in range(last):
            slots[slot + part] = batch[key + part]
        slots[slot + last] = add_count(table, slots[slot + last], batch[key + last])
        key += step
    table.state[KEYS] += new


@entry
def count_keys(table: KeyTable, stream: Stream, at: int, stop: int, batch: Ints) -> int:
    width = len(table.masks)
    for start in range(at, stop, BATCH):
        end = min(start + BATCH, stop)
        if width == 2:
            add_keys(table, batch, list_keys(table, stream, start, end, batch, 2), 2)
        elif width == 3:
            add_keys(table, batch, list_keys(table, stream, start, end, batch, 3), 3)
        else:
            add_keys(table, batch, list_keys(table, stream, start, end, batch, width), width)
    return 0


@entry
def count_ids(table: KeyTable, ids: Positions, at: int, stop: int) -> int:
    """Count keys of one id, which is also the number of its slot."""
    slots, width, document, new = table.slots, len(table.masks), table.state[DOCUMENT], 0
    for index in range(at, stop):
        prefetch(slots, ids[min(index + 2 * KEY_LOOK_AHEAD, stop - 1)] * width)
        word = ids[index]
        if likely(word >= FIRST_WORD):
            slot, last = word * width, word * width + width - 1
            new += 1 if slots[slot] == 0 else 0
            old, slots[slot] = slots[last], word
            slots[last] = add_count(table, old, ONE_COUNT | (document if width > 1 else word))
        elif word == DOCUMENT_END:
            document += 1
    table.state[DOCUMENT] = document
    table.state[KEYS] += new
    return 0


@entry
def find_document_end(ids: Positions, at: int, stop: int) -> int:
    while at < stop and ids[at] != DOCUMENT_END:
        at += 1
    return at


@inline
def compact(table: KeyTable, width: int) -> None:
    slots, to = table.slots, 0
    for slot in range(0, table.capacity * width, width):
        in_use = slots[slot] != 0
        for part in range(width):
            slots[to + part] = slots[slot + part]
        to += width & -in_use


@entry
def compact_keys(table: KeyTable) -> int:
    """Move the slots that are in use to the front. After that, no key can be looked up."""
    width = len(table.masks)
    if width == 2:
        compact(table, 2)
    elif width == 3:
        compact(table, 3)
    else:
        compact(table, width)
    return 0


@entry
def move_keys(compacted: Ints, table: KeyTable) -> int:
    slots, width = table.slots, len(table.masks)
    for key in range(0, table.state[KEYS] * width, width):
        slot = get_home_slot(table, compacted, key, width)
        while slots[slot]:
            slot = slot + width if slot + width < table.capacity * width else 0
        for part in range(width):
            slots[slot + part] = compacted[key + part]
    return 0
