"""Operations on a file's contents as an iterator of blocks."""

import codecs
import io
import re
import threading
from collections import Counter, deque
from collections.abc import Iterator
from functools import cache
from itertools import chain, islice, repeat
from typing import IO, Any

from streamstep.readers import counters
from streamstep.readers.errors import translate_errors
from streamstep.readers.model import ReadOptions
from streamstep.storage.compression import BLOCK

_STATEFUL = ("iso2022", "utf-7", "hz", "idna", "punycode", "unicode-escape", "raw-unicode")
_BOUNDARY_LOOKAHEAD = 16
_decoding = threading.local()


def read_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Return the rest of `stream` in blocks."""
    return iter(lambda: stream.read(BLOCK), b"")


def peek(blocks: Iterator[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """Return the first `size` bytes of `blocks`, and an iterator over all of the blocks."""
    first, missing = [], size
    while missing > 0 and (block := next(blocks, None)) is not None:
        first.append(block)
        missing -= len(block)
    return b"".join(first)[:size], chain(first, blocks)


def skip_bytes(blocks: Iterator[bytes], size: int) -> Iterator[bytes]:
    """Yield `blocks` without their first `size` bytes."""
    for block in blocks:
        yield block[size:]
        size = max(size - len(block), 0)


def count_lines(data: bytes) -> int:
    """Return the number of line ends in `data`."""
    # `replace` searches with memchr, which is several times as fast as `count`.
    return len(data) - len(data.replace(b"\n" if b"\n" in data else b"\r", b""))


class BlockStream(io.BufferedIOBase):
    """A readable file object over an iterator of blocks."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._block, self._position = blocks, io.BytesIO(), 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        remaining = 1 << 62 if size is None or size < 0 else size
        pieces = [self._block.read(remaining)]
        while (remaining := remaining - len(pieces[-1])) and (
            block := next(self._blocks, None)
        ) is not None:
            self._block = io.BytesIO(block)
            pieces.append(self._block.read(remaining))
        data = b"".join(pieces)
        self._position += len(data)
        return data

    read1 = read


def align_range(
    inside: Iterator[bytes], following: Iterator[bytes], is_first: bool, boundary: re.Pattern[bytes]
) -> Iterator[bytes]:
    """Yield the bytes after the first `boundary` in `inside`, through the first in `following`.

    A match belongs to the block of its first byte, and may depend on _BOUNDARY_LOOKAHEAD more.
    """
    blocks = chain(zip(inside, repeat(True)), zip(following, repeat(False)))
    has_started, start = is_first, 0
    for block, is_inside, lookahead in _add_lookahead(blocks):
        if has_started == is_inside:
            if not has_started:
                return
        elif (match := boundary.search(data := block + lookahead)) and match.start() < len(block):
            if has_started:
                yield data[start : match.end()]
                return
            has_started, start = True, match.end()
        if has_started:
            yield block[start:]
        start = max(start - len(block), 0)


def _add_lookahead(blocks: Iterator[tuple[bytes, bool]]) -> Iterator[tuple[bytes, bool, bytes]]:
    """Yield each pair with at least _BOUNDARY_LOOKAHEAD following bytes, zero-padded at the end."""
    size, queue = _BOUNDARY_LOOKAHEAD, deque[tuple[bytes, bool]]()
    for pair in chain(blocks, [(bytes(size), False)]):
        queue.append(pair)
        while len(lookahead := b"".join(data[:size] for data, _ in islice(queue, 1, None))) >= size:
            yield *queue.popleft(), lookahead


def is_utf8(encoding: str) -> bool:
    """Return whether `encoding` is a name of UTF-8."""
    return codecs.lookup(encoding).name == "utf-8"


@cache
def is_line_splittable(encoding: str) -> bool:
    """Return whether a line in `encoding` can be found and decoded without those before it."""
    is_stateful = codecs.lookup(encoding).name.startswith(_STATEFUL)
    return not is_stateful and b"\r\n".decode(encoding, "replace") == "\r\n"


def _replace_and_count(error: Any) -> tuple[str, int]:
    _decoding.counts[counters.REPLACED] += 1
    return "\ufffd", error.end


codecs.register_error("streamstep-replace", _replace_and_count)


def convert_to_utf8(
    blocks: Iterator[bytes], path: str, options: ReadOptions, counts: Counter[str]
) -> Iterator[bytes]:
    """Yield `blocks` in UTF-8. Strict UTF-8 is not validated: its consumer does that."""
    if options.errors == "strict" and is_utf8(options.encoding):
        yield from blocks
        return
    errors = "streamstep-replace" if options.errors == "replace" else "strict"
    decoder = codecs.getincrementaldecoder(options.encoding)(errors)
    with translate_errors(path):
        for block in chain(filter(None, blocks), [b""]):
            _decoding.counts = counts
            yield decoder.decode(block, final=not block).encode(errors="surrogatepass")
