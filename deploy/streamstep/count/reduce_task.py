"""The count's reduce task: merges sorted blocks, and adds up each key's counts."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import count

from streamstep.count.lines import get_first_key
from streamstep.count.options import CountOptions
from streamstep.count.spill import spill_blocks
from streamstep.count.summing import CountReducer
from streamstep.tasks.attempt import REDUCE_OUTPUT, TaskAttempt


def reduce_blocks(
    options: CountOptions, attempt: TaskAttempt, blocks: Iterable[bytes]
) -> Iterator[bytes]:
    """Yield blocks of the part file, given `blocks` in the order of their first keys."""
    reducer, min_count = CountReducer(), options.min_count or 0
    keys = (
        f"{options.ngram}-grams" if options.ngram > 1 else "phrases" if options.phrases else "words"
    )
    distinct_keys = f"Distinct {keys}{' within groups' * options.is_grouped}"
    if options.by and not options.field:
        distinct_keys = "Distinct keys"  # They are groups of records, or for WET words in groups.
    attempt.counters[REDUCE_OUTPUT] += 0
    for block in _merge_blocks(reducer, attempt, blocks):
        kept, key_count, _ = reducer.filter_min_count(block, min_count)
        attempt.counters[distinct_keys] += key_count
        attempt.counters[REDUCE_OUTPUT] += kept.count(b"\n") if min_count else key_count
        yield kept


def _merge_blocks(
    reducer: CountReducer, attempt: TaskAttempt, blocks: Iterable[bytes]
) -> Iterator[bytes]:
    """Merge `blocks`. The merger holds one of each map output, so with thousands it spills."""
    merger, sequence = reducer.create_merger(), count()
    heap: list[tuple[bytes, int, bytes, Iterator[bytes]]] = []  # the next block of each source

    def push_next_block(source: Iterator[bytes]) -> None:
        if block := next(source, b""):
            heapq.heappush(heap, (get_first_key(block), next(sequence), block, source))

    push_next_block(iter(blocks))
    while heap:
        *_, block, source = heapq.heappop(heap)
        is_full = merger.held_bytes > attempt.memory // 2
        yield from merger.add(block)
        if is_full:  # All keys before this block's are final. The rest become another source.
            push_next_block(spill_blocks(merger.finish(), attempt.directory))
        push_next_block(source)
    yield from merger.finish()
