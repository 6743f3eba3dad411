"""Installs into an empty environment outside the checkout."""

import io
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from manual import PAGES_WITH_COMMANDS, run_page
from rig.nodes import LocalRunnerNode
from streamstep.runners.runtime.cache import get_cache_directory
from support import (
    ON_EMR,
    ROOT,
    compute_reference_counts,
    generate_text,
    parse_counts,
    read_output,
    write_file,
)

pytestmark = pytest.mark.slow
# The other tests switch the package index off.
WITH_INDEX = {**os.environ, "PIP_NO_INDEX": "0"}


def run(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


def cache_stub_runtimes(python):
    """A runtime's name depends on the versions of the packages that `python` has."""
    source = (
        "from streamstep.model.listener import Silent\n"
        "from streamstep.runners.runtime.build import Runtime\n"
        "for processor in ('x86_64', 'aarch64'): print(Runtime(processor, Silent()).archive_name)"
    )
    stub = next(get_cache_directory().glob("*.tar.gz"))
    for name in run(python, "-c", source).split():
        stub.with_name(name).write_bytes(stub.read_bytes())


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    directory = tmp_path_factory.mktemp("built")
    repository = directory / "repository"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            write_file(repository / name, (ROOT / name).read_bytes())
    for argv in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "."],
    ):
        run("git", *argv, cwd=repository)
    run(sys.executable, "-m", "build", "--outdir", directory, repository, env=WITH_INDEX)
    built = {"wheel": next(directory.glob("*.whl")), "sdist": next(directory.glob("*.tar.gz"))}
    return {**built, "git": f"git+{repository.as_uri()}"}


def test_wheel_contains_all_modules_and_no_generic_name(sources):
    names = set(zipfile.ZipFile(sources["wheel"]).namelist())
    bundle = {name.removeprefix("streamstep/_bundle/") for name in names if "/_bundle/" in name}
    modules = {str(p.relative_to(ROOT / "deploy")) for p in ROOT.glob("deploy/streamstep/**/*.py")}
    modules |= {str(p.relative_to(ROOT)) for p in ROOT.glob("streamstep_kernel/**/*.py")}
    scripts = {f"bootstrap/{path.name}" for path in ROOT.glob("bootstrap/*")}
    assert bundle == {"mapper.py", "reducer.py", *scripts}
    assert modules | {"streamstep/py.typed"} <= names
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {
        "streamstep",
        "streamstep_kernel",
    }


@pytest.mark.parametrize("kind", ["sdist", "git"])
def test_read_only_install_counts_and_launches(sources, kind, aws):
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", "--quiet", "--no-compile", sources[kind], env=WITH_INDEX)
    cache_stub_runtimes("env/bin/python")
    run("chmod", "-R", "a-w", "env")
    before = run(
        "find", "env", "-not", "-path", "*__pycache__*"
    )  # Root can write there regardless.
    text = generate_text(4_000_000)
    write_file("in/a", text)
    job = ROOT / "examples/mrjob/mr_word_count.py"

    run("env/bin/streamstep", "--input", "in", "--output", "out")
    run(
        "env/bin/streamstep",
        "--mrjob",
        job,
        "--input",
        write_file("b", "Sea sea"),
        "--output",
        "mr",
    )
    run("env/bin/streamstep", *ON_EMR)

    assert parse_counts(read_output()) == compute_reference_counts(text)
    assert read_output("mr") == b'"sea"\t2\n'
    uploaded = {key.rpartition("/")[2]: key for key in aws.keys("s3://jobs/_streamstep/runs")}
    package = zipfile.ZipFile(io.BytesIO(aws.get(f"s3://jobs/{uploaded['streamstep.zip']}")))
    for name in ("mapper.py", "reducer.py"):
        assert package.read(f"_bundle/{name}") == (ROOT / name).read_bytes()
    watchdog = aws.get(f"s3://jobs/{uploaded['watchdog.sh']}")
    assert watchdog == (ROOT / "bootstrap/watchdog.sh").read_bytes()
    assert run("find", "env", "-not", "-path", "*__pycache__*") == before
    run("chmod", "-R", "u+w", "env")
    shutil.rmtree("env")


@pytest.fixture(scope="session")
def installed_wheel(sources, tmp_path_factory):
    env = tmp_path_factory.mktemp("installed")
    run(sys.executable, "-m", "venv", env)
    install = [env / "bin/pip", "install", "--quiet", "--only-binary=:all:"]
    run(*install, f"{sources['wheel']}[plot,icu]", env=WITH_INDEX)
    cache_stub_runtimes(env / "bin/python")
    return env / "bin"


def test_documented_commands_work_from_wheel(installed_wheel, aws, needs, monkeypatch, tmp_path):
    aws.emr.node = LocalRunnerNode()
    monkeypatch.setenv("PATH", f"{installed_wheel}:{os.environ['PATH']}")
    run("streamstep", "setup", "--bucket", "my-jobs")
    for page in PAGES_WITH_COMMANDS:
        if page.parent.name == "docs" and page.name != "kernel.md":  # That one is for a checkout.
            (tmp_path / page.stem).mkdir()
            monkeypatch.chdir(tmp_path / page.stem)
            assert run_page(page, needs, in_checkout=False)
