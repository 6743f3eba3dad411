"""Each peer's query. Run as: python select_peers.py ENGINE QUERY SUFFIX IN OUT QUESTIONS

QUERY is `where`, `unique` or `decontamination`. Every peer has two cores, and compresses Parquet
with zstd, as streamstep does. The ids ascend in input order.
"""

import os
import sys
from functools import partial

THREAD_COUNT, NGRAM = 2, 13
UNICODE = r"[\p{L}\p{N}\p{M}]+(?:'[\p{L}\p{N}\p{M}]+)*"  # as in peers.py, which needs Python 3.15
os.environ["POLARS_MAX_THREADS"] = str(THREAD_COUNT)


def run_duckdb(query, suffix, source, target, questions):
    """Run `query` in DuckDB."""
    import duckdb  # This module also runs on datatrove's Python 3.14, which has no `lazy import`.

    def build_ngrams(column, table):
        words = f"regexp_extract_all(lower({column}), '{UNICODE.replace("'", "''")}')"
        hashes = f"select id, hash(unnest({words})) as h from {table}"
        run = ", ".join(f"lead(h, {offset}) over ()" for offset in range(NGRAM))
        is_inside = f"lead(id, {NGRAM - 1}) over () = id"
        return f"(select id, hash({run}) as ngram from ({hashes}) qualify {is_inside})"

    rows = f"'{source}/*.{suffix}'"
    condition = {
        "where": "language = 'en' and score > 0.3",
        "unique": f"id in (select min(id) from {rows} group by text)",
        "decontamination": f"id not in (select id from {build_ngrams('text', rows)} "
        f"where ngram in (select ngram from {build_ngrams('question', f"'{questions}'")}))",
    }[query]
    options = "format parquet, compression zstd" if suffix == "parquet" else "format json"
    duckdb.sql(f"set threads={THREAD_COUNT}")
    duckdb.sql(f"copy (select * from {rows} where {condition}) to '{target}' ({options})")


def run_polars(query, suffix, source, target, questions):
    """Run `query` in Polars."""
    import polars as pl

    def build_ngrams(column, table):
        words = pl.col(column).str.to_lowercase().str.extract_all(UNICODE)
        hashes = table.select("id", h=words).explode("h").with_columns(pl.col("h").hash())
        run = pl.struct(pl.col("h").shift(-offset).alias(str(offset)) for offset in range(NGRAM))
        is_inside = pl.col("id").shift(1 - NGRAM) == pl.col("id")
        return hashes.select("id", is_inside=is_inside, ngram=run.hash()).filter("is_inside")

    rows = (pl.scan_parquet if suffix == "parquet" else pl.scan_ndjson)(f"{source}/*.{suffix}")
    if query == "where":
        rows = rows.filter(pl.col("language") == "en", pl.col("score") > 0.3)
    elif query == "unique":
        rows = rows.unique("text", keep="first")
    else:
        forbidden = build_ngrams("question", pl.scan_ndjson(questions))
        matches = build_ngrams("text", rows).join(forbidden, on="ngram", how="semi")
        rows = rows.join(matches.select("id").unique(), on="id", how="anti")
    (rows.sink_parquet if suffix == "parquet" else rows.sink_ndjson)(target)


def encode_text(document) -> bytes:
    """Return the text of a datatrove Document. datatrove reads the return annotation."""
    return document.text.encode()


def is_selected(document):
    """Return whether a datatrove Document satisfies the condition of the query `where`."""
    return document.metadata["language"] == "en" and document.metadata["score"] > 0.3


def run_datatrove(query, suffix, source, target, questions):
    """Run `query` in datatrove. Its deduplication is a pipeline of three stages."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline import filters, readers, writers
    from datatrove.pipeline.dedup import exact_dedup

    def run_stage(*pipeline):
        LocalPipelineExecutor(list(pipeline), THREAD_COUNT, start_method="fork").run()

    reader, writer = readers.JsonlReader, partial(writers.JsonlWriter, compression=None)
    if suffix == "parquet":
        reader = readers.ParquetReader
        writer = partial(writers.ParquetWriter, compression="zstd", max_file_size=-1)
    reader = partial(reader, id_key="url")  # Its writer would drop the id 0, which is falsy.
    selection = filters.LambdaFilter(is_selected)
    if query == "unique":
        config = exact_dedup.ExactDedupConfig(encode_text)
        run_stage(reader(source), exact_dedup.ExactDedupSignature("hashes", config, THREAD_COUNT))
        run_stage(exact_dedup.ExactFindDedups("hashes", "duplicates", config))
        selection = exact_dedup.ExactDedupFilter("duplicates", config)
    run_stage(reader(source), selection, writer(target, "part-${rank}"))


if __name__ == "__main__":
    engine, *arguments = sys.argv[1:]
    globals()[f"run_{engine}"](*arguments)
