"""What is shipped with a command, and what is checked before it starts."""

import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from rig.runtimes import write_wheel
from streamstep import Step
from streamstep.runners import shipping
from streamstep.storage.context import Context
from support import read_output, run_streamstep, write_file

IN_OUT = ["--input", "in", "--output", "out"]


@pytest.fixture(autouse=True)
def project(in_empty_directory):
    write_file("in/a", "see src/main.py\nsee main.py\n")
    for name in ("src/main.py", "src/m.sh", "src/m.awk", "src/m.jar", ".env", "tool"):
        write_file(name, "#!/bin/sh\ncat\n")
    write_file("env", "PASSWORD=secret\n")


def test_file_name_argument_is_passed_unchanged():
    run_streamstep(*IN_OUT, "--mapper", "grep src/main.py", in_process=True)
    assert read_output() == b"see src/main.py\t\n"


@pytest.mark.parametrize(
    ("command", "shipped", "on_nodes"),
    [
        ("grep -F .env", [], None),
        ("cat src/main.py", [], None),
        ("env", [], None),
        ("./tool .env src/main.py", ["tool"], None),
        ("python3 -m tool .env", [], None),
        ("python3 -c tool", [], None),
        ("sh -ec tool .env", [], None),
        ("perl -ne print .env", [], None),
        ("awk 1 .env", [], None),
        ("sed -n p .env", [], None),
        (
            "python3.11 -u -W tool src/main.py .env",
            ["main.py"],
            "python3.11 -u -W tool main.py .env",
        ),
        ("bash -e src/m.sh src/main.py", ["m.sh"], "bash -e m.sh src/main.py"),
        ("awk -v x=1 -f src/m.awk .env", ["m.awk"], "awk -v x=1 -f m.awk .env"),
        ("java -Xmx1g -jar src/m.jar", ["m.jar"], "java -Xmx1g -jar m.jar"),
        ("env A=1 python3 src/main.py", ["main.py"], "env A=1 python3 main.py"),
        ("timeout 5s src/m.sh .env", ["m.sh"], "timeout 5s ./m.sh .env"),
    ],
)
def test_gather_files_ships_only_program_or_script(command, shipped, on_nodes):
    step, files = shipping.gather_files(Step(command), Path("gathered"), Context())
    assert ([file.name for file in files], step.mapper) == (shipped, on_nodes or command)


def test_dry_run_lists_shipped_files():
    job = ["--mapper", "sh src/m.sh .env", "--files", "tool"]
    plan = json.loads(run_streamstep(*IN_OUT, *job, "--dry-run", in_process=True).stdout)
    assert plan["steps"][0]["files"] == ["tool", "m.sh"]


def test_missing_file_error_suggests_files_option():
    process = run_streamstep(*IN_OUT, "--mapper", "grep -f .env", code=1, in_process=True)
    assert "add the missing one to --files" in process.stderr


def test_bundled_scripts_are_used_without_local_copy():
    job = ["--mapper", "mapper.py", "--reducer", "python3 reducer.py --min-count 2"]
    run_streamstep(*IN_OUT, *job, in_process=True)
    assert read_output() == b"main\t2\npy\t2\nsee\t2\n"
    _, files = shipping.gather_files(Step(reducer="reducer.py"), Path("gathered"), Context())
    assert [file.name for file in files] == ["reducer.py"]


@pytest.mark.parametrize("reducer", ["reducer.py", "python3 reducer.py"])
def test_bundled_scripts_ignore_python_on_path(reducer, tmp_path):
    write_file("bin/python3", "#!/bin/sh\nexit 9\n").chmod(0o755)
    write_file("in/a", "a\t1\na\t2\n")
    path = f"PATH={tmp_path}/bin:/usr/bin:/bin"
    run_streamstep(*IN_OUT, "--reducer", reducer, "--env", path, in_process=True)
    assert read_output() == b"a\t3\n"


def test_local_reducer_py_overrides_bundled_one():
    write_file("reducer.py", "print('mine')")
    run_streamstep(*IN_OUT, "--reducer", "reducer.py", in_process=True)
    assert read_output() == b"mine\t\n"


@pytest.mark.parametrize(
    ("reducer", "first_line", "code", "path"),
    [
        ("no-such-program", "", "program_not_found", "no-such-program"),
        ("python3 gone.py", "", "program_not_found", "gone.py"),
        ("python3 /nowhere/r.py", "", "program_not_found", "/nowhere/r.py"),
        ("r.py", "#!/nowhere/python", "interpreter_not_found", "/nowhere/python"),
        ("r.py", "#!/usr/bin/env no-such-shell", "interpreter_not_found", "no-such-shell"),
    ],
)
def test_missing_program_is_refused_before_first_step(reducer, first_line, code, path, tmp_path):
    write_file("r.py", f"{first_line}\n")
    first = f"[[step]]\nmapper = 'touch {tmp_path}/started'\n"
    write_file("job.toml", f"{first}[[step]]\nreducer = '{reducer}'\n")
    error = run_streamstep("run", "job.toml", *IN_OUT, code=2, in_process=True).error
    assert (error.code, error.path) == (code, path)
    assert not os.path.exists("started")


def test_program_is_found_on_task_path():
    write_file("kit/bin/mine", "#!/bin/sh\necho found\n").chmod(0o755)
    job = ["--mapper", "mine", "--files", "kit", "--env", "PATH=./kit/bin:/usr/bin:/bin"]
    run_streamstep(*IN_OUT, *job, in_process=True)
    assert read_output() == b"found\t\n"


VERSION_MAPPER = (
    "import built_for, sys\nsys.stdin.read()\nprint(built_for.VERSION, sys.version_info[1])"
)


@pytest.mark.parametrize("mapper", ["m.py", "python m.py", "sh -c 'cat | python3 m.py'"])
def test_python3_is_launcher_interpreter(mapper, monkeypatch, tmp_path):
    write_file("bin/python3", "#!/bin/sh\nexit 9\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.defpath}")
    write_file("m.py", "import streamstep, sys\nsys.stdin.read()\nprint(sys.executable)")
    run_streamstep(*IN_OUT, "--mapper", mapper, "--files", "m.py", in_process=True)
    assert read_output() == f"{sys.executable}\t\n".encode()


@pytest.mark.parametrize(
    "arguments", [["--mapper", "{python} m.py"], ["--mapper", "m.py", "--python", "{python}"]]
)
def test_pip_installs_for_named_interpreter(arguments, node_python, version_package):
    write_file("m.py", VERSION_MAPPER)
    arguments = [argument.format(python=node_python / "python3") for argument in arguments]
    run_streamstep(*IN_OUT, *arguments, "--pip", "built_for", in_process=True)
    assert read_output() == b"3.9 9\t\n"


def test_pip_rejects_two_interpreters(node_python, version_package):
    write_file("m.py", VERSION_MAPPER)
    job = ["--mapper", f"{node_python}/python3 m.py", "--reducer", "m.py", "--pip", "built_for"]
    assert run_streamstep(*IN_OUT, *job, code=2, in_process=True).error.code == "mixed_interpreters"


def test_pip_reuses_cached_installation(version_package):
    write_file("m.py", VERSION_MAPPER)
    job = [*IN_OUT, "--mapper", "m.py", "--pip", "built_for", "--overwrite"]
    run_streamstep(*job, in_process=True)
    shutil.rmtree("wheels")
    os.mkdir("wheels")
    run_streamstep(*job, in_process=True)
    assert read_output() == b"3.15 15\t\n"


def test_pip_reinstalls_requirement_that_is_a_path():
    write_file("m.py", VERSION_MAPPER)
    wheel = "wheels/built_for-1-py3-none-any.whl"
    for value in ("old", "edited"):
        write_wheel("built_for", f"VERSION = {value!r}")
        run_streamstep(*IN_OUT, "--mapper", "m.py", "--pip", wheel, "--overwrite", in_process=True)
        assert read_output() == f"{value} 15\t\n".encode()


@pytest.mark.parametrize(
    "arguments",
    [
        ["--python", sys.executable],
        *(["--mapper", "cat", "--python", p] for p in ("python3", "/no")),
    ],
    ids=["count", "relative", "missing"],
)
def test_python_option_is_refused_when_it_cannot_be_honoured(arguments):
    error = run_streamstep(*IN_OUT, *arguments, code=2, in_process=True).error
    assert error.code == "invalid_python_option"


def write_archive_with_link(target, *members):
    with tarfile.open("venv.tar.gz", "w:gz") as tar:
        link = tarfile.TarInfo("bin/python")
        link.type, link.linkname = tarfile.SYMTYPE, str(target)
        for member in (link, *map(tarfile.TarInfo, members)):
            tar.addfile(member)


def test_archive_may_link_to_absolute_path():
    write_archive_with_link(sys.executable)
    write_file("m.py", "import sys\nprint(len(sys.stdin.readlines()))")
    job = ["--archives", "venv.tar.gz#env", "--mapper", "env/bin/python m.py"]
    run_streamstep(*IN_OUT, *job, in_process=True)
    assert read_output() == b"2\t\n"


def test_archive_may_not_write_through_link(tmp_path):
    write_archive_with_link(tmp_path / "src", "bin/python/added")
    run_streamstep(*IN_OUT, "--archives", "venv.tar.gz", "--mapper", "cat", code=2, in_process=True)
    assert not os.path.exists("src/added")
