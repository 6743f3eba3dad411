"""The memory that Python and the compiled loops share. Both sides index it the same way."""

import ctypes
import mmap
from array import array
from contextlib import suppress
from typing import Literal, NamedTuple

# The loops load and store whole vectors, so they may run this far past the end of their data.
OVERRUN = 256
INTEGER = "n"  # In a signature. A span is its `code` there, and a tuple is in brackets.
_HUGE_PAGE = 2 << 20


class Span:
    """Zeroed memory at a fixed address. Pages cost nothing until they are touched."""

    code: Literal["B", "i", "q"]
    item_size: int

    def __init__(self, length: int) -> None:
        size = length * self.item_size
        pages = mmap.mmap(-1, size + OVERRUN, flags=mmap.MAP_PRIVATE)
        if size >= _HUGE_PAGE:
            # Hash tables and sorts access memory at random, and huge pages avoid most TLB misses.
            with suppress(AttributeError, OSError):
                pages.madvise(mmap.MADV_HUGEPAGE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        self.view = memoryview(pages).cast("B")[:size].cast(self.code)
        self.extent = array("q", (self.address, length))  # as a loop takes it

    def __len__(self) -> int:
        return len(self.view)

    def __getitem__(self, index: int) -> int:
        return self.view[index]

    def __setitem__(self, index: int, value: int) -> None:
        self.view[index] = value


class Bytes(Span):
    """Unsigned bytes."""

    code = "B"
    item_size = 1

    @classmethod
    def of(cls, data: bytes) -> Bytes:
        """Return a span with a copy of `data`."""
        span = cls(len(data))
        span.view[:] = data
        return span


class Ints(Span):
    """Signed 64-bit integers."""

    code = "q"
    item_size = 8

    @classmethod
    def of(cls, values: list[int]) -> Ints:
        """Return a span with a copy of `values`."""
        span = cls(len(values))
        span.view[:] = memoryview(array("q", values))
        return span


class Positions(Span):
    """32-bit integers, so that a vector holds eight."""

    code = "i"
    item_size = 4


class Buffer(NamedTuple):
    """Bytes, and in `end[0]` how many of them are in use."""

    data: Bytes
    end: Ints

    @classmethod
    def empty(cls, capacity: int) -> Buffer:
        """Return an empty buffer of `capacity` bytes."""
        return cls(Bytes(capacity), Ints(1))

    def append(self, data: bytes | memoryview) -> None:
        """Append `data`, which must fit."""
        start = self.end[0]
        self.data.view[start : start + len(data)] = data
        self.end[0] = start + len(data)

    def take(self) -> bytes:
        """Return the contents and start again from empty."""
        contents = bytes(self.data.view[: self.end[0]])
        self.end[0] = 0
        return contents


class Scratch:
    """A reusable buffer that grows when a block needs it to."""

    def __init__(self) -> None:
        self._buffer = Buffer.empty(0)

    def get_empty(self, capacity: int) -> Buffer:
        """Return the buffer, empty and with at least `capacity` bytes."""
        if capacity > len(self._buffer.data):
            self._buffer = Buffer.empty(2 * capacity)
        self._buffer.end[0] = 0
        return self._buffer

    def load(self, data: bytes) -> Buffer:
        """Return the buffer, with a copy of `data` as its contents."""
        buffer = self.get_empty(len(data))
        buffer.append(data)
        return buffer
