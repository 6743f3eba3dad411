"""The plain word count. The kernel counts tokens, and each distinct one is normalized once."""

from collections.abc import Iterator

from streamstep_kernel.layout import DRAIN_BYTES, Drained, Table
from streamstep_kernel.loader import native
from streamstep_kernel.memory import Buffer, Ints, Scratch
from streamstep_kernel.tokenizing import (
    MAX_LOAD,
    Tokenizer,
    create_table,
    ensure_free_slots,
    get_max_slot_count,
    get_max_table_bytes,
)
lazy from streamstep_kernel.protocols import Rule

MAX_CHUNK = 1 << 20
MAX_ARENA = 1 << 30  # A slot has 31 bits for a position.
COUNT_BYTES = 21


class TokenCounter:
    """Counts tokens in a table of `memory` bytes, and normalizes them when it is drained."""

    def __init__(self, rule: Rule, memory: int) -> None:
        self._tokenizer = Tokenizer(rule)
        # The rest is for the smaller table while its keys are moved.
        self._slot_memory, self._max_arena = memory // 2, min(memory // 4, MAX_ARENA)
        self._text_read = 0
        self._table = self._create_table()
        self._text, self._lines, self._words = Scratch(), Scratch(), Ints(1)

    @property
    def word_count(self) -> int:
        """The number of words drained, stop words included."""
        return self._words[0]

    @property
    def _max_slots(self) -> int:
        return get_max_slot_count(min(self._slot_memory, get_max_table_bytes(self._text_read)))

    def add(self, chunk: bytes) -> None:
        """Count `chunk`, which holds whole tokens and at most MAX_CHUNK bytes."""
        self._text_read += len(chunk)
        tokenizer, text = self._tokenizer, self._text.load(chunk)
        self._table = ensure_free_slots(
            self._table, len(chunk) // 2 + 2, len(chunk), self._max_slots
        )
        if not native.count_tokens(self._table, text, tokenizer.tables, tokenizer.tokens):
            tokenizer.rule.normalize(chunk)  # It raises the error that shows the invalid bytes.

    def is_full(self) -> bool:
        """Return whether the table should be drained."""
        table = self._table
        return table.keys[0] > MAX_LOAD * self._max_slots or table.arena.end[0] > self._max_arena

    def drain(self, release: bool = False) -> Iterator[bytes]:
        """Yield blocks of count lines and empty the table. With `release`, free its memory."""
        table, tokenizer = self._table, self._tokenizer
        lines, raw = (Buffer.empty(DRAIN_BYTES + MAX_CHUNK + COUNT_BYTES) for _ in range(2))
        out = Drained(lines, raw, Ints(DRAIN_BYTES), self._words)
        slot = 0
        while table.keys[0] and slot < len(table.slots):
            slot = native.drain_tokens(table, slot, tokenizer.tables, tokenizer.alphabet, out)
            tokenizer.update_alphabet()
            yield lines.take()
            if raw.end[0]:
                normalized = tokenizer.rule.normalize(raw.take())
                more = self._lines.get_empty(len(normalized) * (1 + COUNT_BYTES))
                native.write_count_lines(self._text.load(normalized), out, more)
                yield more.take()
        table.keys[0] = table.arena.end[0] = 0
        if release:
            self._table = self._create_table()

    def _create_table(self) -> Table:
        return create_table()._replace(arena=Buffer.empty(self._max_arena + MAX_CHUNK))
