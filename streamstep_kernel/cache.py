"""Keeps the compiled kernel on disk: one file for each source, processor and numba version.

A file holds the machine code, a zero byte, the signatures of its functions, and a checksum.
"""

import fcntl
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
lazy import subprocess
lazy from tempfile import gettempdir

PACKAGE = os.path.dirname(os.path.realpath(__file__))
# With this set to 1, every memory access is checked, and one out of bounds kills the process.
BOUNDS_CHECKS = os.environ.get("STREAMSTEP_BOUNDS_CHECKS") == "1"
NODE_TEMP_DIRECTORY = "/tmp"
LIBRARY, OBJECT = ".so", ".o"
SLOW_START = (
    "The kernel could not be stored as a shared library, so each start takes 0.05 s longer. "
    "On Linux, install binutils, keep STREAMSTEP_CACHE off a noexec disk, and remove {path}."
)


class KernelError(RuntimeError):
    """The kernel could not be compiled, stored or loaded."""


def _list_directories() -> Iterator[str]:
    if named := os.environ.get("STREAMSTEP_CACHE"):
        yield named
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    yield os.path.join(home, "streamstep")
    # Hadoop's tasks often have no writable home, and each has a TMPDIR of its own.
    yield os.path.join(NODE_TEMP_DIRECTORY, f"streamstep-{os.getuid()}")
    yield os.path.join(gettempdir(), f"streamstep-{os.getuid()}")


def _is_trusted(directory: str, *files: str) -> bool:
    """Return whether no other user can have written `files`, which will run as machine code."""
    return directory == os.environ.get("STREAMSTEP_CACHE") or all(
        status.st_uid in (0, os.getuid()) and not status.st_mode & 0o022
        for status in map(os.lstat, (directory, *files))
    )


def _read_cpu_features() -> bytes:
    """Return the processor's features, since machines that share a home directory may differ."""
    if sys.platform != "linux":
        return repr(os.uname()).encode()
    with open("/proc/cpuinfo", "rb") as lines:
        return next((line for line in lines if line.startswith((b"flags", b"Features"))), b"")


def _read_file(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _read_compiler_versions() -> bytes:
    """Return the version files of numba and llvmlite, or b"". An import would take 0.3 s."""
    versions = b""
    for package in ("numba", "llvmlite"):
        paths = (os.path.join(entry, package, "_version.py") for entry in sys.path)
        if not (path := next(filter(os.path.exists, paths), None)):
            return b""
        versions += _read_file(path)
    return versions


@cache
def _build_file_name() -> str:
    """Return the kernel's file name. Without numba it is a prefix, which any version matches."""
    code = b"".join(
        _read_file(f"{directory}/{name}")
        for directory in (PACKAGE, f"{PACKAGE}/native")
        for name in sorted(os.listdir(directory))
        if name.endswith(".py")
    )
    machine = zlib.crc32(_read_cpu_features() + f"{os.uname().machine} {BOUNDS_CHECKS}".encode())
    versions = _read_compiler_versions()
    name = f"kernel-{zlib.crc32(code):08x}{len(code):x}-{machine:08x}-"
    return f"{name}{zlib.crc32(versions):08x}" if versions else name


def append_trailer(code: bytes, signatures: dict[str, str]) -> bytes:
    """Return the cache file's contents: `code`, `signatures` and a checksum."""
    listed = " ".join(f"{name}:{signature}" for name, signature in signatures.items())
    content = code + b"\0" + listed.encode()
    return content + b"%08x" % zlib.crc32(content)


def read_signatures(path: str) -> dict[str, str]:
    """Return the signatures in `path`, or {} if it is corrupt and would crash the process."""
    content = _read_file(path)
    if content[-8:] != b"%08x" % zlib.crc32(memoryview(content)[:-8]):
        return {}
    listed = content[content.rfind(b"\0") + 1 : -8].decode().split()
    return {name: signature for name, _, signature in (item.partition(":") for item in listed)}


def find_cached_kernel() -> str | None:
    """Return the path of an intact kernel for this machine, if there is one."""
    for directory in _list_directories():
        with suppress(OSError):
            names = [name for name in os.listdir(directory) if name.startswith(_build_file_name())]
            for name in sorted(names, key=lambda name: name.endswith(OBJECT)):
                path = os.path.abspath(os.path.join(directory, name))
                if (
                    name.endswith((LIBRARY, OBJECT))
                    and _is_trusted(directory, path)
                    and read_signatures(path)
                ):
                    return path
    return None


def ensure_compiled() -> str:
    """Return the kernel's path, after compiling it if it is not cached."""
    return find_cached_kernel() or _compile()


def _compile() -> str:
    if not _read_compiler_versions():
        raise KernelError("the kernel is not compiled, and numba is not installed")
    for directory in _list_directories():
        try:
            os.makedirs(directory, mode=0o755, exist_ok=True)
            if not _is_trusted(directory):
                continue
            lock = open(os.path.join(directory, "lock"), "w")  # noqa: SIM115
        except OSError:
            continue
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Tasks that start together compile once.
            return find_cached_kernel() or _run_compiler(
                os.path.join(directory, _build_file_name())
            )
    raise KernelError("no writable directory for the kernel: set STREAMSTEP_CACHE")


def _run_compiler(stem: str) -> str:
    # In a process of its own, so that numba's 200 MB never count against a task.
    stem = os.path.abspath(stem)
    search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    # numba's own variables, such as NUMBA_DISABLE_JIT, must not change the code.
    env = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    result = subprocess.run(
        [sys.executable, "-m", "streamstep_kernel.compiler", stem],
        cwd=os.path.dirname(PACKAGE),
        env={**env, "PYTHONPATH": search_path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise KernelError(f"the kernel did not compile: {result.stderr.strip()[-1500:]}")
    return stem + result.stdout.split()[-1]
