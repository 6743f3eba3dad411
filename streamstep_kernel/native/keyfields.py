"""Hadoop's KeyFieldBasedPartitioner and KeyFieldBasedComparator."""

from streamstep_kernel.layout import (
    FIRST_CHAR,
    FIRST_FIELD,
    FRAME_HEADER,
    LAST_CHAR,
    LAST_FIELD,
    NUMERIC,
    REVERSE,
    SPEC_INTS,
    KeyFields,
)
from streamstep_kernel.memory import Buffer, Bytes, Ints
from streamstep_kernel.native.frames import (
    compute_java_hash,
    get_frame_size,
    get_key_size,
    write_header,
)
from streamstep_kernel.native.intrinsics import entry, inline, store8, swap_bytes
from streamstep_kernel.native.text import DOT, MINUS, ZERO, copy, find, is_digit

MISSING, NEGATIVE, NOT_NEGATIVE = range(3)


@inline
def find_field_bounds(
    key: Bytes, start: int, end: int, separator: Bytes, field: int
) -> tuple[int, int]:
    """Return where Hadoop takes a field to start and end; (-1, -1) if the key has too few.

    It steps one byte past a separator but adds its whole length, so longer separators drift.
    """
    position = start
    found = find(key, start, end, separator)
    while field > 1:
        if found == end:
            return -1, -1
        position += found - start + len(separator)
        start = found + 1
        found = find(key, start, end, separator)
        field -= 1
    return position, position + found - start


@inline
def select_key_part(
    key: Bytes, start: int, end: int, fields: KeyFields, spec: int
) -> tuple[int, int]:
    """Return the part of a key that one `-k` option selects; it starts at -1 if it is missing."""
    specs = fields.specs
    first, _ = find_field_bounds(key, start, end, fields.separator, specs[spec + FIRST_FIELD])
    if first < 0 or first + specs[spec + FIRST_CHAR] > end:
        return -1, -1
    if specs[spec + LAST_FIELD]:
        last, last_end = find_field_bounds(
            key, start, end, fields.separator, specs[spec + LAST_FIELD]
        )
        if last >= 0:
            end = min(end, last + specs[spec + LAST_CHAR] if specs[spec + LAST_CHAR] else last_end)
    return first + specs[spec + FIRST_CHAR] - 1, end


@inline
def compute_string_hash(text: Bytes, at: int, end: int) -> int:
    """Java's String.hashCode of valid UTF-8: it runs over UTF-16 units."""
    code = 0
    while at < end:
        point = text[at]
        more = 0 if point < 0x80 else 1 if point < 0xE0 else 2 if point < 0xF0 else 3
        if more:
            point &= 0x3F >> more
        for index in range(more):
            point = point << 6 | text[at + 1 + index] & 0x3F
        if point > 0xFFFF:
            code = 31 * code + 0xD7C0 + (point >> 10)
            point = 0xDC00 + (point & 0x3FF)
        code = (31 * code + point) & 0xFFFFFFFF
        at += 1 + more
    return code


@entry
def partition_by_fields(frames: Buffer, fields: KeyFields, reducers: int, partitions: Ints) -> int:
    data = frames.data
    at = record = 0
    while at < frames.end[0]:
        key = at + FRAME_HEADER
        key_end = key + get_key_size(data, at)
        code = 0 if len(fields.specs) else compute_string_hash(data, key, key_end)
        for spec in range(0, len(fields.specs), SPEC_INTS):
            start, end = select_key_part(data, key, key_end, fields, spec)
            code = compute_java_hash(data, start, end, code)
        partitions[record] = (code & 0x7FFFFFFF) % reducers
        record += 1
        at += get_frame_size(data, at)
    return 0


@inline
def invert(out: Bytes, start: int, end: int) -> None:
    while start < end:
        out[start] = ~out[start]
        start += 1


@inline
def encode_text(key: Bytes, start: int, end: int, out: Bytes, to: int) -> int:
    """Two zeros end the text, so a zero in it is followed by 255."""
    out[to] = NOT_NEGATIVE
    to += 1
    while start < end:
        out[to], out[to + 1] = key[start], 255
        to += 1 if key[start] else 2
        start += 1
    out[to] = out[to + 1] = 0
    return to + 2


@inline
def encode_number(key: Bytes, start: int, end: int, out: Bytes, to: int) -> int:
    """Return the sign, the number of whole digits, the digits, and Hadoop's tie-breaker."""
    negative = start < end and key[start] == MINUS
    at = start + 1 if negative else start
    while at < end and key[at] == ZERO:
        at += 1
    first_digit = at
    while at < end and is_digit(key[at]):
        at += 1
    digits = at - first_digit
    store8(out, to + 1, swap_bytes(digits << 32))
    written = copy(out, to + 5, key, first_digit, digits)
    # Between equal whole numbers Hadoop compares the next byte, or failing that the first.
    tie_breaker = key[at] if at < end else key[start] if start < end else 0
    if at < end and key[at] == DOT:
        tie_breaker = MINUS if negative else key[first_digit] if digits else ZERO
        last = at = at + 1
        significant = 0
        while last < end and is_digit(key[last]):
            last += 1
            significant = significant if key[last - 1] == ZERO else last - at
        written = copy(out, written, key, at, significant)
    if negative and written == to + 5:
        negative, tie_breaker = False, ZERO
    out[to] = NEGATIVE if negative else NOT_NEGATIVE
    out[written], out[written + 1] = 0, tie_breaker ^ 0x80
    if negative:
        invert(out, to + 1, written + 2)
    return written + 2


@entry
def add_sort_keys(frames: Buffer, fields: KeyFields, nested: Buffer) -> int:
    """Nest each frame under a key whose byte order is the comparator's order."""
    data, out = frames.data, nested.data
    at = header = 0
    while at < frames.end[0]:
        key = at + FRAME_HEADER
        written = header + FRAME_HEADER
        for spec in range(0, len(fields.specs), SPEC_INTS):
            start, end = select_key_part(data, key, key + get_key_size(data, at), fields, spec)
            before = written
            if start < 0:
                out[written] = MISSING
                written += 1
            elif fields.specs[spec + NUMERIC]:
                written = encode_number(data, start, end, out, written)
            else:
                written = encode_text(data, start, end, out, written)
            if fields.specs[spec + REVERSE]:
                invert(out, before, written)
        size = get_frame_size(data, at)
        write_header(out, header, written - header - FRAME_HEADER, size)
        header = copy(out, written, data, at, size)
        at += size
    nested.end[0] = header
    return 0
