"""Reads the list of paths that --input-list names."""

import os
from collections.abc import Sequence
from itertools import batched

from streamstep.model.errors import JobFailed, Refused
from streamstep.storage import Entry, compression, get_parent_uri, get_scheme, normalize_uri
from streamstep.storage.context import Context
from streamstep.storage.ranges import run_in_background

MAX_LOOKUPS = 100  # Of a longer list of S3 objects, this many are looked up to estimate the size.
MAX_LIST_BYTES = 1 << 30


def read_input_list(list_uri: str, base: str | None, context: Context) -> list[Entry]:
    """Return the listed files, grouped by store. Each line is a path, never a pattern."""
    base = normalize_uri(base or ".").rstrip("/")
    by_store: dict[str, list[str]] = {"": [], "s3": [], "hdfs": []}
    relative = by_store[get_scheme(base)]
    for line in _read_lines(normalize_uri(list_uri), context):
        if line.startswith("s3://") and "@" not in line:
            by_store["s3"].append(line)
        elif ":/" in line or line.startswith("/"):
            by_store[get_scheme(line)].append(normalize_uri(line))
        else:
            relative.append(f"{base}/{line.removeprefix('./')}")
    local, on_hadoop = by_store[""], by_store["hdfs"]
    parents = dict.fromkeys(map(get_parent_uri, on_hadoop))  # Each listing starts a JVM.
    found = {file.uri: file for f in parents for file in context.get_store(f).list_children(f)}
    entries = [*map(context.get_store("/").stat, local), *map(found.get, on_hadoop)]
    files = []
    for uri, entry in zip([*local, *on_hadoop], entries, strict=True):
        if not entry or entry.is_directory:
            raise _build_entry_error(list_uri, uri, base)
        files.append(entry)
    return files + _look_up_objects(by_store["s3"], list_uri, base, context)


def _build_entry_error(list_uri: str, uri: str, base: str) -> Refused:
    return Refused(
        f"{list_uri} lists {uri!r}, which is not a file.",
        f"List one file on each line. Relative paths start at --input, which is now {base or '/'}",
        code="input_not_found",
        path=uri,
    )


def _read_lines(uri: str, context: Context) -> list[str]:
    store = context.get_store(uri)
    data = bytearray()
    try:
        with store.open(store.pin(Entry(uri, estimated=True))) as stream:
            for block in compression.read_blocks(stream, uri):
                data += block
                if len(data) > MAX_LIST_BYTES or b"\0" in block:
                    raise Refused(
                        f"{uri} is not a list of paths of at most {MAX_LIST_BYTES >> 30} GiB.",
                        "Give --input-list a text file in UTF-8. A gzipped one must end in .gz.",
                        code="invalid_input_list",
                        path=uri,
                    )
    except JobFailed as error:
        raise Refused.from_error(error) from error
    text = os.fsdecode(bytes(data)).removeprefix("\ufeff")
    return [line for line in map(str.strip, text.replace("\r", "\n").split("\n")) if line]


def _look_up_objects(
    uris: Sequence[str], list_uri: str, base: str, context: Context
) -> list[Entry]:
    if not uris:
        return []

    def look_up(uri: str) -> Entry:
        try:
            return context.get_store(uri).pin(Entry(uri, estimated=True))
        except JobFailed:
            raise _build_entry_error(list_uri, uri, base) from None

    count = min(len(uris), MAX_LOOKUPS)
    sample = []
    for batch in batched((uris[n * len(uris) // count] for n in range(count)), 16, strict=False):
        sample += [task.result() for task in [run_in_background(look_up, uri) for uri in batch]]
    if count == len(uris):
        return sample
    mean = sum(file.size for file in sample) // count
    return [Entry(uri, mean, False, "", True) for uri in uris]
