"""--resume, --overwrite, --sample, stdin, the key options, and a step's own inputs."""

import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import streamstep as library
from rig.nodes import LocalRunnerNode
from support import (
    LAUNCH,
    ROOT,
    parse_counts,
    read_output,
    run_streamstep,
    start_streamstep,
    wait_until,
    write_file,
)

JOB = """input = "in"
[[step]]
mapper = "first.sh"
files = "side"
[[step]]
mapper = "second.sh"
[[step]]
mapper = "third.sh"
"""
REPORT = """u1\tteam\t4
u1\tteam\t4
u1\tteam\t2
u2\tfree\t4
u2\tfree\t4
u3\tfree\t2
u4\tunknown\t5
u4\tunknown\t4
"""


def run(*arguments, code=0):
    return run_streamstep(*arguments, code=code, in_process=True).stderr


def get_refusal_code(*arguments):
    return run_streamstep(*arguments, code=2, in_process=True).error.code


def list_hidden():
    return [name for name in os.listdir() if name.startswith(".")]


@pytest.fixture
def failed_job():
    """Three steps, of which the last has failed. Each step notes in `ran` that it ran."""
    write_file("in/a", "x\n")
    write_file("side/list", "1")
    write_file("job.toml", JOB)
    for name in ("first", "second", "third"):
        write_file(f"{name}.sh", f"echo {name} >> {Path('ran').absolute()}; cat\n")
    working = Path("third.sh").read_text()
    write_file("third.sh", "exit 3\n")
    message = run("job.toml", "--output", "out", code=1)
    write_file("third.sh", working)
    os.remove("ran")
    return message


def find_kept_part(step):
    return next(Path().glob(f".streamstep-steps-*/{step}-*/*/part-00000"))


def rewrite_input_keeping_size_and_mtime():
    status = os.stat("in/a")
    os.utime(write_file("in/a", "y\n"), ns=(status.st_atime_ns, status.st_mtime_ns))


def list_steps_run():
    return Path("ran").read_text().split()


def test_failed_job_keeps_its_finished_steps_and_resume_skips_them(failed_job):
    (kept,) = list_hidden()
    assert f"steps 1 and 2 is kept in {os.path.abspath(kept)}" in failed_job
    assert "--resume" in failed_job

    plan = run_streamstep("job.toml", "--output", "out", "--resume", "--dry-run", in_process=True)
    assert json.loads(plan.stdout)["skipped_steps"] == [1, 2]
    assert "skipping steps 1 and 2" in run("job.toml", "--output", "out", "--resume")
    assert (list_steps_run(), read_output(), list_hidden()) == (["third"], b"x\t\n", [])


@pytest.mark.parametrize(
    ("change", "arguments", "first_to_run"),
    [
        (lambda: None, [], "first"),
        (lambda: write_file("in/a", "y\n"), ["--resume"], "first"),
        (lambda: write_file("in/empty", "").rename("in/a"), ["--resume"], "first"),
        (rewrite_input_keeping_size_and_mtime, ["--resume"], "first"),
        (lambda: write_file("side/list", "2"), ["--resume"], "first"),
        (lambda: None, ["--resume", "-D", "my.setting=1"], "first"),
        (lambda: None, ["--resume", "--sample", "1MB"], "first"),
        (
            lambda: write_file("second.sh", Path("second.sh").read_text() + "#"),
            ["--resume"],
            "second",
        ),
        (lambda: find_kept_part(2).unlink(), ["--resume"], "second"),
        (lambda: find_kept_part(1).write_text(""), ["--resume"], "first"),
        (lambda: os.utime("second.sh"), ["--resume", "--workers", "1"], "third"),
    ],
    ids=[
        "afresh",
        "input",
        "emptied",
        "same mtime",
        "file",
        "option",
        "sample",
        "program",
        "lost",
        "cut",
        "nothing",
    ],
)
def test_only_unchanged_steps_are_skipped(failed_job, change, arguments, first_to_run):
    change()
    run("job.toml", "--output", "out", *arguments)
    assert (list_steps_run()[0], list_hidden()) == (first_to_run, [])


@pytest.mark.parametrize(("lost", "skipped"), [("nothing", [1]), ("part-00001", [])])
def test_step_that_hadoop_finished_must_still_have_all_its_parts(lost, skipped):
    write_file("in", "a\nb\n")
    write_file("job.toml", "[[step]]\nmapper = 'cat'\nreducers = 2\n[[step]]\nmapper = 'false'")
    job = ["job.toml", "--input", "in", "--output", "out", "--resume"]
    run(*job, code=1)
    find_kept_part(1).with_name("_SUCCESS").write_text("")
    find_kept_part(1).with_name(lost).unlink(missing_ok=True)
    plan = run_streamstep(*job, "--dry-run", in_process=True)
    assert json.loads(plan.stdout)["skipped_steps"] == skipped


def test_resume_notices_changed_file_that_shell_command_names():
    write_file("in", "a\n")
    script = write_file("edit.sh", "sed s/a/old/").absolute()
    write_file("last.sh", "exit 3")
    write_file(
        "job.toml", f"""[[step]]\nmapper = "sh -c 'sh {script}'"\n[[step]]\nmapper = 'last.sh'"""
    )
    job = ["job.toml", "--input", "in", "--output", "out", "--resume"]
    run(*job, code=1)
    write_file("edit.sh", "sed s/a/newer/")
    write_file("last.sh", "cat")
    run(*job)
    assert read_output() == b"newer\t\n"


def test_output_of_sample_says_so_until_it_is_overwritten():
    write_file("in", "a\n")
    job = ["--input", "in", "--output", "out", "--mapper", "cat", "--overwrite"]
    run(*job, "--sample", "1KB")
    assert "sample of about 1000 bytes" in Path("out/_SAMPLE").read_text()
    run(*job)
    assert not Path("out/_SAMPLE").exists()


def test_step_runs_after_one_that_printed_nothing_with_lazy_output():
    write_file("in", "a\n")
    write_file("job.toml", "[[step]]\nmapper = 'sed d'\n[[step]]\nmapper = 'wc -l'")
    run("job.toml", "--input", "in", "--output", "out", "--lazy-output")
    assert read_output() == b"0\t\n"


def test_another_job_to_same_output_removes_kept_steps(failed_job):
    run("--input", "in", "--output", "out")
    assert list_hidden() == []


def test_killed_job_resumes():
    write_file("in/a", "b a b\n")
    write_file("job.toml", "input = 'in'\n[[step]]\n[[step]]\nmapper = 'wait.sh'\n")
    write_file("wait.sh", f"touch {Path('waiting').absolute()}; exec sleep 60\n")
    with start_streamstep("job.toml", "--output", "out") as process:
        wait_until(Path("waiting").exists)
        process.send_signal(signal.SIGTERM)
        assert "--resume" in process.stderr.read()
    write_file("wait.sh", "cat\n")
    assert "skipping step 1" in run("job.toml", "--output", "out", "--resume")
    assert read_output() == b"a\t1\nb\t2\n"


def test_hadoops_client_and_local_tasks_end_with_killed_launcher(hadoop):
    write_file("in", "a\n")
    os.mkfifo("alive")
    write_file("wait.sh", f"exec sleep 60 > {Path('alive').absolute()}\n")
    job = ["--input", "in", "--output", "out", "--mapper", "wait.sh", "--runner", "hadoop"]
    with start_streamstep(*job) as process:
        alive = os.open("alive", os.O_RDONLY | os.O_NONBLOCK)

        def is_mapper_running():
            try:
                return bool(os.read(alive, 1))
            except BlockingIOError:  # A pipe with no writer gives end of file instead.
                return True

        wait_until(is_mapper_running)
        process.kill()
        wait_until(lambda: not is_mapper_running(), seconds=10)
        os.close(alive)


def test_python_jobs_have_same_options():
    write_file("scores", "b\t9\na\t9\na\t10\n")
    write_file("more", "a\t100\n")
    steps = [
        library.Step(inputs="scores", name="copy"),
        library.Step(inputs=["step:copy", "more"], partition_by="1,1", sort_by="2,2nr"),
    ]
    job = library.Job(output="out", steps=steps, overwrite=True, resume=True, sample="1MB")
    for _ in range(2):
        result = library.run(job)
    assert list(result) == [("a", "100\t"), ("a", "10\t"), ("a", "9\t"), ("b", "9\t")]
    assert result.sample_bytes == 1_000_000


@pytest.mark.parametrize(
    ("steps", "code"),
    [
        ("[[step]]\n[[step]]\ninput = 'step:nope'", "unknown_step"),
        ("[[step]]\n[[step]]\ninput = 'in'", "unread_step"),
        ("[[step]]\n[[step]]\ninput = ['step:1', 'gone']", "input_not_found"),
        ("[[step]]\nname = 'a'\n[[step]]\nname = 'a'", "invalid_step_name"),
        ("[[step]]\nname = '../a'", "invalid_step_name"),
        ("[[step]]\ninput = 'in'", "conflicting_options"),
    ],
)
def test_steps_that_do_not_fit_together_are_refused(steps, code):
    write_file("in", "x\n")
    write_file("job.toml", f"input = 'in'\nmapper = 'cat'\n{steps}")
    assert get_refusal_code("job.toml", "--output", "out") == code
    assert sorted(os.listdir()) == ["in", "job.toml"]


def test_overwrite_replaces_output_only_once_new_one_is_complete():
    write_file("in", "a b\n")
    job = ["--input", "in", "--output", "out"]
    run(*job, "--reducers", 3)
    before = read_output()
    assert "--overwrite" in run(*job, code=2)
    run(*job, "--overwrite", "--mapper", "false", code=1)
    assert read_output() == before
    run(*job, "--overwrite", "--mapper", "cat")
    assert sorted(os.listdir("out")) == ["_SUCCESS", "part-00000"]
    assert (read_output(), list_hidden()) == (b"a b\t\n", [])


@pytest.mark.parametrize(
    ("extra_file", "arguments", "part"),
    [
        ("out/notes.txt", [], "contains notes.txt"),
        ("out/.hidden", [], "contains .hidden"),
        ("out/part-00001/mine", [], "contains part-00001"),
        ("out/part-00000-1f.snappy.parquet", [], "contains part-00000-1f"),
        ("out/part-00001", ["--input", "link/part-00001"], "which the job reads"),
        ("out/part-00001", ["--input", "out", "--sample", "1KB"], "which the job reads"),
        ("out/part-00001", ["--files", "out/part-00001"], "which the job reads"),
    ],
)
def test_overwrite_never_removes_other_files_or_input(extra_file, arguments, part):
    write_file("in", "x\n")
    write_file("out/part-00000", "old\n")
    write_file(extra_file, "mine\n")
    os.symlink("out", "link")
    job = ["--input", "in", "--output", "out", "--mapper", "cat", "--overwrite"]
    assert part in run(*job, *arguments, code=2)
    assert Path(extra_file).read_text() == "mine\n"


def test_sample_takes_whole_lines_from_all_over_input():
    for number in range(10):
        data = "".join(f"file{number} line{line}\n" for line in range(5000)).encode()
        write_file(f"in/{number}.gz", gzip.compress(data)) if number % 2 else write_file(
            f"in/{number}", data
        )
    done = run_streamstep(
        "--input", "in", "--output", "out", "--sample", "20KB", "--json", in_process=True
    )
    counts = parse_counts(read_output())
    lines = [counts[f"file{number}"] for number in range(10)]
    assert min(lines) > 100
    assert 2 * sum(lines) == counts.total()
    assert 20_000 <= sum(lines) * len("file0 line100\n") < 23_000
    assert json.loads(done.stdout)["sample_bytes"] == 20_000
    assert json.loads(Path("out/_streamstep.json").read_text())["is_sample"]


def test_sample_keeps_names_of_users_files():
    write_file("in/spam/1.txt", "fine\nbad\n")
    write_file("m.sh", "! grep -q bad\n")
    job = ["--input", "in/spam", "--output", "out", "--sample", "1MB"]
    message = run(*job, "--mapper", "m.sh", code=1)
    assert f"line 2 of {os.path.abspath('in/spam/1.txt')}" in message
    assert "streamstep-input" not in message
    run(*job, "--by-file")
    assert read_output().startswith(f"{os.path.abspath('in/spam/1.txt')}\tbad\t1\n".encode())


@pytest.mark.parametrize("size", ["0", "ten", "-1MB", "1e9"])
def test_wrong_sample_size_is_refused(size):
    assert (
        get_refusal_code("--input", "in", "--output", "out", f"--sample={size}") == "invalid_size"
    )


def test_stdin_is_input_like_any_file():
    write_file("in", "b\n")
    data = gzip.compress(b"a b\n")
    subprocess.run([*LAUNCH, "--input", "-", "in", "--output", "out"], input=data, check=True)
    assert read_output() == b"a\t1\nb\t2\n"


def test_list_of_inputs_starts_at_input_directory():
    for name in "abc":
        write_file(f"job/crawl/{name}", name)
    write_file("job/paths.gz", gzip.compress(b"a\nc\n"))
    write_file("job/job.toml", "input = 'crawl'\ninput-list = 'paths.gz'")
    run("job/job.toml", "--output", "out")
    assert read_output() == b"a\t1\nc\t1\n"


def test_jobs_field_goes_to_its_count_or_else_to_its_first_mapper():
    write_file("in.jsonl", '{"id": 1, "text": "red fox"}\n')
    for second_step, expected in [("mapper = 'cat'", b"red fox\t\n"), ("", b"fox\t1\nred\t1\n")]:
        write_file("job.toml", f"[[step]]\nmapper = 'cat'\n[[step]]\n{second_step}")
        run("job.toml", "--input", "in.jsonl", "--output", "out", "--field", "text", "--overwrite")
        assert read_output() == expected


@pytest.mark.parametrize("runner", ["local", pytest.param("hadoop", marks=pytest.mark.hadoop)])
def test_encoding_and_errors_apply_to_records_of_users_mapper(runner, request):
    if runner == "hadoop":
        request.getfixturevalue("hadoop")
    write_file("in.jsonl", b'{"text": "caf\xe9"}\n{"text": broken\n')
    job = ["--input", "in.jsonl", "--output", "out", "--mapper", "cat", "--runner", runner]
    assert get_refusal_code(*job, "--encoding", "cp1252") == "unsupported_option"
    assert get_refusal_code(*job, "--field", "text", "--encoding", "idna") == "invalid_value"
    run(*job, "--field", "text", "--encoding", "cp1252", "--errors", "replace")
    assert read_output().decode() == "café\t\n"


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (["--sort-by", "2,2h"], "invalid_key_spec"),
        (["--sort-by", ""], "invalid_key_spec"),
        (["--sort-by", "3,2"], "invalid_key_spec"),
        (["--sort-by", "-k2,2n", "--key-fields", "1"], "too_few_key_fields"),
        (["--key-fields", "0"], "too_few_key_fields"),
        (["--partition-by", "1", "--key-fields", "2"], "invalid_key_spec"),
        (["--partition-by", "1,1", "--partitioner", "a.b.C"], "conflicting_options"),
        (["--key-fields", "2", "-D", "stream.num.map.output.key.fields=3"], "conflicting_options"),
        (["--key-fields", "2", "--reducers", "0"], "conflicting_options"),
    ],
)
def test_invalid_key_options_are_refused(options, code):
    write_file("in", "x\n")
    assert get_refusal_code("--input", "in", "--output", "out", "--mapper", "cat", *options) == code


def test_key_options_sort_as_sort_does_here_and_on_hadoop(hadoop):
    rows = [f"{'abc'[n % 3]},{n * 7 % 12},{n % 5},value" for n in range(60)]
    write_file("in", "\n".join([*rows, ""]))
    job = ["--input", "in", "--mapper", "cat", "--reducer", "cat", "--key-fields", 3]
    job += ["--partition-by", "1,1", "--sort-by", "-k2,2nr", "--combiner", "cat"]
    for name in ("map.output", "reduce.input", "reduce.output"):
        job += ["-D", f"stream.{name}.field.separator=,"]
    job += ["-D", "mapreduce.output.textoutputformat.separator=,"]
    run(*job, "--output", "out")
    run(*job, "--output", "hadoop", "--runner", "hadoop")
    command = ["sort", "-t,", "-k1,1", "-k2,2nr", "in"]
    expected = subprocess.check_output(command, env={**os.environ, "LC_ALL": "C"})
    assert read_output() == read_output("hadoop") == expected


@pytest.fixture
def web_log_with_a_bad_record():
    for directory in ("examples/web-log", "tests/runners/sessions-job"):
        shutil.copytree(ROOT / directory, ".", dirs_exist_ok=True)
    users = Path("users.tsv").read_text()
    write_file("users.tsv", f"{users}u6\n")
    return lambda: write_file("users.tsv", f"{users}u6\tfree\n")


def test_web_log_walk(web_log_with_a_bad_record):
    message = run("job.toml", "--output", "out", code=1)
    assert f"line 5 of {os.path.abspath('users.tsv')}" in message
    assert "streamstep job.toml --output out --replay 2:map:" in message
    web_log_with_a_bad_record()
    assert "skipping step 1" in run("job.toml", "--output", "out", "--resume")
    assert read_output().decode() == REPORT


def test_web_log_resumes_on_hadoop(hadoop, web_log_with_a_bad_record):
    job = ["job.toml", "--output", "o,u[t]", "--runner", "hadoop"]
    message = run(*job, code=1)
    assert os.path.abspath("users.tsv") in message
    assert "step 1 is kept" in message
    web_log_with_a_bad_record()
    write_file("o,u[t]/part-00007", "old")
    result = json.loads(run_streamstep(*job, "--resume", "--overwrite", "--json").stdout)
    assert [bool(counters) for counters in result["step_counters"]] == [False, True]
    assert (read_output("o,u[t]").decode(), list_hidden()) == (REPORT, [])


def _resume_on_emr(rig, fix_the_record):
    job = ["job.toml", "--output", "s3://jobs/out", "--poll-seconds", 0.05, "--skip-checks"]
    assert "step 1 is kept in s3://jobs/.streamstep-steps-out" in run(*job, code=1)
    fix_the_record()
    run(*job, "--resume")
    names = [step["Name"].split(" [")[0] for step in rig.sent("RunJobFlow")[-1]["Steps"]]
    assert names == ["step 2 of 2", "clean-up"]
    assert rig.get("s3://jobs/out/part-00000").decode() == REPORT
    assert not [key for key in rig.keys("s3://jobs/") if "streamstep-steps" in key]


def test_web_log_resumes_on_new_cluster(aws, web_log_with_a_bad_record):
    aws.emr.node = LocalRunnerNode()
    _resume_on_emr(aws, web_log_with_a_bad_record)


@pytest.mark.slow
def test_web_log_resumes_on_new_cluster_with_hadoop(real_emr, web_log_with_a_bad_record):
    _resume_on_emr(real_emr, web_log_with_a_bad_record)


@pytest.mark.parametrize("marker", ["out/", "out_$folder$"])
@pytest.mark.parametrize("runner", ["local", "emr"])
def test_directory_marker_of_failed_job_blocks_no_rerun(aws, marker, runner):
    aws.put(f"s3://jobs/{marker}", b"")
    job = ["--input", "s3://jobs/in", "--output", "s3://jobs/out", "--mapper", "cat"]
    run(*job, "--runner", runner, "--poll-seconds", 0.05, "--skip-checks")
    assert runner == "local" or not [key for key in aws.keys("s3://jobs/") if key.endswith(marker)]


def test_s3_options_reach_hadoop(aws):
    aws.client("s3").create_bucket(Bucket="public")
    aws.put("s3://public/a", b"x\n")
    job = ["--input", "s3://public/a", "s3://jobs/in", "--output", "s3://jobs/out"]
    job += ["--mapper", "cat", "--requester-pays", "--no-sign-request", "--skip-checks"]
    request = json.loads(run_streamstep(*job, "--dry-run", in_process=True).stdout)
    argv = request["Steps"][0]["HadoopJarStep"]["Args"]
    assert "fs.s3a.requester.pays.enabled=true" in argv
    assert [word.split(".")[3] for word in argv if "Anonymous" in word] == ["public"]


def test_scratch_is_removed_even_if_task_leaves_read_only_directory(tmp_path):
    write_file("scratch/work/locked/deeper/file", "x")
    write_file("users/file", "x").parent.chmod(0o555)
    os.symlink(tmp_path / "users", "scratch/work/locked/link")
    code = """import os, pathlib, subprocess
from streamstep.runners.workspace import remove_tree
if not os.getuid():  # Permissions do not hold for root.
    subprocess.run(["chown", "-R", "65534", "."], check=True)
    os.setuid(65534)
os.chmod("scratch/work/locked/deeper", 0o555)
os.chmod("scratch/work/locked", 0)
remove_tree(pathlib.Path("scratch"))
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert os.listdir() == ["users"]
    assert Path("users").stat().st_mode & 0o777 == 0o555
