"""Writes Arrow record batches in each output format. A format is a module and a row in FORMATS.

A module defines the context manager `open_writer(stream, schema)`, which yields a function that
writes one batch, and its inverse `read_batches(stream, schema)`. Users' input goes through
`readers` instead. This registry imports neither the modules nor pyarrow until one is used.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import PurePath
from typing import BinaryIO, NamedTuple

lazy import pyarrow

from streamstep.model.errors import Refused
from streamstep.storage.compression import get_codec_suffix


class Format(NamedTuple):
    """An output format. New files get the first of `suffixes`."""

    module: str
    suffixes: tuple[str, ...]


FORMATS = frozendict(
    tsv=Format("tsv", (".tsv",)),
    jsonl=Format("json_lines", (".jsonl", ".ndjson", ".json")),
    csv=Format("csv", (".csv",)),
    parquet=Format("parquet", (".parquet",)),
)
_UNSUPPORTED_SUFFIXES = (".arrow", ".avro", ".feather", ".orc", ".xls", ".xlsx", ".xz", ".zip")


def find_format(path: str) -> str | None:
    """Return the name of the format that the suffix of `path` names, before any such as `.gz`.

    Raise Refused for the suffix of a well-known format that has no writer.
    """
    suffix = PurePath(path.removesuffix(get_codec_suffix(path))).suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise Refused(
            f"Cannot write {path}: there is no writer for {suffix} files.",
            f"End the name in one of: {', '.join(row.suffixes[0] for row in FORMATS.values())}.",
            code="unsupported_output_format",
            path=path,
        )
    return next((name for name, row in FORMATS.items() if suffix in row.suffixes), None)


def open_writer(
    format_name: str, stream: BinaryIO, schema: pyarrow.Schema
) -> AbstractContextManager[Callable[[pyarrow.RecordBatch], object]]:
    """Return a context manager that yields `write(batch)`, for batches that have `schema`.

    The file is complete when the block ends, also without any batch. `stream` stays open.
    """
    module = import_module(f"{__name__}.{FORMATS[format_name].module}")
    return module.open_writer(stream, schema)  # type: ignore[no-any-return]


def read_batches(
    format_name: str, stream: BinaryIO, schema: pyarrow.Schema | None
) -> Iterator[pyarrow.RecordBatch]:
    """Yield the batches of a seekable file that `open_writer` wrote with `schema`.

    Without `schema`, each batch has inferred columns. Raises ValueError for a malformed file.
    """
    yield from import_module(f"{__name__}.{FORMATS[format_name].module}").read_batches(
        stream, schema
    )
