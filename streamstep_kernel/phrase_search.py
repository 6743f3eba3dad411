"""Finds the documents that contain a phrase, or any n-gram of one."""

from collections.abc import Iterable

from streamstep_kernel.layout import HISTORY, NgramSet
from streamstep_kernel.loader import native
from streamstep_kernel.memory import Buffer, Bytes, Ints, Positions
from streamstep_kernel.phrases import PhraseFinder, PhraseList, load_phrases
from streamstep_kernel.tokenizing import generate_seed
from streamstep_kernel.vocabulary import Vocabulary
lazy from streamstep_kernel.protocols import Rule

VOCABULARY_BYTES = 128 << 20


class PhraseSearch:
    """Long phrases go into a set of n-grams, and shorter ones into the automaton.

    With an `ngram` of 0, each phrase must match whole.
    """

    def __init__(self, rule: Rule, phrase_chunks: Iterable[bytes], ngram: int) -> None:
        self._vocabulary = Vocabulary(rule, VOCABULARY_BYTES, folds=False)
        ids, (size, _), _ = load_phrases(phrase_chunks, self._vocabulary)
        # The longest phrases are their own n-grams, and the set is smaller than the automaton.
        ngram = ngram or native.find_longest_phrase(ids, size)
        min_words = ngram if ngram <= HISTORY else size
        short_ids, sizes = Positions(size), Ints(2)
        ngram_count = native.copy_short_phrases(ids, size, min_words, short_ids, sizes)
        short = PhraseList(short_ids, (sizes[0], sizes[1]), Buffer.empty(0))
        self._finder = PhraseFinder(short, len(self._vocabulary)) if sizes[0] else None
        self._ngrams = None
        if ngram_count:
            multiplier = generate_seed() | 1
            power = (pow(multiplier, ngram) + (1 << 63)) % (1 << 64) - (1 << 63)
            slots, bits = Ints(2 * ngram_count), Ints(ngram_count // 4 + 512)
            self._ngrams = NgramSet(ids, ngram, slots, bits, multiplier, power)
            native.index_ngrams(self._ngrams, size)

    def flag_matches(
        self, chunk: bytes, ends: memoryview, offset: int, flags: Bytes, document: int
    ) -> None:
        """Set `flags` for the documents of `chunk` that match, starting at `flags[document]`.

        `chunk` holds whole tokens and starts at `offset`, from where `ends` is counted too.
        """
        vocabulary = self._vocabulary
        if vocabulary.is_full():
            vocabulary.clear(HISTORY)
        end = vocabulary.encode(chunk, False, ends, offset)
        if self._ngrams:
            native.flag_ngram_matches(self._ngrams, vocabulary.ids, end, flags, document)
        if self._finder:
            for found in self._finder.find(vocabulary.ids, end):
                document = native.flag_phrase_matches(self._finder.matches, found, flags, document)
