"""The cases of the count, of commands, of mrjob and of the Python API."""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

lazy import boto3
lazy from moto.server import ThreadedMotoServer

import corpora
import published
from comparison import Case, hash_sorted_lines

ENGINES = {"clickhouse": "ClickHouse", "polars": "Polars", "duckdb": "DuckDB"}
LOCAL = 'streamstep --input "$IN" --output $OUT'
PIPE = "$ROOT/mapper.py < $IN | LC_ALL=C sort | $ROOT/reducer.py > $OUT"
RUN = "python -c \"import streamstep as s; s.run(s.Job('$IN', '$OUT'))\""
ON_HADOOP = f"{LOCAL} --runner hadoop --map-slots 2"
STREAMING = "hadoop jar $HADOOP_HOME/share/hadoop/tools/lib/hadoop-streaming-*.jar"
TWO_MAPS = "-D mapreduce.local.map.tasks.maximum=2"
JAVA = (
    "hadoop jar $HADOOP_HOME/share/hadoop/tools/lib/hadoop-mapreduce-examples-*.jar wordcount "
    f"{TWO_MAPS} $IN $OUT"
)
# The text of each size: `prose` would have to be repeated 27 times to fill a gigabyte.
SIZES = {"1KB": "prose", "10MB": "prose", "100MB": "prose", "1GB": "code"}
TEXTS = ("prose", "code", "logs", "russian", "hindi", "chinese", "japanese")
QUERIES = (
    ("documents", "documents", "--count documents"),
    ("20 groups", "groups", "--by site"),
    ("10,000 phrases", "phrases", "--phrases $PHRASES"),
)
MAPPER, REDUCER = "$JOBS/print_per_word.py", "$JOBS/sum_adjacent.py"


def format_peer_command(engine: str, rule: str, query: str = "words", threads: int = 2) -> str:
    """Return the command that runs `query` in `engine`, with the tokenizer `rule`."""
    return f'python $ROOT/benchmarks/peers.py {engine} {rule} "$GLOB" $OUT {threads} {query}'


def format_engine_commands(rule: str, query: str = "words") -> dict[str, str]:
    """Return the command of each of ENGINES."""
    return {name: format_peer_command(engine, rule, query) for engine, name in ENGINES.items()}


def format_python_command(name: str) -> str:
    """Return the command that times the implementation `name` of in_python.py."""
    return f"python $ROOT/benchmarks/in_python.py {name} $IN $OUT"


def create_text_source(name: str, size: str) -> Callable[[], Path]:
    """Return a function that builds `size` of the corpus `name`."""
    return partial(corpora.build_text, name, size)


def build_words_case(group: str, name: str, size: str) -> Case:
    """Return the case that counts the words of `size` of the corpus `name`."""
    rule = "cjk" if name in ("chinese", "japanese") else "unicode"
    peers = format_engine_commands(rule)
    if name in ("prose", "chinese"):  # asciiCJK splits other scripts into single letters.
        peers["ClickHouse asciiCJK"] = format_peer_command("clickhouse", "asciiCJK")
    commands = {"local": LOCAL, "pipe": PIPE}
    if group == "held-out":
        peers["ClickHouse tokens()"] = format_peer_command("clickhouse", "tokens")
    if group in ("sizes", "held-out"):
        commands["run()"] = RUN
    if size in ("1KB", "10MB"):
        peers["Counter(re.findall)"] = "python $JOBS/count_in_a_dict.py < $IN > $OUT"
    return Case(group, f"{name}, {size}", create_text_source(name, size), commands, peers)


def build_whitespace_case(name: str, size: str) -> Case:
    """Return the case that counts whitespace-separated tokens."""
    commands = {"local": f"{LOCAL} --tokens whitespace"}
    return Case(
        "whitespace",
        f"{name}, {size}",
        create_text_source(name, size),
        commands,
        format_engine_commands("whitespace"),
    )


def build_records_case(
    group: str, name: str, suffix: str, query: str, options: str, corpus: str = "mixed"
) -> Case:
    """Return a case on files with `suffix`. ClickHouse also runs with its ASCII-only tokenizer."""
    peers = format_engine_commands("unicode", query)
    peers["ClickHouse tokens()"] = format_peer_command("clickhouse", "tokens", query)
    if "wet" in suffix:
        peers = {"FastWARC and Counter": format_peer_command("fastwarc", "tokens")}
    source = partial(published.build_shards, corpus, "1GB", suffix)
    return Case(group, f"{name}, 1GB", source, {"local": f"{LOCAL} {options}"}, peers)


def build_held_out_case(name: str, query: str, options: str) -> Case:
    """Return a case on the held-out corpus as JSON Lines, which every interface reads."""
    options = f"--field text {options}"
    reducer = "$ROOT/reducer.py" + " --grouped" * (query == "groups")
    case = build_records_case(
        "held-out", f"{name}, JSON Lines", "jsonl", query, options, "held-out"
    )
    case.commands["Hadoop"] = f"{ON_HADOOP} {options}"
    case.commands["pipe"] = f"cat $GLOB | $ROOT/mapper.py {options} | {reducer} > $OUT"
    return case


def build_cluster_case(name: str, size: str, options: str, peers: dict[str, str]) -> Case:
    """Return a case that runs on Hadoop and on the local runner."""
    commands = {"Hadoop": f"{ON_HADOOP} {options}", "local": f"{LOCAL} {options}"}
    source = create_text_source("prose" if size == "1KB" else "mixed", size)
    # Java's rule is whitespace, whatever ours is in that row.
    return Case(
        "cluster", f"{name}, {size}", source, commands, peers, 0.3 if size == "1KB" else 0.8
    )


def build_many_keys_case(name: str, options: str, rule: str, query: str) -> Case:
    """Return a case whose output has many distinct keys."""
    peers = {"ClickHouse": format_peer_command("clickhouse", rule, query)}
    commands = {"local": f"{LOCAL} {options}"}
    return Case(
        "many keys", f"{name}, 1GB", create_text_source("mixed", "1GB"), commands, peers, 0.7
    )


def build_mrjob_case(name: str, script: str) -> Case:
    """Return the case that runs `script` with our runner and with mrjob's own."""
    arguments = f"{script} -q --no-conf $IN"
    peers = {f"mrjob -r {r}": f"python {arguments} -r {r} > $OUT" for r in ("local", "inline")}
    commands = {"streamstep mrjob": f"streamstep mrjob {arguments} -r local > $OUT"}
    return Case("mrjob", f"{name}, 50MB", create_text_source("prose", "50MB"), commands, peers, 1)


def build_word_counter_case(name: str, size: str) -> Case:
    """Return the case that times WordCounter inside a Python program."""
    commands = {
        "whole": format_python_command("WordCounter"),
        "by line": format_python_command("WordCounter-lines"),
    }
    peers = {"Polars": format_python_command("Polars")}
    if size != "1GB":  # At 100 MB it is already five times slower than Polars.
        peers["Counter(re.findall)"] = format_python_command("findall")
    return Case("WordCounter", f"{name}, {size}", create_text_source(name, size), commands, peers)


def build_top_case(size: str) -> Case:
    """Return the case that ranks a result of `size`."""
    peers = {
        "ClickHouse": format_peer_command("clickhouse", "none", "top"),
        "sort and head": "head -20 <(LC_ALL=C sort -t $'\\t' -k2,2nr -k1,1 $IN/part-*) > $OUT",
    }
    commands = {"top": "streamstep top $IN > $OUT"}
    return Case("top", f"counts, {size}", partial(corpora.build_counts, size), commands, peers, 1)


@cache
def get_moto_bucket():
    """Start a moto server on loopback once, and return a bucket on it."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    os.environ["AWS_ENDPOINT_URL"] = "http://{}:{}".format(*server.get_host_and_port())
    return boto3.resource("s3").create_bucket(Bucket="bench")


def build_fetch_case(size: str) -> Case:
    """Return the case that downloads a result of `size` from the moto server."""

    def upload_counts() -> Path:
        for path in corpora.build_counts(size).iterdir():
            get_moto_bucket().upload_file(str(path), f"{size}/{path.name}")
        return corpora.build_counts(size)

    commands = {"fetch": f"streamstep fetch s3://bench/{size} $OUT"}
    peers = {"aws s3 cp": f"aws s3 cp --quiet --recursive s3://bench/{size} $OUT"}
    return Case("fetch", f"counts, {size}", upload_counts, commands, peers, 1, hash_sorted_lines)


GIGABYTE = create_text_source("mixed", "1GB")
CASES = [
    Case(
        "headline",
        "mapper on one core, 1GB",
        GIGABYTE,
        {"mapper.py": "taskset -c 0 $ROOT/mapper.py < $IN > $OUT"},
        {
            "ClickHouse tokens()": "taskset -c 0 "
            + format_peer_command("clickhouse", "tokens", "unsorted", 1)
        },
    ),
    Case(
        "headline",
        "sorted counts on two cores, 1GB",
        GIGABYTE,
        {"local": LOCAL},
        {"ClickHouse tokens()": format_peer_command("clickhouse", "tokens")},
    ),
    build_words_case("headline", "mixed", "1GB"),
    Case("scale", "mixed, 10GB", create_text_source("mixed", "10GB"), {"local": LOCAL}),
    *(build_words_case("sizes", name, size) for size, name in SIZES.items()),
    *(build_words_case("texts", name, "50MB") for name in TEXTS),
    *(build_whitespace_case(name, "50MB") for name in ("prose", "logs", "chinese")),
    build_many_keys_case("whitespace", "--tokens whitespace", "whitespace", "words"),
    build_many_keys_case("trigrams", "--ngram 3", "tokens", "3-grams"),
    build_many_keys_case("5-grams", "--ngram 5", "tokens", "5-grams"),
    build_cluster_case(
        "start-up",
        "1KB",
        "",
        {"Spark": format_peer_command("spark", "unicode"), "Java WordCount": JAVA},
    ),
    build_cluster_case("words", "100MB", "", {"Spark": format_peer_command("spark", "unicode")}),
    build_cluster_case("words", "1GB", "", {"Spark": format_peer_command("spark", "unicode")}),
    build_cluster_case(
        "whitespace", "1GB", "--tokens whitespace --case keep", {"Java WordCount": JAVA}
    ),
    build_cluster_case(
        "trigrams",
        "1GB",
        "--ngram 3",
        {"Spark": format_peer_command("spark", "unicode", "3-grams")},
    ),
    Case(
        "formats",
        "10,000 small files, 100MB",
        partial(published.build_small_files, "code", "100MB"),
        {"local": LOCAL},
        format_engine_commands("unicode"),
    ),
    build_records_case("formats", "gzip", "txt.gz", "words", ""),
    build_records_case("formats", "Parquet", "parquet", "words", "--field text"),
    build_records_case("formats", "JSON Lines", "jsonl", "words", "--field text"),
    build_records_case("formats", "CSV", "csv", "words", "--field text"),
    build_records_case("formats", "WET", "warc.wet.gz", "words", ""),
    *(
        build_records_case("queries", name, "parquet", query, f"--field text {options}")
        for name, query, options in QUERIES
    ),
    *(build_words_case("held-out", "held-out", size) for size in ("10MB", "1GB")),
    build_records_case(
        "held-out", "words, JSON Lines", "jsonl", "words", "--field text", "held-out"
    ),
    *(build_held_out_case(*query) for query in QUERIES),
    Case(
        "results",
        "merge, trigrams of 2GB",
        corpora.build_two_counts,
        {"merge": "streamstep merge $GLOB --output $OUT"},
        {"ClickHouse": format_peer_command("clickhouse", "none", "merge")},
        1,
    ),
    Case(
        "results",
        "to Parquet, 1GB",
        partial(corpora.build_counts, "1GB"),
        {"fetch": "streamstep fetch $IN $OUT.parquet --merge"},
        {"ClickHouse": format_peer_command("clickhouse", "none", "parquet")},
        1,
    ),
    build_mrjob_case("mr_word_freq_count", "-m mrjob.examples.mr_word_freq_count"),
    build_mrjob_case("no combiner", "$JOBS/mr_no_combiner.py"),
    *map(build_top_case, SIZES),
    *map(build_fetch_case, SIZES),
    Case(
        "own jobs",
        "print per word, 50MB",
        create_text_source("prose", "50MB"),
        {"local": f"{LOCAL} --mapper {MAPPER} --reducer {REDUCER} --reducers 2"},
        {
            "shell pipe": f"{MAPPER} < $IN | LC_ALL=C sort | {REDUCER} > $OUT",
            "mrjob -r local": "python $JOBS/mr_commands.py -q --no-conf -r local $IN > $OUT",
            "madoop": f"madoop -input $IN -output $OUT -mapper {MAPPER} -reducer {REDUCER}",
            "Hadoop": f"{STREAMING} {TWO_MAPS} -D mapreduce.local.reduce.tasks.maximum=2 "
            f"-input $IN -output $OUT -mapper {MAPPER} -reducer {REDUCER} -numReduceTasks 2",
        },
        0.999,
    ),
    Case(
        "own jobs",
        "cat and cat, 1GB",
        GIGABYTE,
        {"local": f"{LOCAL} --mapper cat --reducer cat"},
        {"Hadoop": f"{STREAMING} {TWO_MAPS} -input $IN -output $OUT -mapper cat -reducer cat"},
        read_result=hash_sorted_lines,
    ),
    *(build_word_counter_case(name, size) for size, name in SIZES.items()),
    *(
        Case(
            "map_reduce",
            name,
            create_text_source("prose", "1KB"),
            {"map_reduce": format_python_command(f"map_reduce-{kind}")},
            {"Pool.map": format_python_command(f"Pool.map-{kind}")},
            1,
        )
        for kind, name in (
            ("slices", "slices of a 1GB array"),
            ("uneven", "11.2 s of uneven tasks"),
        )
    ),
]
