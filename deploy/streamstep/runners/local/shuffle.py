"""Between mapper and reducer: partition, sort, combine and spill."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from streamstep.runners.local.keyspec import KeySpec
from streamstep.runners.local.semantics import Semantics
from streamstep_kernel.layout import KeyFields
from streamstep_kernel.memory import Buffer, Ints
from streamstep_kernel.records import Framer, Unframer, key_fields
from streamstep_kernel.sorting import Run, RunFile, Sorter

Combine = Callable[[Iterator[bytes]], Iterable[bytes]]
_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]?")


def _replace_invalid_utf8(lines: bytes) -> bytes:
    """Replace invalid UTF-8 as Java does: like Python, but a surrogate by one character."""
    if lines.isascii():
        return lines
    return _SURROGATE.sub(b"\xff", lines).decode(errors="replace").encode()


class MapOutput:
    """Collects one map task's lines, and stores them as sorted runs for each reducer."""

    def __init__(
        self, semantics: Semantics, budget: int, directory: Path, combiners: Sequence[Combine]
    ) -> None:
        self._semantics, self._directory, self._combiners = semantics, str(directory), combiners
        self._sorter = Sorter(budget, semantics.reducers)
        self._framer, self._key_framer = (Framer(*semantics.map_output) for _ in range(2))
        self._sort_by = self._build_key_fields(semantics.sort_by or None)
        self._partition_by = self._build_key_fields(semantics.partition_by)
        self.runs: dict[int, list[Run]] = defaultdict(list)
        self.records = 0

    def _build_key_fields(self, specs: list[KeySpec] | None) -> KeyFields | None:
        return None if specs is None else key_fields(self._semantics.field_separator, specs)

    def add(self, lines: bytes) -> None:
        """Buffer a block of whole `lines`, and spill first if the buffer is full."""
        frames = self._framer.frame(lines)
        self.records += self._framer.records
        partitions = self._compute_partitions(lines, frames)
        frames = self._add_sort_keys(self._framer, frames)
        if not self._sorter.has_room(frames):
            self.spill()
        self._sorter.add(frames, partitions)

    def _compute_partitions(self, lines: bytes, frames: Buffer) -> Ints | None:
        framer, reducers = self._framer, self._semantics.reducers
        if reducers == 1:
            return None
        if self._partition_by and (valid := _replace_invalid_utf8(lines)) != lines:
            framer, frames = self._key_framer, self._key_framer.frame(valid)
        return framer.partitions(frames, reducers, self._partition_by)

    def _add_sort_keys(self, framer: Framer, frames: Buffer) -> Buffer:
        return framer.with_sort_keys(frames, self._sort_by) if self._sort_by else frames

    def spill(self) -> None:
        """Write the buffered lines to disk, as one sorted run for each partition."""
        with RunFile(self._directory) as file:
            for partition, blocks in self._sorter.drain():
                self.runs[partition].append(file.write(self._run_combiners(blocks)))

    def _run_combiners(self, blocks: Iterator[Buffer]) -> Iterator[Buffer]:
        """As in Hadoop, a combiner's output is not sorted or partitioned again."""
        for combine in self._combiners:
            unframer = Unframer(self._semantics.reduce_input_separator, bool(self._sort_by))
            blocks = self._frame_blocks(combine(map(unframer.lines, blocks)))
        return blocks

    def _frame_blocks(self, blocks: Iterable[bytes]) -> Iterator[Buffer]:
        framer = Framer(*self._semantics.reduce_output)
        return (self._add_sort_keys(framer, framer.frame(lines)) for lines in blocks)
