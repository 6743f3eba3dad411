"""Downloads a result: as a directory, or as one file in the format that its name says."""

import io
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from streamstep import writers
from streamstep.model.errors import Refused
from streamstep.results.atomic import create_atomically
from streamstep.results.stored import StoredResult
from streamstep.storage import Entry, compression, get_basename
from streamstep.storage.context import Context
from streamstep.storage.results import SUCCESS, read_part_blocks
lazy from streamstep.results import typed
lazy from streamstep.results.table import write_table

MAX_DOWNLOADS = 8


def _check_target(target: Path) -> None:
    if os.path.lexists(target):
        fix = "Choose another name, or remove it."
        raise Refused(f"{target} already exists.", fix, code="output_exists", path=str(target))


def _download_files(files: Sequence[Entry], directory: Path, context: Context) -> list[Path]:
    # A base name has no slash, so nothing is written outside the directory.
    copies = [directory / get_basename(file.uri) for file in files]
    directory.mkdir()
    with ThreadPoolExecutor(MAX_DOWNLOADS) as pool:  # An error cancels the rest of `map`.
        list(pool.map(context.get_store(files[0].uri).download, files, copies) if files else ())
    return copies


def fetch_directory(result: StoredResult, target: Path) -> None:
    """Copy all files of `result`, or none, into `target`, which is new or an empty directory."""
    if format_name := writers.find_format(target.name):
        raise Refused(
            f"{target} would be a directory of part files.",
            f"For one {format_name} file, add --merge.",
            code="merge_required",
        )
    is_empty_directory = target.is_dir() and not any(target.iterdir())
    if not is_empty_directory:
        _check_target(target)
    # An existing directory may be the working directory or a mount point, so it is not replaced.
    with create_atomically(target / SUCCESS if is_empty_directory else target) as staged:
        if is_empty_directory:
            for copy in _download_files(result.files, staged.with_name("parts"), result.context):
                shutil.move(copy, target)
            staged.touch()
        else:
            _download_files(result.files, staged, result.context)
            (staged / SUCCESS).touch()


def fetch_file(result: StoredResult, target: Path) -> None:
    """Write `result` to the new file `target`, in the format and compression of its suffixes."""
    _check_target(target)
    compression.check_readable_here(str(target))
    stored_format = result.typed.output_format if result.typed else "tsv"
    format_name = writers.find_format(target.name) or stored_format
    codec_suffix = compression.get_codec_suffix(target.name)
    with create_atomically(target) as staged:
        if not _has_format(result, format_name):
            write_table(result, format_name, lambda: compression.create(str(staged), codec_suffix))
            return
        copies = _download_files(result.parts, staged.with_name("parts"), result.context)
        if len(copies) == 1 and compression.get_codec_suffix(copies[0].name) == codec_suffix:
            copies[0].rename(staged)
            return
        with compression.create(str(staged), codec_suffix) as file:
            for copy in copies:
                file.writelines(read_part_blocks(Entry(str(copy)), result.context))
                copy.unlink()


def read_text_blocks(result: StoredResult) -> Iterator[bytes]:
    """Yield `result` as text: its lines, or JSON Lines if its parts are CSV or Parquet."""
    if not result.typed or result.typed.output_format in ("tsv", "jsonl"):
        for part in result.parts:
            yield from read_part_blocks(part, result.context)
        return
    for batch in typed.read_batches(result):
        with writers.open_writer("jsonl", lines := io.BytesIO(), batch.schema) as write:
            write(batch)
        yield lines.getvalue()


def _has_format(result: StoredResult, format_name: str) -> bool:
    """Return whether the parts have the format already: a user's job may print CSV or JSON."""
    if result.typed:  # Parts with a header or a footer cannot be concatenated.
        return format_name == result.typed.output_format and format_name in ("tsv", "jsonl")
    if format_name == "tsv" or result.metadata:
        return format_name == "tsv"
    if format_name == "jsonl":
        with suppress(ValueError):
            return isinstance(json.loads(result.first_line), dict | list)
    return format_name == "csv" and b"," in result.first_line and b"\t" not in result.first_line
