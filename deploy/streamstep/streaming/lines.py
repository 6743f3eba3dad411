"""Hadoop's rule for lines: LF, CRLF and a lone CR each end one."""

from collections.abc import Iterable, Iterator

from streamstep.model.errors import JobFailed

BLOCK = 1 << 18
MAX_LINE = (64 << 20) + 32  # The longest word that the count accepts, and its count.


def normalize_newlines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Turn every line end into an LF."""
    after_return = False
    for block in filter(None, blocks):
        rest = block.removeprefix(b"\n") if after_return else block
        after_return = block.endswith(b"\r")
        yield rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in rest else rest


def split_lines(blocks: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Yield lists of lines, each with the line end that it has in the file."""
    buffer: list[bytes] = []
    for block in filter(None, blocks):
        may_end_a_line = b"\n" in block or b"\r" in block
        buffer.append(block)
        if may_end_a_line:
            # The last line waits, as it may go on in the next block, or its CR may get an LF.
            *lines, last = b"".join(buffer).splitlines(keepends=True)
            buffer = [last]
            yield lines
    yield b"".join(buffer).splitlines(keepends=True)


def align_to_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Regroup blocks so that each ends with an LF."""
    buffer = bytearray()
    for block in normalize_newlines(blocks):
        if cut := block.rfind(b"\n") + 1:
            yield b"".join([buffer, memoryview(block)[:cut]])
            buffer.clear()
        buffer += memoryview(block)[cut:]
        if len(buffer) > MAX_LINE:
            raise JobFailed(
                f"A line is longer than {MAX_LINE >> 20} MiB.",
                "Break it into shorter lines.",
                code="line_too_long",
            )
    if buffer:
        yield bytes(buffer + b"\n")


def replace_separator(blocks: Iterable[bytes], separator: str) -> Iterable[bytes]:
    """Return `blocks` of lines with `separator` in place of each tab."""
    encoded = separator.encode(errors="surrogateescape")
    return blocks if separator == "\t" else (block.replace(b"\t", encoded) for block in blocks)
