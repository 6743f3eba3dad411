"""The step that ends a function job: it writes the Arrow parts in the output's format.

It is a step of its own because only then is the schema of every part known.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO, Self

lazy import pyarrow as pa

from streamstep.functions.calls import translate_errors
from streamstep.functions.task import SCHEMA_PREFIX
from streamstep.model.errors import Refused
from streamstep.model.job import Step
from streamstep.storage import Entry, get_basename
from streamstep.tasks.attempt import MAP_OUTPUT, TaskAttempt, TaskCounters
from streamstep.tasks.protocol import Task, TaskSizes
lazy from streamstep import readers, writers
lazy from streamstep.functions.tables import conform_table, unify_schemas
lazy from streamstep.writers.metadata import TypedMetadata

_SUBJECT = "The last step's function"


@dataclass(frozen=True)
class WriteTask(Task):
    """With no `output_format`, pairs are tab-separated lines and dicts are JSON Lines."""

    name = "output writer"
    step_options = frozenset({"output_format"})
    releases_gil = True

    output_format: str | None = None
    schema: pa.Schema | None = None

    def configure(self, step: Step) -> Self:
        if step.output_format and step.output_format not in writers.FORMATS:
            raise Refused(
                f"A function's output cannot have the format {step.output_format}.",
                f"Give --output-format one of {', '.join(writers.FORMATS)}.",
                code="unsupported_output_format",
            )
        return replace(self, output_format=step.output_format)

    def get_sizes(self) -> TaskSizes:
        return TaskSizes(min_map_bytes=32 << 20, max_map_bytes=1 << 30)

    def is_splittable(self, file: Entry) -> bool:
        return False

    def start(self, attempt: TaskAttempt) -> Self:
        store, schemas = attempt.context.get_store(attempt.input_directory), []
        for file in store.list_children(attempt.input_directory):
            if get_basename(file.uri).startswith(SCHEMA_PREFIX):
                with store.open(file) as stream:
                    schemas.append(pa.ipc.read_schema(pa.py_buffer(stream.read())))
        with translate_errors(_SUBJECT):  # The widest schema decides the order of the columns.
            schema = unify_schemas(sorted(schemas, key=lambda schema: (-len(schema), schema.names)))
        default = "tsv" if schema.metadata else "jsonl"
        return replace(self, schema=schema, output_format=self.output_format or default)

    def writes_file(self) -> bool:
        return True

    def get_part_suffix(self) -> str:
        is_tsv = self.output_format in ("tsv", None)
        return "" if is_tsv else writers.FORMATS[str(self.output_format)].suffixes[0]

    def transform(self, attempt: TaskAttempt) -> Iterator[pa.RecordBatch]:
        with translate_errors(_SUBJECT):
            for _, batches in attempt.read_input(readers.read_records):
                for records in attempt.report_heartbeats(filter(len, batches)):
                    attempt.counters[MAP_OUTPUT] += len(records)
                    yield conform_table(records.to_original(), self.schema)

    def write(self, output: Iterable[pa.RecordBatch], file: BinaryIO) -> None:
        with writers.open_writer(str(self.output_format), file, self.schema) as write:
            for batch in output:
                write(batch)

    def build_metadata(self, counters: TaskCounters, part_count: int) -> bytes:
        assert self.schema is not None
        widths = {name.decode(): int(n) for name, n in (self.schema.metadata or {}).items()}
        kind = "pairs" if widths else "records"
        name = str(self.output_format)
        return TypedMetadata(kind, name, part_count, self.schema, **widths).to_bytes()
