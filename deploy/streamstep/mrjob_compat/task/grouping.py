"""Groups a mapper's output by key in memory, so that most pairs are never encoded one by one.

A *packed* line carries many values of one key through the shuffle: KEY, a tab, `*`, a JSON list.
"""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import Any

Pairs = Iterator[tuple[Any, Any]]
Groups = Iterator[tuple[Any, Iterable[Any]]]
# Integers and strings are immutable, and JSON returns them unchanged. Anything else is encoded at
# once: the mapper may change it later, and 1, 1.0 and True would be one key of a dict.
# A key is a str or encoded. It maps to a list of int or encoded values, or to a number of ones.
Buffer = dict[Any, Any]

BUFFER_BYTES = 64 << 20
VALUES_PER_LINE = 4096
_BYTES_PER_KEY, _BYTES_PER_PAIR, _BYTES_PER_OBJECT = 200, 16, 40
_BATCH_SIZE = 256
_STATUS_SECONDS = 30
_NO_PAIR = object()


class _StatusTimer:
    """Reports status while pairs are buffered, to avoid mapreduce.task.timeout."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + _STATUS_SECONDS

    def tick(self) -> None:
        """Print a status line if _STATUS_SECONDS have passed since the last one."""
        if time.monotonic() > self._deadline:
            self._deadline = time.monotonic() + _STATUS_SECONDS
            print("reporter:status:mapping", file=sys.stderr, flush=True)


@contextmanager
def _suppress_clean_exit() -> Iterator[None]:
    """Suppress a mapper's sys.exit(0), so that the pairs that it has yielded are still written."""
    try:
        yield
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise


def buffer_pairs(pairs: Pairs, protocol: Any) -> Iterator[Buffer]:
    """Group `pairs` by key. Yield the buffer when it reaches BUFFER_BYTES, and at the end.

    Many mappers yield only (text, 1). Counting those pairs is faster than listing them.
    """
    counts: Buffer = {}
    size, timer, one = 0, _StatusTimer(), 1
    with _suppress_clean_exit():
        while True:
            key: Any = _NO_PAIR
            for key, value in islice(pairs, _BATCH_SIZE):
                if value is not one or type(key) is not str:
                    if sum(counts.values()) * _BYTES_PER_PAIR > BUFFER_BYTES // 4:
                        yield counts
                        counts, size = {}, 0
                    lists = {counted: [1] * count for counted, count in counts.items()}
                    counts.clear()
                    yield from _buffer_value_lists(
                        chain([(key, value)], pairs), protocol, lists, size
                    )
                    return
                try:
                    counts[key] += 1
                except KeyError:
                    counts[key] = 1
                    size += len(key) + _BYTES_PER_KEY
                    if size > BUFFER_BYTES:
                        yield counts
                        counts.clear()
                        size = 0
            if key is _NO_PAIR:
                break
            timer.tick()
    yield counts


def _buffer_value_lists(pairs: Pairs, protocol: Any, buffer: Buffer, size: int) -> Iterator[Buffer]:
    dumps, timer = protocol._dumps, _StatusTimer()
    with _suppress_clean_exit():
        while True:
            key: Any = _NO_PAIR
            for key, value in islice(pairs, _BATCH_SIZE):
                if type(key) is not str:
                    key = dumps(key)
                    if key[:1] == b'"':  # A subclass of str belongs with the equal string.
                        key = protocol._loads(key)
                if type(value) is not int:
                    value = dumps(value)
                    size += len(value) + _BYTES_PER_OBJECT
                try:
                    buffer[key].append(value)
                except KeyError:
                    buffer[key] = [value]
                    size += len(key) + _BYTES_PER_KEY
                if size > BUFFER_BYTES:
                    yield buffer
                    buffer.clear()
                    size = 0
            if key is _NO_PAIR:
                break
            size += _BATCH_SIZE * _BYTES_PER_PAIR
            timer.tick()
    yield buffer


def buffer_lines(lines: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Yield the encoded `lines` in lists of up to BUFFER_BYTES, each sorted by key."""

    def sort_by_key(buffer: list[bytes]) -> list[bytes]:
        lines = b"".join(buffer).split(b"\n")[:-1]
        return sorted(lines, key=lambda line: line.partition(b"\t")[0])

    buffer, size, timer = [], 0, _StatusTimer()
    with _suppress_clean_exit():
        for line in lines:
            buffer.append(line)
            size += 3 * (len(line) + _BYTES_PER_OBJECT)  # Sorting makes two more copies.
            timer.tick()
            if size > BUFFER_BYTES:
                yield sort_by_key(buffer)
                buffer, size = [], 0
    yield sort_by_key(buffer)


def _encode_json_list(values: list[Any]) -> bytes:
    return b"[%b]" % b",".join([b"%d" % v if type(v) is int else v for v in values])


def iter_sorted_groups(buffer: Buffer, protocol: Any) -> Groups:
    """Yield the keys and values that a combiner would read from the sorted lines of `buffer`."""
    dumps, loads = protocol._dumps, protocol._loads
    encoded = [(dumps(key) if type(key) is str else key, values) for key, values in buffer.items()]
    for key, values in sorted(encoded, key=itemgetter(0)):
        if type(values) is int:
            yield loads(key), repeat(1, values)
        elif bytes in map(type, values):
            yield loads(key), (v if type(v) is int else loads(v) for v in values)
        else:
            yield loads(key), values


def pack_lines(buffer: Buffer, protocol: Any) -> Iterator[bytes]:
    """Yield `buffer` as lines of up to VALUES_PER_LINE values each."""
    dumps = protocol._dumps
    for key, values in buffer.items():
        encoded = dumps(key) if type(key) is str else key
        if type(values) is int:
            for remaining in range(values, 0, -VALUES_PER_LINE):
                ones = b"1," * (min(remaining, VALUES_PER_LINE) - 1)
                yield b"%b\t*[%b1]\n" % (encoded, ones) if ones else b"%b\t1\n" % encoded
            continue
        if len(values) == 1:
            value = values[0]
            yield (b"%b\t%d\n" if type(value) is int else b"%b\t%b\n") % (encoded, value)
            continue
        for start in range(0, len(values), VALUES_PER_LINE):
            chunk = values[start : start + VALUES_PER_LINE]
            encoded_list = _encode_json_list(chunk) if bytes in map(type, chunk) else dumps(chunk)
            yield b"%b\t*%b\n" % (encoded, encoded_list)


def unpack_groups(lines: Iterable[bytes], protocol: Any) -> Groups:
    """Yield the key and the values of each of `lines`, whether it is packed or not."""
    loads, last_encoded, key = protocol._loads, None, None
    for line in lines:
        encoded, value = line.rstrip(b"\t\r\n").split(b"\t", 1)
        if encoded != last_encoded:
            last_encoded, key = encoded, loads(encoded)
        yield key, loads(value[1:]) if value[:1] == b"*" else (loads(value),)
