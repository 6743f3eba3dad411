"""Reads the output of a function step or of `select`, with its types."""

import heapq
import io
import json
import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter
from typing import Any, BinaryIO

import pyarrow
from pyarrow import types

from streamstep import writers
from streamstep.model.errors import Refused
from streamstep.results.stored import StoredResult
from streamstep.storage import Entry, compression, get_scheme
from streamstep.storage.results import read_output_lines, read_part_blocks


@contextmanager
def _open_seekable(part: Entry, result: StoredResult) -> Iterator[BinaryIO]:
    is_plain_file = not (get_scheme(part.uri) or compression.get_codec_suffix(part.uri))
    with open(part.uri, "rb") if is_plain_file else tempfile.TemporaryFile() as file:
        if not is_plain_file:
            file.writelines(read_part_blocks(part, result.context))
            file.seek(0)
        yield file


@contextmanager
def _convert_errors(uri: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OverflowError, pyarrow.ArrowException) as error:
        raise Refused(
            f"Cannot read {uri} as typed columns: {error}",
            "To get its part files as they are, fetch the result as a directory.",
            code="malformed_part",
            path=uri,
        ) from None


def read_batches(result: StoredResult) -> Iterator[pyarrow.RecordBatch]:
    """Yield the rows of each part. If the metadata has no schema, batches may differ in theirs."""
    assert result.typed
    if result.typed.schema is not None and not result.typed.schema.names:  # Nothing was written.
        return
    for part in (part for part in result.parts if part.size):
        with _open_seekable(part, result) as file, _convert_errors(part.uri):
            yield from writers.read_batches(result.typed.output_format, file, result.typed.schema)


def read_schema(result: StoredResult) -> pyarrow.Schema:
    """Return the schema of `result`. If the metadata has none, this reads all parts."""
    assert result.typed
    if result.typed.schema is not None:
        # Parquet stores some types as others, such as seconds as milliseconds.
        first = (
            next(read_batches(result), None) if result.typed.output_format == "parquet" else None
        )
        return result.typed.schema if first is None else first.schema
    schemas = dict.fromkeys([pyarrow.schema([]), *(batch.schema for batch in read_batches(result))])
    with _convert_errors(result.output):
        return pyarrow.unify_schemas(list(schemas), promote_options="permissive")


def read_uniform_batches(result: StoredResult, schema: pyarrow.Schema) -> Iterator[Any]:
    """Yield the rows of `result` in batches that all have `schema`, from `read_schema`."""
    for batch in read_batches(result):
        tables = [pyarrow.Table.from_batches([], schema), pyarrow.Table.from_batches([batch])]
        with _convert_errors(result.output):
            table = pyarrow.concat_tables(tables, promote_options="permissive")
        yield from table.to_batches()


def _to_python(columns: Sequence[pyarrow.Array], is_tuple: bool) -> list[Any]:
    values = [column.to_pylist(maps_as_pydicts="lossy") for column in columns]
    return list(zip(*values, strict=True)) if is_tuple else values[0]


def iter_rows(result: StoredResult) -> Iterator[Any]:
    """Yield the dicts or the (key, value) pairs that the job wrote."""
    assert result.typed
    kind, output_format, _, schema, key_count, value_count = result.typed
    if schema is None and output_format == "jsonl":  # These records need not share their types.
        yield from map(json.loads, read_output_lines(result.output, result.context))
        return
    for batch in read_batches(result):
        if kind == "records":
            yield from batch.to_pylist(maps_as_pydicts="lossy")
        else:
            keys = _to_python(batch.columns[: key_count or 1], key_count > 0)
            values = _to_python(batch.columns[key_count or 1 :], value_count > 0)
            yield from zip(keys, values, strict=True)


def find_largest_pairs(result: StoredResult, limit: int) -> tuple[list[Any], int, Any]:
    """Return the `limit` pairs with the largest values, and the number and sum of all values.

    Each pair is (key as TSV, value, key), with ties in byte order. None and NaN are left out.
    """
    assert result.typed
    if result.typed.kind != "pairs" or result.typed.value_count:
        raise _build_not_numeric_error(result)
    largest: list[Any] = []
    value_count, total = 0, 0
    for batch in read_batches(result):
        *key_columns, column = batch.columns
        numeric = types.is_integer, types.is_floating, types.is_decimal, types.is_null
        if not any(is_type(column.type) for is_type in numeric):
            raise _build_not_numeric_error(result)
        values = {
            i: v for i, v in enumerate(column.to_pylist()) if v is not None and math.isfinite(v)
        }
        value_count, total = value_count + len(values), total + sum(values.values())
        threshold = min(heapq.nlargest(limit, values.values()), default=0)
        indexes = [index for index, value in values.items() if value >= threshold]
        keys = batch.select(range(len(key_columns))).take(pyarrow.array(indexes, pyarrow.int64()))
        with writers.open_writer("tsv", lines := io.BytesIO(), keys.schema) as write:
            write(keys)
        python_keys = _to_python(keys.columns, result.typed.key_count > 0)
        largest += zip(
            lines.getvalue().splitlines(), map(values.get, indexes), python_keys, strict=True
        )
        largest = heapq.nlargest(limit, sorted(largest, key=itemgetter(0)), key=itemgetter(1))
    return largest, value_count, total


def _build_not_numeric_error(result: StoredResult) -> Refused:
    return Refused(
        f"top needs pairs whose value is one number, and {result.output} has other rows.",
        "Fetch it as Parquet, and sort that.",
        code="not_counts",
        path=result.output,
    )
