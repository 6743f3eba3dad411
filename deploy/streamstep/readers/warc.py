"""WARC, and Common Crawl's WET and WAT. Every record but `warcinfo` is read."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

lazy from fastwarc.warc import ArchiveIterator

from streamstep.readers.blocks import BlockStream, convert_to_utf8, is_utf8
from streamstep.readers.errors import build_field_error, build_record_size_error
from streamstep.readers.model import BATCH_BYTES, MAX_RECORD_BYTES, TEXT_FIELD, ReadOptions
from streamstep.readers.records import Records
from streamstep.readers.source import Source
from streamstep.storage.compression import build_corrupt_file_error
lazy from streamstep.readers.json import parse_json

_HTTP_FIELDS = ("http_status", "http_headers", "content")
_RECORD_BOUNDARY = re.compile(rb"\r\n\r\n(?=WARC/\d\.\d+\r\n)")
_MAX_HEADER_BYTES = 1 << 20
_ROW_OVERHEAD_BYTES = 1000


class WarcRecords(Records):
    """`rows` holds dicts, in which `text` is not decoded yet."""

    def _has_default_text(self) -> bool:
        return any(TEXT_FIELD in row for row in self._rows)

    def _get_objects(self) -> Iterator[dict[str, Any]]:
        return (
            row | {TEXT_FIELD: row[TEXT_FIELD].decode()} if TEXT_FIELD in row else row
            for row in self._rows
        )

    def _get_values(self, field: str) -> list[Any]:
        if field != TEXT_FIELD and "." not in field:
            return [row.get(field) for row in self._rows]
        return super()._get_values(field)

    def _get_utf8(self, field: str) -> list[bytes] | None:
        texts: list[Any] = [row.get(field) for row in self._rows] if field == TEXT_FIELD else [None]
        return None if None in texts else texts


def read(source: Source, options: ReadOptions, counts: Counter[str]) -> Iterator[Records]:
    """Yield the records of `source`."""
    source.unit = "record"
    stream: Any = BlockStream(source.blocks)
    records = ArchiveIterator(
        stream, parse_http=False, max_header_len=_MAX_HEADER_BYTES, stream_detect=False
    )
    parse_record = _RecordParser(source, options, counts).parse
    rows: list[dict[str, Any]] = []
    numbers: list[int] = []
    size = 0
    try:
        for number, record in enumerate(records, 1):
            size += record.content_length + _ROW_OVERHEAD_BYTES
            if (row := parse_record(record, number)) is not None:
                rows.append(row)
                numbers.append(number)
            if size >= BATCH_BYTES:
                yield WarcRecords(source, rows, numbers.__getitem__)
                rows, numbers, size = [], [], 0
    except (OSError, ValueError) as error:
        raise build_corrupt_file_error(source.path, error) from error
    yield WarcRecords(source, rows, numbers.__getitem__)


class _RecordParser:
    """Converts FastWARC's records to dicts with the fields that `options` needs."""

    def __init__(self, source: Source, options: ReadOptions, counts: Counter[str]) -> None:
        self._source, self._options, self._counts = source, options, counts
        self._fields = [field for field in options.all_fields if field != TEXT_FIELD]
        roots = {field.partition(".")[0] for field in self._fields}
        self._roots = {*roots, "json", *_HTTP_FIELDS} if options.whole_records else roots
        self._needs_text = options.lacks_fields or (
            options.fields == (TEXT_FIELD,) and not options.add_fields
        )
        self._is_utf8 = is_utf8(options.encoding) and options.errors == "strict"

    def parse(self, record: Any, number: int) -> dict[str, Any] | None:
        """Return the fields of `record`, or None for a `warcinfo` record."""
        headers, path = record.headers, self._source.path
        record_type = headers.get("WARC-Type")
        if not record_type or not (headers.get("Content-Length") or "").isdigit():
            raise build_corrupt_file_error(path, f"record {number} has incomplete headers")
        row = headers.to_dict() if self._roots else {}
        for field in self._fields:  # A header's name matches in any case.
            if (value := headers.get(field)) is not None:
                row[field] = value
        if record_type == "conversion":
            self._needs_text, body = False, self._read_body(record, number)
            if not self._is_utf8:
                body = b"".join(convert_to_utf8(iter([body]), path, self._options, self._counts))
            return row | {TEXT_FIELD: body}
        is_json = headers.get("Content-Type") == "application/json" and record_type == "metadata"
        if self._needs_text and (is_json or record_type == "response"):
            names = [*(["json"] if is_json else _HTTP_FIELDS), *headers.keys()]
            hint = "A crawl's extracted text is in its WET files (wet.paths.gz)."
            raise build_field_error(path, "WAT" if is_json else "WARC", names, self._options, hint)
        if is_json and "json" in self._roots:
            row["json"] = parse_json(self._read_body(record, number))
        elif record_type != "warcinfo" and not self._roots.isdisjoint(_HTTP_FIELDS):
            self._add_http_fields(record, number, row)
        elif record.content_length != record.consume():
            raise build_corrupt_file_error(path, f"it ends inside record {number}")
        return None if record_type == "warcinfo" else row

    def _add_http_fields(self, record: Any, number: int, row: dict[str, Any]) -> None:
        record.set_bytes_content(self._read_body(record, number))
        if row["WARC-Type"] in ("response", "revisit") and record.is_http:
            record.parse_http("all", _MAX_HEADER_BYTES, quirks_mode=True, strict_mode=False)
            headers = record.http_headers
            row |= {"http_status": headers.status_code, "http_headers": headers.to_dict()}
            for field in self._fields:
                if field.startswith("http_headers."):
                    row[field] = headers.get(field.partition(".")[2])
        if row["WARC-Type"] in ("response", "resource") and "content" in self._roots:
            row["content"] = record.reader.read(MAX_RECORD_BYTES + 1)
            self._check_size(len(row["content"]), number)

    def _read_body(self, record: Any, number: int) -> bytes:
        self._check_size(length := record.content_length, number)
        body: bytes = record.reader.read()
        if len(body) != length:  # FastWARC returns what there is of a truncated record.
            raise build_corrupt_file_error(self._source.path, f"it ends inside record {number}")
        return body

    def _check_size(self, size: int, number: int) -> None:
        if size > MAX_RECORD_BYTES:
            raise build_record_size_error(self._source.path).replace(record_number=number)


def read_sample(source: Source, size: int, options: ReadOptions) -> bytes:
    """Return the first records of `source`, about `size` bytes, and at least two."""

    def find_end(data: bytes) -> int:
        first = _RECORD_BOUNDARY.search(data)
        last = first and _RECORD_BOUNDARY.search(data, max(size, first.end()))
        return last.end() if last else 0

    return source.read_prefix(find_end, size)
