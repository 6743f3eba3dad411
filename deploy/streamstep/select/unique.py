"""The shuffle of --unique: sorts records by a hash of the field, and keeps the first of each.

Rows are Arrow batches with two columns. `key` is the hash followed by the record's position in the
input, and `record` is its line or a struct of its columns. A block is such a batch, sorted by key.
"""

import hashlib
import heapq
import json
import os
import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from io import BytesIO
from itertools import chain
from typing import Any, BinaryIO
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from streamstep.readers import Records
from streamstep.readers.arrow_records import build_binary_array
from streamstep.select.output import Chunk
from streamstep.tasks.attempt import TaskAttempt
from streamstep.tasks.protocol import Block

REMOVED, WITHOUT_FIELD = "Records removed by --unique", "Records without the --unique field"
HASH_BYTES = 16
BLOCK_BYTES, MIN_MERGE_BYTES = 256 << 10, 8 << 20
RUN_BYTES = 16 << 20  # for each partition. A larger buffer costs page faults and gains nothing.
MEMORY_DIVISOR = 8  # Sorting a buffer copies it twice, and the allocator keeps what is freed.


def _format_value(value: Any) -> str:
    """Return text that identifies `value`, which has no JSON type, or raise TypeError."""
    if isinstance(value, set | frozenset):
        return f"set({sorted(map(_JSON_ENCODER.encode, value))})"
    if isinstance(value, bytes | date | time | timedelta | Decimal | UUID):
        return repr(value)
    # The repr of any other type may be truncated, or hold a memory address that is reused.
    raise TypeError(f"the type {type(value).__name__} is not supported")


_JSON_ENCODER = json.JSONEncoder(sort_keys=True, default=_format_value)


def _encode_value(value: Any) -> bytes | None:
    """Return bytes that are equal for equal values, in any input format. None stays None."""
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if value is None or isinstance(value, bytes):
        return value
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return b"\xff" + _JSON_ENCODER.encode(value).encode()  # No UTF-8 text has this byte.


def _encode_column(records: Records, field: str) -> list[bytes | None]:
    """Return `_encode_value` of each record's `field`. Raise JobFailed for an unsupported type."""
    column, values = records.get_column(field), list[bytes | None]()
    try:
        values.extend(map(_encode_value, column))
    except TypeError as error:
        problem = f"--unique cannot compare the value of {field!r}: {error}"
        fix = (
            "With --add-field, make it a string, a number, or a tuple of those, "
            "as in `re.match(...)[0]`, `tuple(...)` or `text.lower()`."
        )
        raise records.build_error(len(values), problem, fix, "unsupported_key_type") from None
    return values


def build_rows(attempt: TaskAttempt, records: Records, field: str, chunk: Chunk) -> pa.RecordBatch:
    """Return the rows for `records`, whose output is `chunk`. A missing `field` equals no other."""
    values: Sequence[bytes | None] = records.get_utf8(field) or _encode_column(records, field)
    if missing_count := values.count(None):
        attempt.counters[WITHOUT_FIELD] += missing_count
    path, start, ordinals = records.get_positions()
    prefix = b"%b\0%b" % (os.fsencode(path), start.to_bytes(8))
    positions = [prefix + ordinal.to_bytes(8) for ordinal in ordinals]
    keys = [
        hashlib.sha256(b"\xfe" + position if value is None else value).digest()[:HASH_BYTES]
        + position
        for value, position in zip(values, positions, strict=True)
    ]
    column = (
        build_binary_array(BytesIO(chunk).readlines())
        if isinstance(chunk, bytes)
        else chunk.to_struct_array()
    )
    return pa.record_batch({"key": build_binary_array(keys), "record": column})


def get_chunk(rows: pa.RecordBatch) -> Chunk:
    """Return the output of `rows`, which must start where their buffers do."""
    if isinstance(column := rows["record"], pa.StructArray):
        return pa.RecordBatch.from_struct_array(column)
    return bytes(column.buffers()[2][: column.total_values_length])


def sort_into_blocks(attempt: TaskAttempt, batches: Iterable[pa.RecordBatch]) -> Iterator[Block]:
    """Yield the rows of `batches` as blocks, in one sorted run for each buffer that they fill."""
    max_bytes = min(attempt.memory // MEMORY_DIVISOR, attempt.reducer_count * RUN_BYTES)
    buffer, size = [], 0
    for rows in batches:
        buffer.append(rows)
        if (size := size + rows.nbytes) > max_bytes:
            yield from _encode_blocks(_deduplicate(attempt, buffer), attempt.reducer_count)
            size = 0
    if buffer:
        yield from _encode_blocks(_deduplicate(attempt, buffer), attempt.reducer_count)


def merge_blocks(attempt: TaskAttempt, blocks: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
    """Yield the first row for each hash in `blocks`, which come in the order of their first keys.

    A row is final once a block starts at a higher hash. If the other rows exceed the memory limit,
    they are spilled as one sorted run, whose blocks are read back in order with the remaining ones.
    """
    spilled: list[tuple[bytes, int, int]] = []  # a heap of (first hash, offset, size)

    def read_blocks(file: BinaryIO) -> Iterator[pa.RecordBatch]:
        for rows in chain(map(_decode_block, blocks), [None]):
            while spilled and (rows is None or spilled[0][0] < _get_hash(rows["key"][0])):
                _, offset, size = heapq.heappop(spilled)
                yield _decode_block(os.pread(file.fileno(), size, offset))
            if rows is not None:
                yield rows

    buffer: list[pa.RecordBatch] = []
    size, limit, max_bytes = 0, 0, attempt.memory // MEMORY_DIVISOR
    with tempfile.TemporaryFile(dir=attempt.directory) as file:
        for rows in attempt.report_heartbeats(read_blocks(file)):
            if size > limit:
                merged = _deduplicate(attempt, buffer)
                end = bisect_left(merged["key"], _get_hash(rows["key"][0]), key=_get_hash)
                yield merged[:end]
                buffer, size = [merged[end:]], merged[end:].nbytes
                if size > max_bytes // 2:
                    for block in _encode_blocks(buffer.pop(), 1):
                        heapq.heappush(spilled, (block.first_key, file.tell(), len(block.data)))
                        file.write(block.data)
                    file.flush()
                    size = 0
                # Sorting again only at a multiple of the remainder keeps the total time linear.
                limit = min(max(4 * size, MIN_MERGE_BYTES), max_bytes)
            buffer.append(rows)
            size += rows.nbytes
    if buffer:
        yield _deduplicate(attempt, buffer)


def _deduplicate(attempt: TaskAttempt, buffer: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Empty `buffer`, and return its first row for each hash, sorted by key."""
    rows = pa.concat_batches(buffer)
    buffer.clear()
    order = pc.sort_indices(rows["key"])
    hashes = pc.binary_slice(rows["key"], 0, HASH_BYTES).take(order)
    first_rows = pa.concat_arrays(
        [order[:1], order[1:].filter(pc.not_equal(hashes[1:], hashes[:-1]))]
    )
    attempt.counters[REMOVED] += len(rows) - len(first_rows)
    with suppress(pa.ArrowNotImplementedError):
        return rows.take(first_rows)
    # pyarrow has no `take` for string_view columns, but can concatenate them.
    return pa.concat_batches([rows.slice(index, 1) for index in first_rows.to_pylist()])


def _encode_blocks(rows: pa.RecordBatch, partition_count: int) -> Iterator[Block]:
    """Yield the sorted `rows` as blocks of about BLOCK_BYTES. A partition is a range of hashes."""

    def get_partition(key: pa.Scalar) -> int:
        return int.from_bytes(_get_hash(key)) * partition_count >> 8 * HASH_BYTES

    keys, start, max_rows = rows["key"], 0, len(rows) * BLOCK_BYTES // rows.nbytes + 1
    while start < len(rows):
        partition = get_partition(keys[start])
        end = bisect_right(
            keys, partition, start, min(start + max_rows, len(rows)), key=get_partition
        )
        with pa.ipc.new_stream(data := BytesIO(), rows.schema) as writer:
            writer.write_batch(rows[start:end])
        yield Block(partition, _get_hash(keys[start]), _get_hash(keys[end - 1]), data.getvalue())
        start = end


def _decode_block(data: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(data).read_next_batch()


def _get_hash(key: pa.Scalar) -> bytes:
    return bytes(key.as_py()[:HASH_BYTES])
