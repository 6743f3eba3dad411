"""The word rule as lookup tables, and the hash table of tokens that all counters use."""

import os
from collections.abc import Iterable
from itertools import groupby, takewhile

from streamstep_kernel.layout import (
    BATCH,
    BYTE_RANGES,
    NEEDS_RULE,
    SLOT_INTS,
    STANDS_ALONE,
    Alphabet,
    Table,
    TokenizerTables,
    Tokens,
)
from streamstep_kernel.loader import native
from streamstep_kernel.memory import Buffer, Bytes, Ints, Positions, Span
lazy from streamstep_kernel.protocols import Rule

SLOT_BYTES = 8 * SLOT_INTS
MAX_LOAD, MAX_TRANSIENT_LOAD = 0.7, 0.9  # when a table is drained, and while a chunk is counted
LARGE_TABLE = 1 << 21  # From this many slots on, clearing pages costs more than moving keys.
MAX_UNKNOWN_CHARS = 128
SPACE = ord(" ")


class Tokenizer:
    """The tables that the loops need to split text by `rule`."""

    def __init__(self, rule: Rule) -> None:
        native.load()
        self.rule = rule
        self.tables = _build_tables(rule.fold, rule.kinds, rule.needs_normalizing, rule.stopwords)
        self.alphabet = Alphabet(Positions(0x10000), Positions(MAX_UNKNOWN_CHARS))
        self.tokens = create_tokens()

    def count_boundaries(self, chunk: bytes) -> int:
        """Return how many bytes of `chunk` a token could end at."""
        leads = bytes(range(self.tables.first_lead, self.tables.last_lead + 1))
        return len(chunk) - len(chunk.translate(self.rule.fold).translate(None, b" " + leads))

    def update_alphabet(self) -> None:
        """Fill the alphabet with the spelling of each character that the last loop lacked."""
        if not self.alphabet.unknown[0]:
            return
        chars = [*map(chr, set(takewhile(bool, self.alphabet.unknown.view)))]
        for char, spelled in zip(
            chars, map(str.encode, self.rule.get_spellings(chars)), strict=False
        ):
            fits = len(spelled) == len(char.encode())
            spelling = int.from_bytes(spelled, "little") if fits else NEEDS_RULE
            self.alphabet.spellings[ord(char)] = spelling


def _build_tables(
    fold: bytes, kinds: bytes, needs_normalizing: bytes, stopwords: Iterable[bytes]
) -> TokenizerTables:
    """`fold` is a table for bytes.translate that turns separators into spaces."""
    ranges = []
    for shift, group in groupby(range(256), lambda b: None if fold[b] == SPACE else fold[b] - b):
        members = list(group)
        if shift is not None:
            ranges.append((members[0], members[-1], shift))
    ranges.sort(key=lambda entry: not entry[2])
    assert len(ranges) <= BYTE_RANGES and not ranges[1][2], "the vector code needs widening"
    firsts, lasts, shifts = zip(*ranges, *[ranges[-1]] * (BYTE_RANGES - len(ranges)), strict=False)
    pages = {0xE0 + page: kinds[page << 12 : (page + 1) << 12] for page in range(16)}
    leads = [lead for lead, page in pages.items() if page.strip(b"\0")]
    alone = [lead for lead, page in pages.items() if page.count(STANDS_ALONE) == 1 << 12]
    special = [byte for byte in range(128) if needs_normalizing[byte] and fold[byte] != SPACE]
    assert not alone or alone[-1] - alone[0] < len(alone), "they must lie side by side"
    stop_sizes = Positions(0x10000)
    for word in stopwords:
        stop_sizes[word[0] << 8 | word[-1]] |= 1 << len(word) % 31
    return TokenizerTables(
        int.from_bytes(firsts, "little"),
        int.from_bytes(lasts, "little"),
        shifts[0],
        Bytes.of(kinds),
        *_get_range(leads),
        *_get_range(alone),
        *_get_range(special),
        stop_sizes,
    )


def _get_range(values: list[int]) -> tuple[int, int]:
    """Return the range of `values`. With none, return a byte that UTF-8 never has."""
    return min(values, default=0xFF), max(values, default=0xFF)


def create_tokens() -> Tokens:
    """Allocate one batch of tokens."""
    capacity = 2 * BATCH
    return Tokens(Positions(capacity), Positions(capacity), Ints(2 * capacity), Positions(capacity))


def generate_seed() -> int:
    """Return a random signed 64-bit integer."""
    return int.from_bytes(os.urandom(8), "little", signed=True)


def create_table() -> Table:
    """Allocate a small, empty table."""
    return Table(Ints(SLOT_INTS << 15), Buffer.empty(0), Ints(1), generate_seed(), generate_seed())


def get_max_table_bytes(text_read: int) -> int:
    """Return the maximum size of a table, in bytes, after `text_read` bytes of text.

    The operating system clears new pages about as slowly as text is counted. So a short job does
    better to drain a small table several times than to fill a large one once.
    """
    return max(128 << 20, text_read // 2)


def get_max_slot_count(memory: float) -> int:
    """Return the slot count of the largest table of tokens that fits in `memory` bytes."""
    return 1 << int(memory // SLOT_BYTES).bit_length() - 1


def ensure_length[AnySpan: Span](span: AnySpan, used: int, needed: int) -> AnySpan:
    """Return `span`, or one of at least `needed` items that starts with the same `used` items."""
    if needed <= len(span):
        return span
    longer = type(span)(4 * needed)  # Unused pages cost nothing, but each copy does.
    longer.view[:used] = span.view[:used]
    return longer


def ensure_capacity(buffer: Buffer, more: int) -> Buffer:
    """Return `buffer`, or a copy with capacity for `more` bytes."""
    return Buffer(ensure_length(buffer.data, buffer.end[0], buffer.end[0] + more), buffer.end)


def ensure_free_slots(table: Table, new_keys: int, new_bytes: int, max_slots: int) -> Table:
    """Return `table` or a larger one, which exceeds `max_slots` only if `new_keys` require it."""
    keys = table.keys[0]
    slots = before = len(table.slots) // SLOT_INTS
    # It is fast up to half full.
    while slots < max_slots and max(2 * keys, (keys + new_keys) / MAX_TRANSIENT_LOAD) > slots:
        slots = min((4 if slots < LARGE_TABLE else 2) * slots, max_slots)
    while keys + new_keys > MAX_TRANSIENT_LOAD * slots:
        slots *= 2
    if table.arena.end[0] + new_bytes >= len(table.arena.data):  # Its first byte stays unused.
        table = table._replace(arena=ensure_capacity(table.arena, new_bytes + 1))
    if slots > before:
        old, table = table.slots, table._replace(slots=Ints(slots * SLOT_INTS))
        native.move_slots(old, table)
    return table
