r"""Tab-separated lines with no header. Escapes are `\\`, `\t`, `\n` and `\r`, and null is `\N`."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import pyarrow
from pyarrow import compute

from streamstep.writers.parsing import BLOCK_BYTES, from_text
from streamstep.writers.values import create_text_scalar, to_text

_ESCAPES = frozendict({b"\\": rb"\\", b"\t": rb"\t", b"\n": rb"\n", b"\r": rb"\r"})
_UNESCAPES = frozendict({escape.decode(): text.decode() for text, escape in _ESCAPES.items()})
_EMPTY, _TAB, _NEWLINE = map(create_text_scalar, (b"", b"\t", b"\n"))


def _get_data(strings: pyarrow.Array) -> pyarrow.Buffer:
    """Return the concatenated values of the non-empty array `strings`, without a copy."""
    _, offsets, data = strings.buffers()
    positions = memoryview(offsets).cast("B").cast("q")
    return data[positions[strings.offset] : positions[strings.offset + len(strings)]]


def _escape_column(column: pyarrow.Array) -> pyarrow.Array:
    data = bytes(_get_data(column))  # One search of it is faster than one for each value.
    for character, escape in _ESCAPES.items():
        if character in data:
            column = compute.replace_substring(column, character, escape)
    return column


@contextmanager
def open_writer(
    stream: BinaryIO, schema: pyarrow.Schema
) -> Iterator[Callable[[pyarrow.RecordBatch], None]]:
    """Yield a function that writes a line to `stream` for each row of a batch."""

    def write(batch: pyarrow.RecordBatch) -> None:
        if batch.num_rows:
            columns = [_escape_column(to_text(column)) for column in batch.columns]
            rows = compute.binary_join_element_wise(
                *columns, _TAB, null_handling="replace", null_replacement=r"\N"
            )
            stream.write(_get_data(compute.binary_join_element_wise(rows, _EMPTY, _NEWLINE)))

    yield write


def unescape(text: str) -> str:
    """Return the value of the field `text`, which is not null."""
    return re.sub(r"\\[\\tnr]", lambda match: _UNESCAPES[match[0]], text) if "\\" in text else text


def read_batches(stream: BinaryIO, schema: pyarrow.Schema) -> Iterator[pyarrow.RecordBatch]:
    """Yield the lines of `stream` in batches. They have no header, so `schema` is required."""
    while block := (stream.read(BLOCK_BYTES) + stream.readline()).decode():
        cells: list[str | None] = [*block.removesuffix("\n").replace("\n", "\t").split("\t")]
        if len(cells) != len(schema) * block.count("\n"):
            raise ValueError(f"a line is truncated, or does not have {len(schema)} fields")
        if "\\" in block:
            cells = [None if cell == r"\N" else unescape(cell or "") for cell in cells]
        columns = [
            from_text(pyarrow.array(cells[index :: len(schema)], pyarrow.string()), field.type)
            for index, field in enumerate(schema)
        ]
        yield pyarrow.RecordBatch.from_arrays(columns, schema=schema)
