"""The peers of function jobs: python function_peers.py PEER QUERY INPUT_DIRECTORY OUTPUT"""

import operator
import os
import sys
from pathlib import Path

lazy import duckdb
lazy import polars as pl
lazy from pyspark.sql import SparkSession

lazy from jobs import events

PURCHASES = "FROM events WHERE type = 'buy'"
SQL = {
    "sum": f"SELECT page, day, sum(cents) AS n {PURCHASES} GROUP BY page, day",
    "median": f"SELECT page, day, {{median}} AS n {PURCHASES} GROUP BY page, day",
    "transform": f"SELECT upper(page) AS page, {{user}}, {{tax}} AS tax {PURCHASES}",
}


def read_with_spark(source):
    """Return the events as a Spark DataFrame, with the schema named so that none is inferred."""
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYTHONPATH": str(Path(__file__).parent)}
    settings = {"spark.ui.enabled": "false", "spark.driver.memory": "4g"}
    settings["spark.sql.shuffle.partitions"] = str(os.process_cpu_count())
    session = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    reader = session.read.schema("page string, day string, user long, type string, cents long")
    return reader.parquet(source) if "parquet" in source else reader.json(source)


def run_spark_rdd(query, source, output):
    """Run streamstep's own functions on an RDD."""
    rows = read_with_spark(source).rdd
    if query == "transform":
        results = rows.flatMap(events.transform_purchase).map(dict.values)
    else:
        pairs = rows.flatMap(events.map_purchase)
        if query == "sum":
            pairs = pairs.reduceByKey(operator.add)
        else:
            pairs = pairs.groupByKey().flatMap(lambda group: events.reduce_median(*group))
        results = pairs.map(lambda pair: (*pair[0], pair[1]))
    results.map(lambda row: "\t".join(map(str, row))).saveAsTextFile(output)


def run_spark_sql(query, source, output):
    """Run the same query in Spark SQL."""
    frame = read_with_spark(source)
    frame.createOrReplaceTempView("events")
    median = "cast(percentile_disc(0.5) WITHIN GROUP (ORDER BY cents) AS long)"
    sql = SQL[query].format(median=median, user="`user`", tax="cents div 5")
    frame.sparkSession.sql(sql).write.csv(output, sep="\t")


def run_duckdb(query, source, output):
    """Run the same query in DuckDB."""
    reader = f"read_parquet('{source}/*')" if "parquet" in source else f"read_json('{source}/*')"
    sql = SQL[query].format(median="quantile_disc(cents, 0.5)", user='"user"', tax="cents // 5")
    duckdb.sql(f"COPY ({sql.replace('events', reader)}) TO '{output}' (DELIMITER '\t', HEADER 0)")


def run_polars(query, source, output):
    """Run the same query in Polars."""
    scan = pl.scan_parquet if "parquet" in source else pl.scan_ndjson
    frame, cents = scan(f"{source}/*").filter(type="buy"), pl.col("cents")
    if query == "transform":
        frame = frame.select(pl.col("page").str.to_uppercase(), "user", cents // 5)
    else:
        total = cents.sum() if query == "sum" else cents.quantile(0.5, "lower").cast(pl.Int64)
        frame = frame.group_by("page", "day").agg(total)
    frame.sink_csv(output, separator="\t", include_header=False)


if __name__ == "__main__":
    globals()[f"run_{sys.argv[1]}"](*sys.argv[2:])
