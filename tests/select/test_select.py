"""`select` against an independent evaluation, on every runner and format."""

import csv
import gzip
import io
import json
import random
import shutil
from datetime import date
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamstep import Job, Refused, run, select_records
from streamstep.readers.counters import MALFORMED_RECORDS
from streamstep.select.task import WITHOUT_TEXT
from support import (
    generate_text,
    launch_on_emr,
    parse_counts,
    read_output,
    run_streamstep,
    split_reference_words,
    write_file,
)

THREE_MAPS = "-Dmapreduce.job.maps=3"
COMPRESS = "-Dmapreduce.output.fileoutputformat.compress"
GZIP = [f"{COMPRESS}=true", f"{COMPRESS}.codec=org.apache.hadoop.io.compress.GzipCodec"]
NGRAM = 4


def generate_records(count):
    rng = random.Random(3)
    lines = [line for line in generate_text(20_000).splitlines() if line]
    texts = ["\n".join(rng.sample(lines, 2)) for _ in range(count // 2)]
    return [
        {"id": str(n), "lang": rng.choice(("en", "de", "ja")), "text": rng.choice(texts)}
        for n in range(count)
    ]


RECORDS = generate_records(600)
QUESTIONS = [record["text"] for record in RECORDS[::60]]
REQUIRED = split_reference_words(generate_text(20_000))[:150:2]
REQUIRED = [word for word in REQUIRED if word.isascii() and word.isalpha()]
CONDITIONS = [
    *("--where", "lang != 'de'", "--phrases", "required.txt"),
    *("--without-phrases", "exam.jsonl:question", "--ngram", NGRAM),
]


def list_ngrams(text, size):
    words = split_reference_words(text)
    return {tuple(words[start : start + size]) for start in range(len(words) - size + 1)}


def evaluate_conditions(is_unique):
    """Return the records that CONDITIONS keep, and the counters that they should give."""
    forbidden = {ngram for question in QUESTIONS for ngram in list_ngrams(question, NGRAM)}
    required, seen = {(word,) for word in REQUIRED}, {}
    conditions = {
        "--where 1": lambda r: r["lang"] != "de",
        "--phrases": lambda r: list_ngrams(r["text"], 1) & required,
        "--without-phrases": lambda r: not list_ngrams(r["text"], NGRAM) & forbidden,
    }
    if is_unique:
        conditions["--unique"] = lambda r: seen.setdefault(r["text"], r) is r
    records, counters = RECORDS, {}
    for option, condition in conditions.items():
        kept = list(filter(condition, records))
        assert 0 < len(kept) < len(records)
        records, counters[f"Records removed by {option}"] = kept, len(records) - len(kept)
    return records, counters | {"Records written": len(records)}


def encode_records(records, suffix):
    if suffix == "parquet":
        pq.write_table(pa.Table.from_pylist(records), data := io.BytesIO(), row_group_size=50)
        return data.getvalue()
    if suffix == "csv":
        writer = csv.DictWriter(text := io.StringIO(), list(records[0]))
        writer.writeheader()
        writer.writerows(records)
        return text.getvalue().encode()
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def decode_records(data, suffix):
    if suffix == "parquet":
        return pq.read_table(io.BytesIO(data)).to_pylist()
    if suffix == "csv":
        return list(csv.DictReader(io.StringIO(data.decode(), newline="")))
    return list(map(json.loads, data.splitlines()))


def read_records(suffix, directory="out"):
    parts = sorted(Path(directory).glob("part-*"))
    assert {part.suffix for part in parts} == {f".{suffix}"}
    return [record for part in parts for record in decode_records(part.read_bytes(), suffix)]


def write_corpus(suffix, write=write_file):
    for index in range(6):
        write(f"in/{index}.{suffix}", encode_records(RECORDS[index * 100 :][:100], suffix))
    write_file("required.txt", "\n".join(REQUIRED))
    write_file("exam.jsonl", encode_records([{"question": text} for text in QUESTIONS], "jsonl"))


def run_select(*arguments, code=0, output="out"):
    argv = ["select", "--input", "in", "--output", output, "--json", *arguments]
    process = run_streamstep(*argv, code=code, in_process=True)
    return process.error or json.loads(process.stdout)["counters"]["streamstep"]


def sort_by_id(records):
    return sorted(records, key=lambda record: int(record["id"]))


@pytest.mark.parametrize("is_unique", [False, True])
@pytest.mark.parametrize(
    ("runner", "source", "target"),
    [
        *(("local", suffix, None) for suffix in ("jsonl", "parquet", "csv")),
        *(("local", *pair) for pair in (("jsonl", "parquet"), ("parquet", "jsonl"))),
        pytest.param("hadoop", "jsonl", None, marks=pytest.mark.hadoop),
        pytest.param("hadoop", "parquet", "csv", marks=pytest.mark.hadoop),
    ],
)
def test_select_agrees_with_reference(runner, source, target, is_unique, request):
    if runner == "hadoop":
        request.getfixturevalue("hadoop")
    write_corpus(source)
    options = ["--runner", runner, THREE_MAPS, *CONDITIONS]
    options += ["--unique", "text", "--reducers", 2] * is_unique
    options += ["--output-format", target] * bool(target)

    counters = run_select(*options)

    expected, expected_counters = evaluate_conditions(is_unique)
    actual = read_records(target or source)
    assert (sort_by_id(actual) if is_unique else actual) == expected
    assert counters.items() >= expected_counters.items()


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_select_on_emr_reads_an_earlier_step(real_emr, package_index, suffix):
    real_emr.client("s3").delete_object(Bucket="jobs", Key="in/a.txt")
    write_corpus(suffix, lambda name, data: real_emr.put(f"s3://jobs/{name}", data))
    write_file(
        "job.toml",
        f"""[[step]]
        select = true
        where = "lang != 'de'"
        phrases = "required.txt"
        without-phrases = "exam.jsonl:question"
        ngram = {NGRAM}
        conf.mapreduce.job.maps = 2
        [[step]]
        select = true
        unique = "text"
        """,
    )

    launch_on_emr("job.toml")

    actual = decode_records(real_emr.get(f"s3://jobs/out/part-00000.{suffix}"), suffix)
    assert sort_by_id(actual) == evaluate_conditions(True)[0]


@pytest.mark.parametrize("options", [[], ["--unique", "n"]])
def test_json_lines_are_copied_byte_for_byte(options):
    lines = [
        b'{ "n":1.50,  "big": 123456789012345678901234567890, "t": "caf\\u00e9\\/"}\n',
        b'{"n": 2, "x": NaN, "t": "\\ud800 \xe2\x80\xa8"}\r\n',
        b'{"n": 3e0, "n2": [1, "a", {}]}\n',
    ]
    write_file("in/a.jsonl.gz", gzip.compress(b'{"n": 0}\n'.join(lines)[:-1]))
    run_select("--where", "n > 0", *options)
    assert sorted(io.BytesIO(read_output())) == sorted(lines)


@pytest.mark.parametrize("options", [[THREE_MAPS], ["--unique", "id", "--reducers", 3]])
def test_parquet_parts_keep_the_schema_even_when_empty(options):
    columns = {
        "id": pa.array([1, 2], pa.uint8()),
        "time": pa.array([1, None], pa.timestamp("ns", "UTC")),
        "price": pa.array([Decimal("1.10"), None], pa.decimal128(5, 2)),
        "label": pa.array(["a", "b"]).dictionary_encode(),
        "view": pa.array(["x" * 20, None], pa.string_view()),
        "tags": pa.array([[("k", date(2020, 1, 1))], None], pa.map_(pa.string(), pa.date32())),
        "nested": pa.array([{"a": [b"\xff"]}, None]),
        "uuid": pa.array([b"u" * 16, None], pa.uuid()),
    }
    table = pa.table(columns, metadata={"origin": "test"})
    Path("in").mkdir()
    for name, rows in (("a", table[1:]), ("b", table), ("c", table[:0])):
        pq.write_table(rows, f"in/{name}.parquet")

    run_select("--where", "id == 1", *options)

    expected = pq.read_table("in/b.parquet")[:1]
    parts = [pq.read_table(part) for part in Path("out").glob("part-*")]
    assert sorted(map(len, parts)) == [0, 0, 1]
    assert all(part.schema.equals(expected.schema, check_metadata=True) for part in parts)
    assert max(parts, key=len).to_pylist() == expected.to_pylist()


def test_differing_schemas_and_partition_directories_are_unified():
    write_file("in/day=1/a.parquet", encode_records([{"n": 1, "meta": {"a": 1}}], "parquet"))
    write_file("in/day=2/a.jsonl", '{"tag": "x", "meta": {"b": "y"}, "n": 2.5}')

    run_select("--add-field", "double=2*n", "--where", "double", THREE_MAPS, output="out.parquet")

    assert duckdb.sql("select day, n, meta, tag from 'out.parquet/*.parquet'").fetchall() == [
        ("1", 1, {"a": 1, "b": None}, None),
        ("2", 2.5, {"a": None, "b": "y"}, "x"),
    ]
    assert "double" not in read_records("parquet", "out.parquet")[0]


@pytest.mark.parametrize("last", ['{"n": 1, "new": 1}', '{"n": 1.5}', '{"n": "one"}'])
def test_record_outside_the_sampled_schema_fails_the_job(last):
    for index in range(40):  # Only files with an even index, and the last, are sampled.
        write_file(f"in/{index:02}.jsonl", last if index == 1 else '{"n": 1}')
    error = run_select("--output-format", "parquet", code=1)
    assert (error.code, Path(error.path).name) == ("schema_mismatch", "01.jsonl")
    assert not Path("out").exists()


def test_unique_compares_typed_values_across_formats_and_keeps_missing_ones():
    values = [1, "1", 1.0, True, None, None, {"a": 1, "b": 2}, {"b": 2, "a": 1}, "é", "", ""]
    write_file("in/a.jsonl", encode_records([{"id": n, "v": v} for n, v in enumerate(values)], ""))
    write_file("in/b.parquet", encode_records([{"id": 20, "v": "é"}], "parquet"))
    write_file("in/c.jsonl", '{"id": 21, "v": "é"}\n{"id": 22, "v": "e"}')

    counters = run_select("--unique", "v", "--output-format", "jsonl")

    assert sorted(r["id"] for r in read_records("jsonl")) == [0, 1, 3, 4, 5, 6, 8, 9, 22]
    assert counters["Records without the --unique field"] == 2


def test_unique_follows_path_order_and_takes_an_added_field():
    write_file("b.jsonl", '{"text": "Fox"}\n')
    write_file("a.jsonl", '{"text": "FOX"}\n')
    step = select_records(add_field="key=(1, text.lower())", unique="key")
    assert list(run(Job(["b.jsonl", "a.jsonl"], "out", step))) == [{"text": "FOX"}]


@pytest.mark.parametrize(("option", "expected"), [("phrases", [3]), ("without_phrases", [1, 2, 4])])
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_record_without_text_contains_no_phrase(option, expected, suffix):
    texts = {1: None, 2: "red", 3: "a red fox", 4: None}
    write_file(f"a.{suffix}", encode_records([{"id": n, "t": t} for n, t in texts.items()], suffix))
    run(Job(f"a.{suffix}", "out", select_records(field="t", **{option: ["red fox"]})))
    assert [record["id"] for record in read_records(suffix)] == expected


def test_text_lines_stay_text_and_can_be_compressed():
    write_file("in/a.txt", "b\tx\n\na\nb\tx\n")
    run_select("--unique", "text", *GZIP)
    data = gzip.decompress(Path("out/part-00000.txt.gz").read_bytes())
    assert sorted(data.splitlines()) == [b"", b"a", b"b\tx"]


def test_warc_records_become_json_lines():
    header = "WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: 3\r\n\r\n"
    write_file("in/a.warc.wet", f"{header}fox\r\n\r\n{header}dog\r\n\r\n")
    run_select("--where", "text == 'dog'")
    expected = {"WARC-Type": "conversion", "Content-Length": "3", "text": "dog"}
    assert read_records("jsonl") == [expected]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_count_reads_a_select_step_of_a_job_file(suffix):
    texts = ["red fox", "red fox", "old dog", "red hen"]
    write_file(f"job/in/a.{suffix}", encode_records([{"text": text} for text in texts], suffix))
    write_file("job/banned.txt", "dog")
    select_step = "select = true\nunique = 'text'\nwithout-phrases = 'banned.txt'"
    write_file("job/job.toml", f"field = 'text'\n[[step]]\n{select_step}\n[[step]]\n")
    run_streamstep("job/job.toml", "--input=job/in", "--output=out", in_process=True)
    assert parse_counts(read_output()) == {"fox": 1, "hen": 1, "red": 2}


def test_sample_dry_run_and_overwrite():
    write_file("in/a.jsonl", encode_records(RECORDS, "jsonl"))
    run_streamstep("select", "--input=in", "--output=out", "--dry-run", in_process=True)
    assert not Path("out").exists()
    sample_count = run_select("--sample", "10KB")["Records written"]
    assert 0 < sample_count < len(RECORDS)
    assert read_records("jsonl") == RECORDS[:sample_count]
    run_select("--overwrite")
    assert read_records("jsonl") == RECORDS


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (["--unique", "txet"], "missing_field"),
        (["--unique", "txet", "--phrases", "list.txt"], "missing_field"),
        (["--unique", "id", "--without-phrases", "list.txt", "--field", "txet"], "missing_field"),
        (["--ngram", "3"], "unsupported_option"),
        (["--field", "text"], "unsupported_option"),
        (["--by", "lang"], "unsupported_option"),
        (["--reducers", "2"], "unsupported_option"),
        (["--unique", "id", "--reducers", "0"], "unsupported_option"),
        (["--unique", "id", "--unique", "text"], "invalid_option"),
        (["--mapper", "cat"], "conflicting_options"),
        (["--output-format", "tsv"], "unsupported_output_format"),
        (["--input", "list.txt"], "output_format_required"),
    ],
    ids=str,
)
def test_select_refuses_invalid_options(options, code):
    write_file("in/a.jsonl", encode_records(RECORDS[:5], "jsonl"))
    write_file("list.txt", "fox")
    assert run_select(*options, code=2).code == code


def test_count_refuses_options_of_select():
    write_file("in/a.txt", "fox")
    process = run_streamstep("--input=in", "--output=out", "--unique=id", code=2, in_process=True)
    assert process.error.code == "conflicting_options"


@pytest.mark.parametrize(
    ("expression", "type_name"),
    [
        ("re.match('.+', text)", "Match"),
        ("(word for word in text.split())", "generator"),
        ("(1, text.lower)", "builtin_function_or_method"),
    ],
)
def test_unique_refuses_a_key_of_an_unsupported_type(expression, type_name):
    write_file("in/a.jsonl", '{"text": null}\n{"text": "a"}\n{"text": "b"}\n')
    error = run_select("--add-field", f"key=text and {expression}", "--unique", "key", code=1)
    assert (error.code, error.record_number) == ("unsupported_key_type", 2)
    assert type_name in error.cause


def test_unique_compares_sets_by_their_items():
    write_file("in/a.jsonl", '{"n": [0, 8]}\n{"n": [8, 0]}\n{"n": [8]}\n')
    run_select("--add-field", "key=frozenset(n)", "--unique", "key")
    assert sorted(record["n"] for record in read_records("jsonl")) == [[0, 8], [8]]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"unique": ["id"]}, "invalid_option"),
        ({"where": lambda record: True}, "invalid_expression"),
        ({"add_field": [len]}, "invalid_expression"),
    ],
)
def test_select_records_refuses_arguments_of_the_wrong_type(arguments, code):
    with pytest.raises(Refused) as error:
        select_records(**arguments)
    assert error.value.code == code


def test_select_records_takes_fields():
    write_file("a.jsonl", '{"a": "x", "b": "fox"}\n{"a": "x", "b": "y"}\n')
    step = select_records(fields=["a", "b"], without_phrases=["fox"])
    assert list(run(Job("a.jsonl", "out", step))) == [{"a": "x", "b": "y"}]


def test_invalid_text_is_skipped_and_missing_text_is_counted():
    records = [{"text": ["fox"]}, {"id": 1}, {"text": "fox"}, {"text": 5}, {"text": "dog"}]
    write_file("in/a.jsonl", encode_records(records, "jsonl"))

    counters = run_select("--without-phrases", write_file("list.txt", "fox"), "--errors=replace")

    assert read_records("jsonl") == [{"id": 1}, {"text": "dog"}]
    assert counters[MALFORMED_RECORDS] == 2
    assert counters[WITHOUT_TEXT] == counters["Records removed by --without-phrases"] == 1


def test_ngram_accepts_an_entry_with_symbols():
    write_file("in/a.txt", "So what is C++, then?\nwhat is Go\n")
    run_select("--without-phrases", write_file("list.txt", "What is C++?"), "--ngram=13")
    assert read_output() == b"what is Go\n"


@pytest.mark.parametrize("entry", ["?!", "C++", "Q1 ประเทศไทยอาหารโรงเรียน 10"])
def test_ngram_refuses_an_entry_that_loses_its_meaning(entry):
    with pytest.raises(Refused) as error:
        select_records(without_phrases=[entry], ngram=4)
    assert error.value.code == "invalid_list_entry"


@pytest.mark.parametrize(
    "options",
    [
        ["--unique", "text"],
        ["--without-phrases", "list.txt"],
        ["--where", "text == 'a'"],
        ["--unique", "Text", "--without-phrases", "list.txt"],
    ],
    ids=str,
)
def test_csv_column_matches_in_any_case_and_keeps_its_name(options):
    write_file("in/a.csv", "id,Text\n1,a\n")
    write_file("list.txt", "fox")
    run_select(*options)
    assert read_records("csv") == [{"id": "1", "Text": "a"}]


@pytest.mark.parametrize(
    ("inputs", "expected_count"),
    [(["in"], 1), (["in/sub"], 1), (["days"], 1), (["in", "days"], 2)],
    ids=str,
)
def test_earlier_output_is_skipped_only_beside_other_input(inputs, expected_count):
    write_file("in/a.jsonl", '{"text": "fox"}\n')
    run(Job("in", "in/sub", select_records()))
    shutil.copytree("in/sub", "days/1")
    assert len(list(run(Job(inputs, "out", select_records())))) == expected_count


@pytest.mark.parametrize(
    ("options", "expected"),
    [(["--unique", "txet"], "--unique"), (["--without-phrases", "in/a.jsonl"], "a.jsonl:FIELD")],
)
def test_field_error_names_the_option_that_takes_the_field(options, expected):
    write_file("in/a.jsonl", '{"text": "fox"}\n')
    message = str(run_select(*options, code=2))
    assert expected in message and "--field" not in message
