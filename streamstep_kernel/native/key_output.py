"""Sorts the keys of a compacted KeyTable in place, and writes them as count lines.

Each slot first becomes a record of the same width. It holds the ranks of the key's parts from its
top bit down, so records compare as unsigned integers. Its lowest 32 bits are twice the count, plus
1 if the document that is being read holds the key.
"""

from streamstep_kernel.layout import (
    BATCH,
    DOCUMENT,
    DRAIN_BYTES,
    KEYS,
    MAX_DIGIT_BITS,
    KeyOrder,
    KeyTable,
)
from streamstep_kernel.memory import Buffer, Bytes, Ints
from streamstep_kernel.native.intrinsics import (
    count_below,
    entry,
    find_highest_bit,
    inline,
    likely,
    prefetch,
    shift_right,
    store8,
)
from streamstep_kernel.native.table import SIZE_MASK
from streamstep_kernel.native.text import LARGEST, NEWLINE, TAB, ZERO, copy, end_count_line

INDEX_BITS = 6
FEW_RECORDS = 1 << INDEX_BITS
LOOK_AHEAD = 8
ONE_DIGIT_ENDING = TAB | ZERO << 8 | NEWLINE << 16


@entry
def rank_keys(table: KeyTable, order: KeyOrder, ranks: Ints) -> int:
    """Turn slots into records. Return how many keys the document that is being read holds."""
    slots, width, bits = table.slots, len(table.masks), order.bits
    last = table.ngram + table.grouped - 1
    in_document = 0
    for slot in range(0, table.state[KEYS] * width, width):
        ahead = slot + LOOK_AHEAD * width
        for part in range(last + 1):
            prefetch(order.inner.ranks, slots[ahead + (part >> 1)] >> 32 * (part & 1) & SIZE_MASK)
            word = slots[slot + (part >> 1)] >> 32 * (part & 1) & SIZE_MASK
            ranks[part] = order.last.ranks[word] if part == last else order.inner.ranks[word]
        ending = slots[slot + width - 1]
        is_open = 1 if ending & table.document_mask == table.state[DOCUMENT] else 0
        in_document += is_open
        to, packed, free = slot, 0, 64
        for part in range(last + 1):
            free -= bits
            if free <= 0:
                slots[to] = packed | ranks[part] >> -free
                to, packed, free = to + 1, 0, free + 64
            packed |= ranks[part] << free - 1 << 1
        while to < slot + width - 1:
            slots[to] = packed
            to, packed = to + 1, 0
        slots[to] = packed | (ending >> 32) << 1 | is_open
    return in_document


@inline
def push(stack: Ints, top: int, low: int, high: int, width: int) -> int:
    stack[top], stack[top + 1] = low, high
    return top + 2 if high - low > width else top


@inline
def find_first_difference(records: Ints, low: int, high: int, width: int) -> tuple[int, int]:
    """Return the first integer in which the records differ, and its highest differing bit."""
    part = 0
    while True:
        differing = 0
        for at in range(low + part + width, high, width):
            differing |= records[at] ^ records[low + part]
        if differing or part == width - 1:
            return part, find_highest_bit(differing | 1)
        part += 1


@inline
def sort_records(records: Ints, end: int, stack: Ints, work: Ints, width: int) -> None:
    """A most-significant-digit radix sort of distinct records, with scratch space after `end`."""
    top = push(stack, 0, 0, end, width)
    while top:
        top -= 2
        low, high = stack[top], stack[top + 1]
        part, bit = find_first_difference(records, low, high, width)
        size, count = high - low, (high - low) // width
        for at in range(size):
            records[end + at] = records[low + at]
        if count <= FEW_RECORDS:
            # A record's rank is the number of smaller ones, which takes no branch to find.
            for index in range(count):
                leading = shift_right(records[end + index * width + part] << 63 - bit, 1)
                work[index] = leading & -FEW_RECORDS | index
            for index in range(8):
                work[count + index] = LARGEST
            in_order = 2 * FEW_RECORDS
            for index in range(count):
                rank = 0
                for others in range(0, count, 8):
                    rank += count_below(work, others, work[index])
                work[in_order + rank] = work[index] >> INDEX_BITS
                for field in range(width):
                    records[low + rank * width + field] = records[end + index * width + field]
            work[in_order + count] = -1
            start = low
            for rank in range(1, count + 1):
                if work[in_order + rank] != work[in_order + rank - 1]:
                    top = push(stack, top, start, low + rank * width, width)
                    start = low + rank * width
        else:
            digit_bits = min(find_highest_bit(count) - 3, MAX_DIGIT_BITS)
            shift, mask = max(bit + 1 - digit_bits, 0), (1 << digit_bits) - 1
            for bucket in range(mask + 1):
                work[bucket] = 0
            for at in range(end, end + size, width):
                work[shift_right(records[at + part], shift) & mask] += width
            for bucket in range(mask + 1):
                start, low = low, low + work[bucket]
                work[bucket] = start
                top = push(stack, top, start, low, width)
            for at in range(end, end + size, width):
                bucket = shift_right(records[at + part], shift) & mask
                to = work[bucket]
                work[bucket] = to + width
                for field in range(width):
                    records[to + field] = records[at + field]


@entry
def sort_ranked_keys(table: KeyTable, stack: Ints, work: Ints) -> int:
    width = len(table.masks)
    end = table.state[KEYS] * width
    if width == 2:
        sort_records(table.slots, end, stack, work, 2)
    elif width == 3:
        sort_records(table.slots, end, stack, work, 3)
    else:
        sort_records(table.slots, end, stack, work, width)
    return 0


@inline
def find_parts(table: KeyTable, order: KeyOrder, text: Bytes, index: int, extents: Ints) -> int:
    """List where the words of the next records lie, and prefetch them. Return how many records."""
    records, width, bits = table.slots, len(table.masks), order.bits
    parts = table.ngram + table.grouped
    count = min(BATCH // 2 // parts, table.state[KEYS] - index)
    for part in range(parts):
        by_rank = order.last.extents if part == parts - 1 else order.inner.extents
        at, skip = index * width + (part * bits >> 6), part * bits & 63
        for item in range(count):
            leading = records[at] << skip | shift_right(shift_right(records[at + 1], 1), 63 - skip)
            extents[item * parts + part] = by_rank[shift_right(leading, 64 - bits)]
            at += width
    for item in range(count * parts):
        prefetch(text, extents[item] & SIZE_MASK)
        prefetch(text, (extents[item] & SIZE_MASK) + 31)
    return count


@entry
def write_keys(
    table: KeyTable,
    order: KeyOrder,
    text: Bytes,
    index: int,
    only_open: bool,
    extents: Ints,
    out: Buffer,
) -> int:
    """Write about DRAIN_BYTES of lines, from the record `index` on. Return the next record.

    The counts leave out the document that is being read. With `only_open`, they count only that.
    """
    width, parts = len(table.masks), table.ngram + table.grouped
    written = item = listed = 0
    while index < table.state[KEYS] and written < DRAIN_BYTES:
        if item == listed:
            item, listed = 0, parts * find_parts(table, order, text, index, extents)
        index += 1
        item += parts
        ending = table.slots[index * width - 1] & SIZE_MASK
        count = ending & 1 if only_open else (ending >> 1) - (ending & 1)
        if not count:
            continue
        for part in range(item - parts, item):
            written = copy(out.data, written, text, extents[part] & SIZE_MASK, extents[part] >> 32)
        if likely(count < 10):
            store8(out.data, written - 1, ONE_DIGIT_ENDING + (count << 8))
            written += 2
        else:
            written = end_count_line(out.data, written - 1, count)
    out.end[0] = written
    return index
