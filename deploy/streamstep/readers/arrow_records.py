"""Records in Arrow columns, as Parquet, Arrow IPC and CSV give them.

The count's path passes no Python value to pyarrow: the first such conversion imports pandas if it
is installed, which takes 0.3 s.
"""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from functools import partial, reduce
from itertools import accumulate, islice, repeat
from operator import add
from typing import Any, Self

lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from streamstep.readers import counters
from streamstep.readers.blocks import convert_to_utf8
from streamstep.readers.errors import build_record_size_error
from streamstep.readers.fields import WILDCARD, is_index
from streamstep.readers.model import BATCH_BYTES, MAX_RECORD_BYTES, ReadOptions
from streamstep.readers.records import (
    Records,
    build_dicts,
    format_scalar,
    get_values,
    suggest_subfields,
)
from streamstep.readers.source import Source
from streamstep.storage.compression import build_corrupt_file_error
lazy from streamstep.readers.json import parse_json

_JSON, _UUID = "arrow.json", "arrow.uuid"
_ANY_PATH = "<key>"  # Stands for any path inside a map or a JSON column.
_TEXT_TYPES = ("string", "large_string", "binary", "large_binary", "null")


def build_integer_array(buffer: Any) -> Any:
    """Return an array over a buffer of 64-bit integers in this machine's byte order."""
    data = pa.py_buffer(buffer)
    return pa.Array.from_buffers(pa.int64(), data.size // 8, [None, data])


def build_binary_array(values: Sequence[bytes]) -> Any:
    """Return `values` as a large_binary array."""
    offsets = array("q", accumulate(map(len, values), initial=0))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.large_binary(), len(values), buffers)


@contextmanager
def translate_arrow_errors(path: str) -> Iterator[None]:
    """Report an error of pyarrow's as corruption of the file `path`."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise build_corrupt_file_error(path, error) from error


def _is_list(data_type: Any) -> bool:
    return hasattr(data_type, "value_field")


def list_leaves(data_type: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yield the path of each primitive column of a schema or a type, in Parquet's order."""
    if getattr(data_type, "extension_name", "") == _JSON:
        yield (*path, _ANY_PATH)
    elif isinstance(data_type := getattr(data_type, "storage_type", data_type), pa.MapType):
        yield from ((*path, _ANY_PATH) for _ in list_leaves(data_type.field(0).type))
    elif isinstance(data_type, (pa.Schema, pa.StructType)):
        for child in data_type:
            yield from list_leaves(child.type, (*path, child.name))
    elif _is_list(data_type):
        yield from list_leaves(data_type.value_type, (*path, WILDCARD))
    else:
        yield path


def _is_needed(leaf: tuple[str, ...], field: str) -> bool:
    steps, parts = field.split("."), ".".join(leaf).split(".")
    return (len(steps) <= len(parts) or parts[-1] == _ANY_PATH) and all(
        step in (part, WILDCARD) or part == _ANY_PATH or (part == WILDCARD and is_index(step))
        for step, part in zip(steps, parts, strict=False)
    )


def select_leaves(source: Source, title: str, schema: Any, options: ReadOptions) -> list[int]:
    """Return the indices of the leaves to read. Raise if `schema` has none of `options.fields`."""
    if not (leaves := list(list_leaves(schema))):
        return []
    source.check_schema(title, map(".".join, leaves), partial(_has_leaf, leaves), options)
    fields = options.all_fields
    return [
        index
        for index, leaf in enumerate(leaves)
        if options.whole_records or any(_is_needed(leaf, field) for field in fields)
    ] or [0]  # One column gives the number of rows.


def _has_leaf(leaves: list[tuple[str, ...]], field: str) -> bool:
    return any(_is_needed(leaf, field) for leaf in leaves)


def estimate_size(batch: Any) -> int:
    """Return the bytes that `batch` takes once its dictionaries are decoded, at least 8 a row."""
    return 8 * len(batch) + sum(
        len(column) * column.dictionary.get_total_buffer_size() // (len(column.dictionary) + 1)
        if isinstance(column, pa.DictionaryArray)
        else column.get_total_buffer_size()
        for column in batch.columns
    )


def build_empty_records(source: Source, schema: Any) -> Records:
    """Return no records. A reader yields this first, so that a file without rows has a schema."""
    batch = pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)
    return ArrowRecords(source, batch, int)


def regroup_batches(
    source: Source, batches: Iterable[tuple[Any, int]], row_number: int = 1
) -> Iterator[Records]:
    """Join or slice `(batch, size)` pairs to about BATCH_BYTES. The first row is `row_number`."""
    iterator, source.unit = iter(batches), "row"
    while True:
        pending, size = [], 0
        while size < BATCH_BYTES // 2 and (pair := next(iterator, None)):
            pending.append(pair[0])
            size += pair[1]
        if not pending:
            return
        batch = pending[0] if len(pending) == 1 else pa.concat_batches(pending)
        step = len(batch) // (size // (2 * BATCH_BYTES) + 1) + 1
        for start in range(0, len(batch), step):
            yield ArrowRecords(source, batch.slice(start, step), partial(add, row_number + start))
        row_number += len(batch)


class _NotColumnar(Exception):
    """The field must be resolved on Python values, for example because it lies in a map."""


class ArrowRecords(Records):
    """`rows` is a pyarrow.RecordBatch."""

    aliases: Mapping[str, str] = frozendict()  # by field: its column, if that has another name
    _truncates_times = False

    def truncate_times(self) -> Self:
        truncated = copy(self)
        truncated._truncates_times = True
        return truncated

    def to_original(self) -> Any:
        return self._rows

    def has_field(self, field: str) -> bool:
        return _has_leaf(list(list_leaves(self._rows.schema)), self.aliases.get(field, field))

    def _filter_rows(self, mask: Sequence[bool]) -> Any:
        flags = pa.Array.from_buffers(pa.uint8(), len(mask), [None, pa.py_buffer(bytes(mask))])
        with suppress(pa.ArrowNotImplementedError):
            return self._rows.filter(flags.cast(pa.bool_()))
        runs = re.finditer(b"\1+", bytes(mask))  # pyarrow cannot filter string_view columns.
        return pa.concat_batches(
            [self._rows[:0], *(self._rows[slice(*run.span())] for run in runs)]
        )

    def _get_utf8(self, field: str) -> list[bytes] | None:
        column, steps = self._find_column(field)
        if steps or column.null_count or str(column.type) not in ("string", "large_string"):
            return None
        return list(column.cast(pa.large_binary()).to_pylist())

    def _get_objects(self) -> list[dict[str, Any]]:
        columns = map(convert_to_python, self._rows.columns, repeat(self._truncates_times))
        return build_dicts(self._rows.schema.names, columns)

    def _get_keys(self) -> Iterable[str]:
        return list(self._rows.schema.names)

    def _get_values(self, field: str) -> list[Any]:
        column, steps = self._find_stored_column(field)
        values = convert_to_python(column, self._truncates_times)
        return get_values(values, ".".join(steps)) if steps else values

    def _get_array(self, field: str) -> Any:
        if self._is_stored(field) and field in self._rows.schema.names:
            return self._rows.column(field)
        with suppress(_NotColumnar):
            if not (found := self._find_column(field))[1]:
                return found[0]
        return super()._get_array(field)

    def _find_column(self, field: str) -> tuple[Any, list[str]]:
        if not self._is_stored(field):
            raise _NotColumnar
        return self._find_stored_column(field)

    def _find_stored_column(self, field: str) -> tuple[Any, list[str]]:
        return _follow_path(self._rows.to_struct_array(), self.aliases.get(field, field).split("."))

    def _get_text_array(self, column: Any, steps: list[str], field: str, strict: bool) -> Any:
        """Return the text at `steps` of `column`, with a list's items joined by newlines."""
        if isinstance(column.type, (pa.MapType, pa.JsonType)) or (
            steps and not _is_list(column.type)
        ):
            raise _NotColumnar
        if steps:
            if steps[0] != WILDCARD:
                column = pc.list_slice(column, int(steps[0]), int(steps[0]) + 1)
            items = self._get_text_array(*_follow_path(column.values, steps[1:]), field, strict)
            return _join_items(column, items)
        if str(column.type) in _TEXT_TYPES and not _has_binary_data(column):
            return column.cast(pa.large_binary())
        if not strict and not pa.types.is_nested(column.type) and "binary" not in str(column.type):
            raise _NotColumnar
        example = next(filter(None, convert_to_python(column[:20])), None)
        problem = f"the field {field!r} holds {str(column.type)[:200]} values, not text"
        fix = suggest_subfields(field, example) or "With --field, name one that holds text."
        raise self.build_error(0, problem, fix, "field_not_text")

    def _join_texts(
        self, options: ReadOptions, counts: Counter[str], allow_scalars: bool
    ) -> tuple[list[bool] | None, bytes | memoryview, memoryview]:
        try:
            columns = [
                self._get_text_array(*self._find_column(field), field, not allow_scalars)
                for field in options.text_fields
            ]
        except _NotColumnar:
            utf8 = options._replace(encoding="utf-8")
            return super()._join_texts(utf8, counts, allow_scalars)
        if options.errors == "replace":
            columns = [self._replace_invalid_bytes(column, counts) for column in columns]
        for field, column in zip(options.text_fields, columns, strict=True):
            counts[counters.get_field_counter(options, field)] += len(column) - column.null_count
        mask = None
        if all(column.null_count for column in columns):
            has_text = reduce(pc.or_, map(pc.is_valid, columns))
            columns = [column.filter(has_text) for column in columns]
            mask = has_text.to_pylist()
            counts[counters.WITHOUT_FIELD] += has_text.false_count
        empty, newline = build_binary_array([b"", b"\n"])
        documents = pc.binary_join_element_wise(*columns, empty, newline, null_handling="skip")
        if not len(documents):
            return mask, b"", memoryview(array("q"))
        _, offsets, data = documents.buffers()
        if data.size > MAX_RECORD_BYTES < pc.max(pc.binary_length(documents)).as_py():
            raise build_record_size_error(self.source.path)
        ends = memoryview(offsets).cast("B")[8 : 8 * len(documents) + 8].cast("q")
        return mask, memoryview(data)[: ends[-1]], ends

    def _replace_invalid_bytes(self, column: Any, counts: Counter[str]) -> Any:
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.large_string()).cast(pa.large_binary())
        options = ReadOptions(errors="replace")
        texts = [
            text and b"".join(convert_to_utf8(iter([text]), self.path, options, counts))
            for text in column.to_pylist()
        ]
        return pa.array(texts, pa.large_binary())

    def _encode_groups(
        self, field: str, options: ReadOptions, counts: Counter[str]
    ) -> tuple[list[bytes], memoryview]:
        try:
            column, steps = self._find_column(field)
            if steps or isinstance(column, pa.ExtensionArray) or column.type.num_fields:
                raise _NotColumnar
            if pa.types.is_fixed_size_binary(column.type):  # pyarrow reads INTERVAL as this.
                problem = f"the field {field!r} is {column.type}, such as an INTERVAL, not text"
                fix = f"Add --add-field 'key=record[\"{field}\"].hex()', and use --by key."
                raise self.build_error(0, problem, fix, "field_not_text")
            encoded = column.dictionary_encode(null_encoding="encode")
        except _NotColumnar, pa.ArrowNotImplementedError:
            return super()._encode_groups(field, options, counts)
        counts[counters.get_group_counter(options, field)] += len(column) - column.null_count
        names = list(map(format_scalar, convert_to_python(encoded.dictionary)))
        # Values can share a name, as null and the empty string do.
        distinct = {name: index for index, name in enumerate(dict.fromkeys(names))}
        indices = build_integer_array(array("q", map(distinct.__getitem__, names)))
        group_of = indices.cast(pa.int32()).take(encoded.indices).buffers()[1]
        return list(distinct), memoryview(group_of).cast("B")[: 4 * len(column)].cast("i")


def _normalize_layout(column: Any) -> Any:
    """Return `column` without the encodings for which pyarrow lacks compute kernels."""
    data_type = column.type
    if isinstance(data_type, pa.DictionaryType):
        return _normalize_layout(_normalize_layout(column.dictionary).take(column.indices))
    if getattr(data_type, "extension_name", _JSON) not in (_JSON, _UUID):
        return _normalize_layout(column.storage)
    if pa.types.is_string_view(data_type) or pa.types.is_binary_view(data_type):
        return column.cast(f"large_{str(data_type).removesuffix('_view')}")
    if _is_list(data_type) and not isinstance(data_type, pa.MapType):
        zero = build_integer_array(bytes(8))
        lengths = pc.coalesce(pc.list_value_length(column).cast(pa.int64()), zero[0])
        offsets = pa.concat_arrays([zero, pc.cumulative_sum(lengths)])
        return pa.LargeListArray.from_arrays(offsets, column.flatten(), mask=pc.is_null(column))
    return column


def _follow_path(column: Any, steps: list[str]) -> tuple[Any, list[str]]:
    """Follow `steps` through structs. Return the column that they reach, and the other steps."""
    column = _normalize_layout(column)
    data_type = column.type
    if not steps or isinstance(data_type, (pa.MapType, pa.JsonType)):
        return column, steps
    if isinstance(data_type, pa.StructType):
        for count in range(len(steps), 0, -1):  # A column's name may hold dots.
            if indices := data_type.get_all_field_indices(".".join(steps[:count])):
                return _follow_path(pc.struct_field(column, indices[:1]), steps[count:])
    if data_type.num_fields and (steps[0] == WILDCARD or is_index(steps[0])):
        return column, steps
    return pa.nulls(len(column)), []


def convert_to_python(column: Any, truncate_times: bool = False) -> list[Any]:
    """Return the values of `column`. Maps are dicts, and JSON columns are parsed."""
    column = _normalize_layout(column)
    data_type = column.type
    if isinstance(data_type, pa.JsonType):
        return [text and parse_json(text) for text in column.storage.to_pylist()]
    if isinstance(data_type, pa.MapType):
        maps = convert_to_python(column.cast(pa.list_(data_type.field(0))), truncate_times)
        pairs = (None if items is None else map(dict.values, items) for items in maps)
        return [items and {str(key): value for key, value in items} for items in pairs]
    if isinstance(data_type, pa.StructType) and data_type.num_fields:
        children = map(convert_to_python, column.flatten(), repeat(truncate_times))
        rows = build_dicts(data_type.names, children)
        validity = pc.is_valid(column).to_pylist()
        return [row if is_valid else None for row, is_valid in zip(rows, validity, strict=True)]
    if _is_list(data_type):
        values = iter(convert_to_python(column.flatten(), truncate_times))
        lengths = pc.list_value_length(column).to_pylist()
        return [None if length is None else list(islice(values, length)) for length in lengths]
    if not pa.types.is_temporal(data_type) or pa.types.is_interval(data_type):
        return list(column.to_pylist())
    return _convert_times(column, truncate_times)


def _convert_times(column: Any, truncate: bool) -> list[Any]:
    """A time becomes a string if its year is out of range, or unless `truncate` for nanoseconds."""
    data_type = column.type
    if getattr(data_type, "unit", None) == "ns":  # The Python type would depend on pandas.
        if pa.types.is_timestamp(data_type):
            data_type = pa.timestamp("us", data_type.tz)
        else:
            data_type = pa.duration("us") if pa.types.is_duration(data_type) else pa.time64("us")
    with suppress(OverflowError, ValueError):
        return list(column.cast(data_type, safe=not truncate).to_pylist())
    if len(column) == 1:
        return list(column.cast(pa.string()).to_pylist())
    return [
        *_convert_times(column[: len(column) // 2], truncate),
        *_convert_times(column[len(column) // 2 :], truncate),
    ]


def _has_binary_data(column: Any) -> bool:
    """Older writers store text with the type `binary`, which images have too."""
    first = column.drop_null()[:1].to_pylist() if "binary" in str(column.type) else ()
    return any(b"\0" in value[:1024] for value in first)


def _join_items(lists: Any, items: Any) -> Any:
    """Join the `items` of each of `lists` with newlines. A list with only nulls gives null."""
    valid_counts = pc.cumulative_sum(pc.is_valid(items).cast(pa.int64()))
    offsets = pa.concat_arrays([build_integer_array(bytes(8)), valid_counts]).take(lists.offsets)
    is_empty = pc.equal(offsets[:-1], offsets[1:])
    lists = pa.LargeListArray.from_arrays(offsets, items.drop_null(), mask=is_empty)
    return pc.binary_join(lists, build_binary_array([b"\n"])[0])
