"""JSON Lines: an object for each row. NaN and the infinities, which JSON lacks, become null."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import msgspec
import pyarrow

from streamstep.writers.parsing import BLOCK_BYTES, from_json_values, get_python_type
from streamstep.writers.values import JSON_ENCODER, to_json_values


@contextmanager
def open_writer(
    stream: BinaryIO, schema: pyarrow.Schema
) -> Iterator[Callable[[pyarrow.RecordBatch], object]]:
    """Yield a function that writes a line to `stream` for each row of a batch."""
    # A Struct is built and encoded faster than a dict. Its attributes must be identifiers.
    names = {f"field_{index}": name for index, name in enumerate(schema.names)}
    row_class = msgspec.defstruct("Row", names, rename=names, gc=False)
    yield lambda batch: stream.write(
        JSON_ENCODER.encode_lines(map(row_class, *map(to_json_values, batch.columns), strict=True))
    )


def read_batches(stream: BinaryIO, schema: pyarrow.Schema | None) -> Iterator[pyarrow.RecordBatch]:
    """Yield the objects of `stream` in batches."""
    row_type = pyarrow.struct(schema or [])
    decoder = msgspec.json.Decoder(get_python_type(row_type))
    while block := stream.read(BLOCK_BYTES) + stream.readline():
        if schema is None:  # Copied input may have NaN, which only `json` accepts.
            rows = pyarrow.array([json.loads(line) for line in block.splitlines()])
        else:
            rows = from_json_values(decoder.decode_lines(block), row_type)
        yield pyarrow.RecordBatch.from_struct_array(rows)
