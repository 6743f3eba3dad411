import csv
import gzip
import json
import os
import resource
import shutil
import unicodedata
from pathlib import Path
from xml.etree import ElementTree

import pytest
from pyarrow import parquet

from streamstep import Job, Refused, Step, run, word_count
from streamstep.results import open_result
from streamstep.results.emr_run import EmrRun
from support import (
    generate_text,
    launch_on_emr,
    read_files,
    read_output,
    run_streamstep,
    write_file,
)

RELEASED = Path(__file__).parent / "results-of-62a931d"


def run_command(*arguments, code=0):
    return run_streamstep(*arguments, code=code, in_process=True)


def get_error_code(*arguments):
    return run_command(*arguments, code=2).error.code


@pytest.fixture
def s3_result(s3):
    s3.put("s3://jobs/out/part-00000", b"b\t5\nd\t1\n")
    s3.put("s3://jobs/out/part-00001.gz", gzip.compress(b"a\t5\nc\t9\n"))
    s3.put("s3://jobs/out/_SUCCESS", b'{"committer": "magic"}')
    return s3


def test_top_is_exact_across_parts_with_ties_in_byte_order(s3_result):
    assert run_command("top", "s3://jobs/out/", "-n", 3).stdout == "c\t9\na\t5\nb\t5\n"
    assert json.loads(run_command("top", "s3://jobs/out", "-n", 1, "--format", "json").stdout) == {
        "total": 20,
        "distinct": 4,
        "top": [{"word": "c", "count": 9}],
    }


def test_top_ranks_large_file():
    write_file("counts.tsv", "".join(f"w{number}\t{number % 1000}\n" for number in range(200_000)))
    assert run_command("top", "counts.tsv", "-n", 2).stdout == "w100999\t999\nw101999\t999\n"


def test_top_escapes_csv_cells_and_chart_labels():
    write_file("counts.tsv", "=1+1\t4\n007\t3\n[red]\x1b[2J\t2\na,b\t1\n")
    rows = run_command("top", "counts.tsv", "--format", "csv").stdout.splitlines()
    chart = run_command("top", "counts.tsv", "--format", "chart").stdout
    assert rows == ["word,count", '"\'=1+1",4', '"\'007",3', '"[red]\\x1b[2J",2', '"a,b",1']
    assert all(part in chart for part in ("[red]\\x1b[2J", "40.0%", "█", "10 in all, 4 distinct"))


def test_top_refuses_malformed_lines():
    assert run_command("top", write_file("a", "some text\n"), code=2).error.path.endswith("/a")


def test_fetch_copies_only_parts_into_target(s3_result):
    for key in (
        "out/../part-evil",
        "out/part-x/../../evil",
        "out/sub/part-00009",
        "out2/part-00005",
    ):
        s3_result.put(f"s3://jobs/{key}", b"x")
    run_command("fetch", "s3://jobs/out", "a/b")
    assert sorted(read_files("a/b")) == ["_SUCCESS", "part-00000", "part-00001.gz"]
    assert (os.listdir(), os.listdir("a")) == (["a"], ["b"])
    assert get_error_code("fetch", "s3://jobs/out", "a/b") == "output_exists"


def test_fetch_merge_concatenates_parts(s3_result):
    run_command("fetch", "s3n://jobs/out", "all.tsv", "--merge")
    assert read_files(".") == {"all.tsv": b"b\t5\nd\t1\na\t5\nc\t9\n"}


@pytest.mark.parametrize("name", ["all.tsv.gz", "all.zst"])
def test_fetch_merge_compresses_by_suffix(s3_result, name):
    run_command("fetch", "s3://jobs/out", name, "--merge")
    assert b"b\t5" not in read_files(".")[name][:4]
    assert run_command("top", name, "-n", 1).stdout == "c\t9\n"


def test_fetch_fails_on_unfinished_or_unreadable_output(s3_result):
    s3_result.put("s3://jobs/running/part-00000", b"a\t1\n")
    assert get_error_code("fetch", "s3://jobs/running", "a") == "unfinished_result"
    s3_result.on("GetObject", lambda call: call.error("AccessDenied", 403))
    run_command("fetch", "s3://jobs/out", "a", code=1)
    assert os.listdir() == []


def count_text(name, text, *options):
    run_command("--input", write_file(f"{name}.txt", text), "--output", name, *options)
    return name


def count_records(name, records, *options):
    lines = "".join(json.dumps({"g": group, "text": text}) + "\n" for group, text in records)
    source = write_file(f"{name}.jsonl", lines)
    run_command("--input", source, "--output", name, "--field", "text", "--by", "g", *options)
    return name


def read_metadata(directory):
    return json.loads(Path(directory, "_streamstep.json").read_text())


def read_parts(directory):
    return {name: data for name, data in read_files(directory).items() if name.startswith("part-")}


@pytest.mark.parametrize("lines", ["a\t3\nb\t4\na\t3\n", "\ufeffa\t3\r\na\t3\r\n\r\nb\t4"])
def test_top_sums_repeated_key(lines):
    assert run_command("top", write_file("counts.tsv", lines)).stdout == "a\t6\nb\t4\n"


def test_top_sums_key_across_parts():
    for name, lines in {
        "part-00000": "a\t3\nb\t4\n",
        "part-00001": "a\t3\n",
        "_SUCCESS": "",
    }.items():
        write_file(f"out/{name}", lines)
    assert run_command("top", "out").stdout == "a\t6\nb\t4\n"


def test_chart_percentages_include_keys_below_min_count():
    count_text("out", "the the the a b c d e f g", "--min-count", 2)
    chart = run_command("top", "out", "--format", "chart").stdout
    assert "30.0%" in chart and "10 in all, 1 distinct with a count of at least 2" in chart


def test_chart_shrinks_bars_before_keys(monkeypatch):
    key = "united states of america and the other places too"
    write_file("counts.tsv", f"{key}\t1234\n東京\t1\n")
    for columns, expected in {70: key, 40: f"{key[:24]}…"}.items():
        monkeypatch.setenv("COLUMNS", str(columns))
        row = run_command("top", "counts.tsv", "--format", "chart").stdout.splitlines()[0]
        assert row.startswith(f"{expected}  1,234") and len(row) <= columns


def test_top_ranks_within_each_group():
    count_records("out", [("en", "a b b"), ("x\ty\\", "c"), ("en", "c b a d")], "--reducers", 3)
    as_json = json.loads(run_command("top", "out", "-n", 1, "--format", "json").stdout)

    assert run_command("top", "out", "-n", 2).stdout == "en\tb\t3\nen\ta\t2\nx\\ty\\\\\tc\t1\n"
    assert as_json["groups"] == [
        {"group": "en", "total": 7, "distinct": 4, "top": [{"word": "b", "count": 3}]},
        {"group": "x\ty\\", "total": 1, "distinct": 1, "top": [{"word": "c", "count": 1}]},
    ]
    assert "group,word,count\r\nen,b,3" in run_command("top", "out", "--format", "csv").stdout
    assert "en:\nb  3   42.9%" in run_command("top", "out", "--format", "chart").stdout


@pytest.mark.parametrize("parts", [(1, 1), (4, 2), (3, 2)])
def test_merge_equals_single_count_of_all_input(parts):
    for seed, reducers in enumerate(parts):
        count_text(f"week{seed}", generate_text(60_000, seed), "--ngram", 2, "--reducers", reducers)
    run_command("merge", "week0", "week1", "--output", "merged")
    run_command("--input", "week*.txt", "--output", "both", "--ngram", 2, "--reducers", max(parts))
    assert read_files("merged") == read_files("both")


def test_merge_to_s3_keeps_groups_and_metadata(s3):
    count_records("one", [("en", "a b"), ("de", "a")], "--reducers", 2)
    count_records("two", [("en", "a")])
    run_command("merge", "one", "two", "--output", "s3://jobs/sum")
    run_command("fetch", "s3://jobs/sum", "here")

    assert run_command("top", "here").stdout == "de\ta\t1\nen\ta\t2\nen\tb\t1\n"
    assert (read_metadata("here")["documents"], read_metadata("here")["total"]) == (3, 4)


def test_failed_merge_leaves_no_output(s3):
    count_text("one", "a b c d", "--reducers", 2)
    s3.on(
        "PutObject",
        lambda call: "_SUCCESS" in call.request.path and call.error("AccessDenied", 403),
    )
    assert (
        run_command("merge", "one", "--output", "s3://jobs/sum", code=1).error.code
        == "AccessDenied"
    )
    assert get_error_code("top", "s3://jobs/sum") == "result_not_found"

    write_file("one/part-00001", "")
    assert get_error_code("merge", "one", "--output", "sum") == "incomplete_result"
    assert sorted(os.listdir()) == ["one", "one.txt"]


@pytest.mark.parametrize("count", [count_text, count_records])
def test_commands_refuse_incomplete_result(count):
    count("one", "a b c d" if count is count_text else [("g", "a b c d")], "--reducers", 2)
    run_command("merge", "one", "--output", "out")
    write_file("out/part-00001", "")
    for arguments in (["top", "out"], ["fetch", "out", "out.parquet", "--merge"]):
        assert get_error_code(*arguments) == "incomplete_result"
    os.remove("out/part-00001")
    assert get_error_code("fetch", "out", "-") == "incomplete_result"
    assert not os.path.exists("out.parquet")


def test_merge_refuses_grouped_with_ungrouped():
    results = count_records("new", [("en", "a")]), RELEASED / "one-part"
    assert get_error_code("merge", *results, "--output", "sum") == "incompatible_results"


@pytest.mark.parametrize(
    "option", ["--ngram=2", "--case=keep", "--min-count=2", "--stopwords=stop", "--sample=1KB"]
)
def test_merge_refuses_incompatible_options(option):
    write_file("stop", "a\n")
    results = count_text("one", "a a b"), count_text("two", "a a b\n" * 1000, option)
    refusal = run_command("merge", *results, "--output", "sum", code=2).stderr
    assert option.partition("=")[0] in refusal and not os.path.exists("sum")


def test_merge_compares_stopwords_by_content():
    count_text("one", "a b c", "--stopwords", write_file("stop", "a\nb\n"))
    count_text("two", "a b c", "--stopwords", write_file("saved-on-windows", "\ufeffb\r\na"))
    count_text("three", "a b c", "--stopwords", write_file("stop", "a\n"))
    run_command("merge", "one", "two", "--output", "sum")
    assert read_output("sum") == b"c\t2\n"
    assert get_error_code("merge", "one", "three", "--output", "no") == "incompatible_results"


def test_merge_refuses_duplicate_result_and_existing_output():
    count_text("one", "a")
    assert get_error_code("merge", "one", "./one/", "--output", "sum") == "duplicate_result"
    assert get_error_code("merge", "one", "--output", "one") == "output_exists"


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ('{"format": 3}', "unsupported_metadata_format"),
        ('{"format": 1}', "corrupt_metadata"),
        ("[", "corrupt_metadata"),
    ],
)
def test_top_refuses_unreadable_metadata(content, code):
    shutil.copytree(RELEASED / "one-part", "out")
    write_file("out/_streamstep.json", content)
    assert get_error_code("top", "out") == code


def test_commands_open_results_of_62a931d():
    one, three = RELEASED / "one-part", RELEASED / "three-parts"
    merged = run_command("merge", one, three, "--output", "sum")
    run_command("fetch", three, "copy")
    run_command("fetch", three, "counts.parquet", "--merge")

    assert run_command("top", three, "-n", 3).stdout == 'be\t2\nto\t2\n"quoted"\t1\n'
    assert run_command("top", "sum", "-n", 1).stdout == "be\t4\n"
    assert "cannot be checked" in merged.stderr and "_streamstep.json" not in read_files("sum")
    assert (
        read_files("copy") == read_files(three)
        and read_parts("sum").keys() == read_parts(three).keys()
    )
    assert run_command("fetch", three, "-").stdout == read_output(three).decode()
    assert sum(parquet.read_table("counts.parquet")["count"].to_pylist()) == 10


@pytest.mark.parametrize("library", ["pandas", "polars", "duckdb"])
def test_fetched_parquet_loads_in_data_frame_libraries(library):
    module = pytest.importorskip(library)
    words = ['"a', "007", "1e5", "\\n", "null", "nan", "n/a", 'b"', "東京"]
    count_text("out", " ".join(words), "--tokens", "whitespace", "--reducers", 2)
    run_command("fetch", "out", "counts.parquet", "--merge")
    frame = module.read_parquet("counts.parquet")
    rows = (
        frame.fetchall() if library == "duckdb" else zip(frame["word"], frame["count"], strict=True)
    )
    assert sorted(rows) == [(word, 1) for word in sorted(words)]


def test_to_arrow_unescapes_groups():
    write_file("in.jsonl", json.dumps({"g": "a\tb\\t\n", "text": "x x"}))
    table = run(Job("in.jsonl", "out", word_count(field="text", by="g"))).to_arrow()
    assert table.to_pylist() == [{"group": "a\tb\\t\n", "word": "x", "count": 2}]
    assert list(map(str, table.schema.types)) == ["string", "string", "int64"]


@pytest.mark.parametrize("value", ["007", "-0", "-", "1.5", "x\ty", "1\t1", "", str(1 << 63)])
def test_fetch_parquet_falls_back_to_key_and_value(value):
    run_command("fetch", write_file("lines", f"a\t1\nb\t{value}\n"), "out.parquet", "--merge")
    table = parquet.read_table("out.parquet")
    assert table.to_pydict() == {"key": ["a", "b"], "value": ["1", value]}


def test_fetch_parquet_writes_multiple_row_groups(monkeypatch):
    monkeypatch.setattr("streamstep.writers.parquet.ROW_GROUP_BYTES", 1)
    counts = [0, -5, (1 << 63) - 1, *range(20_000)]
    words = [f"{'é' * (number % 70)}{number}"[1:] for number in range(len(counts))]
    write_file("lines", "".join(map("{}\t{}\n".format, words, counts, strict=False)))
    run_command("fetch", "lines", "out.parquet", "--merge")
    assert parquet.ParquetFile("out.parquet").num_row_groups > 2
    assert parquet.read_table("out.parquet").to_pydict() == {"word": words, "count": counts}


def test_failed_parquet_fetch_leaves_no_file():
    write_file("lines", b"a\t1\n\xff\t1\n")
    assert get_error_code("fetch", "lines", "out.parquet", "--merge") == "invalid_encoding"
    assert get_error_code("fetch", "lines", "out.parquet") == "merge_required"
    assert os.listdir() == ["lines"]


def test_plot_escapes_words_and_groups():
    words = ["$\\frac{$", "<script>&amp;", "東京", "a\x01"]
    write_file("counts.tsv", "".join(f"_$g$\t{word}\t{9 - n}\n" for n, word in enumerate(words)))
    run_command("top", "counts.tsv", "--plot", "top.svg")
    texts = [node.text for node in ElementTree.parse("top.svg").iterfind(".//{*}text")]
    assert {*words[:3], "a\\x01", "rank"} <= set(texts) and texts.count("_$g$") == 1


def test_plot_refuses_png_with_missing_glyph():
    run_command("top", write_file("counts.tsv", "a\t2\nb\t0\n"), "--plot", "top.png")
    assert Path("top.png").read_bytes().startswith(b"\x89PNG")
    write_file("counts.tsv", "\U000e0fff\t1\n")
    assert get_error_code("top", "counts.tsv", "--plot", "other.png") == "missing_font"
    assert get_error_code("top", "counts.tsv", "--plot", "top.gif") == "unsupported_output_format"


@pytest.mark.yarn
def test_merge_reads_and_writes_hdfs(yarn):
    count_text("one", "a b a c", "--reducers", 2)
    run_command("merge", "one", "--output", "hdfs:///merging/one")
    run_command("merge", "one", "hdfs:///merging/one", "--output", "twice")
    assert run_command("top", "twice").stdout == "a\t4\nb\t2\nc\t2\n"
    assert read_metadata("twice")["words"] == 8


def test_top_refuses_fetched_parquet_file():
    run_command("fetch", count_text("out", "to be"), "counts.parquet", "--merge")
    assert get_error_code("top", "counts.parquet") == "not_text"


def test_top_csv_quotes_the_separators_of_any_locale():
    write_file("counts.tsv", 'a;=1+1\t4\nb =c\t3\n"d\t2\né\t1\n')
    rows = run_command("top", "counts.tsv", "--format", "csv").stdout.splitlines()
    assert rows[1:] == ['"a;=1+1",4', '"b =c",3', '"""d",2', "é,1"]


def test_fetch_merge_writes_the_format_of_the_suffix():
    count_records("out", [("a\tb", '=1+1 -5 "x,y -5')], "--tokens", "whitespace")
    for name in ("x.csv", "x.jsonl.gz"):
        run_command("fetch", "out", name, "--merge")
    counts = [('"x,y', 1), ("-5", 2), ("=1+1", 1)]

    assert list(map(json.loads, gzip.decompress(Path("x.jsonl.gz").read_bytes()).splitlines())) == [
        {"group": "a\tb", "word": word, "count": count} for word, count in counts
    ]
    assert list(csv.reader(Path("x.csv").read_text().splitlines())) == [
        ["group", "word", "count"],
        ["a\tb", '"x,y', "1"],
        ["a\tb", "-5", "2"],
        ["a\tb", "'=1+1", "1"],
    ]
    assert get_error_code("fetch", "out", "x.xlsx", "--merge") == "unsupported_output_format"


@pytest.mark.parametrize(("name", "lines"), [("x.jsonl", '{"a": 1}\t\n'), ("x.csv", "a,1\n")])
def test_fetch_merge_copies_lines_that_have_the_format_already(name, lines):
    run_command("fetch", write_file("lines", lines), name, "--merge")
    assert Path(name).read_text() == lines


def test_fetch_fills_an_empty_directory_in_place():
    os.mkdir("copy")
    inode = os.stat("copy").st_ino
    run_command("fetch", RELEASED / "three-parts", "copy")
    assert sorted(os.listdir("copy")) == sorted(os.listdir(RELEASED / "three-parts"))
    assert os.stat("copy").st_ino == inode


def test_failed_plot_leaves_no_file_or_directory():
    write_file("counts.tsv", "a\t2\n")
    run_command("top", "counts.tsv", "--plot", "top.svg")
    previous = Path("top.svg").read_bytes()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    for target in ("top.svg", "new/top.svg"):
        run_streamstep("top", "counts.tsv", "--plot", target, code=1, preexec_fn=limit_file_size)
    assert sorted(os.listdir()) == ["counts.tsv", "top.svg"]
    assert Path("top.svg").read_bytes() == previous


def test_merge_accepts_results_of_d73c0cf_and_62a931d():
    old = Path(__file__).with_name("results-of-d73c0cf")
    run_command("merge", old, count_text("new", "be quick"), "--output", "sum")
    run_command("merge", old, RELEASED / "three-parts", "--output", "older")

    assert run_command("top", "sum", "-n", 2).stdout == "be\t3\nto\t2\n"
    assert read_metadata("sum")["unicode_version"] == f"13.0.0, {unicodedata.unidata_version}"
    assert run_command("top", "older", "-n", 1).stdout == "be\t4\n"


def test_open_result_iterates_and_ranks_by_integer(s3_result):
    count_text("out", "a " * 997 + "b " * 11475)
    count_records("grouped", [("en", "a b b"), ("de", "c")])

    assert open_result(Path("out")).top(5) == [("b", 11475), ("a", 997)]
    assert open_result("grouped").top(1) == [("de\tc", 1), ("en\tb", 2)]
    assert dict(open_result("grouped")) == {"de\tc": "1", "en\ta": "1", "en\tb": "2"}
    assert open_result("s3://jobs/out/").to_arrow()["count"].to_pylist() == [5, 1, 5, 9]
    with pytest.raises(Refused) as raised:
        open_result("missing")
    assert raised.value.code == "result_not_found"


def test_key_fields_give_tuple_keys_and_a_column_each():
    source = write_file("in", "a\tx\t1.5\na\ty\t2.5\tmore\n")
    result = run(Job(source, "out", Step("cat", "cat", key_fields=2)))
    run_command("fetch", "out", "x.parquet", "--merge", "--key-fields", 2)
    columns = {"key_1": ["a", "a"], "key_2": ["x", "y"], "value": ["1.5", "2.5\tmore"]}

    assert dict(result) == {("a", "x"): "1.5", ("a", "y"): "2.5\tmore"}
    assert list(open_result("out", key_fields=2)) == list(result)
    assert result.to_arrow().to_pydict() == parquet.read_table("x.parquet").to_pydict() == columns
    shorter = run(Job(source, "shorter", Step("cat", "cut -f2,3", key_fields=2)))
    assert dict(shorter) == {"x": "1.5", "y": "2.5"}


def test_emr_run_result_reads_its_output(aws):
    launch_on_emr("--no-wait", "--skip-checks", "--mapper", "cat")
    aws.put("s3://jobs/out/part-00000", b"a\t4\nb\t1\n")
    aws.put("s3://jobs/out/_SUCCESS", b"")
    assert EmrRun("s3://jobs/out/").wait(poll_seconds=0.05).top(1) == [("a", 4)]


def count_by_two_fields(output, *options):
    records = [("en", "a\tb", "x y x"), ("de", "c", "x"), ("en", "a\tb", "x"), ("en", "c", "y")]
    lines = (json.dumps(dict(zip(("lang", "host", "text"), r, strict=True))) for r in records)
    source = write_file("in.jsonl", "\n".join(lines))
    by = "--by", "lang", "--by", "host"
    run_command("--input", source, "--output", output, "--reducers", 2, *by, *options)
    return output


def test_commands_handle_words_by_two_fields():
    results = [count_by_two_fields(name, "--field", "text") for name in ("one", "two")]
    run_command("merge", *results, "--output", "sum")
    groups = json.loads(run_command("top", "sum", "-n", 1, "--format", "json").stdout)["groups"]

    assert [(group["lang"], group["host"], group["top"]) for group in groups] == [
        ("de", "c", [{"word": "x", "count": 2}]),
        ("en", "a\tb", [{"word": "x", "count": 6}]),
        ("en", "c", [{"word": "y", "count": 2}]),
    ]
    assert "lang,host,word,count\r\nde,c,x,2" in run_command("top", "sum", "--format", "csv").stdout
    row = {"lang": "en", "host": "a\tb", "word": "x", "count": 6}
    assert row in open_result("sum").to_arrow().to_pylist()


def test_commands_handle_record_counts():
    run_command("merge", *map(count_by_two_fields, ("one", "two")), "--output", "sum")
    run_command("fetch", "sum", "x.parquet", "--merge")
    top = json.loads(run_command("top", "sum", "-n", 1, "--format", "json").stdout)
    row = {"lang": "en", "host": "a\tb", "count": 4}

    assert top == {"total": 8, "distinct": 3, "top": [row]}
    assert row in parquet.read_table("x.parquet").to_pylist()
    assert "en, a\\tb  4   50.0%" in run_command("top", "sum", "--format", "chart").stdout
    words = count_by_two_fields("words", "--field", "text")
    assert get_error_code("merge", "one", words, "--output", "no") == "incompatible_results"
