"""One small corpus, saved in each format, and a way to read it back."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import random
import tarfile
import zipfile
import zlib
from collections import Counter
from compression import zstd

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamstep import readers
from streamstep.model.errors import JobFailed
from streamstep.storage.context import Context
from streamstep.storage.splits import Split
from support import run_streamstep, write_file

PIECES = ["fox", "café", "東京", '"quoted"', "a,b", "c;d", "\t", "\n", "\r\n", "it's", "{", '""']


def generate_texts(count, seed=1):
    rng = random.Random(seed)
    return [" ".join([f"n{n}", *rng.choices(PIECES, k=rng.randint(0, 12))]) for n in range(count)]


def encode_json_lines(texts):
    return "".join(json.dumps({"id": n, "text": t}) + "\n" for n, t in enumerate(texts)).encode()


def encode_csv(texts, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows([("id", "text"), *enumerate(texts)])
    return file.getvalue().encode()


def encode_table(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


def encode_parquet(texts):
    return encode_table(pa.table({"id": range(len(texts)), "text": texts}), row_group_size=37)


def encode_arrow(table, open_writer=pa.ipc.new_stream):
    file = io.BytesIO()
    with open_writer(file, table.schema) as writer:
        writer.write_table(table, max_chunksize=500)
    return file.getvalue()


def encode_warc_record(record_type, body, uri="http://example.com/", content_type="text/plain"):
    headers = f"WARC-Type: {record_type}\r\nWARC-Target-URI: {uri}\r\n"
    headers += f"Content-Type: {content_type}\r\nContent-Length: {len(body)}"
    return b"WARC/1.0\r\n%b\r\n\r\n%b\r\n\r\n" % (headers.encode(), body)


def encode_wet(texts):
    pages = (encode_warc_record("conversion", text.encode()) for text in texts)
    return encode_warc_record("warcinfo", b"software: a crawler") + b"".join(pages)


def encode_zip(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def encode_tar(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return file.getvalue()


def compress_zstd(data):
    return zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1})


CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "zst": compress_zstd,
    "xz": lzma.compress,
    "deflate": zlib.compress,
}
FORMATS = {
    "a.jsonl": encode_json_lines,
    "wiki_00": encode_json_lines,
    "c4.json.gz": lambda texts: gzip.compress(encode_json_lines(texts)),
    "gzip-without-suffix": lambda texts: gzip.compress(encode_json_lines(texts)),
    "a.jsonl.bz2": lambda texts: bz2.compress(encode_json_lines(texts), 1),
    "a.csv": encode_csv,
    "export": encode_csv,
    "excel.csv": lambda texts: b"\xef\xbb\xbfSales;\r\n;\r\n" + encode_csv(texts, delimiter=";"),
    "a.tsv.xz": lambda texts: lzma.compress(encode_csv(texts, delimiter="\t")),
    "a.tsv": lambda texts: encode_csv(texts, delimiter="\t"),
    "a.parquet": encode_parquet,
    "000000_0": encode_parquet,
    "a.arrow": lambda texts: encode_arrow(pa.table({"text": texts})),
    "a.feather": lambda texts: encode_arrow(pa.table({"text": texts}), pa.ipc.new_file),
    "array.json": lambda texts: json.dumps([{"text": text} for text in texts], indent=1).encode(),
    "indented.json": lambda texts: "\n".join(
        json.dumps({"text": t}, indent=1) for t in texts
    ).encode(),
    "firehose": lambda texts: encode_json_lines(texts).replace(b"\n", b""),
    "a.csv.bgz": lambda texts: gzip.compress(encode_csv(texts)) + gzip.compress(b""),
    "a.warc.wet": encode_wet,
    "a.warc.wet.gz": lambda texts: gzip.compress(encode_wet(texts)),
    "a.zip": lambda texts: encode_zip(
        {
            "a.csv": encode_csv(texts[:9]),
            "__MACOSX/a": b"\0",
            "b.parquet": encode_parquet(texts[9:]),
        }
    ),
    "a.tar.zst": lambda texts: compress_zstd(
        encode_tar(
            {
                "./a.jsonl.gz": gzip.compress(encode_json_lines(texts[:9])),
                "b": encode_wet(texts[9:]),
            }
        )
    ),
}


def save_file(name, data):
    path = os.path.abspath(write_file(name, data))
    return Context().get_store(path).stat(path)


def split_file(file, size=None):
    size = size or file.size or 1
    return [Split(file, at, min(size, file.size - at)) for at in range(0, file.size or 1, size)]


def read_all(file, *fields, size=None, counts=None, context=None, **options):
    """Return each record's text, or the text of each range of a plain file."""
    counts = Counter() if counts is None else counts
    read_options, get_store = (
        readers.ReadOptions(fields, **options),
        (context or Context()).get_store,
    )
    found = []
    for _, parts in readers.read_splits(split_file(file, size), get_store, read_options, counts):
        for part in parts:
            if isinstance(part, readers.Text):
                found.append(b"".join(part.blocks).decode())
                continue
            assert part.ends[-1] == len(part.text)
            for n, (start, end) in enumerate(zip([0, *part.ends], part.ends, strict=False)):
                assert part.text[end - 1 : end] == b"\n"
                text = str(part.text[start : end - 1], "utf-8")
                grouped = part.group_of is not None
                found.append((part.group_names[part.group_of[n]], text) if grouped else text)
    return found


def read_error(file, *fields, **options):
    """Return the error that reading `file` raises."""
    with pytest.raises(JobFailed) as raised:
        read_all(file, *fields, **options)
    return raised.value


def read_batches(file, *fields, size=None, counts=None, **options):
    """Return the batches of `read_records`."""
    counts = Counter() if counts is None else counts
    read_options = readers.ReadOptions(fields, **options)
    splits = readers.read_records(split_file(file, size), Context().get_store, read_options, counts)
    return [records for _, batches in splits for records in batches]


def read_dicts(file, *fields, **options):
    """Return each record as a dict."""
    return [
        row for batch in read_batches(file, *fields, **options) for row in batch.to_dicts(fields)
    ]


def count_words(*arguments, code=0):
    """Run the count in this process, with the output directory `out`."""
    return run_streamstep("--output=out", "--input", *arguments, code=code, in_process=True)
