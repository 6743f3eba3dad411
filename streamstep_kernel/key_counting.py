"""Counts n-grams, phrases, groups and documents, as keys that are made of word ids.

Text is written only when the table is drained: once for each distinct key, and in byte order.
"""

import ctypes
from collections.abc import Iterable, Iterator

from streamstep_kernel.layout import (
    BATCH,
    DOCUMENT,
    DOCUMENT_IN_CHUNK,
    DRAIN_BYTES,
    FIRST_WORD,
    HISTORY,
    KEY_LOOK_AHEAD,
    KEYS,
    MAX_DIGIT_BITS,
    STATE_INTS,
    KeyOrder,
    KeyTable,
    Stream,
)
from streamstep_kernel.loader import native
from streamstep_kernel.memory import Buffer, Ints, Positions, Scratch
from streamstep_kernel.phrases import PhraseFinder, load_phrases
from streamstep_kernel.tokenizing import SPACE, ensure_length, generate_seed, get_max_table_bytes
from streamstep_kernel.vocabulary import LONG_CHUNK, Vocabulary, index_lines
lazy from streamstep_kernel.protocols import Output, Rule

SMALL_CHUNK, LARGE_CHUNK = 1 << 18, 5 << 18
IDS_AT_ONCE = 1 << 15  # The table is checked for capacity this often.
MIN_CAPACITY, MAX_CAPACITY = 4 * IDS_AT_ONCE, 1 << 31
GROWTH = 2
MAX_COUNT = 1 << 30  # Counts and document numbers have 31 bits.
LOW_HALF = 0xFFFFFFFF
COUNT_BYTES = 21
NO_WEIGHTS = Positions(0)


class KeyCounter:
    """Counts n-grams, or the phrases in `phrase_chunks`, in tables of `memory` bytes."""

    def __init__(
        self,
        rule: Rule,
        output: Output,
        memory: int,
        *,
        ngram: int,
        is_grouped: bool,
        counts_documents: bool,
        phrase_chunks: Iterable[bytes] | None,
    ) -> None:
        self._output, self._memory = output, memory
        self._words_hold_control_bytes = rule.fold[1] != SPACE
        vocabulary_memory = int(memory * (0.4 if ngram > 1 else 0.6))
        folds = ngram == 1 and not phrase_chunks
        self._is_weighted = folds and not counts_documents
        self._vocabulary = Vocabulary(rule, vocabulary_memory, folds)
        self._phrases = None
        if phrase_chunks:
            phrases = load_phrases(phrase_chunks, self._vocabulary)
            self._phrases = PhraseFinder(phrases, len(self._vocabulary))
        self._should_emit_zero_counts = not is_grouped
        key_memory = memory - vocabulary_memory
        if self._phrases:
            key_memory = max(key_memory - self._phrases.size, key_memory // 3)

        parts = is_grouped + ngram
        self._is_hashed = parts > 1
        width = (parts + counts_documents + 2) // 2
        masks = Ints(width)
        masks.view.cast("B")[4 * is_grouped : 4 * parts] = b"\xff" * 4 * ngram
        self._slot_memory = int(key_memory / (1 + 1 / GROWTH))  # The smaller table takes the rest.
        self._text_read = 0
        self._table = KeyTable(
            Ints(0),
            0,
            masks,
            ngram,
            is_grouped,
            LOW_HALF if counts_documents else 0,
            Ints(STATE_INTS),
            generate_seed(),
            generate_seed(),
        )
        self._batch = Ints((BATCH + KEY_LOOK_AHEAD + 1) * (width + 1))
        self._group_lines = Scratch()
        self._group_names, self._groups = index_lines(Buffer.empty(0), 0), Positions(0)
        self._table.state[DOCUMENT], self._counted = 1, 0

    @property
    def word_count(self) -> int:
        """The number of words read, stop words included."""
        return self._vocabulary.word_count

    @property
    def chunk_size(self) -> int:
        """The best size for `add`: large chunks save Python's time, but need larger tables."""
        max_size = min(self._text_read // 32, self._memory // 1024)
        return min(max(max_size, SMALL_CHUNK), LARGE_CHUNK)

    def set_group_names(self, lines: bytes) -> None:
        """Set the names that `add` refers to. Each is followed by a tab and a newline."""
        self._group_names = index_lines(self._group_lines.load(lines), lines.count(b"\n"))

    def add(self, chunk: bytes, ends: memoryview, offset: int, groups: memoryview) -> None:
        """Count whole tokens. Documents end at `ends`, where `chunk` itself starts at `offset`.

        `groups` has an index into the group names for each document that the chunk touches.
        """
        vocabulary, phrases = self._vocabulary, self._phrases
        self._text_read += len(chunk)
        if len(chunk) > LONG_CHUNK:
            self._release()  # Its long token needs the memory.
        elif vocabulary.is_full() or self._is_nearly_full():
            # The vocabulary can be cleared only between chunks. A small one is faster.
            self._drain()
            self._clear_vocabulary()
        self._groups = ensure_length(self._groups, 0, len(ends) + 1)
        if self._table.grouped:
            self._groups.view[: len(groups)] = groups
            vocabulary.encode_names(self._group_names, 0, self._groups, 0, len(groups))
        self._table.state[DOCUMENT_IN_CHUNK] = 0
        end = vocabulary.encode(chunk, self._table.ngram > 1, ends, offset)
        if phrases:
            for found in phrases.find(vocabulary.ids, end):
                vocabulary.encode_names(phrases.names, FIRST_WORD, phrases.matches, HISTORY, found)
                self._count(Stream(phrases.matches, self._groups, NO_WEIGHTS), found, found)
        else:
            weights = vocabulary.weights if self._is_weighted else NO_WEIGHTS
            self._count(Stream(vocabulary.ids, self._groups, weights), end, len(chunk))

    def flush(self) -> None:
        """Write all counts, and release the tables."""
        self._release()
        if self._phrases and self._should_emit_zero_counts:
            self._should_emit_zero_counts = False
            self._output.write(self._phrases.format_zero_counts())

    def _count(self, stream: Stream, end: int, max_added: int) -> None:
        at, ids = HISTORY, stream.ids
        self._counted += max_added
        while at < end:
            self._ensure_capacity()
            stop = limit = min(at + IDS_AT_ONCE, end) if self._is_hashed else end
            if self._output.has_open_keys:
                stop = native.find_document_end(ids, at, limit)
            if self._is_hashed:
                native.count_keys(self._table, stream, at, stop, self._batch)
            else:
                native.count_ids(self._table, ids, at, stop)
            if stop < limit:
                self._drain()
                self._output.end_document()
            at = stop

    def _get_next_capacity(self) -> int:
        """Return the capacity to grow to, or 0 if the table should be drained instead.

        Capacities are the largest that fits, divided by a power of GROWTH.
        """
        capacity, slot_bytes = self._table.capacity, 8 * len(self._table.masks)
        larger = min(max(self._slot_memory // slot_bytes, MIN_CAPACITY), MAX_CAPACITY)
        while larger // GROWTH > max(capacity, MIN_CAPACITY - 1):
            larger //= GROWTH
        is_worthwhile = capacity * slot_bytes * 3 // 2 <= get_max_table_bytes(self._text_read)
        return larger if larger > capacity and is_worthwhile else 0

    def _is_nearly_full(self) -> bool:
        table = self._table
        is_crowded = self._is_hashed and table.state[KEYS] > 0.48 * table.capacity
        return is_crowded and not self._get_next_capacity()

    def _ensure_capacity(self) -> None:
        """Grow or drain the table, so that half of the slots stay free for the sort."""
        table = self._table
        if self._counted > MAX_COUNT:
            self._drain()
        if not self._is_hashed:  # The vocabulary's budget bounds this table too.
            width, ids = len(table.masks), len(self._vocabulary)
            slots = ensure_length(table.slots, table.capacity * width, (2 * ids + 1) * width)
            self._table = table._replace(slots=slots, capacity=ids)
        elif 2 * (table.state[KEYS] + IDS_AT_ONCE) > table.capacity:
            if capacity := self._get_next_capacity():
                self._grow(capacity)
            else:
                self._drain()

    def _grow(self, capacity: int) -> None:
        old = self._table
        self._table = old._replace(slots=Ints((capacity + 1) * len(old.masks)), capacity=capacity)
        native.compact_keys(old)
        native.move_keys(old.slots, self._table)

    def _release(self) -> None:
        self._drain(reuse=False)
        self._clear_vocabulary()

    def _clear_vocabulary(self) -> None:
        self._vocabulary.clear(self._table.ngram - 1)
        names = self._group_names
        self._group_names = names._replace(ids=Positions(len(names.ids)))
        if self._phrases:
            names = self._phrases.names
            self._phrases.names = names._replace(ids=Positions(len(names.ids)))

    def _drain(self, reuse: bool = True) -> None:
        table, vocabulary = self._table, self._vocabulary
        keys, parts = table.state[KEYS], table.ngram + table.grouped
        if keys:
            inner, longest = vocabulary.sort_words(suffix_bytes=0 if parts > 1 else 1)
            differs = parts > 1 and self._words_hold_control_bytes
            last = vocabulary.sort_words(suffix_bytes=1)[0] if differs else inner
            order = KeyOrder(inner, last, len(vocabulary).bit_length())
            native.compact_keys(table)
            open_keys = native.rank_keys(table, order, Ints(parts))
            native.sort_ranked_keys(table, Ints(keys + 4), Ints(1 << MAX_DIGIT_BITS))
            out = Buffer.empty(DRAIN_BYTES + parts * longest + COUNT_BYTES)
            self._output.write_sorted(self._format_lines(order, out, only_open=False))
            if open_keys:
                self._output.write_open_keys(self._format_lines(order, out, only_open=True))
        if not reuse:
            self._table = table._replace(slots=Ints(0), capacity=0)
        elif keys:
            used = min(len(table.slots), 2 * table.capacity * len(table.masks))
            ctypes.memset(table.slots.address, 0, 8 * used)
        table.state[KEYS], table.state[DOCUMENT], self._counted = 0, 1, 0

    def _format_lines(self, order: KeyOrder, out: Buffer, only_open: bool) -> Iterator[bytes]:
        index, text = 0, self._vocabulary.words.text.data
        extents = Ints(BATCH)
        while index < self._table.state[KEYS]:
            index = native.write_keys(self._table, order, text, index, only_open, extents, out)
            if out.end[0]:
                yield out.take()
