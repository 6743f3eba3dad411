"""Opens a finished job's output in any store, and reads it as validated count lines."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import cached_property
from itertools import chain

from streamstep.count.errors import CountError
from streamstep.count.lines import split_at_newlines
from streamstep.count.metadata import FILE_NAME, ResultMetadata
from streamstep.model.errors import Refused
from streamstep.model.units import format_count
from streamstep.storage import Entry, normalize_uri
from streamstep.storage.context import Context
from streamstep.storage.results import list_output_files, read_part_blocks
from streamstep.writers.metadata import TypedMetadata, parse_typed_metadata
lazy from streamstep.count.summing import CountReducer
lazy from streamstep.runners.machine import load_kernel
lazy from streamstep.writers import tsv


class StoredResult:
    """An output directory, or one file of lines.

    A count's directory has `metadata`, and that of a function step or `select` has `typed`.
    `key_fields` says how many fields of a command's lines are the key.
    """

    def __init__(self, output: str, context: Context, key_fields: int = 1) -> None:
        if key_fields < 1:
            raise Refused(f"key_fields must be 1 or more, not {key_fields}.", code="invalid_option")
        self.output, self.context, self._key_fields = normalize_uri(output), context, key_fields
        self.parts, hidden = list_output_files(output, context)
        self.files = list(self.parts)  # all that a copy needs
        self.metadata: ResultMetadata | None = None
        self.typed: TypedMetadata | None = None
        if file := hidden.get(FILE_NAME):
            self.files.append(file)
            data = b"".join(read_part_blocks(file, context))
            self.typed = parse_typed_metadata(data, file.uri)
            self.metadata = None if self.typed else ResultMetadata.from_bytes(data, file.uri)
        # An interrupted copy has _SUCCESS, whose name sorts before those of the parts.
        if (described := self.typed or self.metadata) and described.parts != len(self.parts):
            actual = format_count(len(self.parts), "part")
            raise self._build_mismatch_error(f"has {actual}", described.parts)

    def _build_mismatch_error(self, actual: str, expected: int) -> Refused:
        return Refused(
            f"{self.output} {actual}, but its {FILE_NAME} says {expected:,}.",
            f"Copy it again, or remove its {FILE_NAME} to use the parts as they are.",
            code="incomplete_result",
            path=self.output,
        )

    def check_total(self, total: int) -> None:
        """Raise Refused if `total`, the sum of all counts read, contradicts the metadata."""
        if self.metadata:
            expected = self.metadata.total
            if total > expected or (total < expected and not self.metadata.min_count):
                raise self._build_mismatch_error(f"adds up to {total:,}", expected)

    @cached_property
    def first_line(self) -> bytes:
        """The first line that is not empty, without trailing whitespace."""
        blocks = (block.lstrip(b"\n") for part in self.parts for block in self.read_lines(part))
        return next(filter(None, blocks), b"").partition(b"\n")[0].rstrip()

    @property
    def key_fields(self) -> int:
        """The number of key fields. It is 1 if a reducer printed fewer fields than it was given."""
        has_tuple_keys = self._key_fields > 1 and self.first_line.count(b"\t") >= self._key_fields
        return self._key_fields if has_tuple_keys else 1

    @cached_property
    def key_columns(self) -> list[str]:
        """The names of the fields before a count, or before the value of a typed pair."""
        if self.typed:
            names = self.typed.schema.names if self.typed.schema else ["key"]
            return list(names[: self.typed.key_count or 1])
        if not self.metadata:
            return ["group", "word"] if self.first_line.count(b"\t") == 2 else ["word"]
        names = [f"by_{n}" if n in ("word", "count") else n for n in self.metadata.group_names]
        if self.metadata.counts_records:
            return names
        return ["group", "word"] if len(names) == 1 else [*names, "word"]

    @cached_property
    def group_count(self) -> int:
        """How many of `key_columns` are a group, within which `top` ranks words."""
        has_words = not (self.typed or (self.metadata and self.metadata.counts_records))
        return len(self.key_columns) - 1 if has_words else 0

    @cached_property
    def escaped_count(self) -> int:
        """How many of `key_columns` have TSV escapes. Without metadata, a backslash is text."""
        if self.metadata:
            return len(self.metadata.group_names)
        return len(self.key_columns) if self.typed else 0

    def split_key(self, key: bytes) -> list[str]:
        """Return the fields of `key` as text, without their escapes."""
        fields = key.decode(errors="backslashreplace").split("\t")
        return [
            tsv.unescape(text) if index < self.escaped_count and "\\" in text else text
            for index, text in enumerate(fields)
        ]

    @property
    def counts_documents(self) -> bool:
        """Whether the counts are of documents, and not of occurrences."""
        return bool(self.metadata and self.metadata.options.get("count") == "documents")

    def create_reducer(self) -> CountReducer:
        """Return a reducer for this result's lines. Each thread needs its own."""
        load_kernel(self.context.listener)
        return CountReducer(len(self.key_columns) - 1)

    def read_lines(self, part: Entry) -> Iterator[bytes]:
        """Yield `part` in blocks of complete lines, which are not validated."""
        blocks = read_part_blocks(part, self.context)
        first = next(blocks, b"")
        if first.startswith(b"PAR1\x15"):
            fix = "Name the directory of text files that a job wrote."
            raise Refused(f"{part.uri} is Parquet.", fix, code="not_text", path=part.uri)
        try:
            # An editor may have put a byte order mark at the start of a single file.
            start = first.removeprefix(BOM_UTF8) if part.uri == self.output else first
            yield from split_at_newlines(chain([start], blocks))
        except CountError as error:
            cause = f"Cannot read {part.uri}. {error.cause}"
            raise Refused.from_error(error, cause=cause, path=part.uri) from None

    def read_counts(
        self, part: Entry, reducer: CountReducer, is_sorted: bool = True
    ) -> Iterator[bytes]:
        """Yield `part` in blocks of validated count lines. `is_sorted` requires byte order."""
        try:
            yield from reducer.sum_adjacent(self.read_lines(part), is_sorted)
        except CountError as error:
            is_unsorted = error.code == "unsorted_keys"
            raise Refused.from_error(
                error,
                cause=f"Cannot read {part.uri} as counts. {error.cause}",
                fix="Sort and sum them with `streamstep reducer`." if is_unsorted else error.fix,
                path=part.uri,
            ) from None
