"""A run's scratch directory on this machine."""

import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
lazy import tempfile

from streamstep.model.errors import Refused
from streamstep.storage import get_scheme


@contextmanager
def create_workspace(output: str) -> Iterator[Path]:
    """Yield a locked scratch directory, beside a local `output` so that one rename publishes."""
    if get_scheme(output):
        with tempfile.TemporaryDirectory(prefix="streamstep-") as name:
            yield Path(name)
        return
    directory = Path(output).with_name(f".{Path(output).name[:200]}.streamstep")
    lock = _acquire_lock(directory, output)
    try:
        for leftover in directory.iterdir():  # from a run that was killed
            remove_tree(leftover)
        yield directory
    finally:
        remove_tree(directory)
        os.close(lock)


def remove_tree(path: Path) -> None:
    """Remove a scratch file or directory, even if a task left read-only directories in it."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        _make_writable(path)
        for parent, directories, _ in os.walk(path):
            for name in directories:
                _make_writable(Path(parent, name))
        shutil.rmtree(path, ignore_errors=True)


def _make_writable(directory: Path) -> None:
    with suppress(OSError):
        if not directory.is_symlink():  # A link leads to the user's own files.
            directory.chmod(stat.S_IRWXU)


def _acquire_lock(directory: Path, output: str) -> int:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = os.open(directory, os.O_RDONLY | os.O_NOFOLLOW)
    except OSError as error:
        raise Refused(
            f"Cannot write beside {output}: {error.strerror}.",
            "Choose another --output.",
            code="output_not_writable",
        ) from error
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # The system frees it if we are killed.
        if os.path.samestat(os.fstat(lock), directory.stat()):
            return lock
    except BlockingIOError, FileNotFoundError:
        pass
    os.close(lock)
    raise Refused(
        f"Another run is writing {output}.",
        "Wait for it, or choose another --output.",
        code="output_in_use",
    )
