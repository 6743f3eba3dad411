"""The command line and job files."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from streamstep import Job, Local, Refused, run
from streamstep.cli.commands import COMMANDS
from streamstep.config import declared
from support import ROOT, read_output, run_streamstep, write_file


def get_refusal(*arguments):
    return run_streamstep(*arguments, code=2, in_process=True).error


def test_job_file_runs_from_anywhere_and_options_override_it():
    write_file("job/in/a", "The the sea sea Sea\n")
    write_file("job/stop.txt", "the\nThe\n")
    write_file("job/twice.sh", "awk -F'\\t' '{print $1, $2 * ENVIRON[\"my_factor\"]}'\n")
    lines = [
        *("\ufeffinput = 'in'", "output = 'never'", "instances = 9", "conf.my.factor = 2"),
        *("[[step]]", "case = 'keep'", "stopwords = 'stop.txt'"),
        *("[[step]]", "mapper = 'twice.sh'", "reducers = 0"),
    ]
    write_file("job/job.toml", "\r\n".join(lines))
    run_streamstep("run", "job/job.toml", "--output", "out", "-D", "my.factor=3")
    assert read_output() == b"Sea 3\t\nsea 6\t\n"
    assert sorted(os.listdir()) == ["job", "out"]


def test_word_options_on_command_line_reach_only_word_counts_step():
    write_file("in", "a b c\n")
    write_file("job.toml", "[[step]]\n[[step]]\nmapper = 'cat'\n")
    run_streamstep("job.toml", "--input", "in", "--output", "out", "--ngram", 2)
    assert read_output() == b"a b\t1\nb c\t1\n"


@pytest.mark.parametrize(
    ("text", "code", "suggestion"),
    [
        ("instance_type = 'a'", "unknown_key", "instance-type"),
        ("[[step]]\nmaper = 'a'", "unknown_key", "mapper"),
        ("[[steps]]", "unknown_key", "step"),
        ("[step]", "invalid_job_file", "[[step]]"),
        ("[[step]]\noutput = 'a'", "invalid_job_file", "[[step]]"),
        ("instances = '3'", "invalid_value", ""),
        ("case = 'upper'", "invalid_value", "fold"),
        ("input = “books”", "invalid_job_file", ""),
        ("output = 'out/${ds}'", "variable_in_path", "--output"),
    ],
)
def test_invalid_job_file_is_refused(text, code, suggestion):
    error = get_refusal("run", write_file("job.toml", text))
    assert (error.code, suggestion in error.fix) == (code, True)


@pytest.mark.parametrize(
    ("arguments", "code", "suggestion"),
    [
        (["--inptu", "a"], "unknown_option", "--input"),
        (["fech", "a", "b"], "unknown_command", "fetch"),
        (["--mapper", "cat", "--ngram", "2"], "conflicting_options", ""),
        (["--combiner", "cat"], "conflicting_options", "--mapper"),
        (["--spot"], "conflicting_options", "--runner emr"),
        (["--workers", "0"], "invalid_value", ""),
        (["-D", "nothing"], "invalid_value", "KEY=VALUE"),
        (["-cmdenv", "A=b c"], "invalid_value", "-D"),
        (["--resum"], "unknown_option", "--resume"),
        (["-lazyoutput"], "unknown_option", "--lazy-output"),
        (["--setup", "x"], "unknown_option", "--help-all"),
        (["--verbose"], "unknown_option", "--help-all"),
        (["-inputx"], "unknown_option", ""),
        (["--input", "in", "job.toml"], "ambiguous_argument", "job.toml"),
        (["job.toml", "--mapper", "python3", "m.py"], "unexpected_argument", ""),
        (["-background"], "invalid_option", "--no-wait"),
        (["-conf", "in"], "invalid_option", "XML"),
        (["-fs", "namenode:8020"], "invalid_option", "hdfs://namenode:8020/user/NAME/in"),
        (["--mapper", "cat", "-inputreader", "StreamXmlRecordReader"], "needs_hadoop", "--runner"),
        (["--mapper", "cat", "--where", "x"], "unsupported_option", "--field"),
    ],
)
def test_invalid_command_line_is_refused(arguments, code, suggestion):
    write_file("in", "x")
    job = [] if arguments[0] == "fech" else ["--input", "in", "--output", "out"]
    error = get_refusal(*job, *arguments)
    assert (error.code, suggestion in error.fix) == (code, True)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["--reducers", "0"], "reducer"),
        (["--input", "ftp://b/in"], "ftp://b/in"),
        (["--mapper", "cat", "--files", "gone.py"], "gone.py"),
    ],
)
def test_refusal_names_the_value(arguments, name):
    write_file("in", "x")
    assert name in get_refusal("--input", "in", "--output", "out", *arguments).cause


def test_job_load_takes_overrides_and_keeps_the_files_runner():
    write_file("job/in", "a b a\n")
    write_file("job/job.toml", "input = 'in'\noutput = 'out'\nworkers = 1\nmin-count = 2")

    job = Job.load("job/job.toml", output=Path("other"), min_count=1)

    assert (job.runner, dict(run(job))) == (Local(workers=1), {"a": "2", "b": "1"})
    assert dict(run("job/job.toml")) == {"a": "2"}
    with pytest.raises(Refused) as error:
        Job.load("job/job.toml", outptu="x")
    assert error.value.code == "unknown_key"


def test_shell_may_expand_input_to_many_files():
    paths = [write_file(f"{number}.txt", "word\n") for number in range(3)]
    run_streamstep("--input", *paths, "--output", "out", in_process=True)
    assert run_streamstep("top", "out", "-n1", in_process=True).stdout == "word\t3\n"


def test_lists_and_patterns_in_job_file_start_from_its_directory():
    for directory in ("j,b[1]", "j,b1", "."):
        for name in ("a.txt", "b.txt", "c.log", "x", "y"):
            write_file(f"{directory}/{name}", f"{directory}/{name}\n")
    lines = ["input = 'a.txt,b.txt,*.log'", "files = 'x,y'", "mapper = 'cat - x y'", "reducers = 0"]
    run_streamstep(
        write_file("j,b[1]/job.toml", "\n".join(lines)), "--output", "out", in_process=True
    )
    names = ("a.txt", "b.txt", "c.log", "x", "y")
    assert set(read_output().decode().split()) == {f"j,b[1]/{name}" for name in names}


def test_job_file_leaves_arguments_of_command_alone():
    write_file("job/src/main.py", "")
    write_file("job/in", "see src/main.py\nsee main.py\n")
    write_file("job/job.toml", "input = 'in'\nmapper = 'grep src/main.py'")
    run_streamstep("job/job.toml", "--output", "out", in_process=True)
    assert read_output() == b"see src/main.py\t\n"


def test_script_in_shipped_directory_stays_beside_its_neighbours():
    write_file("job/tools/m.sh", "cat - $(dirname $0)/table\n")
    write_file("job/tools/table", "b\n")
    write_file("job/job.toml", "files = 'tools'\n[[step]]\nmapper = 'sh tools/m.sh'")
    run_streamstep(
        "job/job.toml", "--input", write_file("in", "a\n"), "--output", "out", in_process=True
    )
    assert read_output() == b"a\t\nb\t\n"


def test_all_of_hadoop_streamings_options_reach_cluster(aws):
    for name in ("words.txt", "debug.sh"):
        write_file(name, "x")
    shutil.make_archive("models", "zip", write_file("models/a", "x").parent)
    properties = "".join(
        f"<property><name>{name}</name><value>file</value></property>" for name in ("a", "b")
    )
    write_file("site.xml", f"<configuration>{properties}</configuration>")
    line = """hadoop jar streaming.jar -conf site.xml -D b=line -jt rm:8032 -fs s3://jobs
        -input /in -output /out -mapper cat -cacheFile words.txt#w debug.sh
        -inputreader StreamXmlRecordReader,begin=<p>,end=</p> -lazyOutput -mapdebug ./debug.sh
        -cacheArchive models.zip#m -verbose --dry-run --skip-checks"""
    request = json.loads(run_streamstep(*line.split(), in_process=True).stdout)
    sent = " ".join(request["Steps"][0]["HadoopJarStep"]["Args"])
    expected = [
        *("-D a=file", "-D b=line", "yarn.resourcemanager.address=rm:8032", "#w,", ".zip#m"),
        *("-D fs.defaultFS=s3://jobs", "-input s3://jobs/in -output s3://jobs/out", "-lazyOutput"),
        *("-inputreader StreamXmlRecordReader,begin=<p>,end=</p>", "debug.script=./debug.sh"),
    ]
    assert [part for part in expected if part not in sent] == []


def test_two_scripts_are_commands():
    mapped = run_streamstep("mapper", "--case", "keep", input="b A b\n").stdout
    assert run_streamstep("reducer", input=mapped * 2).stdout == "A\t2\nb\t4\n"
    run_streamstep("reducer", input="no count\n", code=1)


@pytest.mark.parametrize("name", ["mapper.py", "reducer.py"])
def test_launcher_works_in_clone_whose_script_was_replaced(name):
    for directory in ("deploy", "streamstep_kernel"):
        shutil.copytree(ROOT / directory, f"clone/{directory}")
    for script in ("mapper.py", "reducer.py"):
        shutil.copy(ROOT / script, "clone")
    write_file(f"clone/{name}", "import sys\nfor line in sys.stdin:\n    print('mine\\t1')\n")
    write_file("in", "x\n")

    def launch(*arguments):
        command = [sys.executable, "clone/deploy/launch.py", *arguments]
        return subprocess.check_output(command, input="piped\n", text=True)

    assert "mine" not in launch("--help") + launch("fetch", "--help") + launch("list", "--help")
    assert launch("--input", "in", "--output", "own", "--mapper", "cat") == ""
    assert launch("--input", "in", "--output", "out") == ""
    assert (read_output("own"), read_output()) == (b"x\t\n", b"mine\t1\n")


def test_bare_streamstep_fits_one_screen():
    lines = run_streamstep(in_process=True).stdout.splitlines()
    assert len(lines) < 24
    assert max(map(len, lines)) <= 80
    assert COMMANDS.keys() <= {line.split()[0] for line in lines if line}


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - {"mapper", "reducer", "mrjob"}))
def test_help_fits_80_columns_and_ends_with_example(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = run_streamstep(command, "--help", in_process=True).stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[-1].startswith("  streamstep ")


def test_every_option_is_in_docs():
    docs = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert [name for name in declared.ALL if f"--{name}" not in docs] == []


def test_help_shows_common_options_and_help_all_shows_every_one(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    short = run_streamstep("--help", in_process=True).stdout
    whole = run_streamstep("--help-all", in_process=True).stdout

    def find_options(text):
        return set(re.findall(r"(?m)^  (?:-\w, )?--([\w-]+)", text))

    assert len(short.splitlines()) <= 55
    assert find_options(short) >= {*declared.COMMON, "help-all"}
    assert find_options(whole) >= declared.ALL.keys()
    assert max(map(len, whole.splitlines())) <= 80


@pytest.mark.parametrize("command", [[], ["top"]])
def test_help_works_as_command_too(command):
    expected = run_streamstep(*command, "--help", in_process=True).stdout
    assert run_streamstep("help", *command, in_process=True).stdout == expected


def test_command_that_reads_no_data_refuses_options_for_reading():
    assert get_refusal("list", "--requester-pays").code == "unknown_option"
