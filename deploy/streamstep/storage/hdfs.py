"""HDFS and Hadoop's other file systems, through the user's `hadoop fs`."""

import io
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

from streamstep.model.errors import Refused
from streamstep.storage import (
    Entry,
    Store,
    escape_pattern,
    get_parent_uri,
    is_hidden,
    is_hidden_below,
    to_s3a_uri,
)
from streamstep.storage.installation import Installation

_ROOT = re.compile(r"^\w+:(?://[^/]*)?")
_LISTING_ROW = re.compile(
    r"^([d-])\S+ +\S+ +\S+ +.*? +(\d+) (\d{4}-\d\d-\d\d \d\d:\d\d) (.*)$", re.M
)


def _extract_cause(stderr: str) -> str:
    """Return the last messages on one line, without the indented frames of a Java stack trace."""
    return " ".join(line for line in stderr.splitlines() if line[:1].strip())[-500:]


def _format_pattern(uri: str) -> str:
    """Return the argument of `hadoop fs` that matches only `uri`."""
    return escape_pattern(to_s3a_uri(uri))


class HdfsStore(Store):
    """Also reads s3:// URIs, through S3A. A version is a modification time, to the minute."""

    def __init__(self, installation: Installation, generic_options: Sequence[str] = ()) -> None:
        self._command = [installation.find_program("hadoop"), "fs", *generic_options]

    def _run_command(self, *arguments: str, missing_ok: bool = False) -> str:
        process = subprocess.run([*self._command, *arguments], capture_output=True, text=True)
        if process.returncode and not (missing_ok and "No such file" in process.stderr):
            raise Refused(
                f"`hadoop fs {' '.join(arguments)}` failed: {_extract_cause(process.stderr)}",
                "Check that the file system is up and that you may use this path.",
                code="hadoop_fs_failed",
            )
        return process.stdout

    def _list_entries(self, uri: str, *options: str) -> list[Entry]:
        listing = self._run_command("-ls", *options, _format_pattern(uri), missing_ok=True)
        # Hadoop may spell the scheme and host differently from how they were given.
        root = _ROOT.findall(uri)[0]
        return sorted(
            Entry(root + _ROOT.sub("", path), int(size), kind == "d", modified)
            for kind, size, modified, path in _LISTING_ROW.findall(listing)
        )

    def stat(self, uri: str) -> Entry | None:
        return next((entry._replace(uri=uri) for entry in self._list_entries(uri, "-d")), None)

    def list_children(self, directory: str) -> list[Entry]:
        return [entry for entry in self._list_entries(f"{directory}/") if entry.uri != directory]

    def list_visible_files(
        self, directory: str, is_excluded: Callable[[str], bool] = is_hidden
    ) -> Iterator[Entry]:
        for entry in self._list_entries(directory, "-R"):
            if not entry.is_directory and not is_hidden_below(directory, entry.uri, is_excluded):
                yield entry

    def open(self, file: Entry, start: int = 0, end: int | None = None) -> BinaryIO:
        stream = self.open_joined([file])
        while start > 0 and (skipped := stream.read(min(start, 1 << 20))):
            start -= len(skipped)
        return stream

    def open_joined(self, files: Sequence[Entry]) -> BinaryIO:
        """Read several files back to back, with one start of a JVM."""
        paths = (_format_pattern(file.uri) for file in files)
        return io.BufferedReader(_CommandOutput([*self._command, "-cat", *paths]))

    def move(self, source: str, target: str) -> None:
        self._run_command("-mv", _format_pattern(source), to_s3a_uri(target))

    def put(self, path: Path, uri: str) -> None:
        """Copy a local file or directory to `uri`. Each call starts two JVMs."""
        self._run_command("-mkdir", "-p", to_s3a_uri(get_parent_uri(uri)))
        self._run_command("-put", quote(str(path)), to_s3a_uri(uri))

    def remove(self, directory: str) -> None:
        self._run_command("-rm", "-r", "-f", "-skipTrash", _format_pattern(directory))


class _CommandOutput(io.RawIOBase):
    """The stdout of `command`. Reading its end raises OSError if the command failed."""

    def __init__(self, command: list[str]) -> None:
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._process: Any = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=self._stderr, bufsize=0
        )

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._process.stdout.readinto(buffer)
        if not size and self._process.wait():
            self._stderr.seek(0)
            reason = _extract_cause(self._stderr.read().decode(errors="replace"))
            raise OSError(f"`hadoop fs -cat` failed: {reason}")
        return size

    def close(self) -> None:
        with self._process, self._stderr:
            self._process.kill()
        super().close()
