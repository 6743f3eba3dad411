"""Reads the start of some input files before a job runs: to check them, or to copy a sample."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any
lazy import io
lazy import tarfile
lazy import zipfile

from streamstep.model.errors import JobFailed, Refused
from streamstep.readers import registry
from streamstep.readers.blocks import convert_to_utf8, is_line_splittable
from streamstep.readers.errors import MAX_LISTED_FIELDS, format_names
from streamstep.readers.mapper_input import read_source_lines
from streamstep.readers.model import HEAD_BYTES, ReadOptions
from streamstep.readers.reading import (
    Convert,
    GetStore,
    add_expression_fields,
    find_missing_fields,
    is_pruned,
    open_sources,
    read_source_documents,
    read_source_records,
    resolve_format,
)
from streamstep.readers.source import Source
from streamstep.storage import Entry, Store, compression, earlier_counts, get_basename, get_scheme
lazy from streamstep.storage.ranges import run_in_background

SPREAD_FILES, MAX_SUFFIXES = 8, 16
MAX_REPORTED_FILES = 3
_CONVERTERS: dict[str, Convert[Any]] = {
    "documents": read_source_documents,
    "lines": read_source_lines,
    "records": read_source_records,
}


def _choose_files(files: Sequence[Entry]) -> list[Entry]:
    """Return files from across the list, and one for each suffix."""
    spread = [
        files[n * (len(files) - 1) // (SPREAD_FILES - 1)] for n in range(SPREAD_FILES) if files
    ]
    by_ending = {file.uri[-4:]: file for file in reversed(files)}  # a quick first pass
    by_suffix = {
        re.sub(r"\d+", "", get_basename(file.uri).partition(".")[2]): file
        for file in by_ending.values()
    }
    return list(dict.fromkeys([*spread, *islice(by_suffix.values(), MAX_SUFFIXES)]))


def _check_file(
    file: Entry, store: Store, options: ReadOptions, convert: Convert[Any]
) -> Counter[str] | JobFailed | None:
    """Read the first records. Return their counters if they are all that `file` has."""
    counts: Counter[str] = Counter()
    if is_pruned(file, options, counts):
        return counts
    try:
        with open_sources(file, store, options, counts) as sources:
            for source in islice(sources, 1):
                found, is_small = resolve_format(source, options), len(source.head) < HEAD_BYTES
                check = getattr(found.load_reader(), "check", None)
                if check and (not is_small or found is registry.PARQUET):
                    check(source, options)
                    return None
                list(islice(convert(source, found, options, counts), None if is_small else 1))
                return counts if is_small and source.path == file.uri else None
    except JobFailed as error:
        return error
    return counts


def check_sample(
    files: Sequence[Entry], get_store: GetStore, options: ReadOptions, output: str = "documents"
) -> None:
    """Raise Refused if a sample of `files` cannot be read. Tasks check the other files.

    `output` is what the tasks read: `documents`, a mapper's `lines`, or `records`.
    """
    registry.validate_options(options.input_format, options.csv)
    add_expression_fields(options)
    convert = _CONVERTERS["lines" if options.as_json else output]
    if output == "records":
        options = options._replace(as_records=True)
    elif not options.raw and not options.input_format and not options.csv:
        for directory in earlier_counts.find_result_directories(files, get_store):
            raise earlier_counts.build_refusal(directory)
    calls = [(file, get_store(file.uri), options, convert) for file in _choose_files(files)]
    schemes = {get_scheme(call[0].uri) for call in calls}
    if "hdfs" in schemes:
        calls = calls[:1] + calls[1:][-2:]  # Each starts a JVM.
    if any(schemes):
        results = [task.result() for task in [run_in_background(_check_file, *c) for c in calls]]
    else:
        results = [_check_file(*call) for call in calls]
    if errors := {result.fix: result for result in results[::-1] if isinstance(result, JobFailed)}:
        raise Refused.combine(list(errors.values())[::-1][:MAX_REPORTED_FILES])
    complete = [result for result in results if isinstance(result, Counter)]
    if len(complete) == len(files):
        for field in find_missing_fields(options, sum(complete, Counter())):
            raise Refused.from_error(
                build_missing_field_error(
                    field, list_sample_fields(files, get_store, options), options
                )
            )


def build_missing_field_error(field: str, seen: Sequence[str], options: ReadOptions) -> JobFailed:
    """Return the error for a `field` that no record of the job has. `seen` lists other fields."""
    option = "--by" if field in options.group_fields else "--where or --add-field"
    option = options.field_option if field in options.fields else option
    cause = f"No record has the field {field!r}."
    if field in seen:
        cause = f"The field {field!r} is empty in every record."
    return JobFailed(
        f"{cause} Fields seen: {format_names(seen)}.",
        f"Name one of them with {option}.",
        code="missing_field",
    )


def list_sample_fields(
    files: Sequence[Entry], get_store: GetStore, options: ReadOptions
) -> list[str]:
    """Return the field paths of the first records of a few of `files`."""
    names: set[str] = set()
    options = options._replace(as_records=True, whole_records=True, errors="replace")
    for file in _choose_files(files)[:MAX_REPORTED_FILES]:
        with open_sources(file, get_store(file.uri), options, Counter()) as sources:
            for source in islice(sources, 1):
                reader = resolve_format(source, options).load_reader()
                for records in islice(filter(None, reader.read(source, options, Counter())), 1):
                    names.update(records.list_fields(), list(source.constants)[:-1])
    return sorted(names)[:MAX_LISTED_FIELDS]


def is_line_based(file: Entry, store: Store, options: ReadOptions) -> bool:
    """Return whether Hadoop's line reader can feed `file` to tasks: text, or JSON Lines."""
    with open_sources(file, store, options, Counter()) as sources:
        for source in sources:
            found = resolve_format(source, options)
            if found is registry.JSON and (options.lacks_fields or not _has_json_lines(source)):
                return False
            return (
                "".join(source.layers) == compression.get_codec_suffix(file.uri)
                and found.module in ("text", "json")
                and found.load_reader().can_split(source, options)
            )
    return False


def _has_json_lines(source: Source) -> bool:
    first_line, newline, _ = source.head.lstrip().partition(b"\n")
    return first_line.rstrip().endswith((b"}", b"]")) or not newline


def write_sample(
    file: Entry, size: int, target: Path, store: Store, options: ReadOptions | None = None
) -> None:
    """Write whole records of `file`, about `size` bytes when unpacked, in the file's own format.

    `target` should have the file's name, which decides how the sample is compressed.
    """
    options = add_expression_fields(options or ReadOptions())
    members = {}
    with open_sources(file, store, options, Counter()) as sources:
        for source in sources:
            name = source.path[len(file.uri) + 1 :]
            name = name and name.removesuffix(get_basename(name)) + source.name
            members[name] = data = _read_sample(source, max(size, 1), options)
            if (size := size - len(data) - 1) <= 0:
                break
    container = registry.match_suffix(target.name, True)
    suffix = container.suffixes[0] if container and container in registry.CODECS else ""
    with compression.create(str(target), suffix) as sample:
        if "" in members:
            sample.write(members[""])
        elif container is registry.ZIP:
            with zipfile.ZipFile(sample, "w") as zip_file:
                for name, data in members.items():
                    zip_file.writestr(name, data)
        else:
            with tarfile.open(None, "w|", sample) as tar_file:
                for name, data in members.items():
                    header = tarfile.TarInfo(name)
                    header.size = len(data)
                    tar_file.addfile(header, io.BytesIO(data))


def _read_sample(source: Source, size: int, options: ReadOptions) -> bytes:
    found = registry.detect_format(source, options)
    if registry.detect_binary_format(source.name, source.head):
        found = resolve_format(source, options)
    reader = (found if found.module else registry.TEXT).load_reader()
    if is_line_splittable(options.encoding) or found.module not in ("text", "json", "csv"):
        return bytes(reader.read_sample(source, size, options))
    blocks = convert_to_utf8(source.blocks, source.path, options, Counter())
    data = reader.read_sample(replace(source, blocks=blocks), size, options)
    return str(data, "utf-8").encode(options.encoding, "replace")
