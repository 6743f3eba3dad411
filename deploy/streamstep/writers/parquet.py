"""Parquet, compressed with zstd. A column of a type that Parquet lacks is written as text."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import BinaryIO

import pyarrow
from pyarrow.parquet import ParquetFile, ParquetWriter

from streamstep.writers.values import to_text

ROW_GROUP_BYTES = 32 << 20
ROWS_PER_BATCH = 8192


def _get_stored_field(field: pyarrow.Field) -> pyarrow.Field:
    try:
        ParquetWriter(pyarrow.MockOutputStream(), pyarrow.schema([field])).close()
    except pyarrow.ArrowNotImplementedError:  # such as a union, or a struct with no fields
        return field.with_type(pyarrow.large_string())
    return field


@contextmanager
def open_writer(
    stream: BinaryIO, schema: pyarrow.Schema
) -> Iterator[Callable[[pyarrow.RecordBatch], None]]:
    """Yield a function that writes a batch to `stream`.

    It holds two row groups of ROW_GROUP_BYTES: a thread encodes one while the next is filled.
    """
    schema = pyarrow.schema(map(_get_stored_field, schema), schema.metadata)
    batches: list[pyarrow.RecordBatch] = []
    buffered_bytes = 0
    pending: list[Future[None]] = []

    def flush() -> None:
        nonlocal batches, buffered_bytes
        if pending:
            pending.pop().result()
        row_group, batches, buffered_bytes = pyarrow.Table.from_batches(batches, schema), [], 0
        if row_group.num_rows:
            pending.append(executor.submit(writer.write_table, row_group, row_group.num_rows))

    def write(batch: pyarrow.RecordBatch) -> None:
        nonlocal buffered_bytes
        columns = [
            column if column.type == field.type else to_text(column)
            for column, field in zip(batch.columns, schema, strict=True)
        ]
        batches.append(pyarrow.RecordBatch.from_arrays(columns, schema=schema))
        if (buffered_bytes := buffered_bytes + batches[-1].nbytes) >= ROW_GROUP_BYTES:
            flush()

    with (
        ParquetWriter(stream, schema, compression="zstd") as writer,
        ThreadPoolExecutor(1) as executor,
    ):
        yield write
        flush()
        flush()  # It waits for the last row group.


def read_batches(stream: BinaryIO, schema: pyarrow.Schema | None) -> Iterator[pyarrow.RecordBatch]:
    """Yield the rows of `stream` in batches, with the columns that the file itself records."""
    yield from ParquetFile(stream, pre_buffer=False).iter_batches(ROWS_PER_BATCH)
