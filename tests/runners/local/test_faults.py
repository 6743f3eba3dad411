"""Each fault ends in the right result, or in a clear error with nothing lost or left."""

import os
import random
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest
from werkzeug.wrappers import Response

from support import (
    ROOT,
    compute_reference_counts,
    generate_text,
    parse_counts,
    read_output,
    run_streamstep,
    start_streamstep,
    wait_until,
    write_file,
)

IN_OUT = ["--input", "in", "--output", "out"]


def list_tasks(runner):
    try:
        return psutil.Process(runner.pid).children(recursive=True)
    except psutil.NoSuchProcess:
        return []


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def limit_resource(limit, value):
    return {"preexec_fn": lambda: resource.setrlimit(limit, (value, value))}


def test_tasks_killed_at_random_change_nothing():
    text = generate_text(1_000_000)
    write_file("in/a", text * 50)
    rng, kills = random.Random(5), 0
    attempts = ["-D", "mapred.map.max.attempts=9", "-D", "mapred.reduce.max.attempts=9"]
    job = ["--mapper", "mapper.py --ngram 3", "--reducer", "reducer.py", "--reducers", 3]
    with start_streamstep(*IN_OUT, *attempts, *job) as runner:
        while runner.poll() is None and kills < 8:
            time.sleep(rng.uniform(0.02, 0.1))
            for task in list_tasks(runner)[:1]:
                kills += subprocess.call(["kill", "-9", str(task.pid)]) == 0
        assert runner.wait() == 0, runner.stderr.read()
    assert kills
    assert parse_counts(read_output()) == {
        w: 50 * n for w, n in compute_reference_counts(text, 3).items()
    }


def test_failed_attempts_output_and_counters_never_count(tmp_path):
    write_file("in/a", "x\n")
    write_file("m.sh", 'cat; echo reporter:counter:a,b,1 >&2; test "${mapred_task_id##*_}" = 3\n')
    assert '"b": 1' in run_streamstep(*IN_OUT, "--mapper", "m.sh", "--json").stdout
    assert read_output() == b"x\t\n"


@pytest.mark.parametrize(("signal_number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_interrupt_leaves_no_process_and_no_file(signal_number, code):
    write_file("in/a", "x\n")
    with start_streamstep(*IN_OUT, "--mapper", "sh -c 'sleep 300 & sleep 300'") as runner:
        wait_until(lambda: len(list_tasks(runner)) >= 2)
        tasks = list_tasks(runner)
        runner.send_signal(signal_number)
        assert (runner.wait(), "Traceback" in runner.stderr.read()) == (code, False)
    wait_until(lambda: all(map(is_gone, tasks)), 5)
    assert os.listdir() == ["in"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's F_SETSIG")
def test_no_mapper_or_grandchild_outlives_launcher_that_gets_sigkill():
    write_file("in/a", "x\n")
    with start_streamstep(*IN_OUT, "--mapper", "sh -c 'sleep 30 & sleep 30; true'") as runner:
        wait_until(lambda: len(list_tasks(runner)) >= 3)
        tasks = list_tasks(runner)
        runner.kill()
    wait_until(lambda: all(map(is_gone, tasks)), 5)


def test_second_run_is_refused_until_first_is_killed():
    write_file("in/a", "x\n")
    with start_streamstep(*IN_OUT, "--mapper", "sleep 300") as first:
        wait_until(lambda: list_tasks(first))
        assert run_streamstep(*IN_OUT, code=2, in_process=True).error.code == "output_in_use"
        first.kill()
    run_streamstep(*IN_OUT)
    assert (read_output(), sorted(os.listdir())) == (b"x\t1\n", ["in", "out"])


@pytest.mark.parametrize("reducers", [1, 0], ids=["spill", "final write"])
def test_full_disk_fails_with_its_directory(reducers):
    write_file("in/a", generate_text(900_000))
    job = ["--mapper", "cat", "--reducers", reducers]
    done = run_streamstep(*IN_OUT, *job, code=1, **limit_resource(resource.RLIMIT_FSIZE, 100_000))
    assert "File too large" in done.stderr and ".out.streamstep" in done.stderr
    assert os.listdir() == ["in"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("name", ["mapper.py", "reducer.py"])
def test_scripts_report_full_disk(name):
    with open("/dev/full", "w") as full:
        done = subprocess.run(ROOT / name, input=b"a\t1\n", stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert (b"No space left" in done.stderr, done.stderr.count(b"\n")) == (True, 1)


def test_file_that_vanishes_is_named(tmp_path):
    write_file("in/a", "first\n")
    write_file("in/b", "x\n")
    write_file("m.sh", f"cat; rm -f '{tmp_path}/in/b'\n")
    assert "in/b" in run_streamstep(*IN_OUT, "--mapper", "m.sh", "--workers", 1, code=1).stderr


def test_input_that_cannot_be_read_is_named():
    write_file("in/a", "x\n")
    os.symlink("nowhere", "in/link")
    os.mkfifo("pipe")
    assert "in/link" in run_streamstep(*IN_OUT, code=2).stderr
    assert "is a pipe" in run_streamstep("--input", "pipe", "--output", "out", code=2).stderr


def test_few_open_files_are_enough():
    for number in range(150):
        write_file(f"in/{number}", f"{number:03}\n")
    run_streamstep(
        *IN_OUT, "--mapper", "cat", "--workers", 2, **limit_resource(resource.RLIMIT_NOFILE, 32)
    )
    assert read_output() == b"".join(b"%03d\t\n" % number for number in range(150))


def test_flood_on_stderr_is_cut_to_its_end():
    write_file("in/a", "x\n")
    write_file(
        "m.sh",
        "yes noise | head -c 50000000 >&2; head -c 9000000 /dev/zero >&2; exit 3",
    )
    done = run_streamstep(*IN_OUT, "--mapper", "m.sh", "-D", "mapred.map.max.attempts=1", code=1)
    assert "exit code 3" in done.stderr
    assert len(done.stderr) < 30_000


def test_program_that_never_reads_fails_only_where_hadoop_would():
    write_file("in/a", "x\n")
    run_streamstep(*IN_OUT, "--mapper", "echo done")
    for line_count in (150_000, 5_000_000):  # The first fits in the pipe.
        write_file("in/a", "x\n" * line_count)
        done = run_streamstep(
            "--input", "in", "--output", "b", "--mapper", "head -c 5", code=1, in_process=True
        )
        assert done.error.code == "unread_input"


def test_child_that_is_left_behind_is_ended(tmp_path):
    write_file("in/a", "x\n")
    write_file("m.sh", f"sleep 300 & echo $! > '{tmp_path}/pid'; cat\n")
    run_streamstep(*IN_OUT, "--mapper", "m.sh", timeout=60)
    assert read_output() == b"x\t\n"
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or is_gone(psutil.Process(pid))


def test_s3_may_be_cut_off_throttled_and_list_in_pages(s3):
    def truncate_response(call):
        whole = call.forward()
        return Response([whole.data[:1]], whole.status, whole.headers, direct_passthrough=True)

    from moto.s3.models import s3_backends

    for number in range(1010):
        s3_backends["123456789012"]["aws"].put_object(
            "jobs", f"in/{number}", b"word" * (number > 1000)
        )
    s3.on("GetObject", truncate_response, 2)
    s3.on("GetObject", lambda call: call.error("SlowDown", 503), 1)
    s3.on("ListBucket", lambda call: call.error("SlowDown", 503), 1)
    run_streamstep("--input", "s3://jobs/in", "--output", "out")
    assert read_output() == b"word\t9\n"


def test_upload_that_fails_leaves_no_output(s3):
    write_file("in/a", "a b c d\n")
    s3.on(
        "PutObject",
        lambda call: call.error("AccessDenied", 403) if "00001" in call.request.path else None,
    )
    run_streamstep(
        "--input", "in", "--output", "s3://jobs/out", "--runner", "local", "--reducers", 2, code=1
    )
    assert s3.keys("s3://jobs/") == []


def test_odd_names_and_options_stay_text():
    odd = "a 'b' \"c\",$(touch pwned);#1 \x1b[31m"
    write_file(f"in/{odd}", '{"my $(f) \'x\'": "the sea"}\n')
    write_file(odd, "the")
    done = run_streamstep(
        "--input",
        f"in/{odd}",
        "--output",
        f"out {odd}",
        "--stopwords",
        odd,
        "--field",
        "my $(f) 'x'",
    )
    assert read_output(f"out {odd}") == b"sea\t1\n"
    assert (
        "\x1b"
        not in done.stderr + run_streamstep("--input", f"{odd}!", "--output", "b", code=2).stderr
    )
    assert not os.path.exists("pwned")
