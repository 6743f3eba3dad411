"""Regroups arbitrary blocks of bytes into chunks that end at a line or token boundary."""

from bisect import bisect_right
from collections.abc import Buffer, Callable, Iterable, Iterator
from itertools import chain

from streamstep.count.errors import CountError
lazy from streamstep.count.rule import TokenRule

CHUNK_BYTES = 1 << 18
MAX_TOKEN_BYTES = 16 << 20  # The word rule needs about 20 bytes for each byte that it reads.


def regroup_blocks(
    blocks: Iterable[bytes],
    find_last_boundary: Callable[[bytes], int],
    max_bytes: int,
    too_long: CountError,
) -> Iterator[bytes]:
    """Yield non-empty chunks that end at a boundary, and then the remainder.

    `find_last_boundary` returns 0 for a block that has none. `too_long` is raised after more than
    `max_bytes` without one.
    """
    buffer = bytearray()
    for block in blocks:
        if boundary := find_last_boundary(block):
            chunk = b"".join([buffer, memoryview(block)[:boundary]])
            buffer = bytearray(memoryview(block)[boundary:])
            yield chunk
        else:
            buffer += block
        if len(buffer) > max_bytes:
            raise too_long
    if buffer:
        yield buffer.take_bytes()


def _slice_evenly(data: Buffer, max_bytes: int) -> Iterator[memoryview]:
    """Cut `data` into views of equal size, since each chunk has a fixed cost."""
    view = memoryview(data).cast("B")
    size = len(view) // (len(view) // (max_bytes + 1) + 1) + 1
    return (view[offset : offset + size] for offset in range(0, len(view), size))


def split_at_tokens(
    blocks: Iterable[Buffer],
    rule: TokenRule,
    max_token_bytes: int = MAX_TOKEN_BYTES,
    chunk_bytes: int = CHUNK_BYTES,
) -> Iterator[bytes]:
    """Regroup UTF-8 `blocks` into chunks of about `chunk_bytes` that end between two tokens."""

    def find_last_boundary(block: bytes) -> int:
        for suffix in (block[-64:], block):
            if (space := bytes(suffix).translate(rule.fold).rfind(b" ")) >= 0:
                return len(block) - len(suffix) + space + 1
        text = str(block, errors="surrogateescape")  # Chinese has long runs without ASCII.
        if text.isascii():
            return 0
        cuts = [text.rfind(char) for char in set(text) if char < "\uffff" and rule.kinds[ord(char)]]
        return len(text[: max(cuts, default=0)].encode(errors="surrogateescape"))

    too_long = CountError(
        f"The input has more than {max_token_bytes / (1 << 20):.3g} MiB with no word boundary, "
        "so it is not text.",
        "Remove that file from the input.",
        code="token_too_long",
    )
    slice_bytes = min(chunk_bytes, max_token_bytes // 2)
    slices = chain.from_iterable(_slice_evenly(block, slice_bytes) for block in blocks)
    for chunk in regroup_blocks(slices, find_last_boundary, max_token_bytes, too_long):  # type: ignore[arg-type]
        tokens = chunk.translate(rule.fold).split(b" ") if len(chunk) > max_token_bytes else ()
        if any(len(token) > max_token_bytes for token in tokens):
            raise too_long
        yield chunk


def split_documents(
    text: Buffer, ends: Buffer, rule: TokenRule, *limits: int
) -> Iterator[tuple[bytes, memoryview, int, int]]:
    """Split a readers.Batch as `split_at_tokens` does, with its `limits`.

    Yield each chunk, the `ends` within it, its offset, and the index of its first document.
    """
    ends = memoryview(bytes(ends)).cast("q")
    offset = first = 0
    for chunk in split_at_tokens([text], rule, *limits):
        stop = bisect_right(ends, offset + len(chunk), first)
        yield chunk, ends[first:stop], offset, first
        offset, first = offset + len(chunk), stop
