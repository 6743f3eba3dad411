"""Normalizes the common kinds of token, so that the word rule in Python need not see them."""

from streamstep_kernel.layout import JOINS, NEEDS_RULE, UNKNOWN, Alphabet, TokenizerTables
from streamstep_kernel.memory import Bytes
from streamstep_kernel.native.intrinsics import inline, load8
from streamstep_kernel.native.text import find_between
from streamstep_kernel.native.tokenizer import decode_three_bytes

FIRST_NON_ASCII, LAST_BYTE = 0x80, 0xFF


@inline
def is_ascii(text: Bytes, start: int, end: int) -> bool:
    return find_between(text, start, end, FIRST_NON_ASCII, LAST_BYTE) == end


@inline
def may_be_stopword(tables: TokenizerTables, text: Bytes, start: int, end: int) -> bool:
    return tables.stop_sizes[text[start] << 8 | text[end - 1]] >> (end - start) % 31 & 1 == 1


@inline
def decode_character(text: Bytes, at: int) -> tuple[int, int]:
    """Return the code point and size of a two- or three-byte character; else the point is 0."""
    raw = load8(text, at)
    if raw & 0xC0E0 == 0x80C0:
        point = (raw & 0x1F) << 6 | (raw & 0x3F00) >> 8
        return point if point >= 0x80 else 0, 2
    point = decode_three_bytes(text, at)
    return point if point >= 0x800 and not 0xD800 <= point < 0xE000 else 0, 3


@inline
def is_utf8(text: Bytes, at: int, end: int) -> bool:
    at = find_between(text, at, end, FIRST_NON_ASCII, LAST_BYTE)
    while at < end:
        raw = load8(text, at)
        if not raw & FIRST_NON_ASCII:
            at += 1
        elif raw & 0xC0C0C0F8 == 0x808080F0:
            plane = (raw & 7) << 2 | (raw & 0x3000) >> 12
            if not 1 <= plane <= 16:
                return False
            at += 4
        else:
            point, size = decode_character(text, at)
            if not point:
                return False
            at += size
    return at == end


@inline
def normalize(
    tables: TokenizerTables, alphabet: Alphabet, text: Bytes, start: int, end: int
) -> int:
    """Respell a token in place, a character at a time. Return 0 if that made it a word.

    Else return NEEDS_RULE, or the character that the rule has not been asked about.
    """
    if find_between(text, start, end, tables.first_special, tables.last_special) < end:
        return NEEDS_RULE
    at = find_between(text, start, end, FIRST_NON_ASCII, LAST_BYTE)
    while at < end:
        if text[at] < FIRST_NON_ASCII:
            at += 1
            continue
        point, size = decode_character(text, at)
        spelling = alphabet.spellings[point]
        if not point or at + size > end or spelling == NEEDS_RULE or tables.kinds[point] != JOINS:
            return NEEDS_RULE
        if spelling == UNKNOWN:
            return point
        for index in range(size):
            text[at + index] = spelling >> 8 * index
        at += size
    return NEEDS_RULE if may_be_stopword(tables, text, start, end) else 0
