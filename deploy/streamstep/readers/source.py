"""What a format's reader gets: an unpacked file, and optionally the byte range to read of it."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import IO, Any
lazy import tempfile
lazy from urllib.parse import unquote

from streamstep.model.errors import JobFailed
from streamstep.readers.blocks import align_range, count_lines, peek
from streamstep.readers.errors import build_field_error, translate_errors
from streamstep.readers.model import HEAD_BYTES, MAX_RECORD_BYTES, PATH_FIELD, ReadOptions
from streamstep.storage import Entry, Store
from streamstep.storage.compression import BLOCK
from streamstep.storage.splits import build_truncated_error
lazy from streamstep.readers import bzip2_blocks

# A file may decompress to this many bytes, plus this many times its own size.
BASE_EXPANSION_BYTES, MAX_EXPANSION_RATIO = 1 << 30, 1000
# An error in a byte range gets its line number if at most this much must be read again for it.
MAX_RECOUNT_BYTES = 256 << 20
UNPACK_HINT = "If you trust it, unpack it and name the files inside with --input."
_LOOKAHEAD_BYTES = 16 << 10  # A range's last record most likely ends within this.


def parse_partitions(uri: str) -> dict[str, str | None]:
    """Return the fields of the `key=value` directories in `uri`."""
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in re.findall(r"/([^/=]+)=([^/]*)(?=/)", uri)
    }


class ExpansionLimit:
    """Limits the total that the layers of one input file decompress to."""

    def __init__(self, path: str, size: int) -> None:
        self._path, self._remaining = path, BASE_EXPANSION_BYTES + MAX_EXPANSION_RATIO * size

    def apply(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """Yield `blocks`, and raise JobFailed once they exceed the limit."""
        for block in blocks:
            self._remaining -= len(block)
            if self._remaining < 0:
                raise JobFailed(
                    f"{self._path} expands to more than {BASE_EXPANSION_BYTES >> 30} GiB "
                    f"plus {MAX_EXPANSION_RATIO:,} times its size.",
                    UNPACK_HINT,
                    code="expansion_limit",
                    path=self._path,
                )
            yield block


def read_exactly(file: Entry, stream: IO[bytes], size: int, step: int = BLOCK) -> Iterator[bytes]:
    """Yield the next `size` bytes of `stream`, in blocks that grow from `step` bytes."""
    with translate_errors(file.uri):
        while size > 0:
            if not (block := stream.read(min(step, size))):
                raise build_truncated_error(file)
            size, step = size - len(block), min(4 * step, BLOCK)
            yield block


@dataclass
class ByteRange:
    """The part of a file that one task reads."""

    file: Entry
    store: Store
    start: int
    end: int
    is_bzip2: bool
    cache: dict[str, Any]  # Shared by a task's ranges of this file, for a footer or a header.

    def read_bytes(self, start: int, end: int) -> Iterator[bytes]:
        """Yield the file's bytes from `start` to `end`."""
        with self.store.open(self.file, start, end) as stream:
            yield from read_exactly(self.file, stream, min(end, self.file.size) - start)

    def read_aligned(self, boundary: re.Pattern[bytes], start: int, end: int) -> Iterator[bytes]:
        """Yield the decompressed records from `start` to `end`, which `boundary` separates."""
        file = self.file
        with self.store.open(file, start, end + _LOOKAHEAD_BYTES) as stream:
            if self.is_bzip2:
                inside, following = bzip2_blocks.read_range(file.uri, stream, start, end)
                inside = ExpansionLimit(file.uri, end - start).apply(inside)
            else:
                inside = read_exactly(file, stream, end - start)
                following = read_exactly(file, stream, file.size - end, step=1024)
            yield from align_range(inside, following, not start, boundary)


@dataclass
class Source:
    """A file that is neither compressed nor an archive."""

    path: str  # The URI that is read, followed by the member's name for a file in an archive.
    original_path: str  # The same as the user knows it, if `path` is a temporary copy.
    name: str  # The last component of `original_path`, without the suffixes of codecs.
    head: bytes  # The first HEAD_BYTES.
    blocks: Iterator[bytes]  # All of the contents.
    stream: IO[bytes] | None  # The same as a seekable file, if there is one.
    layers: tuple[str, ...] = ()  # The suffix of each codec and archive around it.
    range: ByteRange | None = None
    unit: str = "line"  # What the number of a record counts. The reader sets it.
    count_preceding: Callable[[], int] | None = None  # Returns how many lie before `range`.

    @cached_property
    def constants(self) -> dict[str, str | None]:
        """The fields that all records share: `key=value` directories, and `_path`."""
        return parse_partitions(self.original_path) | {PATH_FIELD: self.original_path}

    def is_virtual(self, field: str, options: ReadOptions) -> bool:
        """Return whether records have `field` without the file storing it."""
        return field in self.constants or field.partition(".")[0] in options.added_fields

    def check_schema(
        self,
        title: str,
        names: Iterable[str],
        is_stored: Callable[[str], bool],
        options: ReadOptions,
        hint: str = "",
    ) -> None:
        """Raise JobFailed if the file, whose fields are `names`, has none of `options.fields`."""
        is_found = any(is_stored(f) or self.is_virtual(f, options) for f in options.fields)
        if options.lacks_fields or (options.fields and not is_found):
            raise build_field_error(self.path, title, names, options, hint)

    def read_aligned(self, boundary: re.Pattern[bytes]) -> Iterator[bytes]:
        """Return the bytes of the records in `range`, which `boundary` separates."""
        if not (span := self.range):
            return self.blocks
        if span.start:
            preceding = span.read_aligned(boundary, 0, span.start)
            self.count_preceding = cache(lambda: sum(map(count_lines, preceding)))
        return span.read_aligned(boundary, span.start, span.end)

    @contextmanager
    def open_seekable(self) -> Iterator[IO[bytes]]:
        """Yield the contents as a seekable file, which is a temporary copy if need be."""
        if self.range:
            with self.range.store.open(self.range.file, 0, 0) as stream:
                yield stream
        elif self.stream:
            yield self.stream
        else:
            with tempfile.TemporaryFile() as copy:
                copy.writelines(self.blocks)
                yield copy

    def read_prefix(self, find_end: Callable[[bytes], int], size: int) -> bytes:
        """Return the contents up to `find_end(prefix)`, which is 0 if `prefix` is too short."""
        extra = HEAD_BYTES
        while True:
            data, self.blocks = peek(self.blocks, size + extra)
            if (end := find_end(data)) or len(data) < size + extra:
                return data[: end or None]
            if extra > MAX_RECORD_BYTES:
                return data[: data.rfind(b" ") + 1 or None]
            extra *= 4

    def build_error(self, number: int, problem: str, fix: str, code: str) -> JobFailed:
        """Return the error for line or row `number`, which counts from the start of `range`."""
        record_number: int | None = number
        location = ""
        if (span := self.range) and self.count_preceding:
            if span.start * (16 if span.is_bzip2 else 1) <= MAX_RECOUNT_BYTES:
                record_number = number + self.count_preceding()
            else:
                record_number, location = None, f"{number:,} after byte {span.start:,}"
        location = f"{self.path}, {self.unit} {record_number or location}"
        return JobFailed(
            f"{location}: {problem}.", fix, code=code, path=self.path, record_number=record_number
        )
