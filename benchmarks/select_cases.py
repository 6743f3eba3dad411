"""The cases of `streamstep select`: filtering, deduplication and decontamination."""

import json
import random
import re
import subprocess
import sys
from functools import partial
from itertools import batched
from pathlib import Path

import polars as pl

from comparison import Case, list_parts
from corpora import DIRECTORY, build_corpus, build_once, build_text, read_blocks
from published import ENCODERS, SHARD_COUNT

DOCUMENT_BYTES, DUPLICATE_FRACTION = 3000, 0.1
# 20,000 questions of 62 words have a million 13-grams.
QUESTION_COUNT, QUESTION_WORDS, LEAKED_QUESTION_COUNT = 20_000, 62, 1000
FORMATS = {"jsonl": "JSON Lines", "parquet": "Parquet"}
SELECT = 'streamstep select --input "$IN" --output $OUT'
WHERE = """--where 'language == "en" and score > 0.3'"""
QUESTIONS = DIRECTORY / "select-questions.jsonl"
DATATROVE_VENV = DIRECTORY / "datatrove"  # Its dependency orjson has no wheel for Python 3.15.


def build_documents(suffix: str, size: str) -> Path:
    """Return a directory of shards, in which DUPLICATE_FRACTION of the texts repeat another."""

    def write(directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        rng = random.Random(7)
        texts = [data.decode() for data in read_blocks(build_text("mixed", size), DOCUMENT_BYTES)]
        records = [
            {
                "id": number,
                "url": f"https://site-{rng.randrange(1000)}.example/{number}",
                "language": rng.choice(("en", "en", "en", "de", "ja")),
                "score": round(rng.random(), 4),
                "text": rng.choice(texts) if rng.random() < DUPLICATE_FRACTION else text,
            }
            for number, text in enumerate(texts)
        ]
        shards = batched(records, len(records) // SHARD_COUNT + 1, strict=False)
        for number, shard in enumerate(shards):
            (directory / f"{number:02}.{suffix}").write_bytes(ENCODERS[suffix](list(shard)))

    return build_once(DIRECTORY / f"select-{size}-{suffix}", write)


def write_questions(path: Path) -> None:
    """Write a test set. LEAKED_QUESTION_COUNT of its questions come from the documents."""
    rng = random.Random(7)
    corpora = [
        re.findall("[a-z]+", path.read_text().lower())
        for path in (build_text("mixed", "10MB"), build_corpus("prose"))
    ]
    with path.open("w") as file:
        for number in range(QUESTION_COUNT):
            words = corpora[number >= LEAKED_QUESTION_COUNT]
            start = rng.randrange(len(words) - QUESTION_WORDS)
            question = " ".join(words[start : start + QUESTION_WORDS])
            print(json.dumps({"id": number, "question": question}), file=file)


def install_datatrove(directory: Path) -> None:
    """Create a Python 3.14 environment with datatrove in `directory`."""
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "--python", "3.14", directory], check=True)
    packages = ["datatrove", "orjson", "pyarrow", "regex", "tokenizers", "xxhash"]
    subprocess.run([*uv, "pip", "install", "--python", directory, *packages], check=True)


def prepare_input(suffix: str) -> Path:
    """Build everything that the cases need, and return the directory of documents."""
    documents = build_documents(suffix, "1GB")
    build_once(QUESTIONS, write_questions)
    build_once(DATATROVE_VENV, install_datatrove)
    return documents


def count_texts(suffix: str, output: Path) -> pl.DataFrame:
    """Return the number of records of `output` for each hash of a text.

    Ids are not compared, because datatrove does not always keep the first of several duplicates.
    """
    scan = pl.scan_parquet if suffix == "parquet" else pl.scan_ndjson
    rows = scan([part for part in list_parts(output) if part.stat().st_size])
    return rows.group_by(word=pl.col("text").hash()).len("count").collect()


def build_case(query: str, suffix: str, options: str, min_agreement: float = 1) -> Case:
    """Return the case that runs `query` of select_peers.py against `select` with `options`."""
    pythons = {"DuckDB": "python", "Polars": "python"}
    if query != "decontamination":  # datatrove's filter needs a test set from lighteval.
        pythons["datatrove"] = f"{DATATROVE_VENV}/bin/python"
    script = "$ROOT/benchmarks/select_peers.py"
    peers = {
        name: f"{python} {script} {name.lower()} {query} {suffix} $IN $OUT {QUESTIONS}"
        for name, python in pythons.items()
    }
    return Case(
        "select",
        f"{query}, {FORMATS[suffix]}, 1GB",
        partial(prepare_input, suffix),
        {"local": f"{SELECT} {options}"},
        peers,
        min_agreement,
        partial(count_texts, suffix),
    )


CASES = [
    *(build_case("where", suffix, WHERE) for suffix in FORMATS),
    *(build_case("unique", suffix, "--unique text") for suffix in FORMATS),
    # The peers' regular expression only approximates the word rule.
    build_case(
        "decontamination", "jsonl", f"--without-phrases {QUESTIONS}:question --ngram 13", 0.999
    ),
    # The two baselines of decontamination: tokenizing the documents, and writing them.
    Case(
        "select",
        "baseline count, JSON Lines, 1GB",
        partial(prepare_input, "jsonl"),
        {"local": 'streamstep --input "$IN" --output $OUT --field text'},
    ),
    Case(
        "select",
        "baseline copy, JSON Lines, 1GB",
        partial(prepare_input, "jsonl"),
        {"local": SELECT},
        read_result=partial(count_texts, "jsonl"),
    ),
]
