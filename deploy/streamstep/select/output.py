"""The format and the schema that all part files share, and how records are converted to them."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

lazy import pyarrow as pa

from streamstep import writers
from streamstep.model.errors import Refused
from streamstep.readers import ReadOptions, Records
from streamstep.readers.model import PATH_FIELD
from streamstep.readers.reading import open_sources, resolve_format
from streamstep.readers.registry import Format
from streamstep.readers.source import Source
from streamstep.storage import Entry, get_scheme
from streamstep.storage.context import Context
lazy from streamstep.readers.json import JsonRecords
lazy from streamstep.readers.text import LineRecords
lazy from streamstep.writers.values import JSON_ENCODER

type Chunk = bytes | pa.RecordBatch  # Lines, or rows with the output's schema.

OUTPUT_FORMATS = ("parquet", "jsonl", "csv")
SAMPLED_FILES, SAMPLED_HDFS_FILES = 32, 4  # Each read from HDFS starts a JVM.
SAMPLED_BATCHES = 3
# Records of any other reader become JSON Lines.
_FORMAT_BY_READER = frozendict(text="txt", csv="csv", parquet="parquet", arrow="parquet")
_JSONL_HINT = "Add --output-format jsonl, in which each record has its own fields."


class OutputFormat(NamedTuple):
    """How the part files are written. Formats of lines, `jsonl` and `txt`, have no `schema`."""

    name: str | None = None
    schema: pa.Schema | None = None

    @property
    def is_tabular(self) -> bool:
        """Whether the format needs a schema."""
        return self.name in ("parquet", "csv")

    @property
    def is_complete(self) -> bool:
        """Whether nothing is left to infer from the input."""
        return self.schema is not None if self.is_tabular else bool(self.name)

    def infer(self, files: Sequence[Entry], context: Context, options: ReadOptions) -> OutputFormat:
        """Return the format with its missing name and its schema taken from a sample of `files`."""
        if not files or self.is_complete:
            return self
        limit = SAMPLED_HDFS_FILES if get_scheme(files[0].uri) == "hdfs" else SAMPLED_FILES
        sample = dict.fromkeys([*files[:: math.ceil(len(files) / limit)], files[-1]])
        output, schemas = self, list[Any]()
        for source, found in _open_first_sources(sample, context, options):
            name = self.name or _FORMAT_BY_READER.get(found.module, "jsonl")
            if output.name not in (None, name):
                raise Refused(
                    f"{source.path} is {found.title}, unlike the files before it.",
                    f"Name one of {', '.join(OUTPUT_FORMATS)} with --output-format.",
                    code="output_format_required",
                    path=source.path,
                )
            if (output := OutputFormat(name)).is_tabular:
                batches = found.load_reader().read(source, options, Counter())
                schemas += _read_schemas(islice(batches, SAMPLED_BATCHES))
        return output._replace(schema=_unify_schemas(schemas)) if schemas else output

    def encode(self, records: Records) -> Chunk:
        """Return `records` as the part files hold them."""
        if self.is_tabular:
            return _cast_batch(records, self.schema)
        if isinstance(records, LineRecords if self.name == "txt" else JsonRecords):
            return records.to_original()
        if self.name == "txt":
            problem = "this file is not plain text, unlike the sampled ones"
            raise records.build_error(0, problem, _JSONL_HINT, "output_format_required")
        if not isinstance(records.to_original(), pa.RecordBatch):
            partitions = _get_partition_fields(records)
            return JSON_ENCODER.encode_lines(partitions | row for row in records.get_stored_dicts())
        batch = _convert_to_batch(records)
        with writers.open_writer("jsonl", lines := BytesIO(), batch.schema) as write_batch:
            write_batch(batch)
        return lines.getvalue()

    def write(self, chunks: Iterable[Chunk], file: BinaryIO) -> None:
        """Write a part file with `chunks`, which `encode` returned."""
        if not (self.name and self.is_tabular):
            return file.writelines(chunks)
        with writers.open_writer(self.name, file, self.schema or pa.schema([])) as write_batch:
            for chunk in chunks:
                write_batch(chunk)


def _open_first_sources(
    files: Iterable[Entry], context: Context, options: ReadOptions
) -> Iterator[tuple[Source, Format]]:
    """Yield each of `files` that is not empty, or an archive's first member, with its format."""
    for file in files:
        with open_sources(file, context.get_store(file.uri), options, Counter()) as sources:
            if (source := next(sources, None)) and source.head:
                yield source, resolve_format(source, options)


def _get_partition_fields(records: Records) -> dict[str, str | None]:
    return {key: value for key, value in records.source.constants.items() if key != PATH_FIELD}


def _convert_to_batch(records: Records) -> pa.RecordBatch:
    """Return the stored fields of `records`, and those of their `key=value` directories."""
    if not isinstance(batch := records.to_original(), pa.RecordBatch):
        try:
            batch = pa.RecordBatch.from_struct_array(pa.array(records.get_stored_dicts()))
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            problem = f"from this record on, a field's values have no common type ({error})"
            raise records.build_error(0, problem, _JSONL_HINT, "schema_mismatch") from None
    for name, value in _get_partition_fields(records).items():
        if name not in batch.schema.names:
            batch = batch.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
    return batch


def _read_schemas(batches: Iterable[Records]) -> Iterator[pa.Schema]:
    """Yield the schemas of `batches`. A table has only one, and other formats need records."""
    for records in batches:
        is_table = isinstance(records.to_original(), pa.RecordBatch)
        if records or is_table:
            yield _convert_to_batch(records).schema
        if is_table:
            return


def _unify_schemas(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Return a schema with every field of `schemas`, each in a type that holds all its values."""
    if all(schema == schemas[0] for schema in schemas):
        return schemas[0]
    try:
        unified = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        cause = f"The input's records have no common schema: {error}."
        raise Refused(cause, _JSONL_HINT, code="schema_mismatch") from None
    return pa.schema(field.with_nullable(True) for field in unified)


def _cast_batch(records: Records, schema: pa.Schema) -> pa.RecordBatch:
    """Return `records` with `schema`, or raise JobFailed if that would lose a field or a value."""
    if (batch := _convert_to_batch(records)).schema == schema:
        return batch
    try:
        unified = pa.unify_schemas([schema, batch.schema], promote_options="permissive")
        if not (changed := [f"{f.name}: {f.type}" for f in unified if f not in schema]):
            return pa.RecordBatch.from_struct_array(batch.to_struct_array().cast(pa.struct(schema)))
    except pa.ArrowException as error:
        changed = [str(error)]
    problem = (
        f"from this record on, the schema differs from that of the sampled files ({changed[0]})"
    )
    raise records.build_error(0, problem, _JSONL_HINT, "schema_mismatch")
