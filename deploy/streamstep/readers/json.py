"""JSON Lines, concatenated or indented objects, and one array of objects."""

import codecs
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from io import BytesIO
from itertools import islice
from operator import attrgetter
from typing import Any

import msgspec

from streamstep.model.errors import JobFailed
from streamstep.readers import counters
from streamstep.readers.blocks import convert_to_utf8, count_lines, is_line_splittable, peek
from streamstep.readers.errors import SKIP_HINT, build_record_size_error
from streamstep.readers.model import BATCH_BYTES, HEAD_BYTES, MAX_RECORD_BYTES, ReadOptions
from streamstep.readers.records import Records, get_values
from streamstep.readers.source import Source

MAX_ARRAY_BYTES = 1 << 30  # One task holds the whole array.
# Where one top-level value ends and the next starts. Neither alternative can lie in a string: one
# has a line end, and in the other, no character that may follow a string comes after the quote.
_RECORD_BOUNDARY = re.compile(rb'[}\]](?:[ \t]*[\r\n]\s*(?=[{\[])|\s*(?=\{\s*"[^\s,:}\]]))')
# A nested value may start a line too, but then it follows a comma, a colon or an opening bracket.
_RANGE_BOUNDARY = re.compile(rb"[}\]]\s{0,14}[\r\n](?=[{\[])")
_ARRAY_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[\s*[{\]]")
_NEXT_VALUE = re.compile(r"[^\s\ufeff]")
_UNINDENTED_LINE = re.compile(r"[\r\n](?![\s}\]])|\Z")
_JSON_ONLY_ESCAPE = re.compile(rb"\\[u/]")  # The other escapes mean the same in Python.
_QUOTE, _BACKSLASH = b'"\\'
_RAW_NULL = msgspec.Raw(b"null")
_DECODE_ERRORS = (ValueError, RecursionError, msgspec.DecodeError)
_RAW_DECODER = msgspec.json.Decoder(msgspec.Raw)
_OBJECT_DECODER = msgspec.json.Decoder(dict)

# `escape_decode` keeps an escape that Python lacks, and warns. `_unescape_string` checks for that.
warnings.filterwarnings("ignore", category=DeprecationWarning, module=re.escape(__name__))


def parse_json(data: bytes | str) -> Any:
    """Parse one value. Only the standard parser accepts NaN, 1e999 and unpaired surrogates."""
    try:
        return msgspec.json.decode(data)
    except _DECODE_ERRORS:
        return json.loads(data)


class JsonRecords(Records):
    """`rows` holds dicts, and `split_chunk()` returns the JSON text of each, as one line."""

    split_chunk: Callable[[], list[bytes]]
    attributes: dict[str, str]

    def to_original(self) -> bytes:
        return b"".join(map(self.split_chunk().__getitem__, self._indices))


class StructRecords(JsonRecords):
    """`rows` holds structs with the top-level keys in `attributes`. Some may be undecoded."""

    def has_field(self, field: str) -> bool:
        is_set = any(value is not None for value in self._get_values(field))
        return is_set or super().has_field(field)

    def _get_objects(self) -> list[dict[str, Any]]:
        texts = map(self.split_chunk().__getitem__, self._indices)
        return list(parse_json(b"[%b]" % b",".join(texts)))

    def _get_key(self, key: str) -> list[Any]:
        return list(map(attrgetter(self.attributes[key]), self._rows))

    def _get_values(self, field: str) -> list[Any]:
        if field not in self.attributes:
            return super()._get_values(field)
        values, (key, _, rest) = self._get_key(field), field.partition(".")
        if values and isinstance(values[0], msgspec.Raw):
            return list(parse_json(b"[%b]" % b",".join(values)))
        if not rest:
            return values
        nested = get_values(self._get_values(key), rest)
        return [b if a is None else a for a, b in zip(values, nested, strict=True)]

    def _get_utf8(self, field: str) -> list[bytes] | None:
        raws = self._get_key(field) if field in self.attributes else []
        if raws and isinstance(raws[0], msgspec.Raw):
            with suppress(*_DECODE_ERRORS, DeprecationWarning):
                return list(map(_unescape_string, map(bytes, raws)))
        return None


def _unescape_string(raw: bytes) -> bytes:
    """Return the UTF-8 of the JSON string `raw` without decoding it, or raise ValueError."""
    if raw[0] != _QUOTE:
        raise ValueError("The value is not a string")
    if _BACKSLASH not in raw:
        return raw[1:-1]
    text: Any = codecs.escape_decode(raw[1:-1])[0]
    if _BACKSLASH in text and _JSON_ONLY_ESCAPE.search(raw):
        text = msgspec.json.decode(raw).encode()
    return bytes(text)


@cache
def _build_decoder(
    fields: tuple[str, ...], raw_fields: tuple[str, ...]
) -> tuple[Any, dict[str, str]]:
    """Return a decoder that skips the keys which `fields` do not need, and each key's attribute."""
    keys = dict.fromkeys(key for field in fields for key in (field, field.partition(".")[0]))
    attributes = {key: f"key{index}" for index, key in enumerate(keys)}
    if not keys or "*" in keys or re.search(r'["\\\x00-\x1f]', "".join(keys)):
        return _OBJECT_DECODER, {}  # A struct cannot have such keys.
    members: list[Any] = [
        (name, msgspec.Raw, _RAW_NULL)
        if key in raw_fields and "." not in key
        else (name, Any, None)
        for key, name in attributes.items()
    ]
    rename = dict(zip(attributes.values(), keys, strict=True))
    struct = msgspec.defstruct("Record", members, rename=rename, gc=False)
    return msgspec.json.Decoder(struct), attributes


def _is_mostly_ascii(chunk: bytes) -> bool:
    """Decoding ASCII to `str` and encoding it again are plain copies, so Raw would gain nothing."""
    sample = chunk[::499]
    return 10 * len(sample.decode("ascii", "ignore")) >= 9 * len(sample)


def can_split(source: Source, options: ReadOptions) -> bool:
    """Return whether a byte range of `source` can be read by itself."""
    return is_line_splittable(options.encoding) and not _ARRAY_START.match(source.head)


def read(source: Source, options: ReadOptions, counts: Counter[str]) -> Iterator[Records]:
    """Yield the records of `source`."""
    blocks = convert_to_utf8(source.read_aligned(_RANGE_BOUNDARY), source.path, options, counts)
    is_array, blocks = (False, blocks) if source.range else _detect_array(blocks)
    line_number = 1
    for chunk in (_split_array if is_array else _split_records)(source, blocks):
        scan = partial(_scan_records, source, chunk, line_number, options)
        locate = partial(_locate_record, scan)
        raw_fields = () if _is_mostly_ascii(chunk) else tuple(options.fields)
        decoder, attributes = _build_decoder(options.all_fields, raw_fields)
        records: JsonRecords
        line_count = 0
        try:
            rows, lines = _decode_chunk(decoder, chunk, options.whole_records and bool(attributes))
        except _DECODE_ERRORS:
            scanned = list(scan(counts))
            records = JsonRecords(source, [record for record, _, _ in scanned], locate)
            lines = [_join_lines(text.encode()) for _, text, _ in scanned]
        else:
            records = (StructRecords if attributes else JsonRecords)(source, rows, locate)
            records.attributes, line_count = attributes, len(lines)
        records.split_chunk = lines.copy if lines else cache(partial(_split_chunk, chunk))
        yield records
        line_number += line_count or count_lines(chunk)


def _decode_chunk(decoder: Any, chunk: bytes, keep_lines: bool) -> tuple[list[Any], list[bytes]]:
    """Return the records in `chunk`, and with `keep_lines` its lines if each is one record."""
    if keep_lines:
        lines = BytesIO(chunk if chunk.endswith(b"\n") else chunk + b"\n").readlines()
        with suppress(*_DECODE_ERRORS):
            return list(map(decoder.decode, lines)), lines
    return decoder.decode_lines(chunk), []


def _split_chunk(chunk: bytes) -> list[bytes]:
    values, lines = _decode_chunk(_RAW_DECODER, chunk, keep_lines=True)
    return lines or [_join_lines(bytes(value)) for value in values]


def _join_lines(text: bytes) -> bytes:
    return (b"".join(map(bytes.strip, text.split(b"\n"))) if b"\n" in text else text) + b"\n"


def _locate_record(scan: Callable[[Counter[str]], Iterator[Any]], index: int) -> int:
    return int(next(islice(scan(Counter()), index, None))[2])


def _split_records(source: Source, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Regroup `blocks` into chunks of whole records. The first one holds the whole first block."""
    pending: list[bytes | memoryview] = [next(filter(None, blocks), b"")]
    pending_bytes = 0
    for block in blocks:
        if boundary := _RECORD_BOUNDARY.search(block):
            line_end = block.rfind(b"\n", 0, boundary.end()) + 1
            cut = line_end if line_end > boundary.start() else boundary.end()
            yield b"".join([*pending, memoryview(block)[:cut]])
            pending, pending_bytes = [memoryview(block)[cut:]], 0
        else:
            pending.append(block)
            if (pending_bytes := pending_bytes + len(block)) > MAX_RECORD_BYTES:
                raise build_record_size_error(source.path)
    yield b"".join(pending)


def _detect_array(blocks: Iterator[bytes]) -> tuple[bool, Iterator[bytes]]:
    """Return whether `blocks` is one array of objects, not an array on each line, and `blocks`."""
    head, blocks = peek(blocks, HEAD_BYTES)
    if not _ARRAY_START.match(head):
        return False, blocks
    head, blocks = peek(blocks, MAX_RECORD_BYTES)
    first_line, _, rest = head.strip().partition(b"\n")
    with suppress(*_DECODE_ERRORS):
        return not rest or parse_json(first_line) is None, blocks
    return True, blocks


def _split_array(source: Source, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the items of an array as chunks of JSON Lines, so a line number is an item's number."""
    data = bytearray()
    for block in blocks:
        data += block
        if len(data) > MAX_ARRAY_BYTES:
            raise JobFailed(
                f"{source.path} is a JSON array of more than {MAX_ARRAY_BYTES >> 20:,} MiB.",
                "Convert it to JSON Lines: jq -cn --stream 'fromstream(1|truncate_stream(inputs))'",
                code="array_too_large",
            )
    items: Iterator[Any]
    try:
        items = iter(msgspec.json.decode(data, type=list[msgspec.Raw]))
    except _DECODE_ERRORS:
        try:
            items = (json.dumps(item).encode() for item in json.loads(data))
        except json.JSONDecodeError as error:
            problem = f"the JSON array is malformed ({error.msg}, column {error.colno})"
            raise source.build_error(error.lineno, problem, "Fix it.", "malformed_record") from None
    chunk, source.unit = bytearray(), "item"
    for item in items:
        chunk += bytes(item).translate(None, b"\r\n") + b"\n"
        if len(chunk) > BATCH_BYTES:
            yield chunk.take_bytes()
    yield bytes(chunk)


def _scan_records(
    source: Source, chunk: bytes, line_number: int, options: ReadOptions, counts: Counter[str]
) -> Iterator[tuple[dict[str, Any], str, int]]:
    """Yield each record, its text and its line, with the standard parser. Report malformed ones."""
    text, end, start = chunk.decode(), 0, 0
    newline = "\n" if "\n" in text else "\r"
    while value := _NEXT_VALUE.search(text, end):
        line_number += text.count(newline, start, start := value.start())
        try:
            if value[0] not in "{[":
                raise ValueError("Expecting an object")
            record, end = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            end = next(_UNINDENTED_LINE.finditer(text, start)).end()
            if options.errors == "strict":
                reason = getattr(error, "msg", error)
                problem = f"malformed JSON ({reason}): {text[start:end][:120].strip()!r}"
                raise source.build_error(
                    line_number, problem, SKIP_HINT, "malformed_record"
                ) from None
            counts[counters.MALFORMED_RECORDS] += 1
            continue
        if isinstance(record, list):
            record = {str(index): item for index, item in enumerate(record)}
        yield record, text[start : end + text.startswith("\r\n", end)], line_number


def read_sample(source: Source, size: int, options: ReadOptions) -> bytes:
    """Return the first records of `source`, about `size` bytes. An array becomes JSON Lines."""
    is_array, source.blocks = _detect_array(source.blocks)
    if is_array:
        source.blocks = _split_array(source, source.blocks)
    return source.read_prefix(
        lambda data: match.end() if (match := _RECORD_BOUNDARY.search(data, size)) else 0, size
    )
