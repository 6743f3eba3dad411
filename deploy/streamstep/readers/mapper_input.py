"""The lines that a user's mapper reads when the job names fields."""

from collections import Counter
from collections.abc import Iterator
from typing import Any
lazy import json

from streamstep.readers import counters, registry
from streamstep.readers.model import ReadOptions
from streamstep.readers.reading import check_text_fields, convert_splits, read_source_records
from streamstep.readers.records import Records
from streamstep.readers.registry import Format
from streamstep.readers.source import Source
from streamstep.storage import Store
from streamstep.storage.splits import Split

_LINE_ENDS_TO_SPACES = bytes.maketrans(b"\r\n", b"  ")


def read_mapper_lines(
    split: Split,
    store: Store,
    options: ReadOptions,
    counts: Counter[str],
) -> Iterator[bytes]:
    """Yield blocks of whole lines: one field's value on each, or with `as_json` an object."""
    for _, blocks in convert_splits([split], lambda _: store, options, counts, read_source_lines):
        yield from blocks


def read_source_lines(
    source: Source, found: Format, options: ReadOptions, counts: Counter[str]
) -> Iterator[bytes]:
    """Yield the blocks of `read_mapper_lines` for one unpacked file."""
    check_text_fields(source, registry.LINES if options.input_format == "text" else found, options)
    for records in read_source_records(source, found, options, counts):
        yield format_lines(records, options, counts)


def format_lines(records: Records, options: ReadOptions, counts: Counter[str]) -> bytes:
    """Return a mapper's input line for each of `records` that has one of `options.fields`."""
    if options.as_json:
        return _format_json_lines(records, options, counts)
    batch = records.to_documents(options, counts, allow_scalars=True)
    str(batch.text, "utf-8")  # A mapper can rely on valid UTF-8.
    text = bytearray(batch.text).translate(_LINE_ENDS_TO_SPACES)
    for end in batch.ends:
        text[end - 1] = ord("\n")
    return text.take_bytes()


def _format_json_lines(records: Records, options: ReadOptions, counts: Counter[str]) -> bytes:
    def format_value(value: Any) -> str:
        return value.decode(errors=options.errors) if isinstance(value, bytes) else str(value)

    encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=format_value)
    fields = options.text_fields
    columns = list(map(records.get_column, fields))
    for field, column in zip(fields, columns, strict=True):
        counts[counters.get_field_counter(options, field)] += len(column) - column.count(None)
    lines = [
        records.encode_text(
            index, encoder.encode(dict(zip(fields, row, strict=True))), options, counts
        )
        for index, row in enumerate(zip(*columns, strict=True))
        if row.count(None) < len(row)
    ]
    counts[counters.DOCUMENTS] += len(lines)
    counts[counters.WITHOUT_FIELD] += len(records) - len(lines)
    return b"\n".join([*lines, b""])
