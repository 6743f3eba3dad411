"""Compiling, caching and calling the kernel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from streamstep_kernel import cache
from streamstep_kernel.cache import find_cached_kernel
from streamstep_kernel.loader import native
from streamstep_kernel.memory import Buffer, Bytes, Ints
from support import (
    ROOT,
    compute_reference_counts,
    generate_text,
    parse_counts,
    run_script,
    write_file,
)


def run_python(code, **env):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, env={**os.environ, **env}
    )


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """Hide the cached kernel, and return the list of stems that a fake compiler copies it to."""
    kernel, stems = find_cached_kernel(), []
    monkeypatch.delenv("STREAMSTEP_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(cache, "NODE_TEMP_DIRECTORY", str(tmp_path / "node"))
    monkeypatch.setattr(cache, "gettempdir", lambda: str(tmp_path / f"task-{len(stems)}"))
    monkeypatch.setattr(
        cache, "_run_compiler", lambda stem: stems.append(stem) or shutil.copy(kernel, f"{stem}.so")
    )
    return stems


def test_bounds_checks_kill_process_on_stray_access():
    code = """from streamstep_kernel.loader import native
from streamstep_kernel.memory import Buffer, Ints
native.count_partitions(Ints.of([5 << 8, 0]), 1, Ints({}))"""
    assert run_python(code.format(6)).returncode == 0
    assert run_python(code.format(5)).returncode < 0


def test_cached_kernel_loads_without_numba():
    code = "import sys, streamstep_kernel.loader as l; l.native.load(); print(*sys.modules)"
    assert {b"numba", b"llvmlite", b"ctypes"} & set(run_python(code).stdout.split()) == {b"ctypes"}


@pytest.mark.slow
def test_kernel_runs_without_linker(tmp_path):
    env = {"PATH": str(tmp_path), "STREAMSTEP_CACHE": str(tmp_path)}
    code = """from streamstep_kernel import cache
cache._list_directories = lambda: [cache.os.environ["STREAMSTEP_CACHE"]]
import streamstep_kernel.__main__"""
    assert b"install binutils" in run_python(code, **env).stderr
    assert list(tmp_path.glob("*.o"))
    output = run_script("mapper.py", b"One two. " * 10**6, env=env).stdout
    assert parse_counts(output) == {"one": 10**6, "two": 10**6}


def test_tasks_without_writable_home_compile_once_per_node(empty_cache, tmp_path):
    write_file(tmp_path / "home", "a file, so that nothing can be created below it")
    paths = {cache.ensure_compiled() for _ in range(3)}
    assert len(empty_cache) == 1 and [Path(path).parents[1].name for path in paths] == ["node"]


@pytest.mark.parametrize("corruption", ["truncated", "empty", "bit flip"])
def test_corrupt_kernel_is_compiled_again(corruption, empty_cache):
    path = Path(cache.ensure_compiled())
    content = path.read_bytes()
    flipped = content[:9000] + bytes([content[9000] ^ 1]) + content[9001:]
    path.write_bytes({"truncated": content[:4096], "empty": b"", "bit flip": flipped}[corruption])

    assert find_cached_kernel() is None
    assert cache.ensure_compiled() == str(path) and path.read_bytes() == content


def test_kernel_in_world_writable_directory_is_ignored(empty_cache):
    path = Path(cache.ensure_compiled())
    assert find_cached_kernel() == str(path)
    path.parent.chmod(0o777)
    assert find_cached_kernel() is None


def test_call_with_wrong_arguments_raises_type_error():
    for arguments in [(), (Bytes(8),), (Buffer(Ints(1), Ints(1)),), (b"text",)]:
        with pytest.raises(TypeError, match=r"count_lines takes \(Bq\)"):
            native.count_lines(*arguments)


@pytest.mark.parametrize("package", ["numba", "llvmlite"])
def test_file_name_depends_on_compiler_version(package, monkeypatch):
    write_file(f"other/{package}/_version.py", "version = '0.99.0'")
    installed = cache._build_file_name()
    monkeypatch.syspath_prepend("other")
    assert cache._build_file_name.__wrapped__() != installed


def test_file_name_depends_on_every_source_file(monkeypatch):
    shutil.copytree(cache.PACKAGE, "copy", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(cache, "PACKAGE", "copy")
    sources, names = list(Path("copy").rglob("*.py")), set()
    for source in sources:
        source.write_text(source.read_text() + "#")
        names.add(cache._build_file_name.__wrapped__())
    assert len(names) == len(sources) > 20


def test_python_without_numba_finds_cached_kernel():
    code = "from streamstep_kernel.cache import find_cached_kernel; print(find_cached_kernel())"
    found = subprocess.run([sys.executable, "-S", "-c", code], cwd=ROOT, capture_output=True)
    assert found.stdout.endswith(b".so\n")


@pytest.mark.parametrize("ngram", [1, 3])
def test_build_without_bounds_checks_counts_the_same(ngram):
    """That is the build that users run. `make test-slow` runs all of these tests on it."""
    text = generate_text(2 << 20)
    env = {"STREAMSTEP_BOUNDS_CHECKS": "0"}
    mapped = run_script("mapper.py", text, f"--ngram={ngram}", env=env)
    reduced = run_script("reducer.py", mapped.stdout * 20, env=env)

    expected = {key: 20 * count for key, count in compute_reference_counts(text, ngram).items()}
    assert parse_counts(reduced.stdout) == expected


@pytest.mark.slow
def test_loop_tests_pass_without_bounds_checks():
    tests = [
        "tests/scripts",
        "tests/count/test_phrase_matcher.py",
        "tests/kernel/test_count_lines.py",
        "tests/streaming",
    ]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not slow and not hadoop", *tests]
    env = {**os.environ, "STREAMSTEP_BOUNDS_CHECKS": "0"}
    process = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
