"""Gives `mapper_raw` a local copy of the file that this task's line of the manifest names."""

import bz2
import gzip
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_OPEN_BY_SUFFIX: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}


def _download(uri: str, path: str) -> None:
    if uri.startswith("s3://"):  # Only EMR uses this scheme, and its nodes have the AWS CLI.
        command = ["aws", "s3", "cp", "--only-show-errors", uri, path]
    else:
        home = os.environ.get("HADOOP_HOME") or os.environ.get("HADOOP_COMMON_HOME")
        hadoop = shutil.which("hadoop", path=home and f"{home}/bin") or "hadoop"
        pattern = "".join(f"\\{c}" if c in "\\*?[]{}" else c for c in uri)
        command = [hadoop, "fs", "-copyToLocal", pattern, path]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=sys.stderr)


@contextmanager
def fetch_input_file(decompresses: bool) -> Iterator[list[str]]:
    """Yield the local path and the URI of the file that stdin names, for `mapper_raw`."""
    uri = os.fsdecode(sys.stdin.buffer.read().rstrip(b"\n")).removeprefix("file://")
    with tempfile.TemporaryDirectory(dir=".", prefix="input-") as directory:
        path, copy = uri, os.path.join(directory, os.path.basename(uri))
        stem, suffix = os.path.splitext(copy)
        try:
            if not os.path.isabs(uri):
                path = copy
                _download(uri, copy)
            if decompresses and suffix in _OPEN_BY_SUFFIX:
                with _OPEN_BY_SUFFIX[suffix](path) as compressed, open(stem, "wb") as plain:
                    shutil.copyfileobj(compressed, plain, 1 << 20)
                path = stem
            yield [path, uri]
        except Exception:
            print(f"While reading {uri}:", file=sys.stderr)
            raise
