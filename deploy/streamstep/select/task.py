"""`select` as a kind of task. The readers have already applied --where."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import BinaryIO, Self

from streamstep import readers
from streamstep.count.options import CountOptions
from streamstep.model.errors import Refused
from streamstep.model.job import Step
from streamstep.select.output import OUTPUT_FORMATS, Chunk, OutputFormat
from streamstep.storage import Entry, get_basename
from streamstep.storage.context import Context
from streamstep.tasks.attempt import MAP_OUTPUT, REDUCE_OUTPUT, TaskAttempt, TaskCounters
from streamstep.tasks.protocol import Block, Task
from streamstep.writers.metadata import TypedMetadata
lazy from streamstep.count.phrase_matcher import PhraseMatcher
lazy from streamstep.select import unique

WRITTEN, WITHOUT_TEXT = "Records written", "Records without text to match"
REMOVED_BY_PHRASES = {
    True: "Records removed by --phrases",
    False: "Records removed by --without-phrases",
}


@dataclass(frozen=True)
class SelectTask(Task):
    """Writes the records that satisfy every condition. Only --unique needs reducers."""

    name = "select step"
    step_options = frozenset({"output_format"})
    reads = "records"

    # By whether a record must contain a phrase (--phrases) or must not (--without-phrases).
    phrase_options: Mapping[bool, CountOptions]
    text_fields: tuple[str, ...]
    unique_field: str | None
    output: OutputFormat = OutputFormat()  # noqa: RUF009

    def configure(self, step: Step) -> Self:
        if step.output_format not in (None, *OUTPUT_FORMATS):
            raise Refused(
                f"select cannot write --output-format {step.output_format}.",
                f"Use one of {', '.join(OUTPUT_FORMATS)}.",
                code="unsupported_output_format",
            )
        if bool(self.unique_field) == (step.reducers == 0):
            raise Refused(
                "select has reducers with --unique, and only then.",
                "Remove --reducers.",
                code="unsupported_option",
            )
        return replace(self, output=OutputFormat(step.output_format))

    def get_requirements(self) -> Sequence[str]:
        return [name for options in self.phrase_options.values() for name in options.packages]

    def bind_input(self, files: Sequence[Entry], context: Context) -> Self:
        return replace(self, output=self.output.infer(files, context, self.read_options))

    def start(self, attempt: TaskAttempt) -> Self:
        """On a cluster, bind an earlier step's output, which did not exist at the launch."""
        if self.output.is_complete or not (directory := attempt.input_directory):
            return self
        files = attempt.context.get_store(directory).list_children(directory)
        parts = sorted(file for file in files if get_basename(file.uri).startswith("part-"))
        return self.bind_input(parts, attempt.context)

    def get_part_suffix(self) -> str:
        return f".{self.output.name or 'jsonl'}"

    def prepare_process(self) -> None:
        # pyarrow would import NumPy and pandas, which only a user's tokenizer can need.
        if not any(options.tokenizer for options in self.phrase_options.values()):
            sys.modules["numpy"] = None  # type: ignore[assignment]

    def transform(self, attempt: TaskAttempt) -> Iterator[Chunk]:
        for records in self._read_matching_records(attempt):
            attempt.counters[WRITTEN] += len(records)
            yield self.output.encode(records)

    def map(self, attempt: TaskAttempt, emit: Callable[[Block], object]) -> None:
        batches = (
            unique.build_rows(attempt, records, str(self.unique_field), self.output.encode(records))
            for records in self._read_matching_records(attempt)
        )
        for block in unique.sort_into_blocks(attempt, batches):
            emit(block)

    def reduce(self, attempt: TaskAttempt, blocks: Iterable[bytes]) -> Iterator[Chunk]:
        for rows in unique.merge_blocks(attempt, blocks):
            attempt.counters.update({WRITTEN: len(rows), REDUCE_OUTPUT: len(rows)})
            yield unique.get_chunk(rows)

    def write(self, output: Iterable[Chunk], file: BinaryIO) -> None:
        self.output.write(output, file)

    def build_metadata(self, counters: TaskCounters, part_count: int) -> bytes | None:
        if (name := self.output.name or "jsonl") not in OUTPUT_FORMATS:
            return None
        return TypedMetadata("records", name, part_count, self.output.schema).to_bytes()

    def _read_matching_records(self, attempt: TaskAttempt) -> Iterator[readers.Records]:
        """Yield the batches of records that satisfy --where and both lists of phrases."""
        attempt.counters[WRITTEN] += 0
        for _, batches in attempt.read_input(readers.read_records):
            for records in attempt.report_heartbeats(batches):
                attempt.counters[readers.counters.DOCUMENTS] += len(records)
                for must_match, matcher in self._matchers.items():
                    records, documents = self._extract_text(attempt, records)  # noqa: PLW2901
                    matches = iter(matcher.match(documents.text, documents.ends))
                    has_text = documents.mask or [True] * len(records)
                    mask = [bool(flag and next(matches)) == must_match for flag in has_text]
                    attempt.counters[REMOVED_BY_PHRASES[must_match]] += mask.count(False)
                    records = records.filter(mask)  # noqa: PLW2901
                if records:
                    attempt.counters[MAP_OUTPUT] += len(records)
                    yield records

    def _extract_text(
        self, attempt: TaskAttempt, records: readers.Records
    ) -> tuple[readers.Records, readers.Batch]:
        """Return `records` and their text, without the records that --errors replace skips."""
        options, counts = self.read_options._replace(fields=self.text_fields), Counter[str]()
        documents = records.to_documents(options, counts)
        if without_count := counts[readers.counters.WITHOUT_FIELD]:
            attempt.counters[WITHOUT_TEXT] += without_count
        if documents.mask and (skipped_count := counts[readers.counters.MALFORMED_RECORDS]):
            attempt.counters[readers.counters.MALFORMED_RECORDS] += skipped_count
            rows = zip(documents.mask, *map(records.get_column, self.text_fields), strict=True)
            # A record that has a value but no document has a value that is not text.
            is_valid = [has_text or row.count(None) == len(row) for has_text, *row in rows]
            mask = list(compress(documents.mask, is_valid))
            return records.filter(is_valid), documents._replace(mask=mask)
        return records, documents

    @cached_property
    def _matchers(self) -> dict[bool, PhraseMatcher]:
        return {must_match: PhraseMatcher(o) for must_match, o in self.phrase_options.items()}
