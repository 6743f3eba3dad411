"""A byte range of a file, and the lines that belong to it by Hadoop's rule."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from streamstep.model.errors import JobFailed
from streamstep.storage import Entry, Store, compression

_LINE_END = re.compile(rb"\r\n?|\n")


class Split(NamedTuple):
    """Holds each line that starts after `start`, up to and including `start + length`."""

    file: Entry
    start: int
    length: int

    @classmethod
    def from_file(cls, file: Entry) -> Split:
        """Return the split that covers all of `file`."""
        return cls(file, 0, file.size)

    @property
    def end(self) -> int:
        return self.start + self.length


def pin_split(split: Split, store: Store) -> Split:
    """Look the file up if need be. Of a file whose size was estimated, the first split gets all."""
    file = store.pin(split.file)
    if not split.file.estimated:
        return Split(file, split.start, split.length)
    return Split(file, file.size + 1, 0) if split.start else Split.from_file(file)


def find_next_line(store: Store, file: Entry, position: int, limit: int) -> int:
    """Return where the line after the one that holds `position` starts."""
    step = 1 << 12
    while position < min(limit, file.size):
        with store.open(file, position, position + step + 1) as stream:
            data = stream.read(step + 1)  # One more, in case a CR at the end has its LF there.
        if (match := _LINE_END.search(data)) and match.start() < step:
            return position + match.end()
        position, step = position + step, min(8 * step, 1 << 22)
    return file.size


def find_line_range(split: Split, store: Store) -> tuple[int, int]:
    """Return where the whole lines of an uncompressed split start and end."""
    split = pin_split(split, store)
    start = split.start and find_next_line(store, split.file, split.start, split.end)
    if start > split.end:
        return start, start
    return start, find_next_line(store, split.file, split.end, split.file.size)


def build_truncated_error(file: Entry) -> JobFailed:
    """Return the error for a `file` that is shorter than its listed size."""
    return JobFailed(
        f"{file.uri} became shorter while it was read.",
        "Run the job again.",
        code="file_changed",
        path=file.uri,
    )


def read_range(file: Entry, start: int, end: int, store: Store) -> Iterator[bytes]:
    """Yield the bytes of `file` from `start` to `end`."""
    with store.open(file, start, end) as stream:
        while start < end:
            block = stream.read(min(compression.BLOCK, end - start))
            if not block:
                raise build_truncated_error(file)
            start += len(block)
            yield block
    store.check_unchanged(file)


def read_split(split: Split, store: Store) -> tuple[int, Iterator[bytes]]:
    """Return where the split's lines start, and their bytes, decompressed as Hadoop would."""
    split = pin_split(split, store)

    def read_decompressed() -> Iterator[bytes]:
        with store.open(split.file) as stream:
            yield from compression.read_blocks(stream, split.file.uri)
        store.check_unchanged(split.file)

    if compression.get_codec_suffix(split.file.uri):
        return 0, read_decompressed()
    start, end = find_line_range(split, store)
    return start, read_range(split.file, start, end, store)
