"""Count lines, `key<TAB>count<LF>`, and blocks of them. A key may start with `group<TAB>`."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter

from streamstep.count.chunks import regroup_blocks
from streamstep.count.errors import CountError
from streamstep.streaming.lines import MAX_LINE, normalize_newlines

BLOCK_BYTES = 1 << 18
MAX_DIGITS = 18  # The kernel adds in 64 bits.
COUNT_LIMIT: int = 10**MAX_DIGITS
_COUNT_LINE = rb"(.*)\t *([-+]?[0-9]{1,%d})[ \t]*" % MAX_DIGITS
_FIRST_KEY = re.compile(rb"(.*)\t")


def split_at_newlines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Regroup `blocks` so that each ends with an LF."""
    too_long = CountError(
        f"A line is longer than the limit of {MAX_LINE >> 20} MiB.",
        "Make the program print shorter lines.",
        code="line_too_long",
    )
    for block in regroup_blocks(
        normalize_newlines(blocks), lambda block: block.rfind(b"\n") + 1, MAX_LINE, too_long
    ):
        yield block if block.endswith(b"\n") else block + b"\n"


def parse_untrusted_block(
    block: bytes, first_line_number: int, tab_count: int
) -> Iterator[tuple[bytes, int]]:
    """Yield the key and count of each non-blank line. Raise CountError at a malformed one."""
    match_line = re.compile(_COUNT_LINE).fullmatch
    for line_number, line in enumerate(block.split(b"\n"), first_line_number):
        match = match_line(line)
        if match and match[1].count(b"\t") == tab_count:
            yield match[1], int(match[2])
        elif line.strip():
            has_group = match and match[1].count(b"\t") == 1
            raise CountError(
                f"Line {line_number} is not {'group<TAB>' * tab_count}key<TAB>count, with an "
                f"integer of up to {MAX_DIGITS} digits: {_quote(line)}.",
                "Add --grouped if lines start with a group."
                if has_group
                else "Fix the program that printed it.",
                code="malformed_count_line",
                record_number=line_number,
            )


def parse_block(block: bytes) -> Iterator[tuple[bytes, int]]:
    """Yield the key and count of each line of a well-formed block."""
    for line in bytes(block).split(b"\n")[:-1]:
        key, _, count = line.rpartition(b"\t")
        yield key, int(count)


def _quote(text: bytes) -> str:
    return repr(text[:120].decode(errors="backslashreplace"))


def build_overflow_error(key: bytes) -> CountError:
    """Return the error for a `key` whose sum has more than MAX_DIGITS digits."""
    return CountError(
        f"The sum for {_quote(key)} has more than {MAX_DIGITS} digits.",
        "Make the mapper count in larger units.",
        code="count_overflow",
    )


def format_line(key: bytes, count: int) -> bytes:
    """Return the count line for `key`."""
    if abs(count) >= COUNT_LIMIT:
        raise build_overflow_error(key)
    return b"%b\t%d\n" % (key, count)


def join_lines(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Concatenate `lines` into blocks of about BLOCK_BYTES."""
    block = bytearray()
    for line in lines:
        block += line
        if len(block) >= BLOCK_BYTES:
            yield block.take_bytes()
    if block:
        yield block.take_bytes()


def get_first_key(block: bytes | bytearray | memoryview) -> bytes:
    """Return the key of the first line of `block`."""
    match = _FIRST_KEY.match(block)
    return match[1] if match else b""


def find_key_offset(block: bytes, key: bytes) -> int:
    """Return the offset of the first line of a sorted `block` whose key is at least `key`."""
    low, high = 0, len(block)
    while low < high:
        start = block.rfind(b"\n", 0, (low + high) // 2) + 1
        end = block.index(b"\n", start) + 1
        if block[start : block.rindex(b"\t", start, end)] < key:
            low = end
        else:
            high = start
    return low


def split_by_group(
    blocks: Iterable[bytes], group_count: int = 1
) -> Iterator[tuple[bytes, Iterator[bytes]]]:
    """Yield each group of sorted `group<TAB>key<TAB>count` lines, with the blocks of its lines."""
    match_group = re.compile(rb"(?:[^\t]*\t){%d}" % group_count).match

    def split_block(block: bytes) -> Iterator[tuple[bytes, bytes]]:
        start, last_line = 0, block.rfind(b"\n", 0, -1) + 1
        while start < len(block):
            group = match_group(block, start)[0]  # type: ignore[index]
            end = len(block) if block.startswith(group, last_line) else start
            while end < len(block) and block.startswith(group, end):
                end = block.index(b"\n", end) + 1
            yield group[:-1], block[start:end]
            start = end

    for group, slices in groupby(chain.from_iterable(map(split_block, blocks)), itemgetter(0)):
        yield group, map(itemgetter(1), slices)
