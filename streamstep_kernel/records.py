"""Turns blocks of lines into blocks of frames and back. A frame is one key and its value."""

from collections.abc import Sequence

from streamstep_kernel.layout import FRAME_HEADER, SPEC_INTS, KeyFields, LineFormat
from streamstep_kernel.loader import native
from streamstep_kernel.memory import Buffer, Bytes, Ints, Scratch

# A sort key's field has a sign, a length, an end mark and a tie-breaker.
_FIELD_OVERHEAD = 16


def key_fields(separator: bytes, specs: Sequence[Sequence[int]]) -> KeyFields:
    """Return Hadoop's `-k` options in the layout that the loops read."""
    return KeyFields(Bytes.of(separator), Ints.of([number for spec in specs for number in spec]))


class Framer:
    """Frames blocks of LF-ended lines. Each result is valid until the next call."""

    def __init__(self, separator: bytes = b"\t", fields_in_key: int = 1) -> None:
        self._format = LineFormat(Bytes.of(separator), fields_in_key)
        self._lines, self._frames, self._nested = Scratch(), Scratch(), Scratch()
        self._partitions = Ints(0)
        self.records = 0  # in the last block

    def count(self, lines: bytes) -> int:
        """Return the number of lines."""
        return native.count_lines(self._lines.load(lines))

    def frame(self, lines: bytes) -> Buffer:
        """Return a frame for each line."""
        text = self._lines.load(lines)
        self.records = native.count_lines(text)
        frames = self._frames.get_empty(len(lines) + FRAME_HEADER * self.records)
        native.frame_lines(text, self._format, frames)
        return frames

    def partitions(self, frames: Buffer, reducers: int, fields: KeyFields | None) -> Ints:
        """Return the reducer of each frame. With `fields`, the keys must be valid UTF-8."""
        if self.records > len(self._partitions):
            self._partitions = Ints(2 * self.records)
        if fields is None:
            native.partition_by_key(frames, reducers, self._partitions)
        else:
            native.partition_by_fields(frames, fields, reducers, self._partitions)
        return self._partitions

    def with_sort_keys(self, frames: Buffer, fields: KeyFields) -> Buffer:
        """Return `frames`, each nested under a key that sorts as `fields` specify."""
        specs = len(fields.specs) // SPEC_INTS
        overhead = self.records * (FRAME_HEADER + specs * _FIELD_OVERHEAD)
        nested = self._nested.get_empty(frames.end[0] * (1 + 2 * specs) + overhead)
        native.add_sort_keys(frames, fields, nested)
        return nested


class Unframer:
    """Writes frames as lines, with `separator` between key and value."""

    def __init__(self, separator: bytes = b"\t", has_sort_keys: bool = False) -> None:
        self._separator, self._has_sort_keys = Bytes.of(separator), has_sort_keys
        self._lines = Scratch()
        self.records = 0  # in all blocks

    def lines(self, frames: Buffer) -> bytes:
        """Return a line for each frame."""
        max_records = frames.end[0] // FRAME_HEADER
        lines = self._lines.get_empty(frames.end[0] + max_records * len(self._separator))
        self.records += native.unframe(frames, self._separator, self._has_sort_keys, lines)
        return lines.take()
