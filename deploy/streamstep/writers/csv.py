"""RFC 4180 CSV with a header. Text is always quoted, so null, an empty cell, differs from `""`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import pyarrow
from pyarrow import types
from pyarrow.csv import ConvertOptions, CSVWriter, ParseOptions, ReadOptions, open_csv

from streamstep.writers.parsing import from_text
from streamstep.writers.values import to_text

MAX_ROW_BYTES = 64 << 20


def _convert_batch(batch: pyarrow.RecordBatch) -> pyarrow.RecordBatch:
    unquoted = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean
    columns = [
        column if any(is_type(column.type) for is_type in unquoted) else to_text(column)
        for column in batch.columns
    ]
    return pyarrow.RecordBatch.from_arrays(columns, batch.schema.names)


@contextmanager
def open_writer(
    stream: BinaryIO, schema: pyarrow.Schema
) -> Iterator[Callable[[pyarrow.RecordBatch], object]]:
    """Write the header to `stream`, and yield a function that writes the rows of a batch."""
    empty = pyarrow.record_batch([pyarrow.nulls(0, field.type) for field in schema], schema.names)
    with CSVWriter(stream, _convert_batch(empty).schema) as writer:
        yield lambda batch: writer.write_batch(_convert_batch(batch))


def read_batches(stream: BinaryIO, schema: pyarrow.Schema | None) -> Iterator[pyarrow.RecordBatch]:
    """Yield the rows of `stream` in batches. Without `schema`, each column is text."""
    conversion = ConvertOptions(
        default_column_type=pyarrow.string(),
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    parsing = ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
    for batch in open_csv(stream, ReadOptions(block_size=MAX_ROW_BYTES), parsing, conversion):
        if schema is not None:
            columns = map(from_text, batch.columns, schema.types, strict=True)
            batch = pyarrow.RecordBatch.from_arrays(list(columns), schema=schema)
        yield batch
