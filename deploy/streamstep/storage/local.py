"""This machine's file system."""

import os
import shutil
import stat
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from streamstep.model.errors import Refused
from streamstep.storage import Entry, Store, build_file_changed_error, is_hidden


def _format_version(status: os.stat_result) -> str:
    """Return a version that changes with any write, even one that restores the size and mtime."""
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}@{status.st_ctime_ns}"


def _has_changed(file: Entry, version: str) -> bool:
    """Compare `version` with that of `file`, ignoring ctime, which chmod and ln change too."""
    return bool(file.version) and version.partition("@")[0] != file.version.partition("@")[0]


class LocalStore(Store):
    """`put` creates a symbolic link instead of a copy."""

    def stat(self, uri: str) -> Entry | None:
        try:
            status = os.stat(uri)
        except FileNotFoundError, NotADirectoryError:
            return None
        if stat.S_ISDIR(status.st_mode):
            return Entry(uri, status.st_size, is_directory=True)
        if not stat.S_ISREG(status.st_mode):
            raise Refused(
                f"{uri} is a pipe or a device, which tasks cannot share or read again.",
                "Save it to a file first, or pipe it into --input -",
                code="not_a_regular_file",
                path=uri,
            )
        return Entry(uri, status.st_size, version=_format_version(status))

    def list_children(self, directory: str) -> list[Entry]:
        return self.list_matching(directory, "", lambda name: True)

    def list_matching(
        self, directory: str, prefix: str, predicate: Callable[[str], bool]
    ) -> list[Entry]:
        entries = []
        for name in (
            sorted(filter(predicate, os.listdir(directory))) if os.path.isdir(directory) else ()
        ):
            path = os.path.join(directory, name)
            if is_hidden(name) and not (os.path.isfile(path) or os.path.isdir(path)):
                continue  # An editor's lock file, for example, is a broken link.
            if not (entry := self.stat(path)):
                raise Refused(
                    f"{path} is a link whose target does not exist.",
                    "Fix or remove it.",
                    code="broken_link",
                    path=path,
                )
            entries.append(entry)
        return entries

    def check_unchanged(self, file: Entry) -> None:
        if _has_changed(file, (self.stat(file.uri) or Entry(file.uri)).version):
            raise build_file_changed_error(file)

    def open(self, file: Entry, start: int = 0, end: int | None = None) -> BinaryIO:
        try:
            stream = open(file.uri, "rb")  # noqa: SIM115
        except FileNotFoundError:
            if file.version:
                raise build_file_changed_error(file) from None
            raise
        if _has_changed(file, _format_version(os.fstat(stream.fileno()))):
            stream.close()
            raise build_file_changed_error(file)
        if start:
            stream.seek(start)
        return stream

    def put(self, path: Path, uri: str) -> None:
        Path(uri).parent.mkdir(parents=True, exist_ok=True)
        os.symlink(path, uri)

    def remove(self, directory: str) -> None:
        shutil.rmtree(directory, ignore_errors=True)
