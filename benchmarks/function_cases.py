"""Function jobs on 5 million generated events, which have 140,000 (page, day) keys."""

from functools import partial

import numpy as np
import polars as pl

from comparison import Case, hash_sorted_lines
from corpora import DIRECTORY, build_once

ROW_COUNT, FILE_COUNT = 5_000_000, 4
JOBS = {
    "sum": "--mapper $JOBS/events.py:map_purchase --reducer sum",
    "median": "--mapper $JOBS/events.py:map_purchase --reducer $JOBS/events.py:reduce_median",
    "transform": "--mapper $JOBS/events.py:transform_purchase --output-format tsv",
}
BATCHED = "--mapper $JOBS/events.py:map_purchases --reducer sum"
PEERS = {
    "PySpark RDD": "spark_rdd",
    "Spark SQL": "spark_sql",
    "DuckDB": "duckdb",
    "Polars": "polars",
}


def write_events(suffix, directory):
    """Write the events to `directory`, in files that end in `suffix`."""
    directory.mkdir()
    generator, size = np.random.default_rng(1), ROW_COUNT // FILE_COUNT
    ranges = {"page": 2000, "day": 70, "user": 10**6, "type": 4, "cents": 10**5}
    for index in range(FILE_COUNT):
        frame = pl.DataFrame({name: generator.integers(n, size=size) for name, n in ranges.items()})
        frame = frame.with_columns(
            page=pl.format("/item/{}", "page"),
            day=(pl.col("day") + 20_000).cast(pl.Date).cast(pl.String),
            type=pl.when(pl.col("type") > 0).then(pl.lit("buy")).otherwise(pl.lit("view")),
        )
        write = frame.write_parquet if suffix == "parquet" else frame.write_ndjson
        write(directory / f"{index}.{suffix}")


def build_case(query, suffix):
    """Return the case that runs `query` on files that end in `suffix`."""
    launch = "streamstep --input $IN --output $OUT"
    commands = {"local": f"{launch} {JOBS[query]}"}
    commands["Hadoop"] = f"{commands['local']} --runner hadoop --map-slots 2"
    if query == "sum":
        commands["batched"] = f"{launch} {BATCHED}"
    peer = "python $ROOT/benchmarks/function_peers.py"
    return Case(
        "functions",
        f"{query}, {suffix}",
        partial(build_once, DIRECTORY / f"events-{suffix}", partial(write_events, suffix)),
        commands,
        {name: f"{peer} {function} {query} $IN $OUT" for name, function in PEERS.items()},
        min_agreement=1,
        read_result=hash_sorted_lines,
    )


CASES = [build_case(query, suffix) for query in JOBS for suffix in ("parquet", "jsonl")]
