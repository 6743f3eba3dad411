"""Gives each word an id, so that a text becomes a stream of small integers."""

from array import array

from streamstep_kernel.key_sort import KeyIndex
from streamstep_kernel.layout import (
    FIRST_WORD,
    HISTORY,
    Expansions,
    Listing,
    Names,
    WordOrder,
    Words,
)
from streamstep_kernel.loader import native
from streamstep_kernel.memory import Buffer, Ints, Positions, Scratch
from streamstep_kernel.tokenizing import (
    MAX_LOAD,
    SLOT_BYTES,
    Tokenizer,
    create_table,
    create_tokens,
    ensure_capacity,
    ensure_free_slots,
    ensure_length,
    get_max_slot_count,
)
lazy from streamstep_kernel.protocols import Rule

MAX_SIZE = 1 << 30  # Positions in the text have 31 bits.
MAX_ENTRIES = 1 << 30  # So has the number of an entry.
LONG_CHUNK = 2 << 20
BYTES_PER_WORD = 52  # its extent, and what it takes to sort it
NO_ENDS = memoryview(array("q"))


def index_lines(lines: Buffer, count: int, first: int = 0) -> Names:
    """Index the `count` lines, numbered from `first`."""
    extents = Ints(first + count)
    native.index_names(lines, extents, first)
    return Names(lines, extents, Positions(len(extents)))


class Vocabulary:
    """Assigns ids to words, phrases and group names, in about `memory` bytes."""

    def __init__(self, rule: Rule, memory: int, folds: bool) -> None:
        """With `folds`, a token gets one id in each document, with its repeats as the weight."""
        self._tokenizer = Tokenizer(rule)
        self._max_slots = get_max_slot_count(memory / 2)
        self._max_size = min(memory - self._max_slots * SLOT_BYTES, MAX_SIZE)
        self._text, self._raw = Scratch(), Scratch()
        self._ends, self._seen = Ints(0), Ints(1)
        self._listing = Listing(Ints(0), Ints(1), folds)
        self.ids, self.weights = Positions(HISTORY), Positions(0)
        self._end, self._kept = HISTORY, FIRST_WORD
        self._reset()

    def _reset(self) -> None:
        self.words = Words(
            create_table(), Buffer.empty(0), Ints(FIRST_WORD), Ints(1), create_tokens()
        )
        self.words.next_id[0] = FIRST_WORD
        self._expansions = Expansions(Positions(0), Positions(1), Ints(1))
        self._listing.before[0] = 1  # A slot that has had no entry says 0.

    def __len__(self) -> int:
        """Return the next id."""
        return self.words.next_id[0]

    @property
    def word_count(self) -> int:
        """The number of words encoded, stop words included."""
        return self._seen[0]

    def _reserve(self, count: int, size: int) -> None:
        """Reserve capacity for `count` more tokens or words, which have `size` bytes in all."""
        table, text, extents, next_id, single = self.words
        self.words = Words(
            ensure_free_slots(table, count, size, self._max_slots),
            ensure_capacity(text, size + 4 * count),
            ensure_length(extents, next_id[0], next_id[0] + count),
            next_id,
            single,
        )

    def encode(
        self, chunk: bytes, line_ends: bool, document_ends: memoryview = NO_ENDS, offset: int = 0
    ) -> int:
        """Write the chunk's ids to `self.ids`, after the history. Return where they end."""
        tokenizer, documents = self._tokenizer, len(document_ends)
        self._ends = ensure_length(self._ends, 0, documents + 1)
        self._ends.view[:documents], self._ends[documents] = document_ends, 0
        max_ids = HISTORY + len(chunk) + documents + 2
        entries = ensure_length(self._listing.entries, 0, max_ids)
        self._listing = self._listing._replace(entries=entries)
        self.weights = ensure_length(self.weights, 0, max_ids)
        self._move_history()
        self.ids = ensure_length(self.ids, HISTORY, max_ids)
        # A token of two bytes or more may bring a word with it, which has a slot of its own.
        max_tokens = 2 * (
            tokenizer.count_boundaries(chunk) if len(chunk) > LONG_CHUNK else len(chunk) // 3
        )
        max_tokens += 256
        self._reserve(max_tokens, 2 * len(chunk) + max_tokens)
        ids, starts, count = self._expansions
        known = count[0]
        starts = ensure_length(starts, known + 1, known + max_tokens + 2)
        self._expansions = Expansions(ids, starts, count)
        raw = self._raw.get_empty(2 * len(chunk) + 1)
        total = native.encode_tokens(
            self.words,
            self._expansions,
            self._text.load(chunk),
            self._ends,
            offset,
            tokenizer.tables,
            tokenizer.alphabet,
            tokenizer.tokens,
            line_ends,
            raw,
            self._listing,
        )
        tokenizer.update_alphabet()
        if raw.end[0]:
            self._add_expansions(known, tokenizer.rule.normalize(raw.take()))
        self._end = native.expand(
            self._expansions, entries, total, self.ids, self.weights, self._seen
        )
        return self._end

    def _move_history(self) -> None:
        self.ids.view[:HISTORY] = self.ids.view[self._end - HISTORY : self._end]
        self._end = HISTORY

    def _add_expansions(self, first: int, normalized: bytes) -> None:
        new_ids = normalized.count(b" ")
        self._reserve(new_ids, len(normalized))
        ids, starts, count = self._expansions
        ids = ensure_length(ids, starts[first], starts[first] + new_ids)
        self._expansions = Expansions(ids, starts, count)
        native.add_expansions(self.words, self._expansions, first, self._text.load(normalized))

    def encode_names(self, names: Names, first: int, indexes: Positions, at: int, end: int) -> None:
        """Replace each of `indexes[at:end]` that is at least `first` by that name's id."""
        if at < end:
            self._reserve(min(end - at, len(names.ids)), names.text.end[0])
            native.encode_names(self.words, names, first, indexes, at, end)

    def keep_ids(self) -> None:
        """Make the current ids survive `clear`. Their memory is added to the budget."""
        self._kept = len(self)
        self._max_size += self.size
        while MAX_LOAD * self._max_slots < 1.3 * self._kept:
            self._max_slots *= 2
        self._seen[0] = 0

    @property
    def size(self) -> int:
        """The bytes that are in use, other than slots."""
        words, expansions = self.words, self._expansions
        text = words.text.end[0] + words.table.arena.end[0]
        expanded = 4 * (expansions.next_number[0] + expansions.starts[expansions.next_number[0]])
        return text + expanded + BYTES_PER_WORD * len(self)

    def is_full(self) -> bool:
        """Return whether `clear` should be called before the next chunk."""
        is_crowded = self.words.table.keys[0] > MAX_LOAD * self._max_slots
        return is_crowded or self.size > self._max_size or self._listing.before[0] > MAX_ENTRIES

    def clear(self, history: int) -> None:
        """Remove all words but the kept ones and the last `history`, which get new ids."""
        names = Names(self.words.text, self.words.extents, Positions(len(self)))
        self._reset()
        kept = Positions(self._kept)
        kept.view[:] = memoryview(array("i", range(self._kept)))
        self.encode_names(names, FIRST_WORD, kept, FIRST_WORD, self._kept)
        self._move_history()
        self.encode_names(names, FIRST_WORD, self.ids, HISTORY - history, HISTORY)

    def sort_words(self, suffix_bytes: int) -> tuple[WordOrder, int]:
        """Sort the words without their last `suffix_bytes` bytes. Also return the maximum size."""
        count = len(self) - FIRST_WORD
        index = KeyIndex(count)
        index.count = count
        native.index_words(self.words, suffix_bytes, index.entries)
        index.sort(self.words.text.data)
        order = WordOrder(Positions(len(self)), Ints(count))
        return order, native.rank_words(self.words, suffix_bytes, index.entries, order)
