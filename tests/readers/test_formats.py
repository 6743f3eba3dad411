"""Format detection: nothing structured or binary is counted as text, and no text is refused."""

import gzip
import json
import random

import pytest
from corpus import (
    FORMATS,
    count_words,
    encode_csv,
    encode_parquet,
    encode_tar,
    encode_warc_record,
    encode_zip,
    read_all,
    read_error,
    save_file,
)

from streamstep.readers import source
from streamstep.readers.model import MAX_RECORD_BYTES
from support import parse_counts, read_output, write_file

RECORD = b'{"text":"fox\\nthe caf\\u00e9","meta":{"id":1}}\n'
NEEDS_FIELD = {
    "json lines": RECORD * 3,
    "concatenated json": RECORD.strip() * 3,
    "long json line": json.dumps({"text": "a " * 50_000}).encode(),
    "json with a bom": b"\xef\xbb\xbf" + RECORD,
    "json array": b'[{"text":"a b"}]',
    "indented json": json.dumps({"text": "a"}, indent=1).encode(),
    "warc": encode_warc_record("response", b"HTTP/1.1 200 OK"),
}
MARKUP = {
    "html": b"<!-- saved -->\n<!DOCTYPE html>\n<p>a &gt; b",
    "xml": b'<?xml version="1.0"?><a>b</a>',
    "wikipedia": b'<mediawiki xmlns="x">\n<page>',
    "rtf": rb"{\rtf1\ansi fox}",
    "arc": b"filedesc://a.arc 0.0.0.0 2010 text/plain 9\n",
    "lfs": b"version https://git-lfs.github.com/spec/v1\noid sha256:1\n",
    "hive": b"1\x01" + b"a long cell " * 900 + b"\x01\\N\n",
    "srt": b"1\r\n00:00:01,000 --> 00:00:02,000\r\nHello\r\n",
    "vtt": b"WEBVTT\n\n00:01.000 --> 00:02.000\nHello\n",
}
BINARY = {
    "utf-16": "red fox\n".encode("utf-16"),
    "utf-16 without a bom": "red fox\n".encode("utf-16-le"),
    "russian utf-16": "рыжая лиса\n".encode("utf-16-be"),
    "cp1251": "рыжая лиса\n".encode("cp1251") * 9,
    "png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
    "pdf": b"%PDF-1.4\n1 0 obj",
    "noise": random.Random(1).randbytes(3000),
}
ORDINARY_TEXT = [
    b"Body|Mind\nare one\n",
    b"Dear Ann,Bob\nThanks,all\nSee you,soon\n",
    b"{ a stage direction }\nEnter the fox.\n",
    b'{"quoted": 1}\nis how JSON looks.\n',
    b"[1] A footnote.\n",
    b'["Hello," she said]\n',
    b"<ann> hello\n<bob> hi\n",
    b'<p align="center">A title</p>\n\n# Read me\n',
    b"and\t75\nof\t80\nthe\t120\nto\t1\n",
    b'"Hello."\n"Who is there?"\n',
    b"PAR1 is a gene.\n",
    b"BZh9 and PK are signatures.\n",
    b"one stray \0 byte, and \x1b[1mcolour\x1b[0m\n",
    b"",
]


@pytest.mark.parametrize("name", NEEDS_FIELD | MARKUP)
def test_detect_format_refuses_structured_text_unless_raw(name):
    data = (NEEDS_FIELD | MARKUP)[name]
    file = save_file("part-0.gz", gzip.compress(data))

    error = read_error(file, errors="replace")

    assert error.code == ("field_required" if name in NEEDS_FIELD else "unsupported_format")
    assert error.path == file.uri
    assert read_all(file, raw=True) == read_all(file, input_format="text") == [data.decode()]


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", BINARY)
def test_detect_format_refuses_binary_data(name, raw):
    assert read_error(save_file("a", BINARY[name]), raw=raw).code == "unsupported_format"


@pytest.mark.parametrize("name", ["notes", "poem.txt"])
@pytest.mark.parametrize("data", ORDINARY_TEXT)
def test_detect_format_accepts_ordinary_text(data, name):
    assert read_all(save_file(name, data)) == [data.decode()]


@pytest.mark.parametrize(
    ("name", "data", "field", "code"),
    [
        ("t.csv", b"id,url,text\n1,a,b\n", None, "field_required"),
        ("t.csv", b'id,text\n1,"cut\n2,short\n', "text", "malformed_csv"),
        ("t.csv", b"id,text\n1,a,b\n2,c,d,e\n", "text", "no_valid_record"),
        ("t.parquet", encode_parquet(["a"]), None, "field_required"),
        ("t.parquet", encode_parquet(["a"]), "txt", "missing_field"),
        ("t.jsonl", b"no record\nat all\n", "text", "no_valid_record"),
        ("t.jsonl", b'{"text": 1}\n', "text", "no_valid_record"),
        ("notes.md", b"# A data set\n", "text", "missing_field"),
        ("requirements.txt", b"numpy\n", "text", "missing_field"),
        ("t.docx", encode_zip({"word/document.xml": "<a/>"}), None, "unsupported_format"),
        ("t.gz", b"not gzip at all", None, "corrupt_file"),
        ("t.gz", b"<html>404</html>", None, "corrupt_file"),
        ("t.tar", encode_tar({"a.txt": b"fox", "b.png": b"\x89PNG"}), None, "unsupported_format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_replace_does_not_skip_file_of_wrong_format(name, data, field, code):
    error = read_error(file := save_file(name, data), *filter(None, [field]), errors="replace")

    assert error.code == code
    assert error.path.startswith(file.uri)


def test_csv_reader_reports_or_skips_row_of_wrong_width():
    file = save_file("a.csv", 'id,text\n1,"a\nb"\n2\n3,too,many\n4,c\n')

    assert read_error(file, "text").record_number == 3
    assert read_all(file, "text", errors="replace") == ["a\nb", "c"]


def test_unpack_skips_readme_among_records():
    files = {"d/a.csv": encode_csv(["fox"]), "d/README.md": b"# Foxes", "d/LICENSE.txt": b"Free"}

    assert read_all(save_file("a.tar", encode_tar(files)), "text") == ["fox"]


@pytest.mark.parametrize("size", [None, pytest.param(4 << 20, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet", "a.warc.wet"])
def test_reader_rejects_record_over_limit(name, size):
    file = save_file(name, FORMATS[name](["a", "b " * (MAX_RECORD_BYTES // 2 + (1 << 19)), "c"]))

    assert read_error(file, "text", size=size).code == "record_too_large"


def test_unpack_limits_expansion_and_nesting(monkeypatch):
    monkeypatch.setattr(source, "BASE_EXPANSION_BYTES", 1 << 20)
    nested = b"fox"
    for _ in range(9):
        nested = encode_zip({"inner": nested})
    expanding = gzip.compress(gzip.compress(b"a " * (4 << 20)))

    assert read_error(save_file("a.gz", expanding)).code == "expansion_limit"
    assert read_error(save_file("a.zip", nested)).code == "nesting_limit"


def test_count_reads_all_formats_in_one_job():
    for name, encode in FORMATS.items():
        write_file(f"in/{name}", encode(["red fox\nthe café"] * 10))

    count_words("in", "--field=text")

    expected = dict.fromkeys(["red", "fox", "the", "café"], 10 * len(FORMATS))
    assert parse_counts(read_output()) == expected


@pytest.mark.parametrize(
    ("name", "options"), [("a.txt", ["--input-format=lines"]), ("part-00000", [])]
)
def test_count_takes_each_line_for_a_document(name, options):
    count_words(write_file(name, "fox fox\r\nfox hen\n"), "--count=documents", *options)

    assert parse_counts(read_output()) == {"fox": 2, "hen": 1}


def test_check_sample_finds_file_with_other_suffix():
    for number in range(200):
        write_file(f"in/{number}.txt", "fox")
    path = write_file("in/77.csv", "id,text\n1,fox\n")

    assert count_words("in", code=2).error.path == str(path.resolve())


@pytest.mark.parametrize(("name", "rows"), [("a.jsonl", 1), ("a.csv", 9999), ("a.parquet", 9)])
def test_check_sample_lists_fields_for_misspelt_field(name, rows):
    error = count_words(
        write_file(name, FORMATS[name](["fox"] * rows)), "--field=tex", code=2
    ).error

    assert error.code == "missing_field"
    assert "'id', 'text'" in error.cause


@pytest.mark.parametrize(
    "options", [["--csv", "header=none"], ["--input-format=csv", "--csv", "header=none"]]
)
def test_sample_uses_reader_options(options):
    write_file("a.txt", '1,"red\nfox"\n' * 9000)

    count_words("a.txt", "--field=1", "--sample=1KB", *options)

    counts = parse_counts(read_output())
    assert 50 < counts["red"] == counts["fox"] < 200


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("a.parquet", "corrupt_file"),
        ("a.txt.gz", "corrupt_file"),
        ("a.jsonl", "unsupported_format"),
    ],
)
def test_reader_suggests_download_for_s3_error_response(name, code):
    body = '<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>'

    error = read_error(save_file(name, body), "text")

    assert error.code == code
    assert "Download" in error.fix


def test_reader_suggests_name_for_decompressed_file():
    error = read_error(save_file("plain.jsonl.gz", b'{"text": "a"}\n'), "text")

    name = error.fix.split()[-1].removesuffix(".")

    assert read_all(save_file(name, b'{"text": "a"}\n'), "text") == ["a"]
