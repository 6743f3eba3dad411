"""Splits text into tokens, 64 bytes at a time, with one bit for each byte."""

from streamstep_kernel.layout import BATCH, SEPARATES, STANDS_ALONE, TokenizerTables, Tokens
from streamstep_kernel.memory import Bytes
from streamstep_kernel.native.intrinsics import (
    LANES,
    find_lowest_bit,
    inline,
    load8,
    match_bytes,
    shift_right,
)
from streamstep_kernel.native.text import NEWLINE, RETURN
from streamstep_kernel.native.token_vectors import append_positions, shift_ranges


@inline
def decode_three_bytes(text: Bytes, at: int) -> int:
    """Return its code point, or 0 if the bytes are not UTF-8: the word rule will report those."""
    raw = load8(text, at)
    point = (raw & 0x0F) << 12 | (raw & 0x3F00) >> 2 | (raw & 0x3F0000) >> 16
    return point if raw & 0xC0C0F0 == 0x8080E0 else 0


@inline
def find_tokens(
    text: Bytes, at: int, end: int, tables: TokenizerTables, tokens: Tokens, line_ends: bool
) -> int:
    """Find the next batch of tokens and fold their case. Return how many there are.

    The next batch starts where the last token ends. Bytes from `end` on count as separators.
    With `line_ends`, each LF and each CR is a token too.
    """
    started = ended = 0
    previous = 0  # whether the byte before this block was inside a token
    overhang = 0  # the bytes of a separator that began in the block before
    after_line_end = 0
    while at <= end and ended < BATCH:
        in_text = -1 if end - at >= LANES else (1 << (end - at)) - 1
        leads = match_bytes(text, at, tables.first_lead, tables.last_lead) & in_text
        cuts = match_bytes(text, at, tables.first_alone, tables.last_alone) if leads else 0
        leads &= ~cuts
        inside = shift_ranges(text, at, tables.firsts, tables.lasts, tables.shift)
        inside &= in_text & ~overhang
        overhang = 0
        while leads:
            bit = find_lowest_bit(leads)
            leads &= leads - 1
            if at + bit + 3 <= end:
                kind = tables.kinds[decode_three_bytes(text, at + bit)]
                cuts |= (1 if kind == STANDS_ALONE else 0) << bit
                separator = 0b111 if kind == SEPARATES else 0
                inside &= ~(separator << bit)
                overhang |= separator >> 1 >> (LANES - 1 - bit)
        if line_ends:
            breaks = match_bytes(text, at, NEWLINE, NEWLINE)
            breaks = (breaks | match_bytes(text, at, RETURN, RETURN)) & in_text
            inside |= breaks
            cuts |= breaks | breaks << 1 | after_line_end
            after_line_end = shift_right(breaks, LANES - 1)
        before = inside << 1 | previous
        started = append_positions(tokens.starts, started, inside & (~before | cuts), at)
        ended = append_positions(tokens.ends, ended, before & (~inside | cuts), at)
        previous = shift_right(inside, LANES - 1)
        at += LANES
    return ended
