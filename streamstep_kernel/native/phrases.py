"""Finds phrases in a stream of word ids, in time that is linear however they overlap."""

from streamstep_kernel.layout import (
    BATCH,
    DOCUMENT_END,
    FALLBACK,
    FIRST_WORD,
    HISTORY,
    LINE_END,
    MATCH,
    NODE_FIELDS,
    PARENT,
    WORD,
    PhraseTrie,
    Words,
)
from streamstep_kernel.memory import Buffer, Ints, Positions
from streamstep_kernel.native.intrinsics import GOLDEN_RATIO, entry, inline, likely, load8, prefetch
from streamstep_kernel.native.table import SIZE_MASK, hash_pair, scale
from streamstep_kernel.native.text import NEWLINE, copy

LOOK_AHEAD = 8


@entry
def append_phrases(
    words: Words, ids: Positions, end: int, listed: Positions, sizes: Ints, text: Buffer
) -> int:
    """Append a stream of phrases to `listed` as ids, and to `text` as lines, without empty ones.

    `sizes` holds how many ids and how many phrases there are so far.
    """
    total = sizes[0]
    for index in range(HISTORY, end):
        word = ids[index]
        if word >= FIRST_WORD:
            start, size = words.extents[word] & SIZE_MASK, words.extents[word] >> 32
            text.end[0] = copy(text.data, text.end[0], words.text.data, start, size)
        elif total and listed[total - 1] != LINE_END:
            text.data[text.end[0]] = NEWLINE
            text.end[0] += 1
            sizes[1] += 1
        else:
            continue
        listed[total] = word
        total += 1
    sizes[0] = total
    return 0


@inline
def get_home_node(trie: PhraseTrie, parent: int, word: int) -> int:
    code = hash_pair((word << 32 | parent) ^ trie.seed, trie.other_seed)
    return trie.words + scale(code, len(trie.nodes) // NODE_FIELDS - trie.words)


@inline
def get_pair_bit(trie: PhraseTrie, ids: Positions, at: int) -> int:
    """Return the bit for the ids at `at` - 1 and `at`. A collision costs only a lookup."""
    return scale(load8(ids, at - 1) * GOLDEN_RATIO, 8 * len(trie.pairs))


@inline
def get_first_node(trie: PhraseTrie, word: int) -> int:
    return word & -(word < trie.words)


@inline
def find_child_slot(trie: PhraseTrie, parent: int, word: int) -> int:
    """Return the node that `word` leads to, or else the free one where it would be."""
    node = get_home_node(trie, parent, word)
    while True:
        key = load8(trie.nodes, node * NODE_FIELDS + PARENT)
        if likely((key == 0) | (key == word << 32 | parent)):
            return node
        node = node + 1 if (node + 1) * NODE_FIELDS < len(trie.nodes) else trie.words


@inline
def advance(trie: PhraseTrie, node: int, word: int) -> int:
    while True:
        child = find_child_slot(trie, node, word)
        if trie.nodes[child * NODE_FIELDS + PARENT]:
            return child
        if node < trie.words:
            return get_first_node(trie, word)
        node = trie.nodes[node * NODE_FIELDS + FALLBACK]


@entry
def build_trie(trie: PhraseTrie, listed: Positions, size: int, active: Positions) -> int:
    """Add the first word of every phrase, then the second, and so on.

    A node's fallback is then always there before the node. `active` has, for each phrase that has
    words left, its number, its next word's position and its node.
    """
    nodes = trie.nodes
    end = 0
    for at in range(size):
        if not at or listed[at - 1] == LINE_END:
            active[end], active[end + 1] = FIRST_WORD + end // 3, at
            end += 3
        elif listed[at] != LINE_END:
            bit = get_pair_bit(trie, listed, at)
            trie.pairs[bit >> 3] |= 1 << (bit & 7)
    while end:
        kept = 0
        for item in range(0, end, 3):
            ahead = min(item + 3 * LOOK_AHEAD, end - 3)
            home = get_home_node(trie, active[ahead + 2], listed[active[ahead + 1]])
            prefetch(nodes, home * NODE_FIELDS)
            phrase, at, parent = active[item], active[item + 1], active[item + 2]
            word = listed[at]
            node = find_child_slot(trie, parent, word) if parent else word
            fields = node * NODE_FIELDS
            if parent and not nodes[fields + PARENT]:
                fallback = advance(trie, nodes[parent * NODE_FIELDS + FALLBACK], word)
                nodes[fields + PARENT], nodes[fields + WORD] = parent, word
                nodes[fields + FALLBACK] = fallback
                nodes[fields + MATCH] = nodes[fallback * NODE_FIELDS + MATCH]
            if listed[at + 1] == LINE_END:
                # A phrase that is listed twice takes the place of its first listing.
                trie.shorter[phrase] = nodes[nodes[fields + FALLBACK] * NODE_FIELDS + MATCH]
                nodes[fields + MATCH] = phrase
            else:
                active[kept], active[kept + 1], active[kept + 2] = phrase, at + 1, node
                kept += 3
        end = kept
    return 0


@inline
def list_candidates(trie: PhraseTrie, ids: Positions, at: int, end: int, out: Positions) -> int:
    """List the positions that need the automaton. After any other, it is at that word's node."""
    count = 0
    for index in range(at, end):
        word, bit = ids[index], get_pair_bit(trie, ids, index)
        is_phrase = trie.nodes[get_first_node(trie, word) * NODE_FIELDS + MATCH] != 0
        out[count] = index
        count += trie.pairs[bit >> 3] >> (bit & 7) & 1 | is_phrase | (word == DOCUMENT_END)
    return count


@entry
def match_phrases(
    trie: PhraseTrie,
    ids: Positions,
    at: int,
    end: int,
    state: Ints,
    candidates: Positions,
    out: Positions,
    limit: int,
) -> int:
    """List the phrases and the document ends in `out`, until it passes `limit`.

    Return the next position in `ids`. `state` holds the current node, and where `out` ends.
    """
    node, total = state[0], HISTORY
    while at < end and total < limit:
        stop = min(at + BATCH, end)
        count = list_candidates(trie, ids, at, stop, candidates)
        for item in range(count):
            # The nodes of two and three words are most likely at their homes.
            ahead = candidates[min(item + LOOK_AHEAD, count - 1)]
            pair = get_home_node(trie, ids[ahead - 1], ids[ahead])
            prefetch(trie.nodes, pair * NODE_FIELDS)
            prefetch(
                trie.nodes, get_home_node(trie, pair, ids[min(ahead + 1, end - 1)]) * NODE_FIELDS
            )
            index = candidates[item]
            node ^= (node ^ get_first_node(trie, ids[index - 1])) & -(index != at)
            node, at = advance(trie, node, ids[index]), index + 1
            if not likely(ids[index] != DOCUMENT_END):
                out[total] = DOCUMENT_END
                total += 1
            phrase = trie.nodes[node * NODE_FIELDS + MATCH]
            out[total] = phrase
            total += phrase != 0
            while not likely(trie.shorter[phrase] == 0):
                phrase = out[total] = trie.shorter[phrase]
                total += 1
        node, at = node if at == stop else get_first_node(trie, ids[stop - 1]), stop
    state[0], state[1] = node, total
    return at
