"""Selects the most frequent keys from blocks of count lines, in bounded memory."""

from collections.abc import Iterable, Iterator
from itertools import starmap
from operator import itemgetter

from streamstep.count.errors import CountError
from streamstep.count.lines import COUNT_LIMIT, get_first_key, parse_block
from streamstep.count.summing import CountReducer

MAX_BYTES = 256 << 20
ENTRY_OVERHEAD_BYTES = 64


class TopKeys:
    """Iterates over the most frequent (key, count) pairs. `distinct` and `total` cover all keys."""

    def __init__(self, entries: list[bytes], distinct: int, total: int) -> None:
        self._entries, self.distinct, self.total = entries, distinct, total

    def __iter__(self) -> Iterator[tuple[bytes, int]]:
        return map(_decode_entry, self._entries)


def _encode_entry(key: bytes, count: int) -> bytes:
    """Return bytes that sort by descending count, then by key. A tuple takes twice the memory."""
    return (COUNT_LIMIT - count).to_bytes(8) + key


def _decode_entry(entry: bytes) -> tuple[bytes, int]:
    return entry[8:], COUNT_LIMIT - int.from_bytes(entry[:8])


def find_top_keys(reducer: CountReducer, blocks: Iterable[bytes], limit: int) -> TopKeys:
    """Return the `limit` most frequent keys, ties in byte order.

    Keys must be distinct, and each block sorted.
    """
    entries: list[bytes] = []
    last_key, last_count = b"", None  # of the lowest entry, once there are `limit` entries
    distinct = total = memory = 0
    for block in blocks:
        if last_count is None:
            pairs = list(parse_block(block))
            distinct, total = distinct + len(pairs), total + sum(map(itemgetter(1), pairs))
        else:
            min_count = last_count + (get_first_key(block) > last_key)  # Later keys lose a tie.
            block, line_count, block_total = reducer.filter_min_count(block, min_count)
            pairs = list(parse_block(block))
            distinct, total = distinct + line_count, total + block_total
        entries += starmap(_encode_entry, pairs)
        memory += len(block) + ENTRY_OVERHEAD_BYTES * len(pairs)
        if len(entries) > limit + (0 if memory > MAX_BYTES else limit // 4):
            entries.sort()
            del entries[limit:]
            last_key, last_count = _decode_entry(entries[-1])
            memory = sum(map(len, entries)) + ENTRY_OVERHEAD_BYTES * limit
        if memory > MAX_BYTES:
            raise CountError(
                f"The {limit:,} most frequent keys need more than {MAX_BYTES >> 20} MiB.",
                "Ask for fewer, or order all counts with `sort`.",
                code="top_too_large",
            )
    entries.sort()
    del entries[limit:]
    return TopKeys(entries, distinct, total)
