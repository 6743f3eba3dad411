"""The benchmark's text as records, in the formats in which corpora are published."""

import csv
import gzip
import io
import json
import random
import re
from pathlib import Path

lazy import pyarrow.parquet

from corpora import DIRECTORY, build_once, build_text, read_blocks

SHARD_COUNT, SITE_COUNT, DOCUMENT_BYTES, PHRASE_COUNT = 16, 20, 10**4, 10_000


def _encode_jsonl(records: list[dict]) -> bytes:
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def _encode_csv(records: list[dict]) -> bytes:
    table = io.StringIO()
    writer = csv.DictWriter(table, list(records[0]))
    writer.writeheader()
    writer.writerows(records)
    return table.getvalue().encode()


def _encode_parquet(records: list[dict]) -> bytes:
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), file, row_group_size=1000)
    return file.getvalue()


def _encode_wet(records: list[dict]) -> bytes:
    """Encode each record as a separate gzip member, as Common Crawl does."""
    members = []
    for record in records:
        body = record["text"].encode()
        header = (
            f"WARC/1.0\r\nWARC-Type: conversion\r\nWARC-Target-URI: https://{record['site']}/\r\n"
            f"Content-Type: text/plain\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        members.append(gzip.compress(header.encode() + body + b"\r\n\r\n", 6))
    return b"".join(members)


ENCODERS = {
    "jsonl": _encode_jsonl,
    "csv": _encode_csv,
    "parquet": _encode_parquet,
    "warc.wet.gz": _encode_wet,
    "txt.gz": lambda records: gzip.compress("".join(r["text"] + "\n" for r in records).encode(), 6),
}


def build_shards(name: str, size: str, suffix: str) -> Path:
    """Return a directory of SHARD_COUNT files, whose records are documents of DOCUMENT_BYTES."""

    def write(directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        records = [
            {
                "id": number,
                "site": f"site-{number // 7 % SITE_COUNT}.example",
                "text": data.decode(),
            }
            for number, data in enumerate(read_blocks(build_text(name, size), DOCUMENT_BYTES))
        ]
        for number in range(SHARD_COUNT):
            (directory / f"{number:02}.{suffix}").write_bytes(
                ENCODERS[suffix](records[number::SHARD_COUNT])
            )

    return build_once(DIRECTORY / f"{name}-{size}-{suffix.replace('.', '-')}", write)


def build_small_files(name: str, size: str) -> Path:
    """Return a directory with one text file for each document."""

    def write(directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        for number, document in enumerate(read_blocks(build_text(name, size), DOCUMENT_BYTES)):
            (directory / f"{number:06}.txt").write_bytes(document + b"\n")

    return build_once(DIRECTORY / f"{name}-{size}-small", write)


def build_phrases(name: str) -> Path:
    """Return a file of PHRASE_COUNT phrases of two and three words from the corpus `name`."""

    def write(path: Path) -> None:
        rng, chosen = random.Random(7), set()
        sample = build_text(name, "10MB").read_text().lower()
        runs = [run.split() for run in re.findall(r"(?<!\S)(?:[a-z]+ ){3}", sample)]
        while len(chosen) < PHRASE_COUNT:
            chosen.add(" ".join(rng.choice(runs)[: rng.choice((2, 3))]))
        path.write_text("".join(f"{phrase}\n" for phrase in sorted(chosen)))

    return build_once(DIRECTORY / f"{name}-phrases.txt", write)
