"""Each format gives the same records through one interface, however its file is split."""

import bz2
import json
import random
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest
from corpus import (
    FORMATS,
    encode_json_lines,
    encode_table,
    encode_tar,
    generate_texts,
    read_all,
    read_batches,
    read_dicts,
    read_error,
    save_file,
    split_file,
)

from streamstep import readers
from streamstep.readers import ReadOptions, bzip2_blocks, counters
from streamstep.storage.local import LocalStore

TEXTS = generate_texts(3000)
CHATS = [
    {
        "title": "one",
        "lang": "en",
        "meta": {"n": 1},
        "messages": [{"content": "a"}, {"content": "b"}],
    },
    {
        "title": None,
        "lang": "",
        "meta": {"n": 2},
        "messages": [{"content": None}, {"content": "c"}],
    },
    {"title": "three", "lang": None, "meta": None, "messages": []},
    {"title": None, "lang": "en", "meta": {"n": 1}, "messages": None},
]


@pytest.fixture(params=["jsonl", "parquet"])
def chats(request):
    if request.param == "parquet":
        return save_file("day=a%2Fb/chats", encode_table(pa.Table.from_pylist(CHATS)))
    return save_file("day=a%2Fb/chats", "\n".join(map(json.dumps, CHATS)))


def read_split(split, options, counts):
    [(_, items)] = readers.read_splits([split], lambda _: LocalStore(), options, counts)
    return items


@pytest.mark.parametrize("name", FORMATS)
def test_read_splits_gives_same_documents_whole_or_in_ranges(name):
    file = save_file(name, FORMATS[name](TEXTS))
    for size in (None, file.size // 7):
        counts = Counter()
        assert read_all(file, "text", size=size, counts=counts) == TEXTS
        assert counts[counters.DOCUMENTS] == counts[counters.WITH_FIELD] == len(TEXTS)


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "export"])
def test_read_records_gives_dicts_and_ordered_positions(name):
    file = save_file(name, FORMATS[name](TEXTS[:600]))

    batches = read_batches(file, size=file.size // 3)

    assert [row["text"] for batch in batches for row in batch.to_dicts()] == TEXTS[:600]
    positions = [batch.get_position(index) for batch in batches for index in range(len(batch))]
    assert positions == sorted(set(positions))


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.bz2", "indented.json", "a.csv", "a.parquet"])
def test_read_splits_divides_file_among_ranges(name):
    file, counts = save_file(name, FORMATS[name](TEXTS)), Counter()

    list(read_split(split_file(file, file.size // 2)[1], ReadOptions(("text",)), counts))

    assert readers.may_split(file, ReadOptions())
    assert 0.1 < counts[counters.DOCUMENTS] / len(TEXTS) < 0.7


@pytest.mark.parametrize("size", [1, 2, 3, 5, 8])
def test_text_reader_gives_each_line_to_one_range(size):
    text = "one\r\ntwo\rthree\n\n\na long line of many words\r\nlast"
    file, counts = save_file("a.txt", text), Counter()

    assert "".join(read_all(file, size=size, counts=counts)) == text
    assert counts[counters.DOCUMENTS] == 1
    assert read_all(file, size=size, input_format="lines") == text.splitlines()


def test_bzip2_ranges_cover_joined_streams_and_long_lines():
    rng = random.Random(1)
    parts = [rng.randbytes(size).hex() + end for size, end in [(9, "\n"), (0, ""), (130_000, "\n")]]
    parts += ["".join(f"{rng.random()}\n" for _ in range(15_000)) + "no line end"]
    file = save_file("a.bz2", b"".join(bz2.compress(part.encode(), 1) for part in parts))

    assert "".join(read_all(file, size=23_456)) == "".join(parts)


def test_bzip2_ranges_skip_false_magic_number(monkeypatch):
    file = save_file("a.bz2", bz2.compress(encode_json_lines(TEXTS), 1))
    find_magic, false_position = bzip2_blocks._Scanner.find_magic, 8 * (file.size // 2 + 9)

    def find_false_magic(scanner, after, limit):
        position = find_magic(scanner, after, limit)
        return false_position if position and after < false_position < position else position

    monkeypatch.setattr(bzip2_blocks._Scanner, "find_magic", find_false_magic)

    assert read_all(file, "text", size=file.size // 2) == TEXTS


def test_to_documents_joins_fields_and_list_items(chats):
    counts = Counter()

    texts = read_all(chats, "title", "messages.*.content", counts=counts)

    assert (texts, counts[counters.WITHOUT_FIELD]) == (["one\na\nb", "c", "three"], 1)
    assert read_all(chats, "messages.1.content") == ["b", "c"]
    assert "messages.*.content" in read_error(chats, "messages").fix


@pytest.mark.parametrize("read", [read_all, read_batches])
def test_missing_fields_reports_one_misspelt_field(chats, read):
    read(chats, "title", "titel", counts=(counts := Counter()))

    assert readers.find_missing_fields(ReadOptions(("title", "titel")), counts) == ["titel"]


@pytest.mark.parametrize(
    ("group_field", "expected"),
    [
        ("lang", [b"en", b"", b""]),
        ("meta.n", [b"1", b"2", b""]),
        ("day", [b"a/b"] * 3),
        (("lang", "meta.n"), [(b"en", b"1"), (b"", b"2"), (b"", b"")]),
    ],
)
def test_to_documents_gives_groups(chats, group_field, expected):
    documents = read_all(chats, "title", "messages.*.content", group_field=group_field)

    assert [group for group, _ in documents] == expected


def test_to_documents_without_field_gives_every_record(chats):
    assert read_all(chats, group_field="day") == [(b"a/b", "")] * 4


def test_to_documents_rejects_group_with_several_values(chats):
    assert read_error(chats, "title", group_field="messages").code == "group_not_scalar"


def test_to_dicts_and_to_arrow_give_typed_values(chats):
    expected = [chat | {"day": "a/b", "_path": chats.uri} for chat in CHATS]

    assert read_dicts(chats) == expected
    assert [
        row for batch in read_batches(chats) for row in batch.to_arrow().to_pylist()
    ] == expected
    assert read_dicts(chats, "meta.n", "day")[0] == {"meta.n": 1, "day": "a/b"}


def test_filter_keeps_added_column_and_record_number(chats):
    records = read_batches(chats, "title")[-1]
    size = len(records)

    last = records.add_column("n", range(size)).filter([False] * (size - 1) + [True])

    assert last.to_arrow(["n"]).to_pylist() == [{"n": size - 1}]
    assert last.build_error(0, "", "", "").record_number == 4


def test_read_splits_names_each_archive_member():
    file = save_file("a.tar", encode_tar({"d/a.txt": b"one", "d/.hidden": b"x", "b": b"two"}))

    documents = read_split(split_file(file)[0], ReadOptions(), Counter())

    assert {document.name: b"".join(document.blocks) for document in documents} == {
        f"{file.uri}/d/a.txt": b"one",
        f"{file.uri}/b": b"two",
    }


def test_read_splits_reads_file_of_estimated_size_whole():
    file = save_file("a.jsonl", encode_json_lines(TEXTS))

    assert read_all(file._replace(size=100, version="", estimated=True), "text", size=30) == TEXTS


@pytest.mark.parametrize("name", FORMATS)
def test_write_sample_keeps_whole_records_and_format(name):
    file = save_file(f"in/{name}", FORMATS[name](TEXTS))

    readers.write_sample(file, 5000, Path(name), LocalStore(), ReadOptions(("text",)))

    sample = read_all(save_file(name, Path(name).read_bytes()), "text")
    assert 10 < len(sample) < 200
    assert sample == [text for text in TEXTS if text in sample]


def test_mapper_lines_gives_value_or_json_object(chats):
    def read_lines(*fields):
        options = ReadOptions(fields, as_json=len(fields) > 1)
        blocks = readers.read_mapper_lines(split_file(chats)[0], LocalStore(), options, Counter())
        return b"".join(blocks).decode().splitlines()

    assert read_lines("messages.*.content") == ["a b", "c"]
    assert read_lines("meta.n") == ["1", "2", "1"]
    assert read_lines("meta.n", "messages.*.content")[:2] == [
        '{"meta.n":1,"messages.*.content":["a","b"]}',
        '{"meta.n":2,"messages.*.content":["c"]}',
    ]
