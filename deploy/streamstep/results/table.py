"""Reads a result as typed columns: into an Arrow table, or into a file of any output format."""

from array import array
from collections.abc import Callable, Iterator
from typing import BinaryIO

import pyarrow
from pyarrow import compute

from streamstep import writers
from streamstep.model.errors import Refused
from streamstep.results import typed
from streamstep.results.stored import StoredResult
from streamstep.runners.machine import load_kernel
from streamstep.storage import Entry
from streamstep.writers import tsv
from streamstep_kernel.columns import ColumnSplitter

type Batches = Iterator[pyarrow.RecordBatch]
_FORMULA = r"(?s)^(\s*(?:[=@]|[+-].*[^\d.eE+-]))"  # A signed number is not one.


def read_table(result: StoredResult) -> pyarrow.Table:
    """Return all of `result` in memory."""
    return _consume_batches(result, pyarrow.Table.from_batches)


def write_table(result: StoredResult, format_name: str, open_file: Callable[[], BinaryIO]) -> None:
    """Write `result` in the format `format_name`. Each call of `open_file` truncates the file."""
    is_csv = result.typed and result.typed.output_format == "csv"  # It is joined, not changed.

    def write_batches(batches: Batches, schema: pyarrow.Schema) -> None:
        with open_file() as file, writers.open_writer(format_name, file, schema) as write:
            for batch in batches:
                write(_escape_formulas(batch) if format_name == "csv" and not is_csv else batch)

    _consume_batches(result, write_batches)


def _escape_formulas(batch: pyarrow.RecordBatch) -> pyarrow.RecordBatch:
    """Put `'` before each string that a spreadsheet would evaluate, even in quotes."""
    columns = [
        compute.replace_substring_regex(column, _FORMULA, r"'\1", max_replacements=1)
        if column.type in (pyarrow.string(), pyarrow.large_string())
        else column
        for column in batch.columns
    ]
    return pyarrow.RecordBatch.from_arrays(columns, schema=batch.schema)


def _consume_batches[T](result: StoredResult, consume: Callable[[Batches, pyarrow.Schema], T]) -> T:
    """Call `consume` with `result`. If untyped lines are not all counts, call it again."""
    if result.typed:
        schema = typed.read_schema(result)
        return consume(typed.read_uniform_batches(result, schema), schema)
    text = pyarrow.string()
    columns = [*((name, text) for name in result.key_columns), ("count", pyarrow.int64())]
    try:
        return consume(_read_counts(result, schema := pyarrow.schema(columns)), schema)
    except Refused as error:
        if result.metadata or error.code != "not_counts":
            raise
    keys = [f"key_{n + 1}" for n in range(result.key_fields)] if result.key_fields > 1 else ["key"]
    schema = pyarrow.schema(dict.fromkeys([*keys, "value"], text))
    return consume(_read_pairs(result, schema), schema)


def _wrap_buffers(arrow_type: pyarrow.DataType, row_count: int, *buffers: bytes) -> pyarrow.Array:
    """Build an array without Python values, whose conversion would import pandas in 0.3 s."""
    return pyarrow.Array.from_buffers(
        arrow_type, row_count, [None, *map(pyarrow.py_buffer, buffers)]
    )


def _build_strings(row_count: int, offsets: bytes, text: bytes, part: Entry) -> pyarrow.Array:
    strings = _wrap_buffers(pyarrow.string(), row_count, offsets, text)
    try:
        strings.validate(full=not text.isascii())
    except pyarrow.ArrowInvalid:
        raise Refused(
            f"{part.uri} is not UTF-8 text, which a column of strings must be.",
            "Fetch it as a directory or as a .tsv file.",
            code="invalid_encoding",
            path=part.uri,
        ) from None
    return strings


def _read_counts(result: StoredResult, schema: pyarrow.Schema) -> Batches:
    load_kernel(result.context.listener)
    splitter, total = ColumnSplitter(len(schema) - 1), 0
    for part in result.parts:
        for block in result.read_lines(part):
            if not (columns := splitter.split(block)):
                cause = f"{part.uri} has a line that is not a count."
                raise Refused(cause, "Count its input again.", code="not_counts", path=part.uri)
            keys = [_build_strings(columns.rows, *buffers, part) for buffers in columns.keys]
            for index in range(result.escaped_count):
                if b"\\" in columns.keys[index][1]:
                    groups = keys[index].dictionary_encode()
                    names = map(tsv.unescape, groups.dictionary.to_pylist())
                    keys[index] = pyarrow.array(names, pyarrow.string()).take(groups.indices)
            counts = _wrap_buffers(pyarrow.int64(), columns.rows, columns.counts)
            total += compute.sum(counts).as_py()
            yield pyarrow.RecordBatch.from_arrays([*keys, counts], schema=schema)
    result.check_total(total)


def _read_pairs(result: StoredResult, schema: pyarrow.Schema) -> Batches:
    keys = "".join(f"(?P<{name}>[^\t]*)\t?" for name in schema.names[:-1])
    for part in result.parts:
        for block in result.read_lines(part):
            text = _build_strings(1, bytes(array("i", [0, len(block) - 1])), block, part)
            lines = compute.split_pattern(text, "\n").flatten()
            fields = compute.extract_regex(lines, f"(?s)^{keys}(?P<value>.*)$")
            yield pyarrow.RecordBatch.from_arrays(fields.flatten(), schema=schema)
