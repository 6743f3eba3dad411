"""A seekable file over ranged requests, which are sent several at a time, ahead of the reader."""

import io
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

RANGE_BYTES = 8 << 20
RANGES_AHEAD = 4  # With the range that is being read, an open file holds at most 40 MiB.
MIN_RANGE_BYTES = 64 << 10


def run_in_background[Value](function: Callable[..., Value], *arguments: Any) -> Future[Value]:
    """Call `function` in a daemon thread, so that a stalled request cannot delay an exit."""
    future: Future[Value] = Future()

    def call() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


class RangeReader(io.BufferedIOBase):
    """Prefetches `start` to `end`. Elsewhere, the prefetch grows while reads are sequential."""

    def __init__(
        self, fetch: Callable[[int, int], bytes], size: int, start: int, end: int | None
    ) -> None:
        self._fetch, self._size = fetch, size
        self._position = self._data_start = start
        self._data = b""
        self._pending: deque[tuple[int, int, Future[bytes]]] = deque()
        self._prefetch_bytes = MIN_RANGE_BYTES
        self.expect([(start, size if end is None else end)])

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("Cannot seek to before the start of a file")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        stop = self._size if size is None or size < 0 else min(self._position + size, self._size)
        pieces = []
        while self._position < stop:
            if not 0 <= self._position - self._data_start < len(self._data):
                self._load_range(stop)
            pieces.append(self._data[self._position - self._data_start : stop - self._data_start])
            self._position += len(pieces[-1])
        return b"".join(pieces)

    read1 = read

    def close(self) -> None:
        self._data = b""
        self._pending.clear()
        super().close()

    def expect(self, spans: Iterable[tuple[int, int]]) -> None:
        """Fetch these ranges ahead, in this order, instead of those that were expected so far."""
        buffer_end = self._data_start + len(self._data)
        self._pending.clear()
        self._expected = deque(
            (buffer_end if self._data_start <= start < buffer_end else start, min(end, self._size))
            for start, end in spans
        )
        self._prefetch_ranges()

    def _load_range(self, stop: int) -> None:
        position = self._position
        if not any(start <= position < end for start, end, _ in self._pending):
            is_sequential = position == self._data_start + len(self._data)
            self._prefetch_bytes = 4 * self._prefetch_bytes if is_sequential else MIN_RANGE_BYTES
            self.expect([(position, max(stop, position + self._prefetch_bytes))])
        self._data, start, end = b"", 0, 0
        while not start <= position < end:
            start, end, response = self._pending.popleft()
        self._prefetch_ranges()
        self._data, self._data_start = response.result(), start

    def _prefetch_ranges(self) -> None:
        while len(self._pending) < RANGES_AHEAD and self._expected:
            start, end = self._expected.popleft()
            if end - start > RANGE_BYTES:
                self._expected.appendleft((start + RANGE_BYTES, end))
                end = start + RANGE_BYTES
            if start < end:
                self._pending.append((start, end, run_in_background(self._fetch, start, end)))
