"""Reading the typed output of function steps and `select`."""

import datetime
import gzip
import io
import json
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

from streamstep.results import open_result
from streamstep.writers import FORMATS, open_writer
from streamstep.writers.metadata import TypedMetadata
from support import read_files, run_streamstep, write_file

DAY = datetime.date(2027, 1, 2)
PAIRS = [
    (("a\tb", DAY), Decimal("9.50")),
    ((None, DAY), Decimal("10.25")),
    (("", None), None),
    (("\\N", DAY), Decimal("9.50")),
]
PAIR_TABLE = pa.Table.from_pylist([{"user": u, "day": d, "value": v} for (u, d), v in PAIRS])


def write_result(table, format_name, kind="pairs", **counts):
    """Write `table` to `out` as an empty part, a plain part and a compressed one."""
    for name, rows in {"0": table[:0], "1": table[:1], "2.gz": table[1:]}.items():
        with open_writer(format_name, stream := io.BytesIO(), table.schema) as write:
            list(map(write, rows.to_batches()))
        data = stream.getvalue()
        write_file(f"out/part-0000{name}", gzip.compress(data) if "gz" in name else data)
    write_metadata(TypedMetadata(kind, format_name, 3, table.schema, **counts))


def write_metadata(metadata):
    write_file("out/_streamstep.json", metadata.to_bytes())
    write_file("out/_SUCCESS", "")


def run_command(*arguments, code=0):
    return run_streamstep(*arguments, code=code, in_process=True)


@pytest.mark.parametrize("format_name", FORMATS)
def test_pairs_keep_their_types_everywhere(format_name):
    write_result(PAIR_TABLE, format_name, key_count=2)
    result = open_result("out")
    for name in ("x.parquet", "x.jsonl", "x.csv"):
        run_command("fetch", "out", name, "--merge")

    assert list(result) == PAIRS
    assert result.to_arrow() == parquet.read_table("x.parquet") == PAIR_TABLE
    assert len(Path("x.csv").read_text().splitlines()) == 1 + len(PAIRS)
    assert json.loads(Path("x.jsonl").read_text().splitlines()[1]) == {
        "user": None,
        "day": "2027-01-02",
        "value": 10.25,
    }
    assert result.top(2) == [PAIRS[1], PAIRS[3]]
    assert run_command("top", "out", "-n", 1).stdout == "\\N\t2027-01-02\t10.25\n"
    assert json.loads(run_command("top", "out", "--format", "json").stdout)["total"] == 29.25
    assert "35.0%" in run_command("top", "out", "--format", "chart").stdout
    assert len(run_command("fetch", "out", "-").stdout.splitlines()) == len(PAIRS)


@pytest.mark.parametrize("format_name", FORMATS)
def test_records_are_read_from_s3_as_dicts(format_name, s3):
    records = [{"id": 1, "tags": ["a"], "at": {"day": DAY}}, {"id": 2, "tags": [], "at": None}]
    write_result(pa.Table.from_pylist(records), format_name, "records")
    for name, data in read_files("out").items():
        s3.put(f"s3://jobs/out/{name}", data)
    assert list(open_result("s3://jobs/out")) == records


@pytest.mark.parametrize("format_name", FORMATS)
def test_result_without_columns_is_empty(format_name):
    write_result(pa.table({}), format_name)
    result = open_result("out")
    assert (list(result), result.top(), result.to_arrow().num_rows) == ([], [], 0)
    run_command("fetch", "out", "x.parquet", "--merge")
    assert parquet.read_table("x.parquet").num_rows == 0


def test_json_lines_without_schema_get_the_union_of_their_columns():
    write_file("out/part-00000.jsonl", '{"a": 1}\n')
    write_file("out/part-00001.jsonl", '{"b": {"c": "x"}}\n{"a": 1.5}\n')
    write_metadata(TypedMetadata("records", "jsonl", 2))
    assert list(open_result("out")) == [{"a": 1}, {"b": {"c": "x"}}, {"a": 1.5}]
    assert open_result("out").to_arrow().to_pydict() == {
        "a": [1, None, 1.5],
        "b": [None, {"c": "x"}, None],
    }
    write_file("out/part-00000.jsonl", '{"a": "text"}\n')
    assert run_command("fetch", "out", "x.csv", "--merge", code=2).error.code == "malformed_part"


def test_tuple_values_are_restored_and_refused_by_top_and_merge():
    write_result(pa.table({"key": ["a"], "x": [1], "y": [2.0]}), "tsv", value_count=2)
    assert list(open_result("out")) == [("a", (1, 2.0))]
    for arguments in (["top", "out"], ["merge", "out", "--output", "sum"]):
        assert run_command(*arguments, code=2).error.code == "not_counts"


def test_truncated_or_missing_part_is_refused():
    write_result(PAIR_TABLE, "tsv", key_count=2)
    write_file("out/part-00001", "a\t2027-01-02\t9")
    error = run_command("top", "out", code=2).error
    assert (error.code, Path(error.path).name) == ("malformed_part", "part-00001")
    Path("out/part-00001").unlink()
    assert run_command("top", "out", code=2).error.code == "incomplete_result"
