"""Turns blocks of count lines into the buffers of Arrow's columns."""

from typing import NamedTuple

from streamstep_kernel.loader import native
from streamstep_kernel.memory import OVERRUN, Bytes, Ints, Positions, Scratch


class Columns(NamedTuple):
    """The buffers of one block's columns."""

    rows: int
    keys: list[tuple[bytes, bytes]]  # for each field: 32-bit offsets, and the text
    counts: bytes  # 64-bit integers


class ColumnSplitter:
    """Splits count lines whose keys have `key_fields` fields."""

    def __init__(self, key_fields: int) -> None:
        self._key_fields, self._lines = key_fields, Scratch()
        self._allocate(0)

    def _allocate(self, size: int) -> None:
        self._capacity = size + OVERRUN
        self._keys = Bytes(self._key_fields * self._capacity)
        self._ends, self._counts = Positions(len(self._keys)), Ints(self._capacity)

    def split(self, block: bytes) -> Columns | None:
        """Return the columns, or None for a wrong field count or a number such as 007."""
        if len(block) + OVERRUN > self._capacity:
            self._allocate(2 * len(block))
        keys, ends, capacity = self._keys, self._ends, self._capacity
        lines = self._lines.load(block)
        rows = native.split_columns(lines, self._key_fields, keys, ends, self._counts, capacity)
        if rows < 0:
            return None
        fields = [
            (bytes(ends.view[at : at + rows + 1]), bytes(keys.view[at : at + ends[at + rows]]))
            for at in range(0, len(keys), capacity)
        ]
        return Columns(rows, fields, bytes(self._counts.view[:rows]))
