"""Temporary files for count lines that do not fit in memory."""

import heapq
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import chain, groupby
from typing import IO
lazy import tempfile

from streamstep.count.lines import join_lines

FILES_PER_MERGE = 8


@contextmanager
def open_spill_directory() -> Iterator[Callable[[], str]]:
    """Yield a function that returns a temporary directory, which is created on its first call."""
    with ExitStack() as cleanup:
        yield cache(
            lambda: cleanup.enter_context(tempfile.TemporaryDirectory(prefix="streamstep-"))
        )


def spill_blocks(blocks: Iterable[bytes], directory: str) -> Iterator[bytes]:
    """Write `blocks` to a file now. Return an iterator that reads them and removes the file."""
    descriptor, path = tempfile.mkstemp(dir=directory, prefix="run-")
    with open(descriptor, "wb") as file:
        sizes = [file.write(block) for block in blocks]

    def read_blocks() -> Iterator[bytes]:
        with open(path, "rb") as file:
            yield from map(file.read, sizes)
        os.remove(path)

    return read_blocks()


class DocumentSpill:
    """The distinct keys of one document that has more of them than fit in memory."""

    def __init__(self) -> None:
        self._levels: list[list[IO[bytes]]] = []  # indexed by how often their lines were merged

    def __bool__(self) -> bool:
        return bool(self._levels)

    def add(self, blocks: Iterable[bytes], level: int = 0) -> None:
        """Store a sorted run of lines that all have the count 1."""
        if level == len(self._levels):
            self._levels.append([])
        files = self._levels[level]
        files.append(tempfile.TemporaryFile())  # noqa: SIM115
        files[-1].writelines(blocks)
        if len(files) == FILES_PER_MERGE:
            self._levels[level] = []
            self.add(_merge_distinct(files), level + 1)

    def drain(self) -> Iterator[bytes]:
        """Return sorted blocks with each stored line once, and reset for the next document."""
        files, self._levels = list(chain.from_iterable(self._levels)), []
        return _merge_distinct(files)


def _merge_distinct(files: list[IO[bytes]]) -> Iterator[bytes]:
    for file in files:
        file.seek(0)
    lines = heapq.merge(*files, key=lambda line: line[: -len(b"\t1\n")])
    yield from join_lines(line for line, _ in groupby(lines))
    for file in files:
        file.close()
