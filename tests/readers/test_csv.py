"""CSV and TSV are read exactly, or fail with the row and an option that reads them."""

import random
import re
import shlex

import pytest
from corpus import count_words, encode_csv, read_all, read_dicts, read_error, save_file

from streamstep import readers
from streamstep.model.errors import Refused
from streamstep.readers import csv as csv_reader
from support import parse_counts, read_output, write_file


def parse_hints(error):
    """Return the settings of each `--csv` in the fix of `error`."""
    arguments = re.findall(r"--csv ('[^']*'|[^\s.,]+)", error.fix)
    return [dict([shlex.split(argument)[0].split("=", 1)]) for argument in arguments]


@pytest.mark.parametrize("size", [None, 9])
@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ('id,text\n1,hello world\n2,"Home | Text | Help"', ["hello world", "Home | Text | Help"]),
        ("id;text\n1;good day\n2;fonts, text, images\n", ["good day", "fonts, text, images"]),
        ("id,type,text,,\n1,image,a cat,,\n2,text,hello,check,\n", ["a cat", "hello"]),
        ('"","text"\n"1","a"\n"2",NA\n"3","NA"\n', ["a", "NA"]),
        ("id,text\n1,NA\n", ["NA"]),
        ('id,text\n1,\\N\n2,"\\N"\n', ["\\N"]),
        ("Id,Type,Text\n1,text,a\n", ["a"]),
        ("text\none, two; three\n", ["one, two; three"]),
        ("sep=;\nid;text\n1;a,b\n", ["a,b"]),
        ("\ufeffSales, May;\r\n;\r\nID;Text\r\n1;a\r\n", ["a"]),
        ('id, text \r1,5" disk\r\r \r2, null', ['5" disk', "null"]),
        ("id\ttext\n1\tAC\\DC\n2\t\\N\n", ["AC\\DC"]),
        ('id\ttext\n1\t"two\nlines"\n', ["two\nlines"]),
        ('id,text\n1,"C:\\"\n2,a\\nb', ["C:\\", "a\\nb"]),
        ("id|text\n1|a,b\n", ["a,b"]),
        (",id,text\n0,1,text\n1,2,b\n", ["text", "b"]),
        ("Text,text\na,b\n", ["b"]),
        ('id,text\n1,""\n2,\n3,a\n', ["", "a"]),
        ('id,text\n1,a\n\ufeff"ID", Text\r\n2,b\n', ["a", "b"]),
        ("id,text\n", []),
        ("", []),
    ],
)
def test_csv_reader_needs_no_option(data, expected, size):
    assert read_all(save_file("a.csv", data), "text", size=size) == expected


@pytest.mark.parametrize("size", [None, 20_000])
@pytest.mark.parametrize(
    ("delimiter", "rows", "expected"),
    [
        (
            ",",
            '1,"Hello\n2,plain\n3,she said "bye" now\n',
            ['"Hello', "plain", 'she said "bye" now'],
        ),
        (",", '1,"size 5\\""\n2,"a 12\\" pipe"\n', ['size 5"', 'a 12" pipe']),
        (",", '1,"a \\"b\\", c"\n2,C:\\new\n', ['a "b", c', "C:\\new"]),
        (",", "1,a\\,b\n", ["a,b"]),
        ("\t", "1\ta\\nb\\\\n\n2\t\\N\n3\t\\\\N\n", ["a\nb\\n", "\\N"]),
        ("\t", '1\t"open\n2\tend\n', ['"open', "end"]),
        ("\t", '1\t"open\n2\tend"\n', ['"open', 'end"']),
        ("\t", "1\ta\\\tb\\\nc\n", ["a\tb\nc"]),
    ],
)
@pytest.mark.parametrize("errors", ["strict", "replace"])
def test_csv_reader_names_row_and_option_that_reads_it(delimiter, rows, expected, size, errors):
    file = save_file("a.csv", f"id{delimiter}text\n" + f"0{delimiter}plain row\n" * 6000 + rows)

    error = read_error(file, "text", size=size, errors=errors)
    texts = read_all(file, "text", size=size, csv=parse_hints(error)[0])

    assert (error.path, error.record_number) == (file.uri, 6002)
    assert "--errors" not in error.fix
    assert texts == ["plain row"] * 6000 + expected


def test_csv_reader_offers_both_meanings_of_tsv_backslash():
    file = save_file("a.tsv", "id\ttext\n1\t$\\beta \\times \\frac{a}{b}$\n")

    hint = parse_hints(read_error(file, "text"))[1]

    assert read_all(file, "text", csv=hint) == ["$\\beta \\times \\frac{a}{b}$"]


def test_csv_reader_names_escape_for_backslash_before_newline():
    file = save_file("a.tsv", "id\ttext\n1\ta\\\nb\n")

    hint = parse_hints(read_error(file, "text", errors="replace"))[0]

    assert read_all(file, "text", csv=hint) == ["a\nb"]


@pytest.mark.parametrize("fields", [(), ("3",), ("text",)])
def test_csv_reader_names_header_none_for_headerless_file(fields):
    file = save_file("a.csv", '"3","Fox","a red fox ran"\n"1","Hen","a hen sat"\n')

    hint = parse_hints(read_error(file, *fields))[0]

    assert read_all(file, "2", csv=hint) == ["a red fox ran", "a hen sat"]


@pytest.mark.parametrize("errors", ["strict", "replace"])
@pytest.mark.parametrize(
    ("data", "hint_index"),
    [
        ('"id","text","lang"\n"1","hello","en",\n"2","foo","de",\n', 0),
        ('"id"\t"text"\t"lang"\n"1"\t"hello"\t"en"\t\n"2"\t"foo"\t"de"\t\n', 0),
        ("id,text\n1,hello,\n2,foo,", 0),
        ('"id"\t"text"\n"1"\t7\t"hello"\n"2"\t8\t"foo"\n', 1),
        ("Source:,Text\nid,text,lang\n1,hello,en\n2,foo,de\n", 2),
    ],
)
def test_csv_reader_names_options_for_header_shorter_than_rows(data, hint_index, errors):
    file = save_file("a.csv", data)

    error = read_error(file, "text", errors=errors)
    hint = parse_hints(error)[hint_index]

    assert (error.code, error.record_number) == ("ambiguous_csv", 1)
    assert read_error(file, as_records=True).code == "ambiguous_csv"
    assert read_all(file, "text", csv=hint, size=9) == ["hello", "foo"]
    assert [row["text"] for row in read_dicts(file, csv=hint)] == ["hello", "foo"]


def test_csv_reader_skips_single_wide_first_row():
    file = save_file("a.csv", '"id","text"\n1,hello, world\n2,foo\n')

    assert read_error(file, "text").code == "malformed_record"
    assert read_all(file, "text", errors="replace") == ["foo"]


@pytest.mark.parametrize(
    "data", ["Type:,Text,\n,,\nid,lang,text\n1,en,hello", "Report,Text\n\nid,text\n1,hello"]
)
def test_csv_reader_names_header_option_for_title_that_contains_field(data):
    file = save_file("a.csv", data)

    hint = parse_hints(read_error(file, "text"))[0]

    assert read_all(file, "text", csv=hint) == ["hello"]


def test_csv_reader_rejects_data_row_as_header_unless_named():
    file = save_file("a.csv", "id,kind\n1,text\n2,image\n")

    error = read_error(file, "text")

    assert error.code == "missing_field"
    assert read_all(file, "text", csv=parse_hints(error)[0]) == ["image"]


@pytest.mark.parametrize(
    ("data", "field", "options"),
    [
        ('"id" "text"\n"1" 7 "a b"\n', "text", {"delimiter": "space", "unnamed": "first"}),
        ("1\x01a b\n2\x01\\N\n", "1", {"delimiter": "\\x01", "header": "none", "quote": "none"}),
        ("id,text\n1,'a b'\n2,NULL\n", "text", {"quote": "'", "null": "NULL"}),
    ],
)
def test_csv_options_are_applied(data, field, options):
    assert read_all(save_file("a.txt", data), field, csv=options) == ["a b"]


@pytest.mark.parametrize(
    "options",
    [{"sep": ","}, {"delimiter": "ab"}, {"header": "0"}, {"delimiter": "|", "quote": "|"}],
)
def test_validate_options_rejects_invalid_csv_option(options):
    with pytest.raises(Refused) as raised:
        readers.validate_options(None, options)

    assert raised.value.code == "invalid_csv_option"


@pytest.mark.parametrize("size", [None, 50_000])
def test_csv_reader_reads_header_over_64_kb(size):
    names = [f"column{n}" for n in range(9000)]
    data = ",".join([*names, "text"]) + "\n" + "," * 9000 + "fox\n"

    assert read_all(save_file("a.csv", data), "text", size=size) == ["fox"]


@pytest.mark.parametrize("size", [None, 5])
@pytest.mark.parametrize(
    ("data", "line"),
    [
        ("id,text\n1,a\ntext,id\nb,2\n", 3),
        ("text\na\ntext\nb\n", 3),
        (",Sales\nid,text\n1,a\n,Sales\nid,text\n", 5),
    ],
)
def test_csv_reader_rejects_second_header_that_it_cannot_skip(data, line, size):
    error = read_error(save_file("a.csv", data), "text", size=size)

    assert (error.code, error.record_number) == ("ambiguous_csv", line)


def test_csv_reader_rejects_duplicate_column():
    assert read_error(save_file("a.csv", "text,text\na,b\n"), "text").code == "duplicate_column"


@pytest.mark.parametrize("seed", range(10))
def test_csv_reader_never_splits_quoted_cell(seed, monkeypatch):
    monkeypatch.setattr(csv_reader, "CHUNK_BYTES", 100)
    rng = random.Random(seed)
    pieces = rng.sample(['"', "\n", ",", "x", '1,"a"\n', "\r\n", "7,y\n", "z" * 90], 4)
    cells = ["".join(rng.choices(pieces, k=rng.randint(1, 20))) for _ in range(40)]

    assert (
        read_all(save_file("a.csv", encode_csv(cells)), "text", size=rng.randint(20, 300)) == cells
    )


def test_csv_reader_names_option_for_long_cell_of_row_like_lines():
    cells = ["plain", "7,looks like a row\n" * 20_000, "last"]
    file = save_file("a.csv", encode_csv(cells))

    hint = parse_hints(read_error(file, "text", size=200_000))[-1]

    assert read_all(file, "text") == read_all(file, "text", size=200_000, csv=hint) == cells


def test_csv_reader_finds_header_without_named_field():
    file = save_file("a.csv", "Sales;\n;\nid;text\n1;a, b\n")

    assert read_dicts(file) == [{"id": "1", "text": "a, b", "_path": file.uri}]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_csv_reader_decodes_encoding(encoding):
    file = save_file("a.csv", "id;légende\n1;café\n".encode(encoding))

    assert read_all(file, "légende", encoding=encoding, size=5) == ["café"]


def test_count_applies_csv_option():
    count_words(write_file("a.csv", "3,red fox\n"), "--field=1", "--csv", "header=none")

    assert parse_counts(read_output()) == {"red": 1, "fox": 1}
