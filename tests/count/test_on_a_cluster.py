"""The count's tasks under real Hadoop, and on the EMR rig."""

import bz2
import csv
import gzip
import io
import json
import os
import zipfile

import pytest

from rig.hadoops import write_conf
from support import (
    generate_text,
    launch_on_emr,
    parse_counts,
    read_files,
    read_output,
    run_streamstep,
    write_file,
)

ON_HADOOP = ["--runner", "hadoop", "--input", "in", "--output", "out"]
TEXTS = [text for text in generate_text(300_000).split("\n\n") if text]


def get_counters(*arguments, **options):
    return json.loads(run_streamstep(*arguments, "--json", **options).stdout)["counters"]


def build_files_in_every_format():
    import pyarrow.parquet

    records = [{"site": f"s{number % 3}", "text": text} for number, text in enumerate(TEXTS)]
    lines = "".join(json.dumps(record) + "\n" for record in records).encode()
    table, parquet, archive = io.StringIO(), io.BytesIO(), io.BytesIO()
    csv.writer(table).writerows([("site", "text"), *(record.values() for record in records)])
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), parquet, row_group_size=50)
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.writestr("inside.jsonl", lines)
    return {
        "a.jsonl": lines,
        "part-0": gzip.compress(lines),
        "b.json.bz2": bz2.compress(lines),
        "c.csv": table.getvalue().encode(),
        "d.parquet": parquet.getvalue(),
        "e.zip": archive.getvalue(),
    }


def test_parts_and_counters_equal_the_local_ones(hadoop):
    write_file("in/a.txt", generate_text(9_000_000))
    write_file("in/b.gz", gzip.compress(b"one two three four"))
    job = ["--ngram", 2, "--reducers", 3, "--min-count", 2, "-D", "mapred.map.tasks=4"]
    actual = get_counters(*ON_HADOOP, *job)
    expected = get_counters("--input", "in", "--output", "local", *job)

    assert read_files("out") == read_files("local")
    assert actual["streamstep"] == expected["streamstep"]
    records, local_records = (counters["Map-Reduce Framework"] for counters in (actual, expected))
    assert records["Reduce output records"] == read_output().count(b"\n")
    assert records["Reduce input records"] == records["Map output records"] > 1000
    assert records["Map input records"] == local_records["Map input records"] == 2


def test_every_format_in_one_job_gives_the_local_result(hadoop):
    files = build_files_in_every_format()
    for name, data in files.items():
        write_file(f"in/{name}", data)
    job = ["--field", "text", "--by", "site", "--count", "documents", "--reducers", 2]
    run_streamstep(*ON_HADOOP, *job)
    run_streamstep("--input", "in", "--output", "local", *job, in_process=True)
    run_streamstep("--input", "in/a.jsonl", "--output", "one", *job, in_process=True)

    assert read_files("out") == read_files("local")
    assert parse_counts(read_output()) == {
        k: len(files) * n for k, n in parse_counts(read_output("one")).items()
    }


def test_missing_field_in_later_step_leaves_no_output(real_emr):
    real_emr.put("s3://jobs/in/a.txt", b'{"body": "x"}\n')
    write_file("job.toml", "[[step]]\nmapper = 'cat'\n[[step]]\nfield = 'text'\nreducers = 2\n")
    error = launch_on_emr("job.toml", "--skip-checks", code=1).error
    assert error.code == "missing_field" and "body" in error.cause
    assert not [key for key in real_emr.keys("s3://jobs/out/") if not key.endswith("/")]


def test_field_mapper_matches_local_runner(hadoop):
    for name, data in build_files_in_every_format().items():
        write_file(f"in/{name}", data)
    write_file(
        "m.sh", "awk -v name=\"${mapreduce_map_input_file##*/}\" '{print name, length($0)}'\n"
    )
    job = ["--mapper", "m.sh", "--field", "text"]
    run_streamstep(*ON_HADOOP, *job)
    run_streamstep("--input", "in", "--output", "local", *job, in_process=True)
    assert read_output() == read_output("local")
    assert read_output().count(b"\n") == 6 * len(TEXTS)


def test_count_reads_earlier_step_output(hadoop):
    write_file("in/a", "looks like text\n" * 3)
    write_file("job.toml", "[[step]]\nmapper = 'cat'\n[[step]]\nngram = 2\n")
    run_streamstep("job.toml", *ON_HADOOP)
    run_streamstep("job.toml", "--input", "in", "--output", "local", in_process=True)
    assert read_output() == read_output("local") == b"like text\t3\nlooks like\t3\n"


def test_scripts_as_commands_count_on_emr(real_emr):
    launch_on_emr("--mapper", "mapper.py", "--reducer", "reducer.py")
    assert real_emr.get("s3://jobs/out/part-00000") == b"apple\t2\ncherry\t1\norange\t3\n"


@pytest.mark.slow
def test_nodes_with_no_package_index_read_every_format_from_s3_on_the_kernel(
    real_emr, real_runtime
):
    real_emr.client("s3").delete_object(Bucket="jobs", Key="in/a.txt")
    for name, data in build_files_in_every_format().items():
        real_emr.put(f"s3://jobs/in/{name}", data)
    job = ["--field", "text", "--ngram", 2, "--reducers", 2]
    launch_on_emr(*job)
    run_streamstep("fetch", "s3://jobs/out", "out", in_process=True)
    run_streamstep("--input", "s3://jobs/in", "--output", "local", *job, in_process=True)

    assert read_files("out") == read_files("local")
    assert (
        len(
            [
                name
                for name in os.listdir(real_emr.emr.node.directory / "opt/cache")
                if ".so" in name
            ]
        )
        == 1
    )


def test_hadoop_feeds_a_huge_file_that_tasks_cannot_read_by_ranges(hadoop, monkeypatch):
    monkeypatch.setattr("streamstep.tasks.hadoop.planning.MIN_STDIN_FILE_BYTES", 1000)
    mount = {"fs.viewfs.mounttable.here.link./data": f"file://{os.getcwd()}"}
    write_conf(hadoop.directory / "conf", hadoop.settings | mount)
    write_file("in/a.txt", generate_text(2_000_000))
    write_file("in/b.txt", "one more file")
    job = ["--ngram", 2, "-D", "fs.local.block.size=700000"]
    on_viewfs = ["--runner", "hadoop", "--input", "viewfs://here/data/in", "--output", "out"]
    counters = get_counters(*on_viewfs, *job, in_process=True)
    run_streamstep("--input", "in", "--output", "local", *job, in_process=True)

    assert read_files("out") == read_files("local")
    assert counters["Map-Reduce Framework"]["Merged Map outputs"] > 3
    assert counters["Map-Reduce Framework"]["Map input records"] > 1000  # lines, not documents
