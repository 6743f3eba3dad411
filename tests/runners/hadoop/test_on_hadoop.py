"""The Hadoop runner and the EMR rig, on Hadoop's local job runner."""

import gzip
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from rig.hadoops import HOME_FOR_JAVA_25, write_conf
from streamstep.streaming import client_log
from support import (
    FRUIT,
    ROOT,
    compute_reference_counts,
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

ON_HADOOP = ["--runner", "hadoop", "--input", "in", "--output", "out"]


def fetch_output(output="s3://jobs/out"):
    run_streamstep("fetch", output, "fetched", in_process=True)
    return read_output("fetched")


@pytest.mark.parametrize("java", [17, 25])
def test_count_matches_local_runner(hadoop, java, request, needs, monkeypatch):
    if java == 25:
        request.getfixturevalue("java_25")
        needs(HOME_FOR_JAVA_25.exists(), "`make hadoop`")
        monkeypatch.setenv("HADOOP_HOME", str(HOME_FOR_JAVA_25))
        settings = {k: v for k, v in hadoop.settings.items() if k != "io.compression.codecs"}
        write_conf(hadoop.directory / "conf", settings)
    text = generate_text(3_000_000)
    write_file("in/a.txt", "\ufeff" + text.replace("\n", "\r\n"))
    write_file("in/_SUCCESS", "hidden")
    write_file("in/sub/c.gz", gzip.compress(b"one ") + gzip.compress(b"two"))
    for number in range(300):
        write_file(f"in/sub/tiny/{number}", "tail")
    odd = [write_file(name, "odd") for name in (".notes", "a,b [1].txt", "$(x) #1 ${y}:z")]
    inputs = [word for path in odd for word in ("--input", path)]

    process = run_streamstep(
        *ON_HADOOP, *inputs, "--output", "out $(a) #b,c", "--reducers", 2, "--json"
    )
    run_streamstep("--input", "in", *inputs, "--output", "local", "--reducers", 2)

    assert read_files("out $(a) #b,c") == read_files("local")
    assert parse_counts(read_output("local")) == count_in_pipe(
        text + "one two odd odd odd" + " tail" * 300
    )
    assert json.loads(process.stdout)["counters"]["streamstep"]["Documents"] == 305
    assert not [name for name in os.listdir() if "streamstep" in name]


def test_hadoop_342_on_java_25_names_supported_java(hadoop, java_25):
    write_file("in/a", "x\n")
    error = run_streamstep(*ON_HADOOP, "--mapper", "cat", code=1, in_process=True).error
    assert error.code == "not_submitted"
    assert "Java 17" in error.fix


def test_non_ascii_argument_in_c_locale_matches_local_runner(hadoop):
    write_file("in/a", "café\n")
    job = ["--mapper", "sed s/é/e/;s/$/é/", "--reducer", "sed s/.//4;s/.//4"]  # These cut bytes.
    env = {**os.environ, "LC_ALL": "C"}
    run_streamstep(*ON_HADOOP, *job, env=env)
    run_streamstep("--input", "in", "--output", "local", *job, env=env)
    assert read_output() == read_output("local") == b"caf\xa9\t\n"


def test_interrupt_leaves_no_temporary_files(hadoop, tmp_path, monkeypatch):
    write_file("in/a", "x\n")
    write_file("m.sh", f"touch {tmp_path}/started; sleep 60\n")
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setenv("HADOOP_OPTS", f"-Djava.io.tmpdir={temporary}")
    with start_streamstep(*ON_HADOOP, "--mapper", "m.sh") as launcher:
        wait_until(Path("started").exists)
        assert list(temporary.rglob("hadoop-unjar*"))
        launcher.send_signal(signal.SIGINT)
    assert (launcher.returncode, list(temporary.iterdir())) == (130, [])


def test_local_mode_runs_named_interpreter_with_its_packages(hadoop, node_python, version_package):
    write_file("in/a", '{"text": "x"}\n')
    write_file("m.py", "import built_for, sys\nprint(f'{built_for.VERSION}\\t{len(input())}')\n")
    job = ["--mapper", f"{node_python}/python3 m.py", "--reducer", "reducer.py", "--field", "text"]
    run_streamstep(*ON_HADOOP, *job, "--pip", "built_for", in_process=True)
    assert read_output() == b"3.9\t1\n"


def test_dry_run_builds_no_runtime(hadoop, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMSTEP_RUNTIME_CACHE", str(tmp_path / "cache"))
    mount = {"fs.viewfs.mounttable.here.link./data": tmp_path.as_uri()}
    write_conf(hadoop.directory / "conf", hadoop.settings | mount)
    job = ["--input", write_file("a", "x"), "--output", "viewfs://here/data/out", "--dry-run"]
    assert "#streamstep-runtime" in run_streamstep(*job, in_process=True).stdout
    assert not os.path.exists("cache")


def test_trigrams_of_json_lines_are_the_same_everywhere(hadoop):
    example = ROOT / "examples/json-lines"
    shutil.copytree(example / "pages", "in")
    options = ["--field", "text", "--ngram", 3, "--stopwords", example / "stopwords.txt"]
    run_streamstep(*ON_HADOOP, *options)
    run_streamstep("--input", "in", "--output", "local", *options)

    paragraphs = (ROOT / "examples/sample.txt").read_text().split("\n\n")
    text = "\n".join(paragraph.replace("\n", " ") for paragraph in paragraphs)
    assert read_output() == read_output("local")
    assert parse_counts(read_output()) == compute_reference_counts(
        text, 3, (example / "stopwords.txt").read_text()
    )


@pytest.mark.parametrize(
    ("data", "arguments", "parts"),
    [
        (b"x\n", ["--mapper", "m.py"], ["ZeroDivisionError", "in/a.txt", "line 2"]),
        (b"x\n", ["--mapper", "grep zzz"], ["stream.non.zero.exit.is.failure"]),
        (b"x\n", ["--mapper", "no-such-program"], ["could not be started"]),
        (b"x\n" * 500_000, ["--mapper", "head -1"], ["without reading all"]),
        (b"caf\xe9\n", [], ["--encoding NAME", "in/a.txt"]),
        (b"x\n", ["--mapper", "cat", "--partitioner", "org.example.Nope"], ["org.example.Nope"]),
    ],
    ids=["traceback", "grep", "missing", "unread", "encoding", "class"],
)
def test_failure_is_diagnosed_and_leaves_no_output(hadoop, data, arguments, parts):
    write_file("in/a.txt", data)
    write_file("m.py", "import sys\n1 / (len(sys.stdin.read()) - 2)\n")
    message = run_streamstep(*ON_HADOOP, *arguments, code=1).stderr
    assert [part for part in parts if part not in message] == [], message
    assert sorted(os.listdir()) == ["in", "m.py"]


def test_truncated_gzip_error_names_file(hadoop):
    write_file("in/cut.gz", gzip.compress(generate_text(3_000_000).encode())[:-3000])
    error = run_streamstep(*ON_HADOOP, code=1, in_process=True).error
    assert error.path == os.path.abspath("in/cut.gz")


def test_missing_hadoop_is_refused(monkeypatch):
    write_file("in/a", "x")
    monkeypatch.setenv("PATH", os.devnull)
    assert run_streamstep(*ON_HADOOP, code=2, in_process=True).error.code == "hadoop_not_found"


@pytest.mark.slow
def test_local_files_with_odd_names_are_counted_on_emr_and_their_copies_removed(real_emr):
    odd = [write_file(".notes", "hidden"), write_file("a,b [1].txt", "odd")]
    launch_on_emr("--input", *odd)
    assert parse_counts(fetch_output()) == {**FRUIT, "hidden": 1, "odd": 1}
    assert not [key for key in real_emr.keys("s3://jobs/_streamstep") if "/input/" in key]


@pytest.mark.slow
def test_pip_packages_reach_the_tasks_on_every_runner(real_emr, package_index):
    write_file("in/a", "x\n")
    write_file("needs.txt", "\ufeff# a comment\r\nsix\r\n")
    write_file(
        "m.py", "import six, sys\nsys.stdin.read()\nprint('streamstep-packages' in six.__file__)\n"
    )
    job = ["--mapper", "m.py", "--requirements", "needs.txt"]
    launch_on_emr(*job)
    run_streamstep(*ON_HADOOP, *job)
    run_streamstep("--input", "in", "--output", "local", "--mapper", "m.py", "--pip", "six")
    assert fetch_output() == read_output() == read_output("local") == b"True\t\n"


def test_bootstrap_failure_shows_stderr(real_emr):
    write_file("boot.sh", "#!/bin/bash\r\nhadoop-is-not-here fs -ls\r\n")
    message = launch_on_emr("--bootstrap", "boot.sh", "--mapper", "cat", code=1).stderr
    assert "hadoop-is-not-here: command not found" in message
    assert "/bootstrap-actions/2/" in message  # The watchdog is the first action.


def test_output_that_appears_after_the_checks_is_left_alone(real_emr):
    real_emr.on(
        "RunJobFlow", lambda call: real_emr.put("s3://jobs/out/part-00000", b"x") or call.forward()
    )
    assert "already exists" in launch_on_emr("--mapper", "cat", code=1).stderr
    assert real_emr.get("s3://jobs/out/part-00000") == b"x"


def test_bucket_input_skips_staged_files(real_emr):
    run_streamstep(
        "--input", "s3://jobs", "--output", "s3://jobs/out", "--poll-seconds", 0.1, in_process=True
    )
    assert parse_counts(fetch_output()) == FRUIT


def test_large_file_gets_one_task_per_slot(hadoop):
    with write_file("in/a", "").open("wb") as file:
        file.writelines([b"word\n" * 1_000_000] * 30 + [b"\n"])
    result = json.loads(run_streamstep(*ON_HADOOP, "--map-slots", 2, "--json").stdout)
    assert result["counters"]["Map-Reduce Framework"]["Merged Map outputs"] == 2
    assert read_output() == b"word\t30000000\n"


def test_counters_are_read_when_client_logs_at_warn(hadoop):
    properties = hadoop.directory / "conf/log4j.properties"
    properties.write_text(properties.read_text().replace("INFO", "WARN"))
    write_file("in/a", "x\ny\n")
    result = json.loads(run_streamstep(*ON_HADOOP, "--mapper", "cat", "--json").stdout)
    assert result["counters"]["Map-Reduce Framework"]["Map input records"] == 2


@pytest.mark.slow
def test_task_sees_original_input_paths(real_emr):
    names = ["in/ham/café, [1].txt", "in/spam/1.txt"]
    for name in names:
        write_file(name, "x\n")
    write_file("m.sh", 'cat > /dev/null; echo "in/${mapreduce_map_input_file##*/in/}"\n')
    job = ["--input", *names, "--mapper", "m.sh"]
    run_streamstep(*job, "--output", "local", in_process=True)
    run_streamstep(*job, "--output", "out", "--runner", "hadoop", in_process=True)
    run_streamstep(*job, "--output", "s3://jobs/out", "--poll-seconds", 0.05, in_process=True)
    assert (
        read_output("local")
        == read_output()
        == fetch_output()
        == "\t\n".join([*names, ""]).encode()
    )


def test_hadoop_takes_a_record_reader_and_lazy_output(hadoop):
    write_file("in/a.xml", "<all><p>one</p> skipped <p>two</p></all>\n")
    line = "-mapper cat -numReduceTasks 5 -lazyOutput -jt local -fs local -inputreader"
    run_streamstep(*ON_HADOOP, *line.split(), "StreamXmlRecordReader,begin=<p>,end=</p>")
    assert sorted(read_output().split()) == [b"<p>one</p>", b"<p>two</p>"]
    assert len(read_files("out")) <= 3


@pytest.mark.slow
def test_resume_and_overwrite_work_on_another_hadoop_file_system(hadoop, tmp_path):
    mount = {"fs.viewfs.mounttable.here.link./data": (tmp_path / "mounted").as_uri()}
    write_conf(hadoop.directory / "conf", hadoop.settings | mount)
    write_file("mounted/in/a", "new\n")
    write_file("mounted/out/part-00003", "old\n")
    write_file("job.toml", "[[step]]\nmapper = 'cat'\n[[step]]\nmapper = 'm.sh'\n")
    job = ["job.toml", "--input", "viewfs://here/data/in", "--output", "viewfs://here/data/out"]
    write_file("m.sh", "exit 1\n")
    assert "step 1 is kept in viewfs://" in run_streamstep(*job, "--overwrite", code=1).stderr
    assert read_output("mounted/out") == b"old\n"
    write_file("m.sh", "cat\n")
    assert "skipping step 1" in run_streamstep(*job, "--overwrite", "--resume").stderr
    assert read_output("mounted/out") == b"new\t\n"
    assert sorted(os.listdir("mounted")) == ["in", "out"]


@pytest.mark.parametrize(("percent", "share"), [(27, 0), (47, 0.2), (93, 0.8), (100, 1)])
def test_progress_counts_only_the_finished_tasks_of_a_manifest(percent, share):
    log = f"INFO number of splits:10\nINFO  map {percent}% reduce 0%\n"
    progress = client_log.parse_progress(log, ["-D", "streamstep.map.slots=4"])
    assert progress["map"] == pytest.approx(share, abs=0.02)
    assert client_log.parse_progress(log)["map"] == percent / 100
