"""Each peer's exact query. Run as: python peers.py ENGINE RULE INPUT OUTPUT THREADS QUERY

RULE says what a word is. QUERY is `words`, `unsorted`, `3-grams`, `5-grams`, `documents`,
`groups`, `phrases` (of two or three words, in the file $PHRASES) or,
of finished counts, `top`, `merge` or `parquet`.
"""

import os
import sys
from collections import Counter
from glob import glob
from pathlib import Path
lazy from multiprocessing import Pool

lazy import chdb
lazy import duckdb
lazy import polars as pl
lazy from fastwarc.warc import ArchiveIterator, WarcRecordType
lazy from pyspark.sql import SparkSession
lazy from pyspark.sql import functions as f

LETTERS = r"[\p{L}\p{N}\p{M}]"
UNICODE = rf"{LETTERS}+(?:'{LETTERS}+)*"
# The same, with each Han or Hiragana letter as a word by itself.
NON_CJK_LETTER = r"(?:[^\P{L}\p{Han}\p{Hiragana}]|[\p{N}\p{M}])"
CJK = rf"[\p{{Han}}\p{{Hiragana}}]|{NON_CJK_LETTER}+(?:'{NON_CJK_LETTER}+)*"
PATTERNS = {"unicode": UNICODE, "cjk": CJK, "whitespace": r"\S+"}
ASCII_FOLD = bytes(b if b > 127 or chr(b).isalnum() else 32 for b in range(256)).lower()


def get_format(source):
    """Return the suffix of the first file that the pattern `source` matches."""
    return Path(glob(source)[0]).name.removesuffix(".gz").rpartition(".")[2]


def get_ngram_size(query):
    """Return N for the query `N-grams`, and otherwise 1."""
    return int(query[0]) if query.endswith("-grams") else 1


def run_clickhouse(rule, source, target, threads, query):
    """Run `query` in ClickHouse."""

    pattern = PATTERNS.get(rule, "").replace("\\", "\\\\").replace("'", "\\'")
    words = {
        "tokens": "tokens(lower(text))",
        "asciiCJK": "tokens(lower(text), 'asciiCJK')",
        "whitespace": "splitByWhitespace(lowerUTF8(text))",
    }.get(rule, f"extractAll(lowerUTF8(text), '{pattern}')")
    columns = "'id Int64, site String, text String'"
    rows = {
        "jsonl": f"file('{source}', JSONEachRow, {columns})",
        "csv": f"file('{source}', CSVWithNames, {columns})",
        "parquet": f"file('{source}', Parquet)",
    }.get(get_format(source), f"file('{source}', LineAsString, 'text String')")

    def build_ngrams(size):
        return f"select arrayJoin(arrayShingles(w, {size})) as run from " + (
            f"(select {words} as w from {rows}) where length(w) >= {size}"
        )

    keys, sql = "word", f"select arrayJoin({words}) as word from {rows}"
    if get_ngram_size(query) > 1:
        runs = build_ngrams(get_ngram_size(query))
        sql = f"select arrayStringConcat(run, ' ') as word from ({runs})"
    if query == "documents":
        sql = f"select arrayJoin(arrayDistinct({words})) as word from {rows}"
    if query == "groups":
        keys, sql = "site, word", f"select site, arrayJoin({words}) as word from {rows}"
    if query == "phrases":
        runs = "arrayConcat(arrayShingles(w, 2), arrayShingles(w, 3))"
        sql = (
            f"select arrayStringConcat(arrayJoin({runs}), ' ') as word "
            f"from (select {words} as w from {rows}) where length(w) >= 3 "
            f"and word in (select * from file('{os.environ['PHRASES']}', LineAsString))"
        )
    sql = f"select {keys}, count() from ({sql}) group by {keys}"
    sql += "" if query == "unsorted" else f" order by {keys}"
    parts = f"{source}/part-*" if query == "merge" else source
    counts = f"file('{parts}', TSVRaw, 'word String, count Int64')"
    sql = {
        "top": f"select * from {counts} order by count desc, word limit 20",
        "merge": f"select word, sum(count) from {counts} group by word order by word",
        "parquet": f"select * from {counts}",
    }.get(query, sql)
    output = f"'{target}.parquet'" if query == "parquet" else f"'{target}' format TSVRaw"
    chdb.query(f"{sql} into outfile {output} settings max_threads={threads}")


def run_duckdb(rule, source, target, threads, query):
    """Run `query` in DuckDB."""

    def build_line_scan(path):
        return (
            f"read_csv('{path}', columns={{'text': 'varchar'}}, delim='\1', quote='', escape='', "
            "header=false, auto_detect=false, strict_mode=false, max_line_size=16000000)"
        )

    def build_ngrams(size):
        run = " || ' ' || ".join(f"w[i + {offset}]" for offset in range(size))
        return f"[{run} for i in range(1, len(w) - {size - 2})]"

    rows = {
        "jsonl": f"read_ndjson('{source}', columns={{'site': 'varchar', 'text': 'varchar'}})",
        "csv": f"read_csv('{source}', header=true, delim=',', quote='\"', escape='\"')",
        "parquet": f"read_parquet('{source}')",
    }.get(get_format(source), build_line_scan(source))
    pattern = PATTERNS[rule].replace("'", "''")
    keys, site = ("site, word", "site, ") if query == "groups" else ("word", "")
    rows = f"(select {site}regexp_extract_all(lower(text), '{pattern}') as w from {rows})"
    words, condition = "w", ""
    if get_ngram_size(query) > 1:
        words = build_ngrams(get_ngram_size(query))
    if query == "documents":
        words = "list_distinct(w)"
    if query == "phrases":
        words = f"{build_ngrams(2)} || {build_ngrams(3)}"
        condition = f"where word in (select text from {build_line_scan(os.environ['PHRASES'])})"
    sql = f"select {keys}, count(*) from (select {site}unnest({words}) as word from {rows})"
    duckdb.sql(f"set threads={threads}")
    duckdb.sql(
        f"copy ({sql} {condition} group by {keys} order by {keys}) to '{target}' "
        "(delim '\t', quote '', header false)"
    )


def run_polars(rule, source, target, threads, query):
    """Run `query` in Polars."""
    os.environ["POLARS_MAX_THREADS"] = threads

    rows = {
        "jsonl": lambda: pl.scan_ndjson(source, schema={"site": pl.String, "text": pl.String}),
        "csv": lambda: pl.scan_csv(source),
        "parquet": lambda: pl.scan_parquet(source),
    }.get(get_format(source), lambda: pl.scan_lines(source, name="text"))()
    words = pl.col("text").str.to_lowercase().str.extract_all(PATTERNS[rule])
    if (size := get_ngram_size(query)) > 1:
        run = [pl.element().shift(-offset) for offset in range(size)]
        words = words.list.eval(pl.concat_str(run, separator=" "))
    if query == "documents":
        words = words.list.unique()
    if query == "phrases":
        phrases = [f" {line} " for line in Path(os.environ["PHRASES"]).read_text().splitlines()]
        words = (" " + words.list.join(" ") + " ").str.extract_many(phrases, overlapping=True)
    keys = ["site", "word"] if query == "groups" else ["word"]
    counts = rows.select(*keys[:-1], word=words).explode("word").drop_nulls().group_by(keys).len()
    if query == "phrases":
        counts = counts.with_columns(pl.col("word").str.strip_chars())
    counts.sort(keys).sink_csv(target, separator="\t", include_header=False, quote_style="never")


def run_spark(rule, source, target, threads, query):
    """Run `query` in Spark SQL, in local mode."""
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"

    settings = {"ui.enabled": "false", "driver.memory": "12g", "sql.shuffle.partitions": "8"}
    builder = SparkSession.builder.master(f"local[{threads}]")
    session = builder.config(map={f"spark.{n}": v for n, v in settings.items()}).getOrCreate()
    words = f.regexp_extract_all(f.lower("value"), f.lit(PATTERNS[rule]), 0)
    rows, size = session.read.text(source).select(words.alias("w")), get_ngram_size(query)
    runs = f"transform(sequence(1, size(w) - {size - 1}), i -> concat_ws(' ', slice(w, i, {size})))"
    found = rows.where(f.size("w") >= size).select(f.explode(f.expr(runs if size > 1 else "w")))
    # Each part is sorted by itself, as Hadoop's are.
    counts = found.groupBy("col").count().sortWithinPartitions("col")
    counts.select(f.concat_ws("\t", "col", "count")).write.text(target)


def _count_wet_words(path):

    counts = Counter()
    with open(path, "rb") as file:
        for record in ArchiveIterator(file, WarcRecordType.conversion, parse_http=False):
            counts.update(record.reader.read().translate(ASCII_FOLD).split())
    return counts


def run_fastwarc(rule, source, target, threads, query):
    """Count the ASCII words of WET files with FastWARC and a process pool."""

    total = Counter()
    with Pool(int(threads)) as pool:
        for counts in pool.imap_unordered(_count_wet_words, glob(source)):
            total.update(counts)
    Path(target).write_bytes(b"".join(b"%b\t%d\n" % pair for pair in sorted(total.items())))


if __name__ == "__main__":
    engine, *arguments = sys.argv[1:]
    globals()[f"run_{engine}"](*arguments)
