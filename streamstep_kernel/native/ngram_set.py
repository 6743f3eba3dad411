"""An exact set of the n-grams of some phrases, probed with a rolling hash of word ids."""

from streamstep_kernel.layout import DOCUMENT_END, HISTORY, LINE_END, NgramSet
from streamstep_kernel.memory import Bytes, Ints, Positions
from streamstep_kernel.native.intrinsics import GOLDEN_RATIO, entry, inline, likely
from streamstep_kernel.native.table import SIZE_MASK, scale


@entry
def find_longest_phrase(ids: Positions, size: int) -> int:
    """Return the word count of the longest phrase in `ids`."""
    longest = length = 0
    for index in range(size):
        length = 0 if ids[index] == LINE_END else length + 1
        longest = max(longest, length)
    return longest


@entry
def copy_short_phrases(ids: Positions, size: int, ngram: int, out: Positions, sizes: Ints) -> int:
    """Copy the phrases of fewer than `ngram` words. Return how many n-grams the others have.

    `sizes` gets the number of ids and the number of phrases in `out`.
    """
    start = ngram_count = 0
    for end in range(size):
        if ids[end] == LINE_END:
            ngram_count += max(end - start + 1 - ngram, 0)
            if end - start < ngram:
                for index in range(start, end + 1):
                    out[sizes[0] + index - start] = ids[index]
                sizes[0], sizes[1] = sizes[0] + end + 1 - start, sizes[1] + 1
            start = end + 1
    return ngram_count


@inline
def get_filter_bits(code: int) -> int:
    return 1 << (code >> 20 & 63) | 1 << (code >> 26 & 63)


@inline
def find_ngram_slot(ngrams: NgramSet, code: int, ids: Positions, start: int) -> int:
    """Return the slot that holds the n-gram at `ids[start]`, or the empty one where it belongs."""
    slot = scale(code * GOLDEN_RATIO, len(ngrams.slots))
    while ngrams.slots[slot]:
        if (ngrams.slots[slot] ^ code) >> 32 == 0:
            other, differing = (ngrams.slots[slot] & SIZE_MASK) - 1, 0
            for index in range(ngrams.ngram):
                differing |= ngrams.ids[other + index] ^ ids[start + index]
            if not differing:
                break
        slot = slot + 1 if slot + 1 < len(ngrams.slots) else 0
    return slot


@entry
def index_ngrams(ngrams: NgramSet, size: int) -> int:
    """Insert each n-gram of the phrases in the first `size` of `ngrams.ids`."""
    ids, length, code = ngrams.ids, 0, 0
    for index in range(size):
        length = 0 if ids[index] == LINE_END else length + 1
        oldest = ids[index - ngrams.ngram] if length > ngrams.ngram else 0
        code = (code + ids[index] - oldest * ngrams.power) * ngrams.multiplier if length else 0
        if length >= ngrams.ngram:
            start = index + 1 - ngrams.ngram
            ngrams.slots[find_ngram_slot(ngrams, code, ids, start)] = code & ~SIZE_MASK | start + 1
            ngrams.filter[scale(code, len(ngrams.filter))] |= get_filter_bits(code)
    return 0


@entry
def flag_ngram_matches(
    ngrams: NgramSet, ids: Positions, end: int, flags: Bytes, document: int
) -> int:
    """Set the flag of each document that has one of `ngrams`. `ids` starts in `document`."""
    code = 0
    for index in range(HISTORY - ngrams.ngram, HISTORY):
        code = (code + ids[index]) * ngrams.multiplier
    for index in range(HISTORY, end):
        code = (code + ids[index] - ids[index - ngrams.ngram] * ngrams.power) * ngrams.multiplier
        document += ids[index] == DOCUMENT_END
        if not likely(get_filter_bits(code) & ~ngrams.filter[scale(code, len(ngrams.filter))] != 0):
            slot = find_ngram_slot(ngrams, code, ids, index + 1 - ngrams.ngram)
            flags[document] |= ngrams.slots[slot] != 0
    return 0


@entry
def flag_phrase_matches(matches: Positions, end: int, flags: Bytes, document: int) -> int:
    """Set the flag of each document that has a phrase in `matches`. Return the next document."""
    for index in range(HISTORY, end):
        if matches[index] == DOCUMENT_END:
            document += 1
        else:
            flags[document] = 1
    return document
