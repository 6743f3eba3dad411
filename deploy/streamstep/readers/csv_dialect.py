"""The syntax of a CSV file, and its header: from `--csv`, or else from the named fields."""

import codecs
import re
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import islice
from typing import NamedTuple

from streamstep.model.errors import Refused
from streamstep.readers.blocks import count_lines, peek
from streamstep.readers.errors import build_field_error
from streamstep.readers.fields import is_index
from streamstep.readers.model import HEAD_BYTES, MAX_RECORD_BYTES, ReadOptions
from streamstep.readers.source import Source

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"  # For a file of one column, whose cells may hold any of DELIMITERS.
HEADER_SEARCH_ROWS = 30
_SYMBOL = r"((?![\r\n\w])[\x01-\x7f])?"
_OPTION_PATTERNS = dict.fromkeys(("delimiter", "quote", "escape"), _SYMBOL) | {
    "header": r"([1-9][0-9]{0,5})?",
    "null": ".*",
    "unnamed": "(first|last)?",
}
_HEADER_HINT = (
    "If it has no header, add --csv header=none, and name its columns 0, 1, ... "
    "For another delimiter, add --csv delimiter=CHARACTER. For another format, use --input-format."
)


def parse_csv_options(options: Mapping[str, str]) -> dict[str, str]:
    """Validate `--csv`. Return it with "" for `none`, and with characters unescaped."""
    parsed: dict[str, str] = {}
    for key, text in options.items():
        value = "" if (text := str(text)) == "none" and key != "null" else text
        if key in ("delimiter", "quote", "escape"):
            if re.fullmatch(r"\\x[0-7][0-9a-fA-F]", value):
                value = chr(int(value[2:], 16))
            value = {"tab": "\t", "\\t": "\t", "space": " ", "\\\\": "\\"}.get(value, value)
        pattern = _OPTION_PATTERNS.get(key, "(?!)")
        if not re.fullmatch(pattern, value) or (
            value and key != "null" and value in parsed.values()
        ):
            raise Refused(
                f"--csv {key}={text} is not valid.",
                "delimiter, quote and escape each take a different ASCII symbol, tab, space, "
                "\\xHH or none. header takes a row number or none, null takes any text, "
                "and unnamed takes first, last or none.",
                code="invalid_csv_option",
            )
        parsed[key] = value
    return parsed


class Syntax:
    """Patterns for RFC 4180, in which a quote that does not start a cell is an ordinary byte."""

    def __init__(self, delimiter: str, quote: str, escape: str) -> None:
        self.delimiter, self.quote, self.escape = delimiter, quote, escape
        d, q, e = map(re.escape, (delimiter, quote, escape))
        escaped = f"{e}." if escape else "(?!)"
        plain = f"[^{q}{e}]*+" if quote or escape else ".*+"
        rest = f"{plain}(?:(?:{q}{q}|{escaped}){plain})*+{q}" if quote else "(?!)"
        quoted = rf"{q}(?<![^{d}\r\n].){rest}"
        token = rf"{quoted}(?=[{d}\r\n])|{escaped}" + (rf"{q}?|(?<=[^{d}\r\n]){q}" if quote else "")
        row = rf"(?:[^{q}{e}\r\n]*+(?:{token}))*+[^{q}{e}\r\n]*+(?:\r\n?|\n)"

        def compile_pattern(pattern: str) -> re.Pattern[bytes]:
            return re.compile(pattern.encode(), re.DOTALL)

        self.row, self.rows = compile_pattern(row), compile_pattern(f"(?:{row})*+")
        self.row_or_line = compile_pattern(rf"{row}|[^\r\n]*+(?:\r\n?|\n)")
        self.valid_prefix = compile_pattern(f"(?:{plain}(?:{token}))*+{plain}")
        self.rest_of_cell = compile_pattern(f"{rest}(?=.)")
        self.line_end = compile_pattern(f"(?<!{e})" * bool(escape) + r"(?:\r\n?|\n)")
        self.cell = compile_pattern(rf"({quoted}|(?:[^{d}{e}\r\n]++|{escaped})*+)(?:{d}|[\r\n]+)")

    def split_row(self, row: bytes) -> list[str]:
        """Return the cells of `row` as column names: without quotes, spaces or a BOM."""
        cells = (cell.decode(errors="replace") for cell in self.cell.findall(row))
        quote = self.quote
        return [cell.strip(f" \t\ufeff{quote}").replace(2 * quote, quote) for cell in cells]

    def count_rows(self, data: bytes) -> int:
        """Return the number of rows in `data`, without blank lines."""
        return sum(row[0][0] not in b"\r\n" for row in self.row_or_line.finditer(data))

    def is_malformed(self, data: bytes, start: int) -> bool:
        """Return whether text follows a closing quote in the row that begins at `start`."""
        return bool(self.rest_of_cell.match(data, find_end(self.valid_prefix, data, start) + 1))


build_syntax = cache(Syntax)


def find_end(pattern: re.Pattern[bytes], data: bytes, start: int = 0, end: int = 1 << 62) -> int:
    """Return where a match of `pattern` at `start` ends, or `start` if there is none."""
    return match.end() if (match := pattern.match(data, start, end)) else start


class Dialect(NamedTuple):
    """All that is needed to parse any rows of one file."""

    syntax: Syntax
    columns: list[str]
    aliases: dict[str, str]  # The column of each field that matches one only in another case.
    data_start: int  # The offset of the first row below the header.
    first_row_number: int  # Its number. Blank lines are not rows.
    settings: dict[str, str]  # --csv
    null_values: list[str]
    is_tsv: bool
    is_spaced: bool  # The header has a space after each delimiter.
    has_title: bool


class _Row(NamedTuple):
    """One of a file's first rows, under one candidate delimiter."""

    number: int
    cells: list[str]
    match: re.Match[bytes]
    syntax: Syntax


def read_dialect(
    source: Source, blocks: Iterator[bytes], options: ReadOptions
) -> tuple[Dialect | None, Iterator[bytes]]:
    """Return the dialect of the file in `blocks`, or None if it is blank, and `blocks` again."""
    settings, source.unit = parse_csv_options(options.csv), "row"
    row_count = int(settings.get("header") or 1) + HEADER_SEARCH_ROWS
    size = HEAD_BYTES // 4
    head = b""
    while size <= MAX_RECORD_BYTES and (not head or len(head) == size):
        head, blocks = peek(blocks, size := 4 * size)
        if not head or count_lines(head) > row_count:
            break
    start = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
    data = head[start:] + b"\n" * (len(head) < size)
    if not data.strip():
        return None, blocks
    tables = []
    for delimiter in (
        [settings["delimiter"] or NO_DELIMITER] if "delimiter" in settings else DELIMITERS
    ):
        syntax = build_syntax(delimiter, settings.get("quote", '"'), settings.get("escape", ""))
        matches = enumerate(islice(syntax.row_or_line.finditer(data), row_count), 1)
        tables.append([_Row(n, syntax.split_row(match[0]), match, syntax) for n, match in matches])
    header, rows = _find_header(source, tables, settings, options)
    return _build_dialect(source, header, rows, start, settings, options), blocks


def _find_header(
    source: Source, tables: list[list[_Row]], settings: dict[str, str], options: ReadOptions
) -> tuple[_Row, list[_Row]]:
    """Return the header, and the rows under its delimiter. `tables` has the rows under each."""
    names = {field.casefold() for field in options.fields or options.group_fields}

    def rank(candidate: tuple[_Row, list[_Row]]) -> tuple[int, ...]:
        row, rows = candidate
        is_named = bool(settings.get("header", "1")) and not names.isdisjoint(
            map(str.casefold, row.cells)
        )
        following = rows[row.number : row.number + 1] or [row]
        is_regular = len(row.cells) > 1 and len(following[0].cells) - len(row.cells) in (0, 1)
        is_filled = sum(map(bool, row.cells)) > 1
        quality = 3 if is_named else is_regular + (is_regular and is_filled)
        return -quality, row.number, -len(row.cells)

    numbers = (
        [int(settings["header"] or 1)] if "header" in settings else range(HEADER_SEARCH_ROWS + 1)
    )
    candidates = [(row, rows) for rows in tables for row in rows if row.number in numbers]
    if not candidates:
        raise build_field_error(source.path, "CSV", [], options, "Check --csv header.")
    return min(candidates, key=rank)


def _build_dialect(
    source: Source,
    header: _Row,
    rows: list[_Row],
    start: int,
    settings: dict[str, str],
    options: ReadOptions,
) -> Dialect:
    number, cells, match, syntax = header
    columns, end = list(cells), match.end()
    if settings.get("header") == "":
        columns, end = [str(index) for index in range(len(cells))], 0
    # A column matches a field in any case, unless another column matches it exactly.
    aliases = [
        (field, column)
        for field in options.all_fields
        if field not in columns
        for column in columns
        if column.casefold() == field.casefold()
    ]
    names = [*columns, *(field for field, _ in aliases)]
    source.check_schema("CSV", columns, names.__contains__, options, _HEADER_HINT)
    if "header" not in settings:
        _check_header(source, header, rows, options)
    for field in names if options.whole_records else options.all_fields:
        if field and names.count(field) > 1:
            problem = f"several columns are named {field!r}"
            raise source.build_error(number, problem, "Rename all but one.", "duplicate_column")
    is_tsv = syntax.delimiter == "\t" or (len(cells) == 1 and source.name.lower().endswith(".tsv"))
    null_values = ["\\N"] * (not syntax.escape)
    # R quotes every string, and writes a bare NA.
    if end and all(cell.startswith(b'"') for cell in syntax.cell.findall(match[0])):
        null_values.append("NA")
    if end and (position := settings.get("unnamed")):
        columns.insert(0 if position == "first" else len(columns), "")
    is_spaced = bool(end) and 0 < match[0].count(f"{syntax.delimiter} ".encode()) == len(cells) - 1
    if len(columns) == 1 and "delimiter" not in settings:
        syntax = build_syntax(NO_DELIMITER, syntax.quote, syntax.escape)
    elif end and "unnamed" not in settings:
        _check_header_width(source, header, rows)
    null_values = ["", *([settings["null"]] if "null" in settings else null_values)]
    has_title = any(any(row.cells) for row in rows[: number - 1])
    first_row_number = header.syntax.count_rows(match.string[:end]) + 1
    return Dialect(
        syntax,
        columns,
        dict(aliases),
        start + end,
        first_row_number,
        settings,
        null_values,
        is_tsv,
        is_spaced,
        has_title,
    )


def _check_header(source: Source, header: _Row, rows: list[_Row], options: ReadOptions) -> None:
    """Raise if `header` may as well be a row of data."""
    number, cells, _, _ = header
    above = rows[number - 2].cells if number > 1 else []
    if len(above) == len(cells) and sum(map(bool, above)) >= min(len(cells), 2):
        hint = f"If its header is row {number}, add --csv header={number}."
        error = build_field_error(source.path, "CSV", rows[0].cells, options, hint)
        raise error.replace(record_number=number)
    # A spreadsheet pads a title with empty cells, or puts a blank row below it.
    may_be_title = not cells[-1] or not any(any(row.cells) for row in rows[number : number + 1])
    fields = set(options.fields or options.group_fields)
    for row in rows[number:] if may_be_title and fields.isdisjoint(cells) else ():
        if not fields.isdisjoint(row.cells):
            problem = (
                f"the header could be this row, or row {row.number} with the field's exact case"
            )
            fix = f"If it is a title, add --csv header={row.number}. If not, --csv header={number}."
            raise source.build_error(number, problem, fix, "ambiguous_csv")
    for field in filter(is_index, options.fields):
        if field in cells and cells.index(field) != int(field) <= len(cells):
            problem = f"--field {field} could be a column's number, or this row's cell {field!r}"
            fix = f"With no header, add --csv header=none. Otherwise add --csv header={number}."
            raise source.build_error(number, problem, fix, "ambiguous_csv")


def _check_header_width(source: Source, header: _Row, rows: list[_Row]) -> None:
    """Raise if each of the first data rows has one more cell than `header`."""
    width = len(header.cells)
    if {len(row.cells) for row in rows[header.number :] if any(row.cells)} == {width + 1}:
        problem = f"the header has {width} cells, and the rows below it have {width + 1}"
        fix = (
            "If each row ends with a delimiter, add --csv unnamed=last. "
            "If each starts with a row name, as R writes, add --csv unnamed=first. "
            f"If this row is a title, add --csv header={header.number + 1}. "
            "If a cell contains the delimiter, quote the cell."
        )
        raise source.build_error(header.number, problem, fix, "ambiguous_csv")
