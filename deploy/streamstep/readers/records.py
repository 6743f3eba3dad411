"""The interface that every format's reader yields: a batch of records."""

import re
from array import array
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import copy
from itertools import accumulate, compress, islice, repeat
from operator import add, itemgetter, setitem
from typing import Any, Self

lazy import pyarrow as pa

from streamstep.model.errors import JobFailed
from streamstep.readers import counters
from streamstep.readers.blocks import convert_to_utf8
from streamstep.readers.errors import SKIP_HINT, format_names, translate_errors
from streamstep.readers.fields import WILDCARD, get_value, has_path, list_paths
from streamstep.readers.model import Batch, GroupName, ReadOptions
from streamstep.readers.source import Source

_LISTED_RECORDS = 20


class Records:
    """Consecutive records of one file, of about BATCH_BYTES at most.

    Here `rows` is a list of dicts. A format with a faster representation overrides the methods
    whose names start with an underscore. `locate` maps an index of `rows` to its line or row.
    """

    def __init__(self, source: Source, rows: Any, locate: Callable[[int], int]) -> None:
        self.source, self._rows, self._locate = source, rows, locate
        self.first_ordinal = 0  # How many records of the split come before these.
        self._indices: Sequence[int] = range(len(rows))
        self._added: dict[str, Sequence[Any]] = {}

    def __len__(self) -> int:
        return len(self._indices)

    @property
    def path(self) -> str:
        """The file's URI as the user knows it."""
        return self.source.original_path

    def get_positions(self) -> tuple[str, int, list[int]]:
        """Return the path, the split's start and each record's ordinal: a key for input order."""
        start = self.source.range.start if self.source.range else 0
        return self.path, start, list(map(add, self._indices, repeat(self.first_ordinal)))

    def get_position(self, index: int) -> tuple[str, int, int]:
        """Return the key of `get_positions` for record `index`."""
        start = self.source.range.start if self.source.range else 0
        return self.path, start, self.first_ordinal + self._indices[index]

    def build_error(self, index: int, problem: str, fix: str, code: str) -> JobFailed:
        """Return an error with the path and the line or row of record `index`."""
        return self.source.build_error(self._locate(self._indices[index]), problem, fix, code)

    def filter(self, mask: Sequence[bool]) -> Self:
        """Return the records for which `mask` is true."""
        subset = copy(self)
        subset._rows, subset._indices = self._filter_rows(mask), [*compress(self._indices, mask)]
        subset._added = {name: [*compress(values, mask)] for name, values in self._added.items()}
        return subset

    def add_column(self, name: str, values: Sequence[Any]) -> Self:
        """Return these records with the field `name` set to `values`."""
        extended = copy(self)
        extended._added = self._added | {name: values}
        return extended

    def truncate_times(self) -> Self:
        """Return these records with times in microseconds, so that nanoseconds give no strings."""
        return self

    def get_column(self, field: str) -> Sequence[Any]:
        """Return the value of `field` in each record, or None where it is missing."""
        root, _, rest = field.partition(".")
        if root in self._added:
            return get_values(self._added[root], rest) if rest else self._added[root]
        with translate_errors(self.source.path):
            values = self._get_values(field)
        if (constant := self.source.constants.get(field)) is None:
            return values
        return [constant if value is None else value for value in values]

    def get_stored_dicts(self) -> list[dict[str, Any]]:
        """Return the fields that were read from the file, without constant or added ones."""
        with translate_errors(self.source.path):
            return list(self._get_objects())

    def get_utf8(self, field: str) -> list[bytes] | None:
        """Return `field` as unvalidated UTF-8, or None if that needs `get_column`."""
        return self._get_utf8(field) if self._is_stored(field) else None

    def to_dicts(self, fields: Sequence[str] = (), copy: bool = False) -> list[dict[str, Any]]:
        """Return a dict of `fields` for each record. No `fields` means all that were read.

        Without `copy`, the dicts may be the batch's own, which then get the constant fields too.
        Times are as `truncate_times` gives them.
        """
        records = self.truncate_times()
        if fields:
            return build_dicts(fields, map(records.get_column, fields))
        stored = records.get_stored_dicts()
        dicts = [*map(dict.copy, stored)] if copy else stored
        for name, value in self.source.constants.items():
            deque(map(dict.setdefault, dicts, repeat(name), repeat(value)), maxlen=0)
        for name, values in self._added.items():
            deque(map(setitem, dicts, repeat(name), values), maxlen=0)
        return dicts

    def to_arrow(self, fields: Sequence[str] = ()) -> pa.RecordBatch:
        """Return what `to_dicts` does, as a pyarrow.RecordBatch."""
        names = fields or [
            *dict.fromkeys([*self._get_keys(), *self.source.constants, *self._added])
        ]
        try:
            return pa.record_batch({name: self._get_array(name) for name in names})
        except (pa.ArrowException, OverflowError) as error:
            problem = f"from this record on, a field's values have no common Arrow type ({error})"
            fix = "Name only fields of one type with --field."
            raise self.build_error(0, problem, fix, "mixed_types") from error

    def to_original(self) -> bytes | pa.RecordBatch | None:
        """Return the records as stored: lines of JSON or text, or a batch with the file's schema.

        Returns None for a format that has no such form. Needs `ReadOptions.whole_records`.
        """
        return None

    def has_field(self, field: str) -> bool:
        """Return whether the file stores `field` in one of these records, even as a null."""
        return any(map(has_path, self._get_objects(), repeat(field)))

    def list_fields(self) -> list[str]:
        """Return the field paths of the first records."""
        records = islice(self._get_objects(), _LISTED_RECORDS)
        return [name for record in records for name in list_paths(record)]

    def to_documents(
        self, options: ReadOptions, counts: Counter[str], allow_scalars: bool = False
    ) -> Batch:
        """Return the text of `options.fields` and the groups, and increment `counts`.

        With `allow_scalars`, a number, boolean or date is formatted instead of being an error.
        """
        with translate_errors(self.source.path):
            has_text = bool(options.fields) or self._has_default_text()
            if has_text and self:
                mask, text, ends = self._join_texts(options, counts, allow_scalars)
            else:
                mask, text = None, b"\n" * len(self)
                ends = memoryview(array("q", range(1, len(self) + 1)))
            counts[counters.DOCUMENTS] += len(ends)
            if not options.group_field or not ends:
                return Batch(self.source.path, text, ends, mask=mask)
            records = self.filter(mask) if mask else self
            groups = [records._encode_groups(f, options, counts) for f in options.group_fields]
            return Batch(self.source.path, text, ends, *_combine_groups(groups), has_text, mask)

    def encode_text(
        self, index: int, text: str, options: ReadOptions, counts: Counter[str]
    ) -> bytes:
        """Return `text`, from record `index`, in UTF-8. JSON can hold unpaired surrogates."""
        try:
            return text.encode()
        except UnicodeEncodeError as error:
            if options.errors == "strict":
                problem = f"the text has the unpaired surrogate {text[error.start]!r}"
                fix = "Fix the record, or replace such characters with --errors replace."
                raise self.build_error(index, problem, fix, "invalid_encoding") from None
        text, replaced = re.subn("[\ud800-\udfff]", "\ufffd", text)
        counts[counters.REPLACED] += replaced
        return text.encode()

    def _filter_rows(self, mask: Sequence[bool]) -> Any:
        return list(compress(self._rows, mask))

    def _get_objects(self) -> Iterable[dict[str, Any]]:
        return list(self._rows)

    def _get_keys(self) -> Iterable[str]:
        return (key for record in self._get_objects() for key in record)

    def _get_values(self, field: str) -> list[Any]:
        return get_values(list(self._get_objects()), field)

    def _get_array(self, field: str) -> Any:
        return pa.array(self.get_column(field))

    def _get_utf8(self, field: str) -> list[bytes] | None:
        return None

    def _has_default_text(self) -> bool:
        return False

    def _is_stored(self, field: str) -> bool:
        return field.partition(".")[0] not in self._added and field not in self.source.constants

    def _join_texts(
        self, options: ReadOptions, counts: Counter[str], allow_scalars: bool
    ) -> tuple[list[bool] | None, bytes | memoryview, memoryview]:
        """Return which records have text, their text, and where each one's text ends."""
        invalid, has_nulls = set[int](), False
        columns: list[Any] = [
            self.get_utf8(field)
            or self._encode_column(field, options, counts, allow_scalars, invalid)
            for field in options.text_fields
        ]
        for field, column in zip(options.text_fields, columns, strict=True):
            for index in invalid:
                column[index] = None
            null_count = 0 if all(column) else column.count(None)
            counts[counters.get_field_counter(options, field)] += len(column) - null_count
            has_nulls = has_nulls or null_count > 0
        mask, texts = None, columns[0]
        if has_nulls:
            rows = [
                [text for text in row if text is not None] for row in zip(*columns, strict=True)
            ]
            mask, texts = [*map(bool, rows)], [*map(b"\n".join, filter(None, rows))]
            without_count = len(self) - len(texts) - len(invalid)
            counts += Counter(
                {counters.MALFORMED_RECORDS: len(invalid), counters.WITHOUT_FIELD: without_count}
            )
        elif len(columns) > 1:
            texts = list(map(b"\n".join, zip(*columns, strict=True)))
        ends = array("q", accumulate(map(add, map(len, texts), repeat(1))))
        return mask, b"\n".join([*texts, b""]), memoryview(ends)

    def _encode_column(
        self,
        field: str,
        options: ReadOptions,
        counts: Counter[str],
        allow_scalars: bool,
        invalid: set[int],
    ) -> Sequence[bytes | None]:
        """Return `field` in UTF-8, and add to `invalid` the records in which it is not text."""
        values = self.get_column(field)
        try:
            return list(map(str.encode, values))
        except TypeError, UnicodeEncodeError:
            texts: list[bytes | None] = []
        for index, value in enumerate(values):
            pieces = []
            for item in value if WILDCARD in field and isinstance(value, list) else [value]:
                if isinstance(item, str):
                    pieces.append(self.encode_text(index, item, options, counts))
                elif isinstance(item, bytes):
                    pieces.append(
                        b"".join(convert_to_utf8(iter([item]), self.path, options, counts))
                    )
                elif item is None:
                    continue
                elif allow_scalars and not isinstance(item, (dict, list)):
                    pieces.append(format_scalar(item))
                elif options.errors == "strict":
                    problem = f"the field {field!r} is not text: {repr(item)[:120]}"
                    fix = suggest_subfields(field, item) or SKIP_HINT
                    raise self.build_error(index, problem, fix, "field_not_text")
                else:
                    invalid.add(index)
            texts.append(b"\n".join(pieces) if pieces else None)
        return texts

    def _encode_groups(
        self, field: str, options: ReadOptions, counts: Counter[str]
    ) -> tuple[list[bytes], memoryview]:
        """Return the distinct group names, and each record's index into them."""
        values = self.get_column(field)
        counts[counters.get_group_counter(options, field)] += len(values) - values.count(None)
        with suppress(TypeError, UnicodeEncodeError):
            return _encode_dictionary(list(map(str.encode, values)))
        names = []
        for index, value in enumerate(values):
            if isinstance(value, (dict, list)):
                problem = f"the field {field!r} has several values"
                fix = "Give --by a field that has one value. `a.0` is the first item of a list."
                raise self.build_error(index, problem, fix, "group_not_scalar")
            names.append(
                self.encode_text(index, value, options, counts)
                if isinstance(value, str)
                else format_scalar(value)
            )
        return _encode_dictionary(names)


def _encode_dictionary[Value](values: list[Value]) -> tuple[list[Value], memoryview]:
    """Return the distinct `values`, and each value's index into them."""
    indices = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return list(indices), memoryview(array("i", map(indices.__getitem__, values)))


def _combine_groups(
    groups: list[tuple[list[bytes], memoryview]],
) -> tuple[Sequence[GroupName], memoryview]:
    if len(groups) == 1:
        return groups[0]
    columns = (map(names.__getitem__, indices) for names, indices in groups)
    return _encode_dictionary(list(zip(*columns, strict=True)))


def get_values(objects: Sequence[Any], field: str) -> list[Any]:
    """Return `get_value` of each object, with no Python code for each if all have `field`."""
    try:
        values: Iterable[Any] = objects
        for step in field.split("."):
            values = map(itemgetter(step), values)
        return list(values)
    except LookupError, TypeError:
        return list(map(get_value, objects, repeat(field)))


def build_dicts(names: Sequence[str], columns: Iterable[Sequence[Any]]) -> list[dict[str, Any]]:
    """Return one dict for each row of `columns`, with `names` as its keys."""
    dicts: list[dict[str, Any]] = []
    for name, column in zip(names, columns, strict=True):
        dicts = dicts or [{} for _ in column]
        deque(map(setitem, dicts, repeat(name), column), maxlen=0)
    return dicts


def format_scalar(value: Any) -> bytes:
    """Return the text of a value, which is the same for every input format."""
    if isinstance(value, bool):
        return b"true" if value else b"false"
    return value if isinstance(value, bytes) else b"" if value is None else str(value).encode()


def suggest_subfields(field: str, value: Any) -> str:
    """Return the hint that names the fields inside `value`, or "" if it has none."""
    names = list(list_paths(value, (field,))) if isinstance(value, (dict, list)) else []
    return f"With --field, name one of {format_names(names)}." if names else ""
