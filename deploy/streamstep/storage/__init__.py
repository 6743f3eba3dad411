"""URIs, and the interface to local, S3 and Hadoop file systems."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple
lazy import shutil

from streamstep.model.errors import JobFailed, Refused

_URI = re.compile(r"([A-Za-z][A-Za-z0-9+]*):(//?)(.*)", re.DOTALL)
_HADOOP_SCHEMES = (
    *("hdfs", "viewfs", "webhdfs", "swebhdfs", "har", "ofs", "o3fs", "maprfs", "alluxio"),
    *("gs", "abfs", "abfss", "wasb", "wasbs", "adl", "oss", "cosn", "obs"),
)
_STORES = {"file": "", "s3": "s3", "s3n": "s3", "s3a": "s3"}
_STORES.update(dict.fromkeys(_HADOOP_SCHEMES, "hdfs"))


def _parse_uri(uri: str) -> tuple[str, str]:
    """Return the scheme and what follows `://`. A local path has the scheme `file`."""
    match = _URI.match(uri)
    if not match:
        return "file", uri
    scheme, slashes, rest = match[1].lower(), match[2], match[3]
    if slashes == "/":  # Hadoop reads hdfs:/x as hdfs:///x.
        if _STORES.get(scheme) == "s3":
            raise Refused(f"{uri} names no bucket.", f"Write it as s3://{rest}", code="invalid_uri")
        return (scheme, f"/{rest}") if scheme in _STORES else ("file", uri)
    # A secret key may contain a slash. In other URIs, `host:port/` may come before an @.
    if "@" in rest and re.match(r"[^/]*:(?!\d+/)[^@]*@", rest):
        raise Refused(
            "A URI contains a credential.",
            "Remove it: boto3 finds its own.",
            code="credential_in_uri",
        )
    if scheme not in _STORES:
        raise Refused(
            f"streamstep cannot reach {uri}.",
            "Use a path, s3://, or a Hadoop file system such as hdfs://.",
            code="unsupported_scheme",
            path=uri,
        )
    return scheme, rest.removeprefix("localhost") if scheme == "file" else rest


def get_scheme(uri: str) -> str:
    """Return `s3`, `hdfs` for any file system that `hadoop fs` reaches, or "" for a local path."""
    return "" if uri.startswith("/") else _STORES[_parse_uri(uri)[0]]


def normalize_uri(uri: str) -> str:
    """Return the canonical form of `uri`: s3:// or an absolute path, with no trailing slash."""
    scheme, rest = _parse_uri(uri)
    if scheme == "file":
        return os.path.abspath(os.path.expanduser(rest))
    return f"{'s3' if _STORES[scheme] == 's3' else scheme}://{rest.rstrip('/')}"


def to_s3a_uri(uri: str) -> str:
    """Return `uri` with s3a:// for s3://, which only EMR's Hadoop supports."""
    return re.sub("^s3://", "s3a://", uri)


def get_basename(uri: str) -> str:
    """Return the last component of `uri`."""
    return uri.rpartition("/")[2]


def get_parent_uri(uri: str) -> str:
    """Return `uri` without its last component."""
    return uri.rpartition("/")[0]


def escape_pattern(uri: str) -> str:
    """Return the Hadoop pattern that matches only `uri`."""
    return re.sub(r"[*?\[\]{}\\]", r"\\\g<0>", uri)


def is_within(uri: str, directory: str) -> bool:
    """Return whether `uri` is `directory` or lies below it."""
    return f"{uri}/".startswith(f"{directory}/")


def is_hidden(name: str) -> bool:
    """Return whether Hadoop skips files with this `name`."""
    return name.startswith(("_", "."))


def is_hidden_below(
    directory: str, uri: str, is_excluded: Callable[[str], bool] = is_hidden
) -> bool:
    """Return whether any component of `uri` below `directory` satisfies `is_excluded`."""
    return any(map(is_excluded, filter(None, uri[len(directory) :].split("/"))))


class Entry(NamedTuple):
    """A file or a directory, as a listing reported it."""

    uri: str
    size: int = 0
    is_directory: bool = False
    version: str = ""  # What the listing saw: an ETag, or the file's timestamps.
    estimated: bool = False  # The file was not looked up, and `size` is the mean of a sample.
    is_archived: bool = False  # The object is in Glacier, and has not been restored.


def build_missing_file_error(file: Entry) -> JobFailed:
    """Return the error for a `file` that does not exist."""
    return JobFailed(
        f"There is no file {file.uri}.", "Check its path.", code="file_not_found", path=file.uri
    )


def build_file_changed_error(file: Entry) -> JobFailed:
    """Return the error for a `file` that no longer has its listed version."""
    return JobFailed(
        f"{file.uri} was changed, replaced or removed while the job ran.",
        "Run the job again once nothing writes to its input.",
        code="file_changed",
        path=file.uri,
    )


def check_not_archived(files: Sequence[Entry]) -> None:
    """Raise Refused if any of `files` must be restored before it can be read."""
    if archived := [file.uri for file in files if file.is_archived]:
        others = f" So are {len(archived) - 1:,} more input files." if archived[1:] else ""
        raise Refused(
            f"{archived[0]} is archived in S3 Glacier, and has not been restored.{others}",
            "Run `aws s3api restore-object` and wait for the restore, or remove it from --input.",
            code="archived_object",
            path=archived[0],
        )


class Store(ABC):
    """A file system. Its methods take normalized URIs."""

    @abstractmethod
    def stat(self, uri: str) -> Entry | None:
        """Return the entry of `uri`, or None if it does not exist."""

    @abstractmethod
    def list_children(self, directory: str) -> list[Entry]:
        """Return the entries of `directory`, sorted by name, or [] if it is not a directory."""

    def list_matching(
        self, directory: str, prefix: str, predicate: Callable[[str], bool]
    ) -> list[Entry]:
        """Return the children whose names satisfy `predicate`, which all start with `prefix`."""
        return [
            child for child in self.list_children(directory) if predicate(get_basename(child.uri))
        ]

    def pin(self, file: Entry) -> Entry:
        """Return the file with its exact size, and its version if the store has versions."""
        if not file.estimated:
            return file
        entry = self.stat(file.uri)
        if not entry or entry.is_directory:
            raise build_missing_file_error(file)
        return entry

    def check_unchanged(self, file: Entry) -> None:  # noqa: B027
        """Raise JobFailed if `file` changed while it was read, unless each read checks that."""

    @abstractmethod
    def open(self, file: Entry, start: int = 0, end: int | None = None) -> BinaryIO:
        """Open the listed version at `start`. Bytes up to `end` may be fetched ahead."""

    @abstractmethod
    def put(self, path: Path, uri: str) -> None:
        """Copy a local file to `uri`."""

    @abstractmethod
    def remove(self, directory: str) -> None:
        """Delete `directory` and its contents, if it exists."""

    def move(self, source: str, target: str) -> None:
        """Rename a directory. Only Hadoop's file systems have this."""
        raise NotImplementedError

    def list_visible_files(
        self, directory: str, is_excluded: Callable[[str], bool] = is_hidden
    ) -> Iterator[Entry]:
        """Yield the files below `directory`, skipping each name that satisfies `is_excluded`."""
        for child in self.list_children(directory):
            if not is_excluded(get_basename(child.uri)):
                yield from (
                    self.list_visible_files(child.uri, is_excluded)
                    if child.is_directory
                    else [child]
                )

    def download(self, source: Entry, target: Path) -> None:
        """Copy the file or directory `source` to the local path `target`."""
        if source.is_directory:
            target.mkdir()
            for child in self.list_children(source.uri):
                if get_basename(child.uri) not in ("", ".", ".."):
                    self.download(child, target / get_basename(child.uri))
        else:
            with self.open(source) as remote, target.open("wb") as local:
                shutil.copyfileobj(remote, local, 1 << 20)
