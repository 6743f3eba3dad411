"""Each writer's output, read back with an independent parser."""

import csv
import datetime
import io
import json
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import compute, parquet

from streamstep import Refused
from streamstep.writers import FORMATS, find_format, open_writer, read_batches
from streamstep.writers.tsv import unescape

NANOSECONDS = pa.timestamp("ns", "UTC")
TIME_TEXT = "1970-01-01 00:00:00.000000001Z"
# Each array has a value and a null. The second item is that value as JSON.
COLUMNS = {
    "null": (pa.nulls(2), None),
    "bool": (pa.array([True, None]), True),
    "uint64": (pa.array([2**64 - 1, None], pa.uint64()), 2**64 - 1),
    "float16": (pa.array([1.5, None]).cast(pa.float16()), 1.5),
    "decimal32": (pa.array([Decimal("1.25"), None], pa.decimal32(5, 2)), 1.25),
    "decimal256": (pa.array([Decimal(10**60), None], pa.decimal256(70, 0)), 10**60),
    "string_view": (pa.array(["é", None], pa.string_view()), "é"),
    "binary": (pa.array([b"\xff", None]), "/w=="),
    "binary_view": (pa.array([b"\xff", None], pa.binary_view()), "/w=="),
    "date": (pa.array([datetime.date(2020, 1, 2), None]), "2020-01-02"),
    "time": (pa.array([1, None], pa.time64("ns")), "00:00:00.000000001"),
    "timestamp": (pa.array([1, None], NANOSECONDS), TIME_TEXT),
    "duration": (pa.array([7, None], pa.duration("ns")), 7),
    "interval": (pa.array([(1, 2, 3), None], pa.month_day_nano_interval()), [1, 2, 3]),
    "dictionary": (pa.array(["a", None]).dictionary_encode(), "a"),
    "run_ends": (compute.run_end_encode(pa.array(["a", None])), "a"),
    "list": (pa.array([[1], None], pa.list_(NANOSECONDS)), [TIME_TEXT]),
    "list_view": (pa.array([[1], None], pa.list_view(pa.int8())), [1]),
    "tensor": (pa.array([[1, 2], None], pa.list_(pa.int8(), 2)), [1, 2]),
    "struct": (pa.array([{"t": 1}, None], pa.struct({"t": NANOSECONDS})), {"t": TIME_TEXT}),
    "decimals": (pa.array([[Decimal("1.25")], None]), [1.25]),
    "empty_struct": (pa.array([{}, None], pa.struct([])), {}),
    "map": (pa.array([{1: "a"}, None], pa.map_(pa.int8(), pa.string())), {"1": "a"}),
    "nested_keys": (
        pa.array([[([1], 2)], None], pa.map_(pa.list_(pa.int8()), pa.int8())),
        [{"key": [1], "value": 2}],
    ),
    "union": (pa.UnionArray.from_sparse(pa.array([0, 0], pa.int8()), [pa.array([1, None])]), 1),
    "uuid": (pa.array([bytes(16), None], pa.uuid()), str(uuid.UUID(int=0))),
}


def write_batches(format_name, schema, *batches):
    stream = io.BytesIO()
    with open_writer(format_name, stream, schema) as write:
        for batch in batches:
            write(batch)
    return stream.getvalue()


def parse_csv(data):
    return list(csv.reader(io.StringIO(data.decode(), newline=""), quoting=csv.QUOTE_NOTNULL))


@pytest.mark.parametrize("name", COLUMNS)
def test_writers_accept_every_type(name):
    column, expected = COLUMNS[name]
    batch = pa.record_batch({"id": [0, 1], "a value": column})
    data = {format_name: write_batches(format_name, batch.schema, batch) for format_name in FORMATS}
    text = expected if isinstance(expected, str | None) else json.dumps(expected, separators=",:")

    assert list(map(json.loads, data["jsonl"].splitlines())) == [
        {"id": 0, "a value": expected},
        {"id": 1, "a value": None},
    ]
    assert parse_csv(data["csv"]) == [["id", "a value"], ["0", text], ["1", None]]
    assert data["tsv"].decode() == f"0\t{text or '\\N'}\n1\t\\N\n"
    stored = parquet.read_table(io.BytesIO(data["parquet"]))["a value"]
    if name in ("interval", "empty_struct", "union", "run_ends"):
        assert stored.to_pylist() == [text, None]
    else:
        assert stored.combine_chunks() == column


@pytest.mark.parametrize(
    "name", sorted(COLUMNS.keys() - {"interval", "union", "run_ends", "empty_struct"})
)
def test_read_batches_restores_the_types(name):
    batch = pa.record_batch({"a value": COLUMNS[name][0]})
    for format_name in FORMATS:
        stream = io.BytesIO(write_batches(format_name, batch.schema, batch))
        assert list(read_batches(format_name, stream, batch.schema)) == [batch], format_name


@settings(max_examples=50)
@given(st.lists(st.tuples(*[st.text('a\\nN\t\r\n",é') | st.none()] * 2), min_size=1))
def test_text_writers_round_trip_sliced_batches(rows):
    schema = pa.schema({"a": pa.string(), "b": pa.string()})
    records = [dict(zip("ab", row, strict=True)) for row in rows]
    batch = pa.RecordBatch.from_pylist(records, schema)
    batches = schema, batch[:1], batch[:0], batch[1:]
    lines = write_batches("tsv", *batches).decode().split("\n")[:-1]

    assert list(map(json.loads, write_batches("jsonl", *batches).splitlines())) == records
    assert list(map(tuple, parse_csv(write_batches("csv", *batches))[1:])) == rows
    assert [
        tuple(None if cell == "\\N" else unescape(cell) for cell in line.split("\t"))
        for line in lines
    ] == rows
    for name in FORMATS:
        restored = read_batches(name, io.BytesIO(write_batches(name, *batches)), schema)
        assert pa.Table.from_batches(restored).to_pylist() == records


def test_writers_produce_valid_files_without_batches():
    schema = pa.schema({"word": pa.string(), "count": pa.int64()})
    assert write_batches("tsv", schema) == write_batches("jsonl", schema) == b""
    assert parse_csv(write_batches("csv", schema)) == [["word", "count"]]
    assert parquet.read_table(io.BytesIO(write_batches("parquet", schema))) == schema.empty_table()


def test_find_format_ignores_case_and_compression():
    names = "s3://b/a.CSV", "a.jsonl.gz", "a.parquet/", "a.txt", "a.csv/b"
    assert list(map(find_format, names)) == ["csv", "jsonl", "parquet", None, None]
    with pytest.raises(Refused) as raised:
        find_format("a.xlsx")
    assert raised.value.code == "unsupported_output_format"
