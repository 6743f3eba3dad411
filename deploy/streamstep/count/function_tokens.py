"""--tokens FILE.py:FUNCTION. Tokens are escaped, so that the kernel can split them at spaces."""

import re
import runpy
from array import array
from collections.abc import Buffer, Callable, Iterable, Iterator
from functools import lru_cache
from hashlib import sha256
from itertools import accumulate, pairwise
from pathlib import Path

from streamstep.count.chunks import MAX_TOKEN_BYTES, regroup_blocks
from streamstep.count.errors import CountError, decode_utf8
from streamstep.count.options import CountOptions
from streamstep.functions import loading
from streamstep.model.errors import Refused

_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r", " ": "\\x20"}
_NEEDS_ESCAPE = re.compile(r"[\\\s\ufeff\ud800-\udfff]")


def resolve_tokenizer(options: CountOptions) -> None:
    """Load the function that `options.tokens` names, and replace that name with a digest."""
    path, _, name = options.tokens.rpartition(":")
    try:
        digest = sha256(Path(path).read_bytes().replace(b"\r\n", b"\n")).hexdigest()
        function = runpy.run_path(path)[name]  # An import could return a cached, older module.
    except Exception as error:
        raise Refused(
            f"Cannot load --tokens {options.tokens}: {type(error).__name__}: {error}",
            "Name a function that takes a str and returns its tokens, as FILE.py:FUNCTION.",
            code="invalid_tokenizer",
            path=path,
        ) from error
    options.tokenizer, _ = loading.resolve_function(function, "tokenizer")
    options.tokens, options.packages = (
        f"{name} sha256:{digest}",
        loading.read_script_requirements(path),
    )


def load_tokenizer(options: CountOptions) -> Callable[[str], bytes]:
    """Return a function from a text to its escaped tokens, joined by spaces."""
    assert options.tokenizer
    function = loading.load_function(options.tokenizer)

    def tokenize(text: str) -> bytes:
        try:
            tokens = function(text)
            if isinstance(tokens, str | bytes):
                raise TypeError("it must return a list or an iterator of tokens")
            return b" ".join(filter(None, map(_escape_token, tokens)))
        except Exception as error:
            raise CountError(
                f"The tokenizer failed on {text[:80]!r}: {type(error).__name__}: {error}",
                "Fix the function that --tokens names.",
                code="tokenizer_failed",
            ) from error

    return tokenize


@lru_cache(1 << 18, typed=True)
def _escape_token(token: str | bytes | int) -> bytes:
    if isinstance(token, bytes):
        token = token.decode(errors="surrogateescape")
    elif not isinstance(token, str):
        return b"%d" % token.__index__()
    return _NEEDS_ESCAPE.sub(_escape_character, token).encode()


def _escape_character(match: re.Match[str]) -> str:
    code = ord(match[0])
    is_raw_byte = 0xDC80 <= code <= 0xDCFF
    return _ESCAPES.get(match[0]) or (f"\\x{code & 0xFF:02x}" if is_raw_byte else f"\\u{code:04x}")


def tokenize_documents(
    tokenize: Callable[[str], bytes], text: Buffer, ends: Buffer
) -> tuple[bytes, array[int]]:
    """Return `text` and `ends`, as in readers.Batch, with `tokenize` applied to each document."""
    data, bounds = bytes(text), pairwise([0, *array("q", bytes(ends))])
    documents = [tokenize(decode_utf8(data[start : end - 1])) + b"\n" for start, end in bounds]
    return b"".join(documents), array("q", accumulate(map(len, documents)))


def tokenize_lines(tokenize: Callable[[str], bytes], blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield `blocks` of plain text with `tokenize` applied to each line, with its line ending."""
    too_long = CountError(
        f"A line exceeds the limit of {MAX_TOKEN_BYTES >> 20} MiB for a tokenizer function.",
        "Break the text into lines.",
        code="line_too_long",
    )
    for chunk in regroup_blocks(blocks, lambda b: b.rfind(b"\n") + 1, MAX_TOKEN_BYTES, too_long):
        yield b"".join([tokenize(decode_utf8(line)) + b"\n" for line in chunk.splitlines(True)])
