"""Ranks the most frequent keys of a result, within each group if it has groups."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from streamstep.count.lines import split_by_group
from streamstep.count.spill import open_spill_directory
from streamstep.count.top_keys import find_top_keys
from streamstep.model.errors import Refused
from streamstep.results.stored import StoredResult
lazy from streamstep.results import typed


class Ranking(NamedTuple):
    """The most frequent keys of one group, or of a result without groups."""

    group: list[str]  # its fields, or none
    top: Iterable[tuple[bytes, Any]]  # Its keys are as stored, so they start with the group.
    distinct: int
    total: Any  # the sum of all counts, before --min-count where that is known
    denominator: Any  # for a count's percentage, where that is known
    histogram: Counter[int]  # the number of keys that have each count, if requested

    def iter_labels(self, result: StoredResult) -> Iterator[tuple[str, Any]]:
        """Yield each key of `top` as one text without its group, and its count."""
        for key, count in self.top:
            yield ", ".join(result.split_key(key)[len(self.group) :]), count


def check_limit(limit: int) -> None:
    """Raise Refused unless `limit` is a valid number of keys."""
    if limit < 1:
        raise Refused(f"n must be 1 or more, not {limit}.", code="invalid_option")


def rank_keys(result: StoredResult, limit: int, with_histogram: bool = False) -> Iterator[Ranking]:
    """Yield the `limit` most frequent keys: one ranking, or one for each group in byte order."""
    check_limit(limit)
    if result.typed:
        pairs, row_count, total = typed.find_largest_pairs(result, limit)
        yield Ranking([], [pair[:2] for pair in pairs], row_count, total, total, Counter())
        return
    reducer, metadata = result.create_reducer(), result.metadata
    total_read = 0

    def rank(group: list[str], blocks: Iterable[bytes]) -> Ranking:
        nonlocal total_read
        histogram: Counter[int] = Counter()
        blocks = _update_histogram(blocks, histogram) if with_histogram else blocks
        top = find_top_keys(reducer, blocks, limit)
        total_read += top.total
        total = metadata.total if metadata and not group else top.total
        denominator: int | None = total
        if metadata and group and (metadata.min_count or result.counts_documents):
            denominator = None  # The metadata has no totals for single groups.
        elif metadata and result.counts_documents:
            denominator = metadata.documents
        return Ranking(group, top, top.distinct, total, denominator, histogram)

    with open_spill_directory() as get_directory:

        def merge_parts() -> Iterator[bytes]:
            runs = [result.read_counts(part, reducer) for part in result.parts]
            if len(runs) == 1 or (metadata and not result.group_count):
                return (block for run in runs for block in run)  # A count has a key in one part.
            return reducer.merge_in_passes(runs, get_directory)

        def sort_parts() -> Iterator[bytes]:
            runs = (result.read_counts(part, reducer, is_sorted=False) for part in result.parts)
            return reducer.sort_and_sum((block for run in runs for block in run), get_directory)

        if not result.group_count:
            try:
                ranking = rank([], merge_parts())
            except Refused as error:
                if error.code != "unsorted_keys":
                    raise
                ranking = rank([], sort_parts())
            result.check_total(total_read)
            yield ranking
            return
        sorted_blocks = merge_parts() if metadata else sort_parts()
        for group, blocks in split_by_group(sorted_blocks, result.group_count):
            yield rank(result.split_key(group), blocks)
        result.check_total(total_read)


def _update_histogram(blocks: Iterable[bytes], histogram: Counter[int]) -> Iterator[bytes]:
    """Yield `blocks` unchanged, and add their counts to `histogram`."""
    for block in blocks:
        for count, key_count in Counter(re.findall(rb"\t(-?\d+)\n", block)).items():
            histogram[int(count)] += key_count
        yield block
