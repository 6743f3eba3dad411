"""The commands that read a finished job's output."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path

from streamstep.cli.command import Command, build_context
from streamstep.cli.display import Display, escape_control_characters
from streamstep.model.errors import Refused
from streamstep.model.units import format_bytes, format_count
from streamstep.storage import get_scheme
from streamstep.streaming.lines import align_to_lines
lazy from streamstep.cli.plot import plot_top
lazy from streamstep.cli.ranking import show_top
lazy from streamstep.results.fetch import fetch_directory, fetch_file, read_text_blocks
lazy from streamstep.results.merge import merge_results
lazy from streamstep.results.stored import StoredResult

RESULT_HELP = "a finished job's --output: local, s3:// or hdfs://"


def _parse_local_path(name: str) -> Path:
    if get_scheme(name):
        raise Refused(f"{name} is not on this machine.", "Name a local path.", code="remote_target")
    return Path(name.removeprefix("file://"))


def _add_top_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("output", metavar="RESULT", help=RESULT_HELP)
    add("-n", type=int, default=20, help="how many keys, of each group if any (default: 20)")
    output_group = parser.add_mutually_exclusive_group()
    formats = ("chart", "tsv", "csv", "json")
    output_group.add_argument("--format", choices=formats, help="default: chart, or tsv in a pipe")
    output_group.add_argument(
        "--plot", metavar="FILE", help="draw the keys and the rank-frequency curve, as .svg or .png"
    )


def _run_top(options: Namespace, display: Display) -> None:
    result = StoredResult(options.output, build_context(options, display))
    if options.plot is not None:
        plot_top(result, options.n, _parse_local_path(options.plot), display)
    else:
        show_top(result, options.n, options.format)


def _add_fetch_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("output", metavar="RESULT", help=RESULT_HELP)
    add("target", metavar="TARGET", help="a new or empty directory, a new file, or - for stdout")
    add(
        "--merge",
        action="store_true",
        help="join the parts into one file: .tsv, .csv, .jsonl or .parquet, as its name says",
    )
    add("--key-fields", type=int, default=1, metavar="N", help="give N key fields a column each")


def _print_blocks(blocks: Iterable[bytes]) -> None:
    if sys.stdout.isatty():
        for lines in align_to_lines(blocks):
            sys.stdout.write(escape_control_characters(lines.decode(errors="backslashreplace")))
    else:
        sys.stdout.buffer.writelines(blocks)


def _run_fetch(options: Namespace, display: Display) -> None:
    target = _parse_local_path(options.target)
    result = StoredResult(options.output, build_context(options, display), options.key_fields)
    if options.target == "-":
        _print_blocks(read_text_blocks(result))
        return
    (fetch_file if options.merge else fetch_directory)(result, target)
    size = format_bytes(sum(part.size for part in result.parts))
    display.note(f"Fetched {format_count(len(result.parts), 'part')}, {size}, to {options.target}")


def _add_merge_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("results", metavar="RESULT", nargs="+", help=RESULT_HELP)
    add("--output", metavar="DIRECTORY", required=True, help="a directory that does not exist yet")


def _run_merge(options: Namespace, display: Display) -> None:
    merged = merge_results(options.results, options.output, build_context(options, display))
    display.end_progress()
    display.note(
        f"Merged {format_count(len(options.results), 'result')} into {options.output}: "
        f"{merged.total:,} in all, {merged.distinct:,} distinct, "
        f"in {format_count(merged.parts, 'part')}"
    )


COMMANDS = {
    "top": Command(
        _run_top, _add_top_arguments, "s3://b/out/ -n 100 --format csv", reads_data=True
    ),
    "fetch": Command(
        _run_fetch, _add_fetch_arguments, "s3://b/out/ counts.parquet --merge", reads_data=True
    ),
    "merge": Command(
        _run_merge, _add_merge_arguments, "week-1 week-2 --output both-weeks", reads_data=True
    ),
}
