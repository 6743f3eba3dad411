"""Prints the most frequent keys of a result: as a chart, or for other programs."""

import json
import re
import shutil
import sys
from collections.abc import Iterable

lazy from rich.cells import cell_len, set_cell_size

from streamstep.cli.display import escape_control_characters
from streamstep.model.units import format_count
from streamstep.results.stored import StoredResult
from streamstep.results.top import Ranking, rank_keys

CHART_WIDTH = 100  # It is wider only if the terminal is, and the keys need it.
EIGHTHS = " ▏▎▍▌▋▊▉"


def format_single_line(text: str) -> str:
    """Return `text` with control characters, tabs and newlines escaped."""
    return escape_control_characters(text).replace("\t", "\\t").replace("\n", "\\n")


def format_totals(ranking: Ranking, result: StoredResult) -> str:
    """Describe the total and the number of distinct keys of `ranking`."""
    metadata = result.metadata
    line = f"{ranking.total:,} in all"
    if metadata and not ranking.group and result.counts_documents:
        line = format_count(metadata.documents, "document")
    elif metadata and ranking.group and metadata.min_count:
        line = f"{ranking.total:,} after --min-count"
    line += f", {ranking.distinct:,} distinct"
    if metadata and metadata.min_count:
        line += f" with a count of at least {metadata.min_count:,}"
    return f"{line}, in a sample" if metadata and metadata.is_sample else line


def _print_tsv(rankings: Iterable[Ranking], result: StoredResult) -> None:
    lines = (
        b"%b\t%b\n" % (key, str(count).encode())
        for ranking in rankings
        for key, count in ranking.top
    )
    if sys.stdout.isatty():
        sys.stdout.writelines(
            escape_control_characters(line.decode(errors="backslashreplace")) for line in lines
        )
    else:
        sys.stdout.buffer.writelines(lines)


def _format_cell(text: str) -> str:
    """Return `text` as a CSV cell that a spreadsheet reads as text.

    It would take =1+1 for a formula and 007 for a number, and its separator depends on the locale.
    """
    is_value = re.match(r"\s*[-=+@.'0-9]|(true|false)$", text, re.IGNORECASE)
    text = escape_control_characters(f"'{text}" if is_value else text)
    return text if text.isalnum() else f'"{text.replace('"', '""')}"'


def _print_csv(rankings: Iterable[Ranking], result: StoredResult) -> None:
    header = f"{','.join(map(_format_cell, result.key_columns))},count\r\n"
    for ranking in rankings:
        sys.stdout.write(header)  # Not earlier, so that a refused result prints nothing.
        for key, count in ranking.top:
            sys.stdout.write(f"{','.join(map(_format_cell, result.split_key(key)))},{count}\r\n")
        header = ""
    sys.stdout.write(header)


def _print_json(rankings: Iterable[Ranking], result: StoredResult) -> None:
    """Print JSON incrementally, since there may be millions of keys or groups."""
    write, indent = sys.stdout.write, "\n  " if result.group_count else "\n"
    group_number = 0
    for group_number, ranking in enumerate(rankings, 1):
        if result.group_count:
            write('{"groups": [' if group_number == 1 else ",")
            write(indent)
        write(f"{{{_format_members(result.key_columns, ranking.group)}")
        write(f'"total": {ranking.total}, "distinct": {ranking.distinct}, "top": [')
        names = result.key_columns[result.group_count :]
        for rank, (key, count) in enumerate(ranking.top):
            members = _format_members(names, result.split_key(key)[result.group_count :])
            write(f'{"," if rank else ""}{indent}  {{{members}"count": {count}}}')
        write(f"{indent}]}}")
    print("" if not result.group_count else "\n]}" if group_number else '{"groups": []}')


def _format_members(names: list[str], values: list[str]) -> str:
    """Return a JSON member and a comma for each of `values`."""
    pairs = zip(names, values, strict=False)
    return "".join(f"{json.dumps(name)}: {json.dumps(value)}, " for name, value in pairs)


def _format_bar(fraction: float, width: int) -> str:
    full, eighths = divmod(int(max(fraction, 0) * width * 8), 8)
    return ("█" * full + EIGHTHS[eighths]).rstrip()


def _format_chart_rows(ranking: Ranking, result: StoredResult, columns: int) -> Iterable[str]:
    """Yield rows of up to `columns` cells. Keys get the width they need, and bars the rest."""
    max_label_width = digits = max_count = 0
    for word, count in ranking.iter_labels(result):
        max_label_width = max(max_label_width, cell_len(format_single_line(word)))
        digits, max_count = max(digits, len(f"{count:,}")), max(max_count, count)
    denominator = max(ranking.denominator or 0, 0)
    number_width = 2 + digits + (len("  100.0%") if denominator else 0)
    label_width = max(min(max_label_width, columns - number_width), min(max_label_width, 8))
    bar_width = (
        min(columns, max(CHART_WIDTH, label_width + number_width + 22))
        - label_width
        - number_width
        - 2
    )
    for word, count in ranking.iter_labels(result):
        label = format_single_line(word)
        label = (
            set_cell_size(label, label_width - 1) + "…" if cell_len(label) > label_width else label
        )
        percentage = f"  {count / denominator:6.1%}" if denominator else ""
        bar = _format_bar(count / max(max_count, 1), max(bar_width, 0))
        yield (
            f"{set_cell_size(label, label_width)}  {count:{digits},}{percentage}  {bar}".rstrip()
            + "\n"
        )


def _print_chart(rankings: Iterable[Ranking], result: StoredResult) -> None:
    columns = shutil.get_terminal_size().columns
    for index, ranking in enumerate(rankings):
        if ranking.group:
            print(
                "\n" * bool(index)
                + f"{format_single_line(', '.join(ranking.group)) or '(no name)'}:"
            )
        sys.stdout.writelines(_format_chart_rows(ranking, result, columns))
        print(format_totals(ranking, result))


FORMATS = {"chart": _print_chart, "tsv": _print_tsv, "csv": _print_csv, "json": _print_json}


def show_top(result: StoredResult, limit: int, format_name: str | None) -> None:
    """Print the `limit` most frequent keys. The default format is a chart, or TSV in a pipe."""
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    FORMATS[format_name or ("chart" if sys.stdout.isatty() else "tsv")](
        rank_keys(result, limit), result
    )
