"""Plain text: one document for each file, or one record for each line."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from operator import add
from typing import Any

from streamstep.readers.blocks import convert_to_utf8, is_line_splittable
from streamstep.readers.model import TEXT_FIELD, ReadOptions
from streamstep.readers.records import Records
from streamstep.readers.source import Source
from streamstep.streaming.lines import align_to_lines

_LINE_END = re.compile(rb"\n|\r(?!\n)")


class LineRecords(Records):
    """`rows` holds the lines, without their line ends."""

    def to_original(self) -> bytes:
        return b"\n".join([*self._rows, b""])

    def _has_default_text(self) -> bool:
        return True

    def _get_objects(self) -> Iterator[dict[str, Any]]:
        return ({TEXT_FIELD: line.decode()} for line in self._rows)

    def _get_utf8(self, field: str) -> list[bytes] | None:
        return list(self._rows) if field == TEXT_FIELD else None


def can_split(source: Source, options: ReadOptions) -> bool:
    """Return whether a byte range of `source` can be read by itself."""
    return is_line_splittable(options.encoding)


def read_text(source: Source, options: ReadOptions, counts: Counter[str]) -> Iterator[bytes]:
    """Return the lines of `source` as blocks of UTF-8."""
    return convert_to_utf8(source.read_aligned(_LINE_END), source.path, options, counts)


def read(source: Source, options: ReadOptions, counts: Counter[str]) -> Iterator[Records]:
    """Yield the lines of `source` as records."""
    line_number = 1
    for chunk in align_to_lines(read_text(source, options, counts)):
        is_file_start = line_number == 1 and not source.count_preceding
        lines = chunk.removeprefix(codecs.BOM_UTF8 * is_file_start).split(b"\n")[:-1]
        yield LineRecords(source, lines, partial(add, line_number))
        line_number += len(lines)


def read_sample(source: Source, size: int, options: ReadOptions) -> bytes:
    """Return the first lines of `source`, about `size` bytes."""
    return source.read_prefix(lambda data: data.find(b"\n", size - 1) + 1, size)
