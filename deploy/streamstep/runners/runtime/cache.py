"""The launcher's cache of runtimes and packages, which concurrent launches share."""

import fcntl
import os
from collections.abc import Callable
from pathlib import Path
lazy import hashlib
lazy import tarfile

lazy from isal import igzip, isal_zlib

from streamstep.model.errors import Refused
from streamstep.runners.workspace import remove_tree


def get_cache_directory() -> Path:
    """Return STREAMSTEP_RUNTIME_CACHE, or a directory in the user's cache."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    default = f"{user_cache}/streamstep/runtimes"
    return Path(os.environ.get("STREAMSTEP_RUNTIME_CACHE") or default).absolute()


def compute_digest(*values: object) -> str:
    """Return a hash of the repr of `values`, for a file name."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


def create_once(path: Path, create: Callable[[Path], object]) -> Path:
    """Return `path`. If it is missing, have `create` write a temporary path, and rename that.

    Concurrent callers wait for the first, and a killed one leaves no incomplete `path`.
    """
    if path.exists():
        return path
    work_directory = path.with_name(f"{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_name(f"{path.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if path.exists():
                return path
            remove_tree(work_directory)
            try:
                work_directory.mkdir()
                create(work_directory / path.name)
                return (work_directory / path.name).rename(path)
            finally:
                remove_tree(work_directory)
    except OSError as error:
        raise Refused(
            f"Cannot write {path}: {error}.",
            "Set STREAMSTEP_RUNTIME_CACHE to a writable directory with 2 GB free.",
            code="cache_not_writable",
            path=str(path),
        ) from error


def write_archive(directory: Path, archive: Path) -> None:
    """Pack the contents of `directory` as tar.gz, which YARN unpacks with links and modes."""
    with (
        igzip.open(archive, "wb", isal_zlib.ISAL_BEST_COMPRESSION) as file,  # type: ignore[no-untyped-call]
        tarfile.open(mode="w|", fileobj=file, bufsize=1 << 20) as tar,
    ):
        for path in sorted(directory.iterdir()):
            tar.add(path, path.name, filter=_make_world_readable)


def _make_world_readable(member: tarfile.TarInfo) -> tarfile.TarInfo:
    # Tasks run as another user than the bootstrap action.
    return member.replace(mode=0o755 if member.mode & 0o100 else 0o644, deep=False)
