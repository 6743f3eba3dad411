"""What --input and --input-list find."""

import gzip
import os
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from rig.hadoops import write_conf
from streamstep import word_count
from streamstep.model.errors import Refused
from streamstep.model.job import Step
from streamstep.storage import get_scheme, globs, input_lists, normalize_uri
from streamstep.storage.context import Context
from streamstep.storage.inputs import find_inputs
from streamstep.storage.local import LocalStore
from support import parse_counts, read_output, run_streamstep, write_file

COUNT_STEP = (step := word_count()).plan.planner.prepare_step(step)


def list_inputs(*named, **more):
    return find_inputs(named, Step(), Context(), **more)


def list_paths(*named, **more):
    return [os.path.relpath(file.uri) for file in list_inputs(*named, **more).files]


def run_count(*arguments, **options):
    return run_streamstep(*arguments, in_process=True, **options)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*", ["[a]", "a", "a,b", "ab"]),
        ("?", ["a"]),
        ("[a]", ["a"]),
        ("\\[a]", ["[a]"]),
        ("[^a]*", ["[a]"]),
        ("{a,ab,c}", ["a", "ab"]),
        ("{a\\,b,c}", ["a,b"]),
        ("[a-b]?", ["ab"]),
        ("_*", []),
    ],
)
def test_expand_pattern_matches_visible_files(pattern, names):
    for name in ("a", "ab", "a,b", "[a]", "_a"):
        write_file(f"in/{name}", "")

    matches = globs.expand_pattern(LocalStore(), f"{os.path.abspath('in')}/{pattern}")

    assert [os.path.basename(entry.uri) for entry in matches] == names


@pytest.mark.parametrize("directory", ["run[1]", "run{1,2}", "run?", "run\\1", "run*"])
def test_find_inputs_escapes_current_and_home_directory(directory, monkeypatch):
    write_file("run1/in/wrong.txt", "")
    write_file(f"{directory}/in/right.txt", "")
    monkeypatch.setenv("HOME", os.path.abspath(directory))
    monkeypatch.chdir(directory)

    assert list_paths("in/*.txt") == list_paths("~/in/*.txt") == ["in/right.txt"]


def test_find_inputs_rejects_only_matched_dangling_link():
    write_file("d/a.txt", "")
    os.symlink("gone", "d/x")

    assert list_paths("d/*.txt") == ["d/a.txt"]
    with pytest.raises(Refused, match="d/x is a link"):
        list_paths("d")


@pytest.mark.parametrize(
    ("uri", "store", "spelling"),
    [
        ("hdfs:/user/me/out/", "hdfs", "hdfs:///user/me/out"),
        ("file:/tmp/x", "", "/tmp/x"),
        ("file:///tmp/x", "", "/tmp/x"),
        ("S3A://b/k/", "s3", "s3://b/k"),
        ("viewfs://c/x", "hdfs", "viewfs://c/x"),
        ("gs://b/x", "hdfs", "gs://b/x"),
        ("abfs://c@account/x", "hdfs", "abfs://c@account/x"),
        ("hdfs://nn:8020/user/ann@CORP.COM/x", "hdfs", "hdfs://nn:8020/user/ann@CORP.COM/x"),
    ],
)
def test_normalize_uri_follows_hadoop(uri, store, spelling):
    assert (get_scheme(uri), normalize_uri(uri)) == (store, spelling)


@pytest.mark.parametrize("uri", ["s3://key:se/cret@bucket/x", "s3:/bucket", "https://host/x"])
def test_get_scheme_rejects_unusable_uri(uri):
    with pytest.raises(Refused) as refusal:
        get_scheme(uri)

    assert "cret" not in str(refusal.value)


def test_mapper_on_hadoop_gets_original_paths(hadoop):
    names = ["in/spam/1.txt", "in/ham/café.txt", "in/a b/50% [x],{y}.txt", "in/.old/deep/1.txt"]
    for name in names:
        write_file(name, "x\n")
    write_file("label.sh", '#!/bin/sh\ncat >/dev/null; echo "$mapreduce_map_input_file"\n')
    named = [f"--input={name}" for name in names]

    run_count("--runner=hadoop", *named, "--output=out", "--mapper=sh label.sh", "--reducer=cat")

    seen = [line.partition(os.getcwd() + "/")[2] for line in read_output().decode().split("\t\n")]
    assert sorted(filter(None, seen)) == sorted(names)


@pytest.mark.slow
def test_count_reads_and_writes_viewfs(hadoop):
    write_file("mounted/ann@CORP.COM/in/a.txt", "red fox\n")
    link = {"fs.viewfs.mounttable.c.link./user": f"file://{os.path.abspath('mounted')}"}
    write_conf(hadoop.directory / "conf", {**hadoop.settings, **link})
    home = "viewfs://c/user/ann@CORP.COM"

    run_count("--runner=hadoop", f"--input={home}/in/*.txt", f"--output={home}/out")

    assert parse_counts(read_output("mounted/ann@CORP.COM/out")) == {"fox": 1, "red": 1}


def test_inputs_rename_and_restore_unreadable_names():
    listed = list_inputs(str(write_file("in/a:b.txt", "")), str(write_file("in/a-b.txt", "")))
    (first, _), (second, _) = listed.name_local_copies()

    failure = listed.restore_original_names(f"Failed on s3://b/run/input/{first}.")

    assert first != second
    assert failure == f"Failed on {os.path.abspath('in/a:b.txt')}."
    with pytest.raises(Refused, match="a:b.txt"):
        listed.check_names_survive()


def test_input_list_takes_literal_paths():
    for name in ("data/a[1],x.txt", "data/a1", "data/sub/b.txt"):
        write_file(name, "")
    lines = f"\ufeffa[1],x.txt\r\n\r\n./sub/b.txt\r\n{os.path.abspath('data/a1')}"
    write_file("paths.gz", gzip.compress(lines.encode()))

    assert list_paths("data", input_list="paths.gz") == [
        "data/a[1],x.txt",
        "data/sub/b.txt",
        "data/a1",
    ]
    with pytest.raises(Refused, match=r"lists '.*a\[1\],x.txt', which is not a file"):
        list_paths(input_list="paths.gz")


def test_input_list_samples_object_sizes(s3, monkeypatch):
    monkeypatch.setattr(input_lists, "MAX_LOOKUPS", 2)
    s3.put("s3://jobs/crawl/0.gz", b"1234")
    s3.put("s3://jobs/crawl/5000.gz", b"123456")
    s3.put(
        "s3://jobs/paths.gz", gzip.compress(b"".join(b"crawl/%d.gz\n" % n for n in range(10_000)))
    )

    listed = list_inputs("s3://jobs/", input_list="s3://jobs/paths.gz")

    assert (len(listed.files), listed.size) == (10_000, 50_000)
    assert len(s3.calls) == 4


def test_find_inputs_refuses_failed_listing(s3):
    with pytest.raises(Refused, match="NoSuchBucket"):
        list_inputs("s3://missing/in")


def test_count_skips_nested_result():
    write_file("in/a.txt", "red fox\n")
    run_count("--input", "in", "--output", "in/out")

    done = run_count("--input", "in", "--output", "in/out2")

    assert parse_counts(read_output("in/out2")) == {"fox": 1, "red": 1}
    assert "Skipping" in done.stderr


@pytest.mark.parametrize("named", ["days/monday", "days/monday/part-*", "days"])
def test_count_refuses_result_as_input(named):
    run_count("--input", write_file("a.txt", "red fox"), "--output", "days/monday")

    done = run_count("--input", named, "--output", "out", code=2)

    assert done.error.code == "input_is_result"


def test_find_inputs_bounds_requests_for_partitions(s3):
    for day in range(12):
        s3.put(f"s3://jobs/in/day={day}/part-00000", "fox\n")

    assert len(find_inputs(["s3://jobs/in"], COUNT_STEP, Context()).files) == 12
    assert len(s3.calls) < 12


def test_count_reads_nested_output_of_other_job():
    write_file("a.txt", "red fox\n")
    run_count("--input", "a.txt", "--output", "counts")
    run_count("--input", "counts", "--output", "in/words", "--mapper", "cat", "--reducer", "NONE")

    run_count("--input", "in", "--output", "out")

    assert Path("in/words/_SUCCESS").exists()
    assert parse_counts(read_output()) == {"1": 2, "fox": 1, "red": 1}


def count_input(*arguments, code=0):
    return run_count("--output=out", "--input", *arguments, code=code)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("d/**/*.jsonl", ["d/a.jsonl", "d/x/b.jsonl", "d/x/y/c.jsonl"]),
        ("d/**/y", ["d/x/y/c.jsonl", "d/x/y/c.txt"]),
        ("d/*/**/?.txt", ["d/x/y/c.txt"]),
    ],
)
def test_recursive_wildcard_matches_any_depth(pattern, names):
    for name in ("d/a.jsonl", "d/x/b.jsonl", "d/x/y/c.jsonl", "d/x/y/c.txt", "d/.git/e.jsonl"):
        write_file(name, "")

    assert list_paths(pattern) == names


@pytest.mark.parametrize("named", ["in", "in/*", "in.zip"])
def test_count_skips_only_markers_and_metadata(named):
    for name in ("_index.md", "_posts/a.md", "__init__.py"):
        write_file(f"in/{name}", "fox")
    for name in ("_SUCCESS", ".git/config", "_temporary/0/part-00000"):
        write_file(f"in/{name}", "hen")
    shutil.make_archive("in", "zip", "in")

    done = count_input(named)

    assert parse_counts(read_output()) == {"fox": 3}
    assert named == "in.zip" or (".git" in done.stderr and "_temporary" in done.stderr)


@pytest.mark.parametrize("named", ["t", "t/**/*.parquet", "t/*/*.parquet", "t/{data,day=1}"])
@pytest.mark.parametrize(
    ("log", "data"),
    [("_delta_log/0.json", "day=1"), (".hoodie/x", "day=1"), ("metadata/v1.metadata.json", "data")],
)
def test_count_refuses_table_with_transaction_log(log, data, named):
    write_file(f"t/{log}", "{}")
    write_file(f"t/{data}/a.parquet", "")

    assert count_input(named, "--field=text", code=2).error.code == "unsupported_table"


def test_count_reads_shards_of_hugging_face_directory():
    for name in ("dataset_dict.json", "train/dataset_info.json", "train/state.json", "README.md"):
        write_file(f"in/{name}", '{"text": "hen"}')
    table = pa.table({"text": ["fox"]})
    for name in ("data-00000-of-00001", "cache-0123456789abcdef"):
        with pa.ipc.new_stream(f"in/train/{name}.arrow", table.schema) as writer:
            writer.write(table)

    count_input("in", "--field=text")

    assert parse_counts(read_output()) == {"fox": 1}


def test_field_mapper_reads_subdirectories():
    write_file("in/day=1/a.jsonl", '{"amount": 5}')

    count_input("in", "--field=amount", "--mapper=cat", "--reducer=NONE")

    assert read_output().split() == [b"5"]
