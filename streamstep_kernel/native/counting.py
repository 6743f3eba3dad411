"""The plain word count: count tokens, and normalize each distinct one as it is written out."""

from streamstep_kernel.layout import (
    DRAIN_BYTES,
    NEEDS_RULE,
    SLOT_INTS,
    Alphabet,
    Drained,
    Table,
    TokenizerTables,
    Tokens,
)
from streamstep_kernel.memory import Buffer
from streamstep_kernel.native.intrinsics import entry, likely, prefetch
from streamstep_kernel.native.normalizing import is_utf8, normalize
from streamstep_kernel.native.table import EXTENT, VALUE, find_slot, hash_tokens, write_key
from streamstep_kernel.native.text import NEWLINE, SPACE, copy, end_count_line, find_between
from streamstep_kernel.native.tokenizer import find_tokens


@entry
def count_tokens(table: Table, text: Buffer, tables: TokenizerTables, tokens: Tokens) -> int:
    """Count each token of `text`. Return 1, or 0 as soon as a new one is not UTF-8."""
    at, end = 0, text.end[0]
    while True:
        found = find_tokens(text.data, at, end, tables, tokens, False)
        if not found:
            return 1
        at = tokens.ends[found - 1]
        hash_tokens(table, text.data, tokens, found)
        for index in range(found):
            value_index = find_slot(table, text.data, tokens, index) + VALUE
            count = table.slots[value_index]
            table.slots[value_index] = count + 1
            if likely(count > 0):
                continue
            if not is_utf8(text.data, tokens.starts[index], tokens.ends[index]):
                return 0


@entry
def drain_tokens(
    table: Table, slot: int, tables: TokenizerTables, alphabet: Alphabet, out: Drained
) -> int:
    """Empty slots from `slot` on, until `out` or `alphabet.unknown` is full. Return the next."""
    slots, lines, raw = table.slots, out.lines, out.raw
    written = raw_written = raw_count = unknown = 0
    max_unknown = len(alphabet.unknown) - 1
    while slot < len(slots) and written + raw_written < DRAIN_BYTES and unknown < max_unknown:
        ahead = (slot + 64 * SLOT_INTS) & (len(slots) - 1)
        prefetch(table.arena.data, slots[ahead + EXTENT] >> 32)
        if slots[slot + EXTENT]:
            end = write_key(table, slot, lines.data, written)
            status = normalize(tables, alphabet, lines.data, written, end)
            if status:
                alphabet.unknown[unknown] = status
                unknown += 1 if status != NEEDS_RULE else 0
                raw_written = write_key(table, slot, raw.data, raw_written) + 1
                raw.data[raw_written - 1] = NEWLINE
                out.raw_counts[raw_count] = slots[slot + VALUE]
                raw_count += 1
            else:
                written = end_count_line(lines.data, end, slots[slot + VALUE])
                out.words[0] += slots[slot + VALUE]
            slots[slot + EXTENT] = slots[slot + VALUE] = 0
        slot += SLOT_INTS
    lines.end[0], raw.end[0], alphabet.unknown[unknown] = written, raw_written, 0
    return slot


@entry
def write_count_lines(normalized: Buffer, drained: Drained, lines: Buffer) -> int:
    """Write a count line for each word of `normalized`, whose nth line is the nth raw token."""
    text, end = normalized.data, normalized.end[0]
    at = written = line = 0
    while at < end:
        space = find_between(text, at, end, SPACE, SPACE)
        if text[at] == NEWLINE:
            line += 1
        else:
            drained.words[0] += drained.raw_counts[line]
            if space > at:  # A stop word is empty.
                written = copy(lines.data, written, text, at, space - at)
                written = end_count_line(lines.data, written, drained.raw_counts[line])
        at = space + 1
    lines.end[0] = written
    return 0
