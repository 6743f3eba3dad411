import bz2
import gzip
import json
import os
import random
import shutil
import zlib
from pathlib import Path

import pytest

from streamstep.storage import compression
from support import (
    FRUIT,
    compute_reference_counts,
    generate_text,
    parse_counts,
    read_output,
    run_streamstep,
    write_file,
)

IN_OUT = ["--input", "in", "--output", "out"]
CAT = ["--mapper", "cat", "--reducer", "cat"]


@pytest.fixture(autouse=True)
def fruit(in_empty_directory):
    write_file("in/a.txt", "Orange orange apple\ncherry apple orange\n")


def run_for_summary(*arguments):
    return json.loads(run_streamstep(*IN_OUT, "--json", *arguments).stdout)


def test_word_count_is_default_job():
    done = run_streamstep(*IN_OUT)
    assert read_output() == b"apple\t2\ncherry\t1\norange\t3\n"
    assert sorted(os.listdir("out")) == ["_SUCCESS", "_streamstep.json", "part-00000"]
    assert sorted(os.listdir()) == ["in", "out"]
    assert (done.stdout, done.stderr.splitlines()[-1]) == ("", f"Output: {Path('out').absolute()}")


@pytest.mark.parametrize(("ngram", "reducers"), [(1, 3), (3, 3), (3, 1)])
def test_large_file_is_shared_among_workers(ngram, reducers):
    text = generate_text(8_000_000).replace("\n", "\r\n")
    write_file("in/a.txt", text)
    result = run_for_summary(
        "--ngram", ngram, "--reducers", reducers, "--workers", 3, "--min-count", 9
    )
    assert parse_counts(read_output()) == {
        w: n for w, n in compute_reference_counts(text, ngram).items() if n >= 9
    }
    records = result["counters"]["Map-Reduce Framework"]
    assert records["Reduce input records"] == records["Map output records"]
    lines = Path("out/part-00000").read_bytes().splitlines()
    assert lines == sorted(lines)


def test_thousands_of_tiny_files_never_join_words():
    for number in range(2000):
        write_file(f"in/deep/{number % 7}/{number}", "tail")
    result = run_for_summary("--workers", 2)
    assert parse_counts(read_output()) == {**FRUIT, "tail": 2000}
    assert result["counters"]["streamstep"]["Documents"] == 2001


@pytest.mark.parametrize("named", ["in", "in/", "in/*", "i?/[a-c].{txt,md}", "./in/../in/a.txt"])
def test_each_spelling_of_input_skips_hidden_files(named):
    write_file("in/_SUCCESS", "hidden")
    write_file("in/.a.txt.crc", b"\xff")
    run_streamstep("--input", named, "--output", "out")
    assert parse_counts(read_output()) == FRUIT


def test_joined_archives_of_every_codec_are_read_whole():
    with compression.create("one.zst") as file:
        file.write(b"fig\n")
    packers = {"gz": gzip.compress, "bz2": bz2.compress, "deflate": zlib.compress}
    for suffix, pack in {**packers, "zst": lambda _: Path("one.zst").read_bytes()}.items():
        write_file(f"in/two.{suffix}", pack(b"fig\n") * 2)
    run_streamstep(*IN_OUT)
    assert parse_counts(read_output()) == {**FRUIT, "fig": 8}


@pytest.mark.parametrize("suffix", ["gz", "bz2", "zst", "deflate"])
def test_archive_that_is_truncated_fails_by_name(suffix):
    with compression.create(f"in/cut.{suffix}") as file:
        file.write(generate_text(50_000).encode())
    os.truncate(f"in/cut.{suffix}", 2000)
    error = run_streamstep(*IN_OUT, *CAT, code=1, in_process=True).error
    assert (error.code, error.path) == ("corrupt_file", os.path.abspath(f"in/cut.{suffix}"))
    assert os.listdir() == ["in"]


@pytest.mark.parametrize("name", ["books.zip", "a.xz", "A.GZ", "a.tar.gz", "a.snappy"])
def test_count_refuses_file_that_contradicts_its_suffix(name):
    write_file(f"in/{name}", "x")
    assert name in run_streamstep(*IN_OUT, code=2).stderr


def test_another_job_is_told_of_setting_for_subdirectories():
    write_file("in/sub/b", "b\n")
    setting = run_streamstep(*IN_OUT, *CAT, code=2).stderr.split()[-1]
    run_streamstep(*IN_OUT, *CAT, "-D", setting)
    assert b"b\t\n" in read_output()


def test_file_that_only_one_task_can_read_gets_warning():
    with open("in/big.gz", "wb") as file:
        file.truncate(20 << 30)
    assert "Only one task can read" in run_streamstep(*IN_OUT, *CAT, "--dry-run").stderr


def test_invalid_bytes_are_traced_to_their_file():
    for number in range(9):
        write_file(f"in/{number}.txt", b"caf\xe9" if number == 5 else b"fine")
    error = run_streamstep(*IN_OUT, code=1, in_process=True).error
    assert (error.code, error.path) == ("invalid_encoding", os.path.abspath("in/5.txt"))


def test_existing_output_is_never_touched():
    write_file("out/part-00000", "earlier")
    assert run_streamstep(*IN_OUT, code=2, in_process=True).error.code == "output_exists"
    assert read_output() == b"earlier"


@pytest.mark.parametrize("size", [1, 2, 3, 7, 64])
def test_every_line_is_in_exactly_one_split(size):
    lines = [b"a" * length for length in (0, 1, 5, 0, 0, 9, 1, 2)]
    ends = [b"\n", b"\r\n", b"\r\n", b"\r", b"\r\n", b"\n", b"\r", b""]
    write_file("in/a.txt", b"".join(map(bytes.__add__, lines, ends, strict=False)))
    run_streamstep(
        *IN_OUT, *CAT, "-D", "mapred.map.tasks=99", "-D", f"mapred.min.split.size={size}"
    )
    assert read_output() == b"".join(line + b"\t\n" for line in sorted(lines))


def test_more_than_fits_in_memory_is_sorted():
    rng = random.Random(3)
    lines = [b"%x\t\n" % rng.getrandbits(rng.choice([8, 40, 200])) for _ in range(1_500_000)]
    write_file("in/a.txt", b"".join(lines))
    run_streamstep(*IN_OUT, *CAT, "--sort-mb", 1)
    assert read_output() == b"".join(sorted(lines))


def test_scripts_are_shipped_normalized_and_can_import_their_neighbours():
    write_file("my code/m.py", "\ufeff#!/usr/bin/env python3\r\nimport helper\r\nhelper.run()\r\n")
    write_file(
        "lib/helper.py",
        "def run(): print(open('alias').read(), open('box/x').read(), open('d/x').read())",
    )
    write_file("side.txt", "side")
    write_file("d/x", "boxed")
    shutil.make_archive("pack", "gztar", "d")
    files = ["--files", "lib/helper.py,side.txt#alias,d", "--archives", "pack.tar.gz#box"]
    run_streamstep(*IN_OUT, "--mapper", "'my code/m.py'", *files)
    assert read_output() == b"side boxed boxed\t\n"


def test_counters_are_added_up_and_bad_reports_are_ignored():
    write_file("in/b.txt", "x\n")
    reports = ["counter:mine,seen,2", "counter:mine,seen", "counter:a,b,c,1", "status:busy"]
    write_file("m.sh", "".join(f"echo reporter:{report} >&2\n" for report in reports))
    counters = run_for_summary("--mapper", "m.sh")["counters"]
    assert counters.keys() == {"mine", "Map-Reduce Framework"}
    assert counters["mine"] == {"seen": 4}
    assert counters["Map-Reduce Framework"]["Map input records"] == 3


def test_reducer_with_no_input_is_started_and_its_output_dropped():
    run_streamstep(*IN_OUT, "--mapper", "true", "--reducer", "echo total")
    assert read_output() == b""
    run_streamstep(
        "--input", "in", "--output", "b", "--mapper", "true", "--reducer", "false", code=1
    )


def test_failure_shows_programs_stderr_and_its_input():
    write_file("m.py", "import sys\nfor line in sys.stdin: int(line)\n")
    message = run_streamstep(*IN_OUT, "--mapper", "m.py", code=1).stderr
    assert all(part in message for part in ("in/a.txt", "line 2", "ValueError", "exit code 1"))
    assert sorted(os.listdir()) == ["in", "m.py"]


@pytest.mark.parametrize(
    ("mapper", "hint"),
    [
        ("grep zzz", "stream.non.zero.exit.is.failure"),
        ("cat | sort", "no shell"),
        ("sleep 60", "mapreduce.task.timeout"),
    ],
)
def test_common_errors_get_their_hint(mapper, hint):
    quick = ["-D", "mapreduce.task.timeout=300", "-D", "mapred.map.max.attempts=1"]
    assert hint in run_streamstep(*IN_OUT, *quick, "--mapper", mapper, code=1).stderr


def test_whole_pasted_line_runs():
    write_file("b.txt", "b\n")
    write_file("m.sh", 'cat >/dev/null; echo "$A $B $mapred_task_partition $my_name"\n')
    line = "hadoop jar /x/streaming.jar -Dmy.name=n -input in b.txt -output out -file m.sh"
    run_streamstep(*line.split(), "-mapper", "sh m.sh", "-cmdenv", "A=1", "-jobconf", "B=2")
    assert read_output() == b"1 2 0 n\t\n1 2 1 n\t\n"


def test_s3_input_is_read_by_ranges_and_s3_output_is_written(s3):
    text = generate_text(4_000_000)
    s3.put("s3://jobs/in/a.txt", text.encode())
    s3.put("s3://jobs/in/sub/", b"")
    s3.put("s3://jobs/in/sub/.hidden", b"hidden")
    s3.put("s3://jobs/in2/b.txt", b"not ours")
    run_streamstep("--input", "s3n://jobs/in", "--output", "s3a://jobs/out", "--runner", "local")
    assert parse_counts(s3.get("s3://jobs/out/part-00000")) == compute_reference_counts(text)
    assert s3.keys("s3://jobs/out/") == ["out/_SUCCESS", "out/_streamstep.json", "out/part-00000"]
    assert len({c.request.headers.get("Range") for c in s3.calls if c.action == "GetObject"}) > 3
