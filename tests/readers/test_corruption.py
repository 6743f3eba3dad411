"""Corrupt or changing input gives the right text, or an error that names the file."""

import bz2
import io
import os
import random
import shutil
import subprocess
from collections import Counter

import pytest
from corpus import (
    CODECS,
    encode_tar,
    encode_wet,
    encode_zip,
    generate_texts,
    read_all,
    read_error,
    save_file,
    split_file,
)

from streamstep import readers
from streamstep.model.errors import JobFailed
from streamstep.storage import compression
from streamstep.storage.local import LocalStore
from support import write_file

STREAMS = ["".join(f"{text}\n" for text in generate_texts(40, seed)).encode() for seed in range(3)]
WHOLE = b"".join(STREAMS)


def generate_corrupt_copies(streams):
    """A cut exactly between two streams leaves a valid file, so there is none."""
    data, rng = b"".join(streams), random.Random(7)
    starts = [sum(map(len, streams[:n])) for n in range(len(streams) + 1)]
    near_starts = [start + offset for start in starts for offset in range(-9, 11)]
    for at in [*near_starts, *rng.sample(range(len(data)), 20)]:
        if 0 <= at < len(data):
            yield data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
            yield data[:at] + rng.choice([b"\0", b"\0" * 4, b"junk"]) + data[at:]
            if at not in starts:
                yield data[:at]
    yield from (data + padding for padding in (b"\0" * 512, b"\n", b"junk"))


def classify_read(read, name):
    try:
        assert read() == WHOLE
    except JobFailed as failure:
        assert failure.path.endswith(name) or f"{name}/" in failure.path
        return "failed"
    return "right"


@pytest.mark.parametrize(("codec", "size"), [*((codec, None) for codec in CODECS), ("bz2", 400)])
def test_decompress_detects_flipped_truncated_and_padded_streams(codec, size):
    name, streams = f"a.{codec}", list(map(CODECS[codec], STREAMS))
    outcomes = Counter()

    for data in [b"".join(streams), *generate_corrupt_copies(streams)]:
        file = save_file(name, data)
        readers = [lambda file=file: "".join(read_all(file, size=size)).encode()]
        if codec != "xz" and not size:  # as a user's mapper gets it
            readers.append(lambda d=data: b"".join(compression.read_blocks(io.BytesIO(d), name)))
        outcomes.update(classify_read(read, name) for read in readers)

    assert outcomes["right"] and outcomes["failed"] > 100


def test_zip_reader_detects_corruption():
    data = encode_zip({f"{n}.txt": stream for n, stream in enumerate(STREAMS)})
    copies = [*generate_corrupt_copies([data])]
    copies += [data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :] for at in range(-180, -1)]

    for copy in copies:
        file = save_file("a.zip", copy)
        classify_read(lambda file=file: "".join(read_all(file)).encode(), "a.zip")


def test_tar_reader_rejects_corrupt_or_missing_header():
    data = encode_tar({"a.txt": b"one", "b.txt": b"two"})

    for copy in (data[:1024], data[:1100], data[:1537], data[:1024] + b"X" + data[1025:]):
        assert read_error(save_file("a.tar", copy)).code == "corrupt_file"


def test_warc_reader_rejects_truncated_file():
    first, data = encode_wet(["one"]), encode_wet(["one", "two three"])

    for end in range(len(first) + 1, len(data) - 4):
        assert read_error(save_file("a.wet", data[:end])).code == "corrupt_file"


def test_warc_reader_rejects_junk_between_records():
    assert (
        read_error(save_file("a.wet", encode_wet(["one"]) + b"junk\r\n" + encode_wet(["two"]))).code
        == "corrupt_file"
    )


def test_decompress_rejects_corrupt_second_bzip2_stream():
    first, second, third = map(bz2.compress, STREAMS)

    assert (
        read_error(save_file("a.bz2", first + second[:5] + b"X" + second[6:] + third)).code
        == "corrupt_file"
    )


def test_decompress_reads_long_zstd_window(needs):
    needs(shutil.which("zstd"), "the zstd command")
    data = subprocess.run(["zstd", "--long=31"], input=b"red fox\n", capture_output=True).stdout

    assert read_all(save_file("a.zst", data)) == ["red fox\n"]


@pytest.mark.parametrize("change", ["replace", "rewrite", "remove"])
def test_read_splits_fails_if_file_changes(change):
    file = save_file("a.txt", "old\n" * 100)
    first, second = (
        items
        for _, items in readers.read_splits(
            split_file(file, 200), lambda _: LocalStore(), readers.ReadOptions(), Counter()
        )
    )
    b"".join(next(first).blocks)

    if change == "replace":
        os.replace(write_file("b.txt", "new\n" * 100), "a.txt")
    elif change == "rewrite":
        os.utime(write_file("a.txt", "new\n" * 100), (0, 0))
    else:
        os.remove("a.txt")

    for parts in (first, second):
        with pytest.raises(JobFailed) as raised:
            next(parts)
        assert (raised.value.code, raised.value.path) == ("file_changed", file.uri)


@pytest.mark.parametrize("name", ["b.jsonl.gz", "c.parquet", "e.zip", "f.arrow"])
def test_unpack_rejects_empty_binary_file(name):
    error = read_error(file := save_file(name, b""), "text")

    assert (error.code, error.path) == ("corrupt_file", file.uri)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.zip", encode_zip({"a.txt": b"fox"})),
        ("a.tar.bz2", bz2.compress(encode_tar({"a.txt": b"fox"}))),
        ("a.txt.bz2", bz2.compress(b"fox")),
    ],
    ids=["zip", "tar.bz2", "bz2"],
)
@pytest.mark.parametrize("size", [None, 6000])
def test_unpack_accepts_zero_padding(name, data, size):
    assert "".join(read_all(save_file(name, data.ljust(10240, b"\0")), size=size)) == "fox"


@pytest.mark.parametrize("zeroed_bytes", [1024, 5120, None])
def test_tar_reader_rejects_zeroed_members(zeroed_bytes):
    data = encode_tar({f"{n}.txt": b"fox" for n in range(45)})
    rest = data[4096 + zeroed_bytes :] if zeroed_bytes else b""

    file = save_file("a.tar", data[:4096].ljust(len(data) - len(rest), b"\0") + rest)

    assert read_error(file).code == "corrupt_file"


@pytest.mark.parametrize("size", [2048, 10240, 65536])
def test_tar_reader_accepts_any_blocking_factor(size):
    data = encode_tar({"a.txt": b"fox"})[:2048].ljust(size, b"\0")

    assert read_all(save_file("a.tar", data)) == ["fox"]
