"""A benchmark case, and how the outputs of its commands are compared."""

import hashlib
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

type Output = pl.DataFrame | str  # counts by word, or a digest that must be equal


def list_parts(output: Path) -> list[Path]:
    """Return the part files of the directory `output`, or `output` itself if it is a file."""
    return sorted(output.glob("part-*")) if output.is_dir() else [output]


def read_counts(output: Path) -> pl.DataFrame:
    """Return the total `count` of each `word` in `output`."""
    if (table := output.with_suffix(".parquet")).exists():
        return pl.read_parquet(table)
    line = pl.col("line")
    rows = pl.scan_lines(list_parts(output), name="line").select(
        word=line.str.replace(r"\t[^\t]*$", ""),
        count=line.str.extract(r"\t(\d+)$").cast(pl.Int64),
    )
    return rows.group_by("word").sum().collect()


def hash_sorted_lines(output: Path) -> str:
    """Return a digest of the lines of `output` that does not depend on their order."""
    argv = ["sort", *list_parts(output)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, env={"LC_ALL": "C"}) as process:
        return hashlib.file_digest(process.stdout, "sha256").hexdigest()


def compute_agreement(expected: Output, actual: Output) -> float:
    """Return the fraction of all counted words that both outputs have, or 0 or 1 for digests."""
    if isinstance(expected, str):
        return float(expected == actual)
    minimum = pl.min_horizontal("count", "count_right")
    shared = expected.join(actual, on="word").select(minimum.sum())
    return shared.item() / max(expected["count"].sum(), actual["count"].sum())


@dataclass(frozen=True)
class Case:
    """Shell commands, by name, that read $IN (or its files, $GLOB) and write $OUT."""

    group: str
    name: str
    source: Callable[[], Path]  # Builds the input, and returns its path.
    commands: dict[str, str]  # streamstep's interfaces. The first gives the expected output.
    peers: dict[str, str] = field(default_factory=dict)
    # Peers' tokenizers differ slightly from ours. Our own interfaces must always agree exactly.
    min_agreement: float = 0.85
    read_result: Callable[[Path], Output] = read_counts
