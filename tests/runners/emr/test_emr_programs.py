"""Which Python runs a job's programs on the fake EMR, whose nodes have only Python 3.9."""

import gzip
import json
import os
import sys

import pytest

from rig.emr import start_cluster
from rig.nodes import get_option
from rig.runtimes import write_wheel
from support import (
    compute_reference_counts,
    generate_text,
    launch_on_emr,
    parse_counts,
    write_file,
)

NEW_SYNTAX_MAPPER = """
import ssl, sys, zoneinfo
lazy import regex
lazy import streamstep_kernel
from compression import zstd
from streamstep.bundle import mapper

assert ssl.create_default_context().get_ca_certs() and zoneinfo.ZoneInfo("Asia/Tokyo")
assert regex._regex.__file__.endswith(".so") and streamstep_kernel.__name__
words = regex.findall(r"\\p{Lu}.", sys.stdin.read())
print("streamstep-runtime" in sys.prefix, *[*word for word in words])
"""


@pytest.mark.slow
def test_runtime_runs_new_syntax_and_compiled_package(real_emr, real_runtime, package_index):
    write_file("m.py", NEW_SYNTAX_MAPPER)
    launch_on_emr("--mapper", "m.py", "--reducers", 0, "--pip", "regex")
    assert real_emr.get("s3://jobs/out/part-00000") == b"True O r\t\n"


@pytest.mark.slow
def test_runtime_runs_count_on_kernel_that_bootstrap_compiled(real_emr, real_runtime):
    text = generate_text(3_000_000)
    real_emr.put("s3://jobs/in/a.txt", text.encode())
    launch_on_emr()
    assert parse_counts(real_emr.get("s3://jobs/out/part-00000")) == compute_reference_counts(text)
    node = real_emr.emr.node.directory
    assert list(node.glob("opt/cache/kernel-*.so")) and not list(node.glob("cache/**/kernel-*"))


VERSION_MAPPER = (
    "import built_for, sys\nsys.stdin.read()\nprint(built_for.VERSION, sys.version_info[1])"
)
VERSION_JOB = ["--reducers", 0, "--pip", "built_for"]


def get_request(*arguments):
    return json.loads(launch_on_emr(*arguments, "--dry-run").stdout)


def test_own_bootstrap_action_keeps_node_python(real_emr, version_package):
    write_file("m.py", VERSION_MAPPER)
    write_file("boot.sh", "#!/bin/sh\n")
    launch_on_emr("--mapper", "python3 m.py", "--bootstrap", "boot.sh", *VERSION_JOB)
    assert real_emr.get("s3://jobs/out/part-00000") == b"3.9 9\t\n"
    assert not [key for key in real_emr.keys("s3://jobs/_streamstep") if "/python3" in key]


def test_python_option_ships_no_runtime(real_emr, node_python):
    write_file("m.py", "import sys\nsys.stdin.read()\nprint(sys.executable)")
    launch_on_emr("--mapper", "m.py", "--reducers", 0, "--python", node_python / "python3")
    assert real_emr.get("s3://jobs/out/part-00000") == f"{node_python}/python3\t\n".encode()
    assert not real_emr.keys("s3://jobs/_streamstep/runs/packages")


def test_job_packages_take_precedence_over_runtime(real_emr, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(write_wheel("msgspec", "OWNER = 'job'")))
    write_file("m.py", "import msgspec, sys\nsys.stdin.read()\nprint(msgspec.OWNER)")
    launch_on_emr("--mapper", "m.py", "--reducers", 0, "--pip", "msgspec")
    assert real_emr.get("s3://jobs/out/part-00000") == b"job\t\n"


def test_pip_builds_for_named_version_and_rehearsal_reports_other(
    aws, version_package, monkeypatch
):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable))
    write_file("m.py", VERSION_MAPPER)
    write_file("boot.sh", "#!/bin/sh\n")
    process = launch_on_emr("--mapper", "python3.12 m.py", "--bootstrap", "boot.sh", *VERSION_JOB)
    (key,) = aws.keys("s3://jobs/_streamstep/runs/packages")
    assert b"VERSION = '3.12'" in gzip.decompress(aws.get(f"s3://jobs/{key}"))
    assert "rehearsal runs python3.12 as Python 3.15" in process.stderr


def test_rehearsal_uses_node_python_version(aws, node_python, monkeypatch):
    monkeypatch.setenv("PATH", f"{node_python}:{os.environ['PATH']}")
    write_file("m.py", "from itertools import batched\nimport sys\nsys.stdin.read()")
    write_file("boot.sh", "#!/bin/sh\n")
    launch_on_emr("--mapper", "m.py", "--dry-run")
    error = launch_on_emr("--mapper", "m.py", "--bootstrap", "boot.sh", code=2).error
    assert "ImportError" in error.cause and "3.9" in error.cause and not aws.sent("RunJobFlow")


def test_rehearsal_ignores_interpreter_that_cannot_start(aws, monkeypatch):
    write_file("shims/python3.9", "#!/bin/sh\nexit 127\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.path.abspath('shims')}:{os.environ['PATH']}")
    write_file("m.py", "import sys\nsys.stdin.read()\n1 / 0")
    write_file("boot.sh", "#!/bin/sh\n")
    error = launch_on_emr("--mapper", "m.py", "--bootstrap", "boot.sh", code=2).error
    assert "ZeroDivisionError" in error.cause


@pytest.mark.parametrize(("module", "code"), [("pyarrow.parquet", 0), ("pandas", 2)])
def test_rehearsal_sees_only_runtime_packages(aws, module, code):
    write_file("m.py", f"import sys\nsys.stdin.read()\n__import__({module!r})")
    assert "Not rehearsed" not in launch_on_emr("--mapper", "m.py", "--dry-run", code=code).stderr


@pytest.mark.parametrize(("arguments", "warns"), [([], True), (["--key-fields", 2], False)])
def test_rehearsal_warns_of_grouping_beyond_key(aws, arguments, warns):
    aws.put("s3://jobs/in/a.txt", b"a\tx\t1\na\tx\t1\na\ty\t1\na\ty\t1\n")
    job = ["--mapper", "cat", "--reducer", "sh -c 'cut -f1,2 | uniq -c'", *arguments]
    assert ("--key-fields" in launch_on_emr(*job, "--dry-run").stderr) == warns


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["--python", "/usr/bin/python3"], "invalid_python_option"),
        (
            ["--python", "/opt/bin/python", "--mapper", "m.py", "--pip", "x"],
            "unknown_python_version",
        ),
        (["--mapper", "m.py", "--reducer", "python3.11 m.py", "--pip", "x"], "mixed_interpreters"),
        (["--mapper", "m.py", "--pip", "no-such-package"], "package_install_failed"),
    ],
)
def test_launch_rejects_unusable_interpreter_or_package(aws, arguments, code):
    write_file("m.py", "")
    assert launch_on_emr(*arguments, code=2).error.code == code
    assert not aws.sent("RunJobFlow")


def test_runtime_is_uploaded_once(aws):
    for output in ("one", "two"):
        launch_on_emr("--output", f"s3://jobs/{output}", "--no-wait", "--skip-checks")
    paths = [call.request.path for call in aws.calls if call.action == "PutObject"]
    assert len([path for path in paths if "/packages/python3" in path]) == 1


def test_job_without_python_ships_no_runtime(aws):
    assert "streamstep-runtime" not in json.dumps(get_request("--mapper", "grep -v python"))


def test_step_names_apache_committer(aws):
    arguments = get_request("--mapper", "cat")["Steps"][0]["HadoopJarStep"]["Args"]
    assert "mapred.output.committer.class=org.apache.hadoop.mapred.FileOutputCommitter" in arguments


def test_runtime_is_built_only_for_launch_and_failure_is_refusal(aws, tmp_path, monkeypatch):
    async def fail(*_, **__):
        raise ConnectionError("conda-forge is unreachable")

    monkeypatch.setattr("rattler.solve", fail)
    monkeypatch.setenv("STREAMSTEP_RUNTIME_CACHE", str(tmp_path / "cache"))
    assert "streamstep-runtime" in json.dumps(get_request())
    error = launch_on_emr(code=2).error
    assert error.code == "runtime_build_failed" and "--python" in error.fix
    assert not aws.sent("RunJobFlow") and not list(tmp_path.glob("cache/*.tar.gz"))


def test_running_cluster_gets_runtime_as_archive(aws):
    (step,) = get_request("--cluster-id", start_cluster(aws))["Steps"]
    assert ".tar.gz#streamstep-runtime" in get_option(step, "-archives")


FUNCTION_JOB = ["--mapper", "f.py:mapper", "--reducer", "sum", "--dry-run"]


@pytest.mark.parametrize(
    "source", ["import pandas\ndef mapper(_):\n", "def mapper(_):\n    import pandas\n"]
)
def test_function_import_that_nodes_lack_is_refused(aws, source):
    write_file("f.py", f"{source}    yield 'a', 1\n")
    assert launch_on_emr(*FUNCTION_JOB, code=2).error.code == "module_not_shipped"


def test_function_job_gets_runtime_packages_and_estimate(aws, version_package):
    aws.put("s3://jobs/in/a.txt", generate_text(3_000_000).encode())
    write_file("f.py", "import built_for\ndef mapper(line):\n    yield line['text'][:1], 1\n")
    write_file("boot.sh", "#!/bin/sh\n")
    process = launch_on_emr(*FUNCTION_JOB, "--pip", "built_for", "--bootstrap", "boot.sh")
    assert "python3 -m streamstep.tasks map" in process.stdout  # with no -E to hide the packages
    assert "estimated" in process.stderr and "Not rehearsed" not in process.stderr
