"""On a YARN and HDFS mini cluster: real containers, links, limits and logs."""

import filecmp
import gzip
import json
import os
import signal

import psutil

from support import (
    ROOT,
    count_in_pipe,
    generate_text,
    launch_on_emr,
    parse_counts,
    read_files,
    read_output,
    run_streamstep,
    start_streamstep,
    wait_until,
    write_file,
)

ONE_ATTEMPT = ["-D", "mapreduce.map.maxattempts=1"]


def count_applications(yarn, state):
    return yarn.run("application", "-list", "-appStates", state).stdout.count("application_")


def test_two_steps_on_hdfs_leave_only_their_output(yarn):
    finished = count_applications(yarn, "FINISHED")
    run_streamstep("run", ROOT / "examples/inverted-index/job.toml", "--output", "hdfs:///a/index")
    wait_until(lambda: count_applications(yarn, "FINISHED") == finished + 2)
    run_streamstep("run", ROOT / "examples/inverted-index/job.toml", "--output", "local")
    run_streamstep("fetch", "hdfs:///a/index", "fetched")

    assert read_output("fetched") == read_output("local")
    assert yarn.run("fs", "-ls", "-C", "/a").stdout.split() == ["/a/index"]


def test_traceback_is_read_from_container_log(yarn):
    write_file("in/a.txt", "x\n")
    write_file("helper.py", "def fail(): raise KeyError('from the neighbour')\n")
    write_file("m.py", "import helper, sys\nsys.stdin.read()\nhelper.fail()\n")
    yarn.run("fs", "-put", "in", "/b")
    job = ["--input", "hdfs:///b/*.txt", "--output", "hdfs:///b-out", "--files", "helper.py"]
    message = run_streamstep(*job, "--mapper", "m.py", *ONE_ATTEMPT, code=1).stderr
    assert "KeyError: 'from the neighbour'" in message
    assert "/b/a.txt" in message


def test_ctrl_c_kills_the_job(yarn):
    job = ["--input", write_file("a", "x\n"), "--output", "hdfs:///c/out", "--mapper", "sleep 300"]
    with start_streamstep(*job) as runner:
        wait_until(lambda: count_applications(yarn, "RUNNING"), 120)
        runner.send_signal(signal.SIGINT)
        assert "Killed job_" in runner.communicate()[1]
    assert runner.returncode == 130
    wait_until(lambda: not count_applications(yarn, "RUNNING"))


def test_count_on_hdfs_writes_metadata(yarn):
    for number in range(30):
        write_file(f"in/{number}.txt.gz", gzip.compress(f"file {number} of thirty\n".encode()))
    yarn.run("fs", "-put", "in", "/d")
    run_streamstep("--input", "hdfs:///d", "--output", "hdfs:///d-out", "--count", "documents")
    run_streamstep("--input", "in", "--output", "local", "--count", "documents")
    run_streamstep("fetch", "hdfs:///d-out", "fetched")
    assert read_files("fetched") == read_files("local")


def find_task_processes(phase):
    return [
        process
        for process in psutil.process_iter(["cmdline", "cwd"])
        if (process.info["cmdline"] or [])[-2:] == ["streamstep.tasks", phase]
        and "/container_" in (process.info["cwd"] or "")
    ]


def test_trigrams_survive_a_killed_map_task_and_a_killed_reduce_task(yarn):
    """For a run on real text of any size, name a file in STREAMSTEP_YARN_INPUT."""
    source = os.environ.get("STREAMSTEP_YARN_INPUT") or write_file("in", generate_text(30_000_000))
    job = ["--input", source, "--ngram", 3, "--reducers", 3, "-D", "mapred.map.tasks=4"]
    with start_streamstep(
        *job, "--runner", "hadoop", "--output", "out", "--json", seconds=900
    ) as runner:
        for phase in ("map", "reduce"):
            wait_until(lambda phase=phase: find_task_processes(phase), 600)
            find_task_processes(phase)[0].kill()
        summary, messages = runner.communicate()
    assert runner.returncode == 0, messages
    run_streamstep(*job, "--output", "local")

    assert filecmp.dircmp("out", "local").diff_files == []
    assert sorted(os.listdir("out")) == sorted(os.listdir("local"))
    attempts = json.loads(summary)["counters"]["Job Counters"]
    assert (attempts["Failed map tasks"], attempts["Failed reduce tasks"]) == (1, 1)


def test_count_on_emr_finds_kernel_through_yarn_links(emr_on_yarn, real_runtime):
    text = generate_text(4_000_000)
    emr_on_yarn.put("s3://jobs/in/a.txt", text.encode())
    launch_on_emr()
    assert parse_counts(emr_on_yarn.get("s3://jobs/out/part-00000")) == count_in_pipe(text)
    assert json.loads(emr_on_yarn.get("s3://jobs/out/_streamstep.json"))["words"]


def test_runtime_is_uploaded_to_hdfs_once(yarn):
    job = ["--input", write_file("a", "x\n"), "--reducers", 0, "--mapper", "m.py"]
    source = "lazy import sys\nfor line in sys.stdin: print(line.strip(), *sys.version_info[:2])"
    write_file("m.py", source)
    versions = []
    for output in ("hdfs:///e/one", "hdfs:///e/two"):
        run_streamstep(*job, "--output", output)
        versions.append(yarn.run("fs", "-stat", "%n %Y", ".streamstep/*").stdout.splitlines())
        assert yarn.run("fs", "-cat", f"{output}/part-*").stdout == "x 3 15\t\n"
    assert versions[0] == versions[1] and len(versions[0]) == 1


def launch_failing_mapper(source, *arguments):
    write_file("m.py", source)
    return launch_on_emr(
        "--mapper", "m.py", "--skip-checks", *ONE_ATTEMPT, *arguments, code=1
    ).stderr


def test_emr_shows_the_traceback_its_input_and_its_log(emr_on_yarn):
    message = launch_failing_mapper("import sys\nint(sys.stdin.read())\n")
    for part in ("ValueError", "line 2", "Input: s3://jobs/in/a.txt", "/containers/application_"):
        assert part in message


def test_memory_kill_names_limit_and_setting(emr_on_yarn):
    message = launch_failing_mapper(
        "import time\nheld = b'x' * 1_500_000_000\ntime.sleep(60)\n",
        "-D",
        "mapreduce.map.memory.mb=1024",
    )
    assert "killed for memory" in message
    assert "may use 1 GB" in message
    assert "mapreduce.map.memory.mb" in message


def test_task_timeout_is_diagnosed(emr_on_yarn):
    message = launch_failing_mapper(
        "import time\ntime.sleep(200)\n", "-D", "mapreduce.task.timeout=15000"
    )
    assert "exceeded mapreduce.task.timeout" in message


def test_cluster_enforces_max_hours(emr_on_yarn):
    assert "--max-hours" in launch_failing_mapper(
        "import time\ntime.sleep(200)\n", "--max-hours", 0.004
    )
    assert emr_on_yarn.emr.only_cluster.state == "TERMINATED_WITH_ERRORS"
    assert not emr_on_yarn.sent("TerminateJobFlows")
