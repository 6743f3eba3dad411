"""One suite of behaviour for the local transport and the Hadoop transport."""

import gzip
import json
import os
import resource
from dataclasses import replace
from pathlib import Path

import pytest
from sample_tasks import build_line_step

from streamstep import Hadoop, Job, JobFailed, Local, Step, StreamstepError, run, word_count
from streamstep.runners.local.task_logs import read_logs
from streamstep.tasks.hadoop.wire import build_partition_prefix
from support import read_files, read_output, run_streamstep, write_file

TWO_MAPS = {"mapreduce.job.maps": 2}
RECORDS = "".join(json.dumps({"id": n, "text": "red fox"}) + "\n" for n in range(200))


@pytest.fixture(params=["local", pytest.param("hadoop", marks=pytest.mark.hadoop)])
def runner(request, monkeypatch):
    if request.param == "hadoop":
        request.getfixturevalue("hadoop")
        return Hadoop(map_slots=2)
    monkeypatch.setattr("streamstep.tasks.local.scheduling.MAX_WORK_IN_THREADS", 0)
    return Local(workers=2)


def run_failing(runner, *steps):
    with pytest.raises(StreamstepError) as error:
        run(Job("in", "out", steps), runner)
    assert not os.path.exists("out")
    return error.value


@pytest.mark.parametrize("suffix", ["", ".bin"])
def test_reducers_get_blocks_in_order_and_every_part_is_written(runner, suffix):
    write_file("in/a.txt", "c\t1\na\t2\n")
    write_file("in/b.txt", "f\t3\nd\t4\n")

    result = run(Job("in", "out", build_line_step(3, suffix=suffix)), runner)

    parts = [b"c\t1\nf\t3\n", b"a\t2\nd\t4\n", b""]
    expected = {f"part-{index:05}{suffix}": data for index, data in enumerate(parts)}
    assert read_files("out") == {"_SUCCESS": b"", **expected}
    assert result.counters["streamstep"] == {"Documents": 2, "Lines": 4}
    assert result.counters["Map-Reduce Framework"]["Reduce input records"] == 4


@pytest.mark.parametrize("suffix", ["", ".bin"])
def test_step_without_reducers_keeps_the_input_order(runner, suffix):
    lines = [f"{n}\t{'x' * 2000}\n" for n in range(9, 0, -1)]
    for index, line in enumerate(lines):
        write_file(f"in/{index}.txt", line)
    step = build_line_step(0, suffix=suffix)

    run(Job("in", "out", replace(step, settings=TWO_MAPS)), runner)

    assert sorted(read_files("out")) == ["_SUCCESS", f"part-00000{suffix}", f"part-00001{suffix}"]
    assert read_output().decode() == "".join(lines)


def test_task_step_reads_the_output_of_an_earlier_step(runner):
    write_file("in/a.txt", "b a\na\n")
    steps = [Step("cat", reducers=2), word_count(count="documents", reducers=2)]
    steps[1] = replace(steps[1], input_format="lines")
    assert dict(run(Job("in", "out", steps), runner)) == {"a": "2", "b": "1"}


@pytest.mark.parametrize(
    ("name", "data", "code"),
    [
        ("z.txt", b"fine\n" * 30_000 + b"caf\xe9\n", "invalid_encoding"),
        ("z.gz", gzip.compress(os.urandom(200_000).hex().encode())[:-999], "corrupt_file"),
    ],
    ids=["invalid byte", "truncated gzip"],
)
def test_task_error_names_the_file_and_the_step(runner, name, data, code):
    write_file("in/a.txt", "fine\n" * 30_000)
    path = write_file(f"in/{name}", data)
    step = word_count()

    error = run_failing(runner, replace(step, settings=TWO_MAPS))

    assert isinstance(error, JobFailed)
    assert (error.code, error.path, error.step) == (code, str(path.absolute()), 1)


def test_mapper_output_without_a_final_newline_is_a_record_for_each_file(runner):
    for name in "ab":
        write_file(f"in/{name}.jsonl", RECORDS)
    run(Job("in", "out", Step("head -c 5", "NONE", fields="text")), runner)
    assert read_output() == b"red f\t\n" * 2


@pytest.mark.parametrize("fields", [["txet"], ["id", "txet"]])
def test_misspelt_field_fails_a_step_without_reducers(runner, fields):
    write_file("in/a.jsonl", RECORDS * 400)
    assert run_failing(runner, Step("cat", "NONE", fields=fields)).code == "missing_field"


def test_failing_mapper_of_fields_reports_its_exit_code_and_a_replay(runner):
    path = write_file("in/a.jsonl", RECORDS)
    error = run_failing(runner, Step("sh -c 'echo no good >&2; exit 3'", fields="text"))
    assert error.code == "program_failed"
    assert "no good" in error.cause
    assert runner.scheme == "" or error.replay.ranges[0].uri == str(path.absolute())


def test_local_task_is_retried_after_sigkill_and_its_prints_go_to_the_log(tmp_path):
    write_file("in/a.txt", "b\t1\na\t2\n")
    run(Job("in", "out", build_line_step(1, crash_marker=str(tmp_path / "crashed"))))
    assert Path("crashed").exists()
    assert read_output() == b"a\t2\nb\t1\n"
    assert "printed by the task" in read_logs("out")


def test_full_disk_in_a_worker_process_names_the_directory(monkeypatch):
    write_file("in/a.txt", "".join(f"{n}\t1\n" for n in range(100_000)))
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limit[1]))
    try:
        error = run_failing(Local(), build_line_step(1))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    assert error.code == "disk_full"
    assert Path(error.path).is_relative_to(Path.cwd())


def test_resume_reruns_a_kept_count_that_lost_its_last_part(runner):
    write_file("in/a.txt", " ".join(map(str, range(50))))
    write_file("job.toml", "[[step]]\nreducers = 2\n[[step]]\nmapper = 'sh m.sh'\n")
    write_file("m.sh", "exit 1")
    name = "local" if isinstance(runner, Local) else "hadoop"
    job = ["job.toml", "--input", "in", "--output", "out", "--runner", name]
    run_streamstep(*job, code=1, in_process=True)
    next(Path().glob(".streamstep-steps-*/*/*/part-00001")).unlink()
    write_file("m.sh", "cat")

    run_streamstep(*job, "--resume", in_process=True)

    assert read_output().count(b"\n") == 50


@pytest.mark.parametrize("reducer_count", [1, 2, 31, 140, 100_000])
def test_partition_prefix_selects_its_reducer_in_binary_partitioner(reducer_count):
    for partition in {0, reducer_count // 2, reducer_count - 1}:
        hash_code = 1
        for byte in build_partition_prefix(partition, reducer_count):
            hash_code = 31 * hash_code + byte
        assert hash_code % reducer_count == partition
