"""Merges sorted blocks of count lines through a tree of losers, with offset-value codes.

A line's code says where its key first differs from the key that it last lost to, and holds its
bytes there. Of two lines that lost to the same key, the one with the lower code comes first. So
nearly every match compares two integers, however long a prefix the keys share.
"""

from streamstep_kernel.layout import BLOCK_INTS
from streamstep_kernel.memory import Buffer, Bytes, Ints
from streamstep_kernel.native.count_lines import (
    DECLINED,
    add_to_last_line,
    compare_keys,
    count_shared_bytes,
    split_line,
)
from streamstep_kernel.native.intrinsics import (
    LANES,
    entry,
    inline,
    likely,
    prefetch,
    shift_right,
    swap_bytes,
)
from streamstep_kernel.native.text import NEWLINE, copy, load_bytes

# A code is 12 bits for the number of shared chunks, 48 for the next chunk, and 3 for its size.
CHUNK, MAX_CHUNKS = 6, 4093
SAME_KEY, LONG_MATCH, EXHAUSTED = 0, 1, (1 << 63) - 1
# Each block has these integers in `blocks`. Python sets the first two.
START, END, STOP, LEAF, TAB_AT, NEXT, NEXT_TAB, NEXT_END, NEXT_CODE = range(BLOCK_INTS)


@inline
def compute_code(text: Bytes, at: int, size: int, shared: int) -> int:
    """Return the code of a key that comes after one with which it shares `shared` bytes."""
    chunks = (shared * 43691) >> 18  # A division by CHUNK.
    if shared >= MAX_CHUNKS * CHUNK:
        return LONG_MATCH
    taken = min(size - chunks * CHUNK, CHUNK)
    chunk = shift_right(swap_bytes(load_bytes(text, at + chunks * CHUNK, taken)), 13)
    return (MAX_CHUNKS - chunks) << 51 | chunk | taken


@inline
def break_tie(text: Bytes, blocks: Ints, block: int, opponent: int) -> tuple[int, int, int]:
    """Compare the keys themselves. Return the winner, the loser, and the loser's new code."""
    at, other = blocks[block + START], blocks[opponent + START]
    size, other_size = blocks[block + TAB_AT] - at, blocks[opponent + TAB_AT] - other
    order, shared = compare_keys(text, at, size, other, other_size)
    wins = order <= 0
    code = compute_code(text, other if wins else at, other_size if wins else size, shared)
    loser = opponent if wins else block
    return block ^ opponent ^ loser, loser, code if order else SAME_KEY


@inline
def bisect_lines(text: Bytes, low: int, high: int, key: int, key_size: int) -> int:
    """Bisect sorted lines for the first whose key is not before the one at `key`."""
    while low < high:
        at = (low + high) >> 1
        while at > low and text[at - 1] != NEWLINE:
            at -= 1
        tab, following = split_line(text, at, high)
        if compare_keys(text, at, tab - at, key, key_size)[0] < 0:
            low = following
        else:
            high = at
    return low


@entry
def stop_before_last(text: Bytes, blocks: Ints, count: int, to_end: bool) -> int:
    """Have the merge stop at the last block's first key. Return how many bytes lie before it."""
    last = (count - 1) * BLOCK_INTS
    key = blocks[last + START]
    key_size = split_line(text, key, blocks[last + END])[0] - key
    size = 0
    for block in range(0, count * BLOCK_INTS, BLOCK_INTS):
        start, end = blocks[block + START], blocks[block + END]
        blocks[block + STOP] = end if to_end else bisect_lines(text, start, end, key, key_size)
        size += blocks[block + STOP] - start
    return size


@entry
def drop_empty_blocks(blocks: Ints, count: int) -> int:
    kept = 0
    for block in range(0, count * BLOCK_INTS, BLOCK_INTS):
        start, end = blocks[block + START], blocks[block + END]
        blocks[kept * BLOCK_INTS + START], blocks[kept * BLOCK_INTS + END] = start, end
        kept += 1 if start < end else 0
    return kept


@inline
def look_ahead(text: Bytes, blocks: Ints, block: int, at: int, tab: int, following: int) -> None:
    """Make this the block's current line, and prepare the next while the tree is busy."""
    blocks[block + START], blocks[block + TAB_AT], blocks[block + NEXT] = at, tab, following
    code = EXHAUSTED
    if likely(following < blocks[block + STOP]):
        prefetch(text, following + 4 * LANES)
        next_tab, next_end = split_line(text, following, blocks[block + STOP])
        blocks[block + NEXT_TAB], blocks[block + NEXT_END] = next_tab, next_end
        size = next_tab - following
        shared = count_shared_bytes(text, at, following, min(size, tab - at))
        code = SAME_KEY if shared == size else compute_code(text, following, size, shared)
    blocks[block + NEXT_CODE] = code


@inline
def build_tree(text: Bytes, blocks: Ints, count: int, tree: Ints) -> None:
    """A node is two integers: a code and a block. Node 0 gets the winner."""
    leaves, active = 1, 0  # A power of two, so that every path is as long and is predicted.
    for block in range(0, count * BLOCK_INTS, BLOCK_INTS):
        active += 1 if blocks[block + START] < blocks[block + STOP] else 0
        leaves = 2 * leaves if active > leaves else leaves
    for node in range(leaves):
        tree[2 * node + 1] = -1
    candidate = 0
    for leaf in range(leaves, 2 * leaves):
        code, block = EXHAUSTED, 0
        if leaf - leaves < active:
            while blocks[candidate + START] == blocks[candidate + STOP]:
                candidate += BLOCK_INTS
            block, candidate = candidate, candidate + BLOCK_INTS
            at, blocks[block + LEAF] = blocks[block + START], leaf
            tab, following = split_line(text, at, blocks[block + STOP])
            look_ahead(text, blocks, block, at, tab, following)
            code = compute_code(text, at, tab - at, 0)
        node = leaf >> 1
        while tree[2 * node + 1] >= 0:  # The first to reach a node waits there for its opponent.
            code, block = run_match(text, blocks, tree, node, code, block)
            node >>= 1
        tree[2 * node], tree[2 * node + 1] = code, block


@inline
def run_match(
    text: Bytes, blocks: Ints, tree: Ints, node: int, code: int, block: int
) -> tuple[int, int]:
    """Leave the loser at the node, and return the winner's code and block."""
    opponent_code, opponent = tree[2 * node], tree[2 * node + 1]
    if likely(opponent_code != code) or code == SAME_KEY or code == EXHAUSTED:  # noqa: SIM109
        # A branch would be unpredictable.
        swap = (block ^ opponent) & ((opponent_code - code) >> 63)
        tree[2 * node], tree[2 * node + 1] = max(code, opponent_code), opponent ^ swap
        return min(code, opponent_code), block ^ swap
    winner, loser, loser_code = break_tie(text, blocks, block, opponent)
    tree[2 * node], tree[2 * node + 1] = loser_code, loser
    return code, winner


@entry
def merge_count_lines(
    text: Bytes, blocks: Ints, count: int, tree: Ints, out: Buffer, limit: int
) -> int:
    """Append to `out` until it holds `limit` bytes (return 1) or all blocks stop (return 0).

    Return DECLINED if the sum for the last line of `out` is too large.
    """
    build_tree(text, blocks, count, tree)
    code, block = tree[0], tree[1]
    written, last_tab = out.end[0], 0
    while code != EXHAUSTED:
        at, tab, following = blocks[block + START], blocks[block + TAB_AT], blocks[block + NEXT]
        if code == SAME_KEY:
            out.end[0] = written
            written = add_to_last_line(out.data, last_tab, text, tab)
            if written == DECLINED:
                return DECLINED
        elif written < limit:
            last_tab = written + tab - at
            written = copy(out.data, written, text, at, following - at)
        else:
            break
        code, node = blocks[block + NEXT_CODE], blocks[block + LEAF] >> 1
        next_tab, next_end = blocks[block + NEXT_TAB], blocks[block + NEXT_END]
        if likely(code != EXHAUSTED):
            look_ahead(text, blocks, block, following, next_tab, next_end)
        else:
            blocks[block + START] = following
        while node:
            code, block = run_match(text, blocks, tree, node, code, block)
            node >>= 1
    out.end[0] = written
    return 0 if code == EXHAUSTED else 1
