"""CSV and TSV. pyarrow parses the rows; this module rejects what pyarrow would silently repair."""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy from pyarrow import csv as arrow_csv

from streamstep.model.errors import JobFailed
from streamstep.readers import counters
from streamstep.readers.arrow_records import (
    ArrowRecords,
    build_binary_array,
    build_empty_records,
    build_integer_array,
)
from streamstep.readers.blocks import (
    convert_to_utf8,
    count_lines,
    is_utf8,
    skip_bytes,
)
from streamstep.readers.csv_dialect import Dialect, Syntax, find_end, read_dialect
from streamstep.readers.errors import SKIP_HINT, build_record_size_error
from streamstep.readers.model import BATCH_BYTES, MAX_RECORD_BYTES, ReadOptions
from streamstep.readers.records import Records
from streamstep.readers.source import ByteRange, Source, read_exactly

CHUNK_BYTES = 2 * BATCH_BYTES  # Each call of the parser waits for a thread, so calls are few.
FIRST_WINDOW_BYTES = 64 << 10  # How far the search for a row's start looks at first.
_CONTROL_ESCAPES = dict(zip(b"ntrbfv0", b"\n\t\r\b\f\v\0", strict=True))
_ESCAPE_HINT = "If a backslash escapes the next character, add --csv 'escape=\\'."
_QUOTE_HINT = "If quotes are ordinary text, add --csv quote=none."


def can_split(source: Source, options: ReadOptions) -> bool:
    """Return whether a byte range of `source` can be read by itself."""
    return not source.layers and is_utf8(options.encoding)


def check(source: Source, options: ReadOptions) -> None:
    """Raise if the header has none of the fields, without importing pyarrow."""
    read_dialect(source, convert_to_utf8(source.blocks, source.path, options, Counter()), options)


def read(source: Source, options: ReadOptions, counts: Counter[str]) -> Iterator[Records]:
    """Yield the rows of `source`. Every value is a string or None."""
    source.unit = "row"
    if span := source.range:
        if "dialect" not in span.cache:
            with span.store.open(span.file, len(source.head), 0) as stream:
                rest = read_exactly(span.file, stream, span.file.size - len(source.head))
                span.cache["dialect"] = read_dialect(source, chain([source.head], rest), options)[0]
        if not (dialect := span.cache["dialect"]):
            return
        start, end = (_find_row_start(span, dialect, offset) for offset in (span.start, span.end))
        if start > end:
            raise _build_split_error(source)
        source.count_preceding = lambda: dialect.syntax.count_rows(
            b"".join(span.read_bytes(0, start))
        )
        blocks = convert_to_utf8(span.read_bytes(start, end), source.path, options, counts)
        parser = _Parser(source, dialect, options, counts, 1, ends_file=end == span.file.size)
    else:
        blocks = convert_to_utf8(source.blocks, source.path, options, counts)
        dialect, blocks = read_dialect(source, blocks, options)
        if not dialect:
            return
        blocks = skip_bytes(blocks, dialect.data_start)
        parser = _Parser(source, dialect, options, counts, dialect.first_row_number, ends_file=True)
    yield from parser.parse(blocks)


class _Parser:
    """Parses consecutive rows, of which the first has the number `row_number`."""

    def __init__(
        self,
        source: Source,
        dialect: Dialect,
        options: ReadOptions,
        counts: Counter[str],
        row_number: int,
        ends_file: bool,
    ) -> None:
        self._source, self._dialect, self._syntax = source, dialect, dialect.syntax
        self._options, self._counts = options, counts
        self._row_number, self._ends_file = row_number, ends_file
        names = (dialect.aliases.get(field, field) for field in options.all_fields)
        named = [name for name in names if name in dialect.columns]
        self._names = [
            *dict.fromkeys(dialect.columns if options.whole_records or not named else named)
        ]

    def parse(self, blocks: Iterator[bytes]) -> Iterator[Records]:
        """Yield the records in `blocks`."""
        for chunk in self._split_chunks(blocks):
            scan = partial(self._scan_rows, chunk, self._row_number)
            try:
                table = self._parse_chunk(chunk)
                may_join_rows = self._dialect.is_tsv and b'"' in chunk
                is_regular = not self._may_have_header(table) and not (
                    may_join_rows and len(table) < count_lines(chunk)
                )
            except pa.ArrowInvalid:
                is_regular = False
            if not is_regular:
                table = self._parse_chunk(b"".join(row for row, _ in scan(self._counts)))
            yield build_empty_records(self._source, table.schema)
            for batch in table.to_batches():
                records = ArrowRecords(self._source, batch, partial(_locate_row, scan))
                records.aliases = self._dialect.aliases
                self._check_backslashes(chunk, records)
                yield records
            self._row_number += len(table) if is_regular else self._syntax.count_rows(chunk)

    def _split_chunks(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """Regroup `blocks` into chunks of whole rows, and validate their quotes."""
        syntax, pending, size, target = self._syntax, [], 0, CHUNK_BYTES
        for block in chain(blocks, [None]):
            pending.append(b"\n" if block is None else block)
            if (size := size + len(pending[-1])) < target and block is not None:
                continue
            data = bytearray().join(pending)
            cut = _find_last_row_end(syntax, data)
            rest = bytes(data[cut:])
            del data[cut:]  # With `take_bytes`, this avoids a copy.
            if cut:
                yield data.take_bytes()
            if syntax.is_malformed(rest, 0):
                raise self._build_quote_error(rest, "text follows the quote that closes a cell")
            if block is None and cut < size:
                if not self._ends_file:
                    raise _build_split_error(self._source)
                raise self._build_quote_error(rest, "a quoted cell is not closed")
            if size - cut > MAX_RECORD_BYTES:
                raise build_record_size_error(self._source.path, f"Shorten the row. {_QUOTE_HINT}")
            pending, size = [rest], size - cut
            target = min(2 * size + CHUNK_BYTES, MAX_RECORD_BYTES + 1)

    def _build_quote_error(self, rest: bytes, problem: str) -> JobFailed:
        row = rest[
            : find_end(
                self._syntax.rest_of_cell, rest, find_end(self._syntax.valid_prefix, rest) + 1
            )
        ]
        has_escape = b'\\"' in row + rest[:1000] and not self._syntax.escape
        fix = _ESCAPE_HINT if has_escape else f"{_QUOTE_HINT} Otherwise fix the row."
        problem = f"{problem}: {rest[:120].decode(errors='replace')!r}"
        return self._source.build_error(self._row_number, problem, fix, "malformed_csv")

    def _parse_chunk(self, chunk: bytes) -> Any:
        dialect, syntax = self._dialect, self._syntax
        if syntax.escape and syntax.escape.encode() in chunk:
            chunk = _translate_escapes(chunk, dialect)
        table = arrow_csv.read_csv(
            pa.BufferReader(chunk or b"\n"),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(chunk) + 2, column_names=dialect.columns
            ),
            arrow_csv.ParseOptions(
                delimiter=syntax.delimiter,
                quote_char=syntax.quote or False,
                escape_char=syntax.escape or False,
                newlines_in_values=True,
            ),
            arrow_csv.ConvertOptions(
                include_columns=self._names,
                column_types=dict.fromkeys(self._names, pa.large_string()),
                check_utf8=False,
                null_values=dialect.null_values,
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        if dialect.is_spaced:
            return pa.table([pc.ascii_ltrim(column, " ") for column in table.columns], self._names)
        return table

    def _may_have_header(self, table: Any) -> bool:
        """Return whether a row has a column's name in each of the named cells that were read."""
        names = [name.encode().lower() for name in self._dialect.columns if name]
        max_length = build_integer_array(array("q", [max(map(len, names), default=0) + 8]))[0]
        value_set = build_binary_array(names).cast(pa.large_string())
        for name in filter(None, self._names):
            table = table.filter(pc.less_equal(pc.binary_length(table[name]), max_length))
            cells = pc.ascii_lower(pc.ascii_trim(table[name], ' "\ufeff'))
            table = table.filter(pc.is_in(cells, value_set))
        return bool(len(table)) and self._dialect.data_start > 3

    def _check_backslashes(self, chunk: bytes, records: ArrowRecords) -> None:
        """Raise for a backslash in TSV: databases write escapes, and spreadsheets do not."""
        if self._dialect.is_tsv and "escape" not in self._dialect.settings and b"\\" in chunk:
            for column in records.to_original().columns:
                matches = pc.match_substring_regex(column.cast(pa.large_binary()), r"\\[ntrbfv0\\]")
                for index in pc.indices_nonzero(matches)[:1].to_pylist():
                    problem = "a backslash could be an escape, such as \\n, or ordinary text"
                    fix = f"{_ESCAPE_HINT} If it is ordinary text, add --csv escape=none."
                    raise records.build_error(index, problem, fix, "ambiguous_csv")

    def _scan_rows(
        self, chunk: bytes, row_number: int, counts: Counter[str]
    ) -> Iterator[tuple[bytes, int]]:
        """Yield each data row and its number. Skip blank rows and headers; report other rows."""
        dialect, syntax = self._dialect, self._syntax
        header = [name.casefold() for name in dialect.columns]
        width, delimiter, previous = len(header), syntax.delimiter.encode(), b""
        max_header_bytes = sum(len(name.encode()) + 8 for name in header) * (dialect.data_start > 3)
        for row in syntax.row.findall(chunk):
            fail = partial(self._build_row_error, row_number, row)
            cell_count = len(syntax.cell.findall(row))
            if cell_count != width:
                if row.strip(b" \t\r\n\x1a" + delimiter):
                    self._skip_row(previous, row, cell_count, fail, counts)
            elif len(row) <= max_header_bytes and sorted(
                cells := [cell.casefold() for cell in syntax.split_row(row)]
            ) == sorted(header):
                if cells != header or width == 1 or dialect.has_title:
                    fix = "Give --input the files that were joined. If it is data, rename a column."
                    raise fail("this row may be a second header", fix, "ambiguous_csv")
            elif row.strip(b"\r\n"):
                if dialect.is_tsv and width > 1 and "quote" not in dialect.settings:
                    lines = row.splitlines()
                    is_indented = any(line[:1].isspace() for line in lines[1:])
                    if lines[1:] and not is_indented and _has_width(lines, dialect):
                        fix = f"{_QUOTE_HINT} If they enclose cells, add --csv 'quote=\"'."
                        raise fail(
                            "quotes could enclose one cell, or be text", fix, "ambiguous_csv"
                        )
                yield row, row_number
            row_number, previous = row_number + (row[0] not in b"\r\n"), row

    def _skip_row(
        self,
        previous: bytes,
        row: bytes,
        cell_count: int,
        fail: Callable[[str, str, str], JobFailed],
        counts: Counter[str],
    ) -> None:
        width = len(self._dialect.columns)
        problem = f"the row has {cell_count} cells, and the header has {width}"
        escaped = rb'\\[%b"\r\n]' % re.escape(self._syntax.delimiter.encode())
        if "escape" not in self._dialect.settings and re.search(escaped, previous[-3:] + row):
            raise fail(problem, f"{_ESCAPE_HINT} If not, add --csv escape=none.", "ambiguous_csv")
        if self._options.errors == "strict":
            raise fail(problem, SKIP_HINT, "malformed_record")
        counts[counters.MALFORMED_ROWS] += 1

    def _build_row_error(
        self, number: int, row: bytes, problem: str, fix: str, code: str
    ) -> JobFailed:
        preview = row[:120].decode(errors="replace").strip()
        return self._source.build_error(number, f"{problem}: {preview!r}", fix, code)


def _locate_row(scan: Callable[[Counter[str]], Iterator[tuple[bytes, int]]], index: int) -> int:
    return next(islice(scan(Counter()), index, None))[1]


def _has_width(lines: list[bytes], dialect: Dialect) -> bool:
    """Return whether each of `lines` is a whole row if quotes are ignored."""
    delimiter = dialect.syntax.delimiter.encode()
    return {line.count(delimiter) + 1 for line in lines if line} == {len(dialect.columns)}


def _find_last_row_end(syntax: Syntax, data: Any) -> int:
    """Return where the last valid row of `data` ends. `data` starts with a row."""
    # `valid_prefix` is much faster than `rows`, and also stops outside of any quoted cell.
    limit = max(len(data) - FIRST_WINDOW_BYTES // 2, 0)
    has_tokens = any(symbol.encode() in data for symbol in syntax.quote + syntax.escape)
    start = find_end(syntax.valid_prefix, data, 0, limit) if has_tokens else limit
    end = find_end(syntax.rows, data, start)
    return end if end > start else find_end(syntax.rows, data)


def _translate_escapes(chunk: bytes, dialect: Dialect) -> bytes:
    """Rewrite escapes for pyarrow, which takes the byte after the escape character literally."""
    syntax = dialect.syntax
    escape, letters = syntax.escape.encode(), _CONTROL_ESCAPES if dialect.is_tsv else {}
    e, d = re.escape(escape), re.escape(syntax.delimiter.encode())
    literal = escape + b"\xff"  # Stands for the escape character itself. No UTF-8 has this byte.
    chunk = chunk.replace(2 * escape, literal)
    chunk = re.sub(rb"%bN(?<![^%b\r\n]..)(?=[%b\r\n])" % (e, d, d), b"", chunk)
    known = re.escape(f"{syntax.delimiter}{syntax.quote}\"'\r\n".encode() + bytes(letters))
    chunk = re.sub(rb"%b(?![%b\xff])" % (e, known), lambda _: literal, chunk)
    for letter, byte in letters.items():
        chunk = chunk.replace(escape + b"%c" % letter, escape + b"%c" % byte)
    return chunk.replace(literal, 2 * escape)


def _follow_rows(syntax: Syntax, data: bytes, start: int, at_end: bool) -> tuple[list[int], bool]:
    """Return the row ends of `data` from `start` on, and whether all of its quotes are valid."""
    ends = []
    while row := syntax.row.match(data, start):
        ends.append(start := row.end())
    return ends, start == len(data) if at_end else not syntax.is_malformed(data, start)


def _find_row_start(span: ByteRange, dialect: Dialect, offset: int) -> int:
    """Return the start of a row soon after `offset`. Adjacent ranges compute the same one.

    The next line either starts a row or lies in a quoted cell. Both cases are followed until one is
    invalid or they meet. A window of whole rows with no quote is taken to lie outside of any cell.
    A wrong result cannot go unnoticed: the range before it then ends in an open quote, and fails.
    """
    syntax, size, window = dialect.syntax, span.file.size, FIRST_WINDOW_BYTES
    may_assume = len(dialect.columns) > 1 and "quote" not in dialect.settings
    data = b""
    while dialect.data_start < offset < size:
        data += b"".join(span.read_bytes(offset + len(data), offset + window))
        at_end, is_last = offset + window >= size, window > MAX_RECORD_BYTES
        data += b"\n" * at_end
        if line_end := syntax.line_end.search(data, 1):
            start = line_end.end()
            if not syntax.quote:
                return min(offset + start, size)
            outside, is_outside_valid = _follow_rows(syntax, data, start, at_end)
            inside: list[int] = []
            is_inside_valid = not at_end and not is_last
            if closing := syntax.rest_of_cell.match(data, start):
                inside, is_inside_valid = _follow_rows(syntax, data, closing.end(), at_end)
                if data[closing.end()] not in f"{syntax.delimiter}\r\n".encode():
                    inside, is_inside_valid = [], False
            elif may_assume and _has_width(data[start:].splitlines()[:-1], dialect):
                is_inside_valid = False
            if common := {start, *outside}.intersection(inside):
                return min(offset + min(common), size)
            if is_inside_valid and not is_outside_valid and inside:
                return min(offset + inside[0], size)
            if not is_inside_valid or at_end or is_last:
                return min(offset + start, size)
        elif is_last:
            raise build_record_size_error(span.file.uri)
        window = min(4 * window, MAX_RECORD_BYTES + FIRST_WINDOW_BYTES)
    return min(max(offset, dialect.data_start), size)


def _build_split_error(source: Source) -> JobFailed:
    return JobFailed(
        f"{source.path} has a quoted cell that is not closed where a task's byte range ends.",
        f"{_QUOTE_HINT} If a long cell holds lines that look like rows, add --csv 'quote=\"'.",
        code="ambiguous_csv",
    )


def read_sample(source: Source, size: int, options: ReadOptions) -> bytes:
    """Return the header and the first rows of `source`, about `size` bytes."""
    dialect, source.blocks = read_dialect(source, source.blocks, options._replace(as_records=True))

    def find_sample_end(data: bytes) -> int:
        if not dialect:
            return len(data)
        start = find_end(
            dialect.syntax.rows, data, dialect.data_start, max(size, dialect.data_start)
        )
        return row.end() if (row := dialect.syntax.row.match(data, start)) else 0

    return source.read_prefix(find_sample_end, size)
