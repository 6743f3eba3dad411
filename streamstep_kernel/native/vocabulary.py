"""Turns text into a stream of word ids, and sorts the words."""

from streamstep_kernel.layout import (
    DOCUMENT_END,
    EXPANSION,
    FIRST_WORD,
    HISTORY,
    LINE_END,
    NEEDS_RULE,
    ONE_COUNT,
    STOP_WORD,
    Alphabet,
    Expansions,
    Listing,
    Names,
    TokenizerTables,
    Tokens,
    WordOrder,
    Words,
)
from streamstep_kernel.memory import Buffer, Bytes, Ints, Positions
from streamstep_kernel.native.intrinsics import (
    choose,
    entry,
    inline,
    likely,
    load8,
    prefetch,
    store8,
)
from streamstep_kernel.native.key_sort import MORE, get_key_extent, set_entry
from streamstep_kernel.native.normalizing import is_ascii, normalize
from streamstep_kernel.native.table import SIZE_MASK, VALUE, find_slot, hash_tokens
from streamstep_kernel.native.text import NEWLINE, RETURN, SPACE, copy, find_between
from streamstep_kernel.native.tokenizer import find_tokens

ID_BYTES = 4
NEVER = 1 << 62


@inline
def intern_word(words: Words, text: Bytes, start: int, end: int) -> int:
    """Return the id of a word or a name, given with its space or tab.

    An ASCII word shares the slot of the token that spells it. Any other keeps its space as part of
    the key, because the word rule might read the same bytes, as a token, differently.
    """
    is_own_token = text[end - 1] == SPACE and is_ascii(text, start, end)
    words.single.starts[0], words.single.ends[0] = start, end - 1 if is_own_token else end
    hash_tokens(words.table, text, words.single, 1)
    position = find_slot(words.table, text, words.single, 0) + VALUE
    if not 0 < words.table.slots[position] & SIZE_MASK < EXPANSION:
        new, at = words.next_id[0], words.text.end[0] + ID_BYTES
        store8(words.text.data, at - ID_BYTES, new)
        words.text.end[0] = copy(words.text.data, at, text, start, end - start)
        words.extents[new] = (end - start) << 32 | at
        words.table.slots[position], words.next_id[0] = new, new + 1
    return words.table.slots[position] & SIZE_MASK


@entry
def encode_tokens(
    words: Words,
    expansions: Expansions,
    text: Buffer,
    document_ends: Ints,
    offset: int,
    tables: TokenizerTables,
    alphabet: Alphabet,
    tokens: Tokens,
    line_ends: bool,
    raw: Buffer,
    listing: Listing,
) -> int:
    """List the tokens of `text`, and return how many entries there are.

    New tokens that need the word rule are written to `raw`, one on a line. `document_ends` are
    counted from `offset` bytes before the text, and are followed by a 0.
    """
    slots, out, before = words.table.slots, listing.entries, listing.before[0]
    at = total = document = document_start = unknown = 0
    boundary = document_ends[0] - offset if document_ends[0] else NEVER
    while True:
        found = find_tokens(text.data, at, text.end[0], tables, tokens, line_ends)
        if not found:
            break
        at = tokens.ends[found - 1]
        hash_tokens(words.table, text.data, tokens, found)
        for index in range(found):
            while not likely(tokens.starts[index] < boundary):
                out[total] = DOCUMENT_END
                document_start = total = total + 1
                document += 1
                boundary = document_ends[document] - offset if document_ends[document] else NEVER
            position = find_slot(words.table, text.data, tokens, index) + VALUE
            value, last = slots[position] & SIZE_MASK, (slots[position] >> 32) - before
            if not likely((value > 0) & (value < EXPANSION)):
                last = -1
                start, size = tokens.starts[index], tokens.ends[index] - tokens.starts[index]
                if value:
                    value = get_single_id(expansions, value)
                elif text.data[start] == NEWLINE or text.data[start] == RETURN:
                    value = LINE_END
                else:
                    end = copy(raw.data, raw.end[0], text.data, start, size)
                    status = normalize(tables, alphabet, raw.data, end - size, end)
                    if status:
                        alphabet.unknown[unknown] = status
                        if status != NEEDS_RULE and unknown + 1 < len(alphabet.unknown):
                            unknown += 1
                        raw.end[0] = copy(raw.data, end - size, text.data, start, size) + 1
                        raw.data[end] = NEWLINE
                        value = EXPANSION + expansions.next_number[0]
                        expansions.next_number[0] += 1
                    else:
                        raw.data[end] = SPACE
                        value = intern_word(words, raw.data, end - size, end + 1)
                slots[position] = value
            if listing.folds:
                # Whether a token is new cannot be predicted, so both cases do the same work.
                is_new = last < document_start
                last = choose(is_new, total, last)
                slots[position] = (before + last) << 32 | value
                out[total] = value
                out[last] += ONE_COUNT
                total += is_new
            else:
                out[total] = ONE_COUNT | value
                total += 1
    while document_ends[document]:
        out[total] = DOCUMENT_END
        total += 1
        document += 1
    alphabet.unknown[unknown] = 0
    listing.before[0] += total if listing.folds else 0
    return total


@inline
def get_single_id(expansions: Expansions, value: int) -> int:
    """Return the id that a token expands to, if it is known to be one word; else `value`."""
    start = expansions.starts[value - EXPANSION]
    return expansions.ids[start] if expansions.starts[value - EXPANSION + 1] == start + 2 else value


@entry
def add_expansions(words: Words, expansions: Expansions, number: int, normalized: Buffer) -> int:
    """Record the rule's answer, which has a line for each token from `number` on."""
    text, end = normalized.data, normalized.end[0]
    at, total = 0, expansions.starts[number]
    while at < end:
        space = find_between(text, at, end, SPACE, SPACE)
        if text[at] == NEWLINE:
            expansions.ids[total] = LINE_END
            number += 1
            expansions.starts[number] = total + 1
        else:
            expansions.ids[total] = (
                intern_word(words, text, at, space + 1) if space > at else STOP_WORD
            )
        total += 1
        at = space + 1
    return 0


@entry
def expand(
    expansions: Expansions,
    entries: Ints,
    count: int,
    out: Positions,
    weights: Positions,
    seen: Ints,
) -> int:
    """Write the entries' ids after the history in `out`, with each expansion in full.

    Return where they end. The number of words that they stand for is added to `seen[0]`.
    """
    total, words = HISTORY, 0
    for index in range(count):
        value, weight = entries[index] & SIZE_MASK, entries[index] >> 32
        if likely(value < EXPANSION):
            out[total], weights[total] = value, weight
            total += 1
            words += weight if value >= STOP_WORD else 0
        else:
            at = expansions.starts[value - EXPANSION]
            while expansions.ids[at] != LINE_END:
                out[total], weights[total] = expansions.ids[at], weight
                total += 1
                words += weight
                at += 1
    seen[0] += words
    return total


@entry
def index_names(text: Buffer, extents: Ints, index: int) -> int:
    """Record where each line of `text` lies, in `extents` from `index` on."""
    at = 0
    while at < text.end[0]:
        end = find_between(text.data, at, text.end[0], NEWLINE, NEWLINE)
        extents[index] = (end - at) << 32 | at
        index += 1
        at = end + 1
    return 0


@entry
def encode_names(
    words: Words, names: Names, first: int, indexes: Positions, at: int, end: int
) -> int:
    """Replace each of `indexes` that is at least `first` by the id of the name with that index."""
    for position in range(at, end):
        prefetch(names.ids, indexes[min(position + 16, end - 1)])
        index = indexes[position]
        if index >= first:
            if not likely(names.ids[index] > 0):
                start, size = names.extents[index] & SIZE_MASK, names.extents[index] >> 32
                names.ids[index] = intern_word(words, names.text.data, start, start + size)
            indexes[position] = names.ids[index]
    return 0


@entry
def index_words(words: Words, suffix_bytes: int, entries: Ints) -> int:
    """List the words for `sort_keys`, each without its last `suffix_bytes` bytes."""
    for word in range(FIRST_WORD, words.next_id[0]):
        extent = words.extents[word]
        set_entry(
            entries, word - FIRST_WORD, MORE, extent & SIZE_MASK, (extent >> 32) - suffix_bytes
        )
    return 0


@entry
def rank_words(words: Words, suffix_bytes: int, entries: Ints, order: WordOrder) -> int:
    """Fill in `order` from the sorted entries. Return the size of the longest word."""
    longest = 0
    for rank in range(words.next_id[0] - FIRST_WORD):
        at, size = get_key_extent(entries, rank)
        order.ranks[load8(words.text.data, at - ID_BYTES) & SIZE_MASK] = rank
        order.extents[rank] = (size + suffix_bytes) << 32 | at
        longest = max(longest, size + suffix_bytes)
    return longest
