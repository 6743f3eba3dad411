"""Compression codecs. Hadoop picks one by a file's suffix alone, case-sensitively."""

import io
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, cast
lazy import bz2
lazy import lzma
lazy from compression import zstd

lazy from isal import igzip, isal_zlib

from streamstep.model.errors import JobFailed, Refused

BLOCK = 1 << 18
MAX_WINDOW = 1 << 31  # What `zstd --long=31` may need. Memory is used only as the window fills.
_PIECE = 1 << 16
_CLASSES = {"Gzip": ".gz", "BZip2": ".bz2", "ZStandard": ".zst"}
_CLASSES |= {"Default": ".deflate", "Deflate": ".deflate"}
CODECS = {f"org.apache.hadoop.io.compress.{name}Codec": end for name, end in _CLASSES.items()}
CLUSTER_ONLY = (".snappy", ".lz4", ".lzo")
_NOT_TEXT = re.compile(
    r"\.(zip|xz|7z|rar|lzma|br|gzip|zstd|bz|tar(\.\w+)?|tgz|tbz2?|txz|parquet|orc|avro|pdf|docx"
    r"|xlsx|epub|arrow|bgz|gz|bz2|zst|deflate)$",
    re.IGNORECASE,
)


def get_codec_suffix(uri: str) -> str:
    """Return the suffix by which Hadoop would decompress `uri`, or ""."""
    return next((end for end in (*CODECS.values(), *CLUSTER_ONLY) if uri.endswith(end)), "")


def is_splittable_by_hadoop(uri: str) -> bool:
    """Return whether Hadoop can divide `uri` among map tasks."""
    return get_codec_suffix(uri) in ("", ".bz2")


def check_readable_here(uri: str) -> None:
    """Raise Refused if only Hadoop has the codec of `uri`."""
    if get_codec_suffix(uri) in CLUSTER_ONLY:
        fix = "Compress it as .gz, .bz2 or .zst."
        raise Refused(f"Only Hadoop can read {uri}.", fix, code="unsupported_format", path=uri)


def check_name(uri: str) -> None:
    """Raise Refused if the suffix of `uri` shows that Hadoop would not read it as text."""
    match = _NOT_TEXT.search(uri)
    if match and match[0] != get_codec_suffix(uri):
        rename = match[0].lower() in CODECS.values()
        raise Refused(
            f"{uri} is not plain text, and Hadoop would read its raw bytes.",
            f"Rename it to end in {match[0].lower()}."
            if rename
            else "If it holds records, name their text with --field. Otherwise unpack it, "
            "compress the text as .gz, .bz2 or .zst, or remove it from --input.",
            code="unsupported_format",
            path=uri,
        )


class _Inflater:
    """Gives zlib's decompressor the interface that those of bz2, lzma and zstd have."""

    def __init__(self, inflater: Any) -> None:
        self._inflater = inflater
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, data: bytes, limit: int) -> bytes:
        inflater = self._inflater
        block: bytes = inflater.decompress(data or inflater.unconsumed_tail, limit)
        self.needs_input = not inflater.unconsumed_tail and len(block) < limit
        self.eof, self.unused_data = inflater.eof, inflater.unused_data
        return block


def _create_decompressor(suffix: str) -> Any:
    if suffix == ".bz2":
        return bz2.BZ2Decompressor()
    if suffix == ".xz":
        return lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=MAX_WINDOW)
    if suffix == ".zst":
        window = zstd.DecompressionParameter.window_log_max
        return zstd.ZstdDecompressor(options={window: MAX_WINDOW.bit_length() - 1})
    return _Inflater(isal_zlib.decompressobj(31 if suffix == ".gz" else 15))


def build_corrupt_file_error(path: str, reason: object) -> JobFailed:
    """Return the error for the file `path`, which is corrupt because of `reason`."""
    return JobFailed(
        f"{path} is corrupt or truncated: {str(reason).rstrip('.')}.",
        "Download it again, or remove it from --input.",
        code="corrupt_file",
        path=path,
    )


def decompress(blocks: Iterable[bytes], suffix: str, path: str) -> Iterator[bytes]:
    """Decompress every stream of a file.

    The libraries' own `open` is not used, because that of bz2 and lzma takes a corrupt later stream
    for trailing garbage and ends without an error.
    """
    decompressor, has_stream, is_padded = None, False, False
    for block in blocks:
        # Small pieces, because what is left of one is copied after each stream and each block.
        for start in range(0, len(block), _PIECE):
            data = block[start : start + _PIECE]
            while data or (decompressor and not decompressor.needs_input):
                if decompressor is None:
                    if has_stream and data.startswith(b"\0"):
                        is_padded = True
                        if not (data := data.lstrip(b"\0")):
                            break
                    if is_padded and suffix != ".xz":  # Only xz allows zeros between streams.
                        raise build_corrupt_file_error(path, "data follows a run of zeros")
                    decompressor, has_stream = _create_decompressor(suffix), True
                try:
                    output, data = decompressor.decompress(data, BLOCK), b""
                except Exception as error:  # Each library has its own, with no common base.
                    raise build_corrupt_file_error(path, error) from error
                if decompressor.eof:
                    data, decompressor = decompressor.unused_data, None
                if output:
                    yield output
    if decompressor:
        raise build_corrupt_file_error(path, "it ends in the middle of a stream")


def read_blocks(stream: BinaryIO, uri: str) -> Iterator[bytes]:
    """Return the file's contents, decompressed as its name says."""
    check_readable_here(uri)
    blocks = iter(lambda: stream.read(BLOCK), b"")
    return decompress(blocks, suffix, uri) if (suffix := get_codec_suffix(uri)) else blocks


class _Deflater(io.BufferedWriter):
    def __init__(self, path: str) -> None:
        super().__init__(io.FileIO(path, "w"))
        self._deflater = zlib.compressobj()

    def write(self, data: Any) -> int:
        return super().write(self._deflater.compress(data))

    def close(self) -> None:
        if not self.closed:
            super().write(self._deflater.flush())
        super().close()


def create(path: str, suffix: str | None = None) -> BinaryIO:
    """Open a new file that is compressed as `suffix` says, or else as its name says."""
    suffix = get_codec_suffix(path) if suffix is None else suffix
    if not suffix:
        return open(path, "wb")
    if suffix == ".deflate":
        return _Deflater(path)
    library: Any = igzip if suffix == ".gz" else {".bz2": bz2, ".xz": lzma, ".zst": zstd}[suffix]
    return cast(BinaryIO, library.open(path, "wb"))
