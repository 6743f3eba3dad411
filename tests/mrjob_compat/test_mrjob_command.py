"""`streamstep mrjob` in place of `python`, and the one line for programs."""

import gzip
import json
import os
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from mrjob_support import (
    DRIVER,
    EXAMPLES,
    POOL_FUNCTION,
    POOL_MAPPER,
    ROUNDS,
    SAMPLE,
    WORD_COUNT,
    assert_same_as_mrjob,
    run_mrjob_command,
    write_job_script,
)

from support import read_output, run_streamstep, write_file


@pytest.mark.parametrize(
    "line",
    [
        "mr_most_used_word.py",
        "mr_next_word_stats.py",
        "mr_grep.py -r local -e the",
        pytest.param("mr_wc.py", marks=pytest.mark.slow),
        pytest.param("mr_count_lines_by_file.py", marks=pytest.mark.slow),
        pytest.param("mr_words_containing_u_freq_count.py -r local", marks=pytest.mark.slow),
    ],
)
def test_bundled_example_output_matches_mrjob(line):
    name, *arguments = line.split()
    assert_same_as_mrjob(EXAMPLES / name, *arguments, os.path.relpath(SAMPLE))


def test_command_steps_get_no_added_tab():
    script = write_job_script("""
        def steps(self):
            return [MRStep(mapper_cmd="cat", combiner_cmd="cat -e", reducer_cmd="uniq -c")]
    """)
    assert_same_as_mrjob(script, "-r", "local", write_file("in", "b\na\tx\nb\n"))


def test_local_runner_reads_stdin_and_writes_into_existing_directory():
    write_file("out/notes.txt", "mine")
    assert run_mrjob_command(WORD_COUNT, "-q", "--no-conf", "-o", "out", input="a b a").stdout == ""
    assert read_output() == b'"a"\t2\n"b"\t1\n'
    assert sorted(os.listdir("out")) == ["_SUCCESS", "notes.txt", "part-00000"]
    run_mrjob_command(WORD_COUNT, "-o", "out", input="c", code=2)
    assert read_output() == b'"a"\t2\n"b"\t1\n'
    error = run_mrjob_command(WORD_COUNT, "-q", "missing", code=2, in_process=True).error
    assert (error.code, error.path) == ("input_not_found", "missing")


def test_mrjob_conf_is_found_included_and_combined(monkeypatch):
    with zipfile.ZipFile("lib.zip", "w") as archive:
        archive.writestr("zipped.py", "WORD = 'zipped'")
    write_file("data/word", "shipped")
    base = {
        "cmdenv": {"A": "base", "B": "two words"},
        "py_files": ["lib.zip"],
        "setup": ["export C=$(cat data/#/word)", "echo this is not output"],
        "python_bin": f"{sys.executable} -O",
    }
    write_file("base.conf", json.dumps({"runners": {"local": base}}))
    write_file("my.conf", "include: base.conf\nrunners: {local: {jobconf: {my.setting: true}}}")
    monkeypatch.setenv("MRJOB_CONF", "my.conf")
    script = write_job_script("""
        def mapper(self, _, line):
            import zipped
            names = "A", "B", "C", "my_setting"
            yield __debug__, [zipped.WORD, *(os.environ[name] for name in names)]
    """)
    process = run_mrjob_command(script, "-r", "local", "--cmdenv", "A=line", input="x")
    assert process.stdout == 'false\t["zipped", "line", "two words", "shipped", "true"]\n'


def test_module_option_supports_relative_imports_and_files(monkeypatch):
    write_file("pkg/__init__.py", "")
    write_file("pkg/near.py", "NAME = 'near'")
    write_file("elsewhere/far.py", "NAME = 'far'")
    write_file("pkg/a.dat", "")
    monkeypatch.setenv("PYTHONPATH", "elsewhere")
    body = """
        FILES = ["*.dat"]

        def mapper(self, _, line):
            yield near.NAME + far.NAME, os.path.exists("a.dat")
    """
    write_job_script(body, "pkg/job.py", top="from . import near\nimport far")
    assert run_mrjob_command("-m", "pkg.job", "--no-conf", input="x").stdout == '"nearfar"\ttrue\n'
    assert (
        run_mrjob_command("-m", "typo.job", code=2, in_process=True).error.code
        == "script_not_found"
    )


def test_mapper_raw_gets_each_whole_file():
    script = write_job_script("""
        def mapper_raw(self, path, uri):
            yield os.path.basename(uri), len(open(path, "rb").read())
    """)
    files = write_file("a b.bin", b"\0\r\n" * 5), write_file("c.gz", gzip.compress(b"x" * 999))
    process = run_mrjob_command(script, "--no-conf", "-r", "local", *files)
    assert process.stdout == '"a b.bin"\t15\n"c.gz"\t999\n'


def test_step_output_dir_keeps_the_output_between_steps():
    run_mrjob_command(
        EXAMPLES / "mr_most_used_word.py", "--no-conf", "--step-output-dir", "kept", input="sea"
    )
    assert read_output("kept/0000") == b'null\t[1, "sea"]\n'


def test_iterative_driver_runs_except_in_dry_run():
    driver = *DRIVER, "rounds", "--no-conf"
    assert "steps" in json.loads(run_mrjob_command("--dry-run", *driver).stdout)
    assert not Path("rounds").exists()
    assert run_mrjob_command(*driver).stdout == ROUNDS


def test_failure_shows_traceback_and_replay_command():
    script = write_job_script("def mapper(self, _, line):\n    yield 1 / int(line), 1")
    error = run_mrjob_command(script, "--no-conf", write_file("in", "1\n0\n2\n"), code=1).stderr
    assert "ZeroDivisionError" in error
    assert "fast_tasks" not in error
    _, *command = shlex.split(error.splitlines()[-1])
    assert "ZeroDivisionError" in run_streamstep(*command, code=1).stderr


def test_replace_mrjob_runners_patches_make_runner():
    program = """import io, streamstep
streamstep.replace_mrjob_runners()
from mrjob.job import MRJob

def run(divisor):
    class Divide(MRJob):
        def mapper(self, _, line):
            yield line, 6 // divisor

    job = Divide(["--no-conf"]).sandbox(stdin=io.BytesIO(b"a"))
    with job.make_runner() as runner:
        runner.run()
        print(type(runner).__module__, list(job.parse_output(runner.cat_output())))
    print(runner.fs.exists(runner.get_output_dir()))

run(2)
try:
    run(0)
except ZeroDivisionError as error:
    print("in mapper" in error.__notes__[0])
"""
    printed = subprocess.check_output(
        [sys.executable, write_file("program.py", program)], text=True
    )
    assert printed == "streamstep.mrjob_compat.runners [('a', 3)]\nFalse\nTrue\n"


def test_resume_skips_finished_steps():
    body = """
        def first(self, _, line):
            print("first", file=open(os.environ["LOG"], "a"))
            yield line, 1

        def second(self, key, value):
            yield key, value / int(os.environ["DIVISOR"])

        def steps(self):
            return [MRStep(mapper=self.first), MRStep(mapper=self.second)]
    """
    job = write_job_script(body), "--no-conf", write_file("in", "a\n"), "-o", "out"
    env = {**os.environ, "LOG": os.path.abspath("log")}
    assert "--resume" in run_mrjob_command(*job, code=1, env={**env, "DIVISOR": "0"}).stderr
    run_mrjob_command("--resume", *job, env={**env, "DIVISOR": "2"})
    assert (read_output(), Path("log").read_text()) == (b'"a"\t0.5\n', "first\n")


def test_reducer_final_prints_once_when_the_mappers_yield_nothing():
    body = """
        def mapper(self, _, line):
            return [(None, 1)] if line == "match" else []

        def reducer_final(self):
            yield "done", 0
    """
    job = write_job_script(body), "--no-conf", "-D", "mapreduce.job.reduces=3"
    assert run_mrjob_command(*job, write_file("in", "a\n")).stdout == '"done"\t0\n'
    assert run_mrjob_command(*job, write_file("in", "match\n")).stdout == 'null\t1\n"done"\t0\n'


def test_inline_tasks_see_what_a_driver_sets_on_the_class_and_in_its_module():
    body = """
        centres, weights, rate = [0], {"a": 0}, 0

        def scale(self, number):
            return number

        def mapper(self, _, line):
            extras = self.weights["a"], str(self.rate)
            yield self.centres, [self.scale(LIMIT), SHARED is ALIAS, *extras]
    """
    write_job_script(body, top="LIMIT = 1\nSHARED = ALIAS = {}")
    driver = """import job
lazy import decimal
lazy import operator
job.Job.weights, job.Job.rate = frozendict(a=1), decimal.Decimal("0.10")
job.LIMIT, job.Job.centres = 2, [3, 4]
job.Job.scale = lambda self, number: operator.mul(10, number)
with job.Job(["--no-conf", "in"]).make_runner() as runner:
    runner.run()
    print(b"".join(runner.cat_output()).decode(), end="")
"""
    write_file("in", "a\n")
    assert (
        run_mrjob_command(write_file("driver.py", driver)).stdout
        == '[3, 4]\t[20, true, 1, "0.10"]\n'
    )


def test_refusal_points_to_help_with_mrjob_option_names():
    write_file("out/part-00000", "")
    job = WORD_COUNT, "--no-conf", write_file("in", "a\n"), "-o", "out"
    assert "streamstep mrjob -h" in run_mrjob_command(*job, code=2).stderr
    assert "--output-dir" in run_mrjob_command("-h").stdout


@pytest.mark.parametrize("start_method", ["forkserver", "spawn"])
def test_make_runner_in_process_pool_keeps_our_runner_and_options(start_method):
    driver = f"""import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from mrjob.examples.mr_wc import MRWordCountUtility
from mrjob.step import StepFailedException
from job import Job

def run_job(job_class):
    with job_class(["--no-conf", "-r", "local", "in", "-o", "out"]).make_runner() as runner:
        runner.run()
    return type(runner).__module__

if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context({start_method!r})) as pool:
        print(pool.submit(run_job, MRWordCountUtility).result())
        error = pool.submit(run_job, Job).exception()
        print(isinstance(error, StepFailedException), error.step_num, error.num_steps)
"""
    write_job_script("def steps(self): return [MRStep(mapper_cmd=c) for c in ('cat', 'cat -Q')]")
    write_file("in", "a\n")
    write_file("out/part-00000", "replaced only if --overwrite reaches the worker")
    write_file("out/_SUCCESS", "")
    process = run_mrjob_command("--overwrite", write_file("driver.py", driver))
    assert process.stdout == "streamstep.mrjob_compat.runners\nTrue 1 2\n"


@pytest.mark.parametrize("version", ["launcher", "3.9"])
def test_mapper_uses_multiprocessing_on_python_without_packages(version, node_python):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    python = node_python / "python3" if version == "3.9" else Path("venv/bin/python").absolute()
    script = write_job_script(POOL_MAPPER, top=POOL_FUNCTION)
    job = script, "--no-conf", "-r", "local", "--python-bin", python
    assert run_mrjob_command(*job, input="1 2", timeout=60).stdout == "5\tnull\n"


def test_inline_job_in_driver_uses_lazy_imports():
    driver = """lazy import xml.sax.saxutils
lazy from math import floor
from mrjob.job import MRJob

class Job(MRJob):
    def mapper(self, _, line):
        yield xml.sax.saxutils.escape(line), floor(1.5)

with Job(["--no-conf", "in"]).make_runner() as runner:
    runner.run()
    print(b"".join(runner.cat_output()).decode(), end="")
"""
    write_file("in", "<\n")
    assert run_mrjob_command(write_file("driver.py", driver)).stdout == '"&lt;"\t1\n'


def test_inline_task_discards_script_output_around_run():
    script = write_job_script("def mapper(self, _, line): yield line, 1", top="print('before')")
    write_file(
        script, script.read_text() + "    print('after', file=open(os.environ['LOG'], 'a'))\n"
    )
    env = {**os.environ, "LOG": os.path.abspath("log")}
    printed = run_mrjob_command(script, "--no-conf", write_file("in", "a\n"), env=env).stdout
    assert sorted(printed.splitlines()) == ['"a"\t1', "before"]
    assert Path("log").read_text() == "after\n"


def test_quiet_job_reports_failure():
    job = (
        write_job_script("def mapper(self, _, line): yield 1, 1 / 0"),
        "--no-conf",
        write_file("in", "a\n"),
    )
    assert "ZeroDivisionError" in run_mrjob_command(*job, "-q", code=1).stderr


def test_pickle_protocol_finds_classes_of_driver():
    driver = """from mrjob.job import MRJob
from mrjob.protocol import PickleProtocol

class Point: ...

class Job(MRJob):
    OUTPUT_PROTOCOL = PickleProtocol

    def mapper(self, _, line):
        yield line, Point()

job = Job(["--no-conf", "in"])
with job.make_runner() as runner:
    runner.run()
    print([type(value) is Point for _, value in job.parse_output(runner.cat_output())])
"""
    write_file("in", "a\n")
    assert run_mrjob_command(write_file("driver.py", driver)).stdout == "[True]\n"


def test_inline_script_loads_in_user_directory_and_runs_in_task_directory():
    body = "def mapper(self, _, line): yield STOP, os.path.exists('stop.txt')"
    script = write_job_script(body, top="STOP = open('stop.txt').read()")
    write_file("stop.txt", "of")
    assert_same_as_mrjob(script, write_file("in", "a\n"))
