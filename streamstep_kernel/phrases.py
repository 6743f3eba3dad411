"""A list of phrases, and the search for them in a stream of word ids."""

from collections.abc import Iterable, Iterator
from math import isqrt
from typing import NamedTuple

from streamstep_kernel.layout import (
    BATCH,
    DRAIN_BYTES,
    FIRST_WORD,
    HISTORY,
    NODE_FIELDS,
    PhraseTrie,
)
from streamstep_kernel.loader import native
from streamstep_kernel.memory import Buffer, Bytes, Ints, Positions
from streamstep_kernel.tokenizing import ensure_capacity, ensure_length, generate_seed
from streamstep_kernel.vocabulary import Vocabulary, index_lines

MATCHES_AT_ONCE = 1 << 16
SPARSE_NODES = 1 << 17  # In a sparse table, a lookup is quick and predictable.
# Case and NFC can make a character three times as long, and a word is followed by a space.
GROWTH = 4


class PhraseList(NamedTuple):
    """Phrases as word ids, each followed by LINE_END, and as lines of text."""

    ids: Positions
    sizes: tuple[int, int]  # the number of ids, and of phrases
    text: Buffer


def load_phrases(chunks: Iterable[bytes], vocabulary: Vocabulary) -> PhraseList:
    """Encode one phrase from each line of `chunks`. Its words keep their ids in `vocabulary`."""
    ids, sizes, text = Positions(0), Ints(2), Buffer.empty(0)
    for chunk in chunks:
        end = vocabulary.encode(chunk, line_ends=True)
        ids = ensure_length(ids, sizes[0], sizes[0] + end)
        text = ensure_capacity(text, GROWTH * len(chunk) + 1)
        native.append_phrases(vocabulary.words, vocabulary.ids, end, ids, sizes, text)
    vocabulary.keep_ids()
    return PhraseList(ids, (sizes[0], sizes[1]), text)


class PhraseFinder:
    """An Aho-Corasick automaton over `phrases`, whose word ids are below `id_count`."""

    def __init__(self, phrases: PhraseList, id_count: int) -> None:
        listed, (size, self._count), text = phrases
        deeper_nodes = size - 2 * self._count  # at most: all but the first words and the line ends
        nodes = id_count + 3 * deeper_nodes // 2 + SPARSE_NODES
        self._trie = PhraseTrie(
            Positions(nodes * NODE_FIELDS),
            id_count,
            Bytes(2 * deeper_nodes + 1024),
            Positions(FIRST_WORD + self._count),
            generate_seed(),
            generate_seed(),
        )
        native.build_trie(self._trie, listed, size, Positions(3 * self._count))
        self.names = index_lines(text, self._count, FIRST_WORD)
        self._state = Ints(2)
        self._candidates = Positions(BATCH + 1)
        max_matches_per_word = isqrt(2 * size) + 1  # They all differ in length.
        self.matches = Positions(HISTORY + MATCHES_AT_ONCE + BATCH * max_matches_per_word + 1)
        self.size = 4 * len(self._trie.nodes) + text.end[0] + 16 * self._count

    def find(self, ids: Positions, end: int) -> Iterator[int]:
        """Fill `self.matches` with phrases and document ends, and yield where they end."""
        at = HISTORY
        while at < end:
            at = native.match_phrases(
                self._trie,
                ids,
                at,
                end,
                self._state,
                self._candidates,
                self.matches,
                MATCHES_AT_ONCE,
            )
            yield self._state[1]

    def format_zero_counts(self) -> Iterator[bytes]:
        """Yield blocks with a count line of 0 for each phrase."""
        text = self.names.text
        lines, rest = text.data.view[: text.end[0]], b""
        for at in range(0, len(lines), DRAIN_BYTES):
            complete, newline, rest = (rest + lines[at : at + DRAIN_BYTES]).rpartition(b"\n")
            yield (complete + newline).replace(b" \n", b"\t0\n")
