"""Parquet and Arrow types."""

import datetime
import decimal
import uuid
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest
from corpus import (
    encode_arrow,
    encode_table,
    read_all,
    read_batches,
    read_dicts,
    read_error,
    save_file,
)

from streamstep import readers
from streamstep.readers.model import BATCH_BYTES
from streamstep.storage.local import LocalStore
from streamstep.storage.splits import Split

STRUCT = pa.struct({"a": pa.string(), "b": pa.string()})
MAP = pa.array([[("a", "x")], None, [("b", "y"), ("c", "z")]], pa.map_(pa.string(), pa.string()))


@pytest.fixture(params=[encode_table, encode_arrow])
def save_table(request):
    return lambda columns: save_file("table", request.param(pa.table(columns)))


@pytest.mark.parametrize(
    ("name", "column", "field", "expected"),
    [
        ("c", pa.array([[{"a": "x", "b": "y"}]], pa.list_view(STRUCT)), "c.*.b", ["y"]),
        ("c", pa.array([["x", "y"], None], pa.list_(pa.string(), 2)), "c.1", ["y"]),
        ("c", pa.array(['{"t": "a\\nb"}', None], pa.json_()), "c.t", ["a\nb"]),
        ("c", pa.array(["x", None], pa.string_view()), "c", ["x"]),
        ("c", pa.array([b"x", None], pa.binary_view()), "c", ["x"]),
        ("c", pa.array(["p", None, "p"]).dictionary_encode(), "c", ["p", "p"]),
        ("answers.text", pa.array([["x", "y"]]), "answers.text.*", ["x\ny"]),
        ("a.b", pa.array(["x"]), "a.b", ["x"]),
        ("m", MAP, "m.*", ["x", "y\nz"]),
        ("m", MAP, "m.b", ["y"]),
    ],
)
def test_reader_extracts_text_from_column_type(save_table, name, column, field, expected):
    file = save_table({name: column, "text": ["fox"] * len(column)})

    assert read_all(file, field) == expected
    assert read_all(file, "text") == ["fox"] * len(column)


@pytest.mark.parametrize(
    "column", [pa.array(['{"t": "a"}'], pa.json_()), pa.array([1]), pa.array([b"\x89PNG\0"]), MAP]
)
def test_reader_rejects_column_that_is_not_text(save_table, column):
    assert read_error(save_table({"c": column}), "c").code == "field_not_text"


def test_reader_replaces_invalid_bytes(save_table):
    assert read_all(save_table({"c": [b"t\xff"]}), "c", errors="replace") == ["t\ufffd"]


@pytest.mark.parametrize(
    ("column", "names"),
    [
        (pa.array([b"\xfe", None]), [b"\xfe", b""]),
        (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), [str(uuid.UUID(int=1)).encode()]),
        (pa.array([decimal.Decimal("1.50")], pa.decimal32(5, 2)), [b"1.50"]),
        (pa.array([float("nan"), float("inf")]), [b"nan", b"inf"]),
        (
            pa.array([0, 2**31 - 1], pa.date32()),
            [b"1970-01-01", b"<value out of range: 2147483647>"],
        ),
        (pa.array([1], pa.timestamp("ns")), [b"1970-01-01 00:00:00.000000001"]),
        (pa.array(["x", None], pa.string_view()), [b"x", b""]),
    ],
)
def test_reader_names_groups_of_column_type(save_table, column, names):
    file = save_table({"g": column, "text": ["a"] * len(column)})

    assert [group for group, _ in read_all(file, "text", group_field="g")] == names


def test_reader_rejects_fixed_size_binary_group_and_names_expression(save_table):
    file = save_table({"g": pa.array([bytes(12)], pa.binary(12)), "text": ["a"]})

    error = read_error(file, "text", group_field="g")
    definition = error.fix.split("'")[1]

    assert error.code == "field_not_text"
    assert read_all(file, "text", group_field="key", add_fields=(definition,)) == [(b"0" * 24, "a")]


def test_reader_truncates_nanoseconds_only_for_python_code(save_table):
    times = pa.array([1000, 1001], pa.timestamp("ns"))
    nested = pa.StructArray.from_arrays([times], ["t"])
    file = save_table({"t": times, "nested": nested, "text": ["a", "b"]})
    expected = datetime.datetime(1970, 1, 1, microsecond=1)

    groups = read_all(file, "text", group_field="t", where=("t.year == 1970",))

    assert read_dicts(file, "t") == [{"t": expected}] * 2
    assert [row["nested"] for row in read_dicts(file)] == [{"t": expected}] * 2
    assert [group[-10:] for group, _ in groups] == [b":00.000001", b".000001001"]


def test_parquet_reader_keeps_late_int96_timestamp():
    table = pa.table({"t": [datetime.datetime(9999, 12, 31)]})
    file = save_file("a.parquet", encode_table(table, use_deprecated_int96_timestamps=True))

    assert read_dicts(file, "t") == table.to_pylist()


def test_reader_gives_nested_out_of_range_time_as_string(save_table):
    times = pa.array([[0, 2**58]], pa.list_(pa.timestamp("us")))

    [record] = read_dicts(save_table({"t": times}), "t")

    assert record["t"][0] == datetime.datetime(1970, 1, 1)
    assert isinstance(record["t"][1], str)


def test_parquet_reader_bounds_batches_when_rows_grow():
    indices = pa.array([0] * 100_000 + [1] * 7000, pa.int32())
    column = pa.DictionaryArray.from_arrays(indices, ["ok", "x" * 30_000])
    file = save_file("a.parquet", encode_table(pa.table({"text": column}), store_schema=False))
    split = Split.from_file(file)
    options, peak, initial = readers.ReadOptions(("text",)), 0, pa.total_allocated_bytes()

    for _, batches in readers.read_splits([split], lambda _: LocalStore(), options, Counter()):
        for batch in batches:
            assert len(batch.text) < 20 * BATCH_BYTES
            peak = max(peak, pa.total_allocated_bytes() - initial)

    assert 0 < peak < 80 << 20


def test_parquet_sample_spans_row_groups():
    table = pa.table({"n": range(10_000)})
    file = save_file("in/a.parquet", encode_table(table, row_group_size=100))

    readers.write_sample(file, 4000, target := Path("a.parquet"), LocalStore())

    values = [row["n"] for row in read_dicts(save_file(target, target.read_bytes()), "n")]
    assert len(values) < 1000
    assert len({value // 1200 for value in values}) >= 7


def test_to_original_keeps_schema_and_selected_rows(save_table):
    table = pa.table(
        {
            "n": pa.array([1, 2, 3], pa.int8()),
            "m": MAP,
            "v": pa.array(["a", None, "c"], pa.string_view()),
        }
    )

    [records] = read_batches(save_table(table), where=("n != 2",))

    assert records.to_original().schema.types == table.schema.types
    assert records.to_original().to_pylist() == table.to_pylist()[::2]


def test_reader_gives_no_records_for_schema_without_columns(save_table):
    assert read_dicts(save_table({})) == read_all(save_table({}), "text") == []
