"""JSON in each of its layouts."""

import json
import random
from collections import Counter

import pytest
from corpus import count_words, read_all, read_batches, read_dicts, read_error, save_file

from streamstep.readers import counters
from streamstep.readers import json as json_reader
from support import read_output, write_file


@pytest.mark.parametrize("seed", range(8))
def test_json_reader_unescapes_like_standard_parser(seed):
    rng = random.Random(seed)
    pieces = ["é", "a", "\\\\", "\\n", '\\"', "u00e9", "\\b\\f\\r\\t", "x41", "0", "}{", "/"]
    pieces += ["\\/", "\\u00e9", "\\ud83d\\ude00"] * (seed % 2)
    lines = [
        f'{{"text":"{"".join(rng.choices(pieces, k=rng.randint(0, 6)))}"}}' for _ in range(200)
    ]

    texts = read_all(save_file("a.jsonl", "\n".join(lines)), "text")

    assert texts == [json.loads(line)["text"] for line in lines]


def test_json_reader_finds_boundaries_of_concatenated_objects():
    texts = ['a}{"b', "}{", "} {", "x" * 50] * 9000
    data = "".join(json.dumps({"text": text, "end": "}{"}) for text in texts)

    batches = read_batches(save_file("firehose", data), "text")

    assert len(batches) > 3
    assert [text for batch in batches for text in batch.get_column("text")] == texts


@pytest.mark.parametrize("size", [1, 7, 100])
@pytest.mark.parametrize("separator", ["\n", "\r\n", " \n\n", "\n" * 20, ""])
def test_json_reader_does_not_split_at_nested_object_in_column_zero(separator, size):
    records = [{"text": str(n), "children": [{"text": "inner"}, [{}]]} for n in range(5)]
    values = (json.dumps(record, indent=0 if n else None) for n, record in enumerate(records))
    file = save_file("a.json", separator.join(values))

    assert read_all(file, "text", size=size) == list("01234")


@pytest.mark.parametrize("size", [1, 5, 7])
def test_json_reader_splits_at_line_starts(size):
    lines = [b'{"n": %d} \r\n' % n for n in range(9)]

    batches = read_batches(save_file("a.jsonl", b"".join(lines)), size=size)

    assert [batch.to_original() for batch in batches] == lines


@pytest.mark.parametrize("length", [65_520, 65_521, 65_535, 65_536])
def test_json_reader_accepts_first_line_near_64_kb(length):
    text = "a" * (length - len('{"text":""}'))

    assert read_all(save_file("a", f'{{"text":"{text}"}}\n{{"text":"b"}}\n'), "text") == [text, "b"]


def test_json_reader_gives_items_of_array_lines_as_fields():
    assert read_all(save_file("a", '[1, "a\\nb"]\n[2, "c"]\n'), "1") == ["a\nb", "c"]
    assert read_all(save_file("b", '[{"t": "a"}]\n[{"t": "b"}]\n'), "0.t") == ["a", "b"]


def test_json_reader_rejects_array_over_limit(monkeypatch):
    monkeypatch.setattr(json_reader, "MAX_ARRAY_BYTES", 100)

    assert (
        read_error(save_file("a.json", json.dumps([{"t": "a"}] * 20)), "t").code
        == "array_too_large"
    )


@pytest.mark.parametrize("size", [None, 9000])
@pytest.mark.parametrize(
    ("line", "code"), [('{"text":', "malformed_record"), ('{"text": 5}', "field_not_text")]
)
def test_json_reader_reports_line_of_invalid_record_or_skips_it(line, code, size):
    file = save_file("a.jsonl", '{"text":"a"}\n\n' * 2500 + f'{line}\n{{"text":"b"}}\n')
    counts = Counter()

    error = read_error(file, "text", size=size)
    texts = read_all(file, "text", size=size, errors="replace", counts=counts)

    assert (error.code, error.path, error.record_number) == (code, file.uri, 5001)
    assert (texts, counts[counters.MALFORMED_RECORDS]) == (["a"] * 2500 + ["b"], 1)


@pytest.mark.parametrize("size", [None, 100])
def test_json_reader_fails_only_if_no_record_of_file_has_field(size):
    lines = '{"content": "a"}\n' * 50
    error = read_error(file := save_file("b.jsonl", lines), "text", size=size)

    assert (error.code, error.path) == ("missing_field", file.uri)
    assert read_all(save_file("c.jsonl", lines + '{"text": "b"}'), "text", size=size) == ["b"]
    assert read_all(save_file("d.jsonl", lines + '{"text": null}'), "text", size=size) == []


def test_json_reader_gives_exact_numbers():
    file = save_file("a.jsonl", f'{{"n": {10**25 + 1}}}\n{{"n": 1e999}}\n')

    assert read_dicts(file, "n") == [{"n": 10**25 + 1}, {"n": float("inf")}]


def count_groups(*groups, options=(), code=0):
    write_file("a.jsonl", "".join(f'{{"g": {group}, "text": "a"}}\n' for group in groups))
    return count_words("a.jsonl", "--field=text", "--by=g", *options, code=code)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ((10**25 + 1, 10**25 + 2), f"{10**25 + 1}\ta\t1\n{10**25 + 2}\ta\t1\n"),
        (("1e999",), "inf\ta\t1\n"),
        (("NaN", "Infinity", "1e999", "NaN"), "inf\ta\t2\nnan\ta\t2\n"),
    ],
)
def test_count_names_numeric_groups_consistently(groups, expected):
    count_groups(*groups)

    assert read_output().decode() == expected


def test_count_rejects_or_replaces_unpaired_surrogate_in_group():
    assert count_groups(r'"\ud800"', code=2).error.code == "invalid_encoding"
    count_groups(r'"\ud800"', options=["--errors", "replace"])
    assert read_output() == "\ufffd\ta\t1\n".encode()
