"""--where and --add-field."""

import datetime
import decimal
import json
from collections import Counter

import pyarrow as pa
import pytest
from corpus import (
    count_words,
    encode_table,
    encode_tar,
    read_all,
    read_batches,
    read_dicts,
    read_error,
    save_file,
)

from streamstep import readers
from support import read_output, write_file

PAGES = [
    {
        "id": 1,
        "url": "http://a.org/x",
        "score": 0.9,
        "meta": {"lang": "en"},
        "a-b": 1,
        "text": "one",
    },
    {
        "id": 2,
        "url": "http://b.org/",
        "score": 0.1,
        "meta": {"lang": "de"},
        "a-b": 2,
        "text": "two",
    },
    {"id": 3, "url": None, "score": None, "meta": None, "a-b": 3, "text": "three"},
]


@pytest.fixture(params=["jsonl", "parquet"])
def pages(request):
    if request.param == "parquet":
        return save_file("year=2024/a.parquet", encode_table(pa.Table.from_pylist(PAGES)))
    return save_file("year=2024/a.jsonl", "\n".join(map(json.dumps, PAGES)))


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("score > 0.5", ["one"]),
        ("score is None", ["three"]),
        ("id in (2, 3) and len(text) == 3", ["two"]),
        ('meta["lang"] == "de"', ["two"]),
        ('record["a-b"] > 2', ["three"]),
        ('record.get("a-b") == 1', ["one"]),
        ('re.search(r"^t", text) and isinstance(url, str)', ["two"]),
        ('any(letter in text for letter in "wh")', ["two", "three"]),
        ("(n := len(text)) > 3 and n < 9  # comment", ["three"]),
        ('int(year) == 2024 and "year=" in _path', ["one", "two", "three"]),
        ('year == "2023"', []),
        ('"o" in text and id in (None, "1", 2.0) and -1 < id', ["two"]),
        ("type(score) is float", ["one", "two"]),
    ],
)
def test_where_selects_records(pages, condition, expected):
    assert read_all(pages, "text", where=(condition,)) == expected


def test_where_counts_removed_records_for_each_condition(pages):
    counts = Counter()

    read_all(pages, "text", where=("score > 0", "id == 1"), counts=counts)

    assert counts["Records that lack a field of --where 1"] == 1
    assert [counts[f"Records removed by --where {n}"] for n in (1, 2)] == [1, 1]


def test_add_field_serves_conditions_groups_and_text(pages):
    options = {
        "add_fields": ("host=urlsplit(url).hostname", "loud=text.upper()"),
        "where": ("host",),
    }

    assert read_all(pages, "loud", group_field="host", **options) == [
        (b"a.org", "ONE"),
        (b"b.org", "TWO"),
    ]
    assert [row["loud"] for row in read_dicts(pages, **options)] == ["ONE", "TWO"]


@pytest.mark.parametrize(("condition", "record_number"), [("1 / (id - 2)", 2), ("year == 2024", 1)])
def test_where_reports_failing_record(pages, condition, record_number):
    error = read_error(pages, "text", where=(condition,))

    assert (error.code, error.path) == ("expression_failed", pages.uri)
    assert error.record_number == record_number


@pytest.mark.parametrize(
    ("value", "condition"),
    [
        (datetime.date(2024, 1, 2), 'x != "2024-01-02"'),
        (datetime.date(2024, 1, 2), 'x in ("2024-01-02", "2024-01-03")'),
        (datetime.datetime(2024, 1, 2), '"2024" <= x'),
        (decimal.Decimal("1.50"), 'x == "1.5"'),
        (0, 'x != "0"'),
        (True, 'record["x"] == "true"'),
        (b"a", 'x == "a"'),
        ("-1", "x == -1"),
        ("true", "x == True"),
        (["a"], 'x == "a"'),
    ],
)
def test_where_rejects_literal_of_other_type_and_names_expression(value, condition):
    file = save_file("a.parquet", encode_table(pa.table({"x": [None, value], "text": ["a", "b"]})))

    error = read_error(file, "text", where=(condition,))

    assert error.code == "expression_failed"
    assert read_all(file, "text", where=(error.fix.split("`")[1],)) == ["b"]


def test_where_suggests_and_for_bitwise_operator(pages):
    assert "`and`" in read_error(pages, "text", where=('text == "one" & score > 0.5',)).fix


def test_where_accepts_field_of_mixed_types():
    line = '{"id": 0, "text": "a"}\n'
    file = save_file("a.jsonl", line + '{"id": "0", "text": "b"}\n' + line * 20_000)

    assert read_all(file, "text", where=('id == "0"',)) == ["b"]


@pytest.mark.parametrize(
    ("condition", "field"), [("scor > 0", "scor"), ('meta["lng"]', "meta.lng")]
)
def test_missing_fields_reports_misspelt_name(pages, condition, field):
    counts = Counter()

    read_all(pages, "text", where=(condition,), counts=counts)

    assert readers.find_missing_fields(
        readers.ReadOptions(("text",), where=(condition,)), counts
    ) == [field]


def test_where_keeps_json_lines_byte_for_byte():
    lines = [b'{ "n": 1.0,"s":"\\u00e9" } \r\n', b'{"n": 2}\n', b'{"n":3e0}\n']

    batches = read_batches(save_file("a.jsonl", b"".join(lines)), where=("n != 2",))

    assert b"".join(batch.to_original() for batch in batches) == lines[0] + lines[2]


def test_where_selects_plain_text_by_path_only():
    file = save_file("a.tar", encode_tar({"a.txt": b"one", "b.txt": b"two"}))

    assert read_all(file, where=('_path.endswith("b.txt")',)) == ["two"]
    assert read_error(file, where=("len(text) > 1",)).code == "missing_field"


@pytest.mark.parametrize(
    "option", ["--where=a ==", "--add-field=a == b", "--where=(yield)", "--where=a != null"]
)
def test_count_refuses_invalid_expression(option):
    write_file("a.jsonl", '{"text": "a"}')

    assert count_words("a.jsonl", "--field=text", option, code=2).error.code == "invalid_expression"


def test_count_applies_expressions(pages):
    count_words(pages.uri, "--field=text", "--add-field=n=len(text)", "--where=n < 4", "--by=year")

    assert read_output() == b"2024\tone\t1\n2024\ttwo\t1\n"


def test_where_on_whole_record_leaves_stored_fields_unchanged(pages):
    batches = read_batches(pages, where=("len(record) > 0",))

    assert [row for batch in batches for row in batch.get_stored_dicts()] == PAGES
