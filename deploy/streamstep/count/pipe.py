"""What unmodified mapper.py and reducer.py delegate to: the count, from stdin to stdout."""

import argparse
import fcntl
import gc
import io
import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, starmap

from streamstep.model.scripts import is_unmodified
lazy from streamstep import readers
lazy from streamstep.count.counter import DocumentCounter
lazy from streamstep.count.errors import CountError, decode_utf8
lazy from streamstep.count.lines import format_line, join_lines, split_at_newlines, split_by_group
lazy from streamstep.count.options import CountOptions, add_count_options, validate_options
lazy from streamstep.count.rule import create_rule
lazy from streamstep.count.scripts import mapper
lazy from streamstep.count.spill import open_spill_directory
lazy from streamstep.count.summing import CountReducer
lazy from streamstep.count.top_keys import find_top_keys
lazy from streamstep.count.word_lists import resolve_word_lists
lazy from streamstep.model.errors import StreamstepError
lazy from streamstep_kernel.cache import KernelError

__all__ = ["is_unmodified", "run_mapper", "run_reducer"]

BLOCK_BYTES = 1 << 18
# Below this, the script's own loop finishes before the kernel has loaded, and needs no compile.
KERNEL_MIN_BYTES = 1 << 16
SCRIPT_TOKENS = ("words", "whitespace")
STATUS_SECONDS = 30


def run_mapper(
    rule_class: type[mapper.Rule], counter_class: type[mapper.KeyCounter], description: str | None
) -> int:
    """Count stdin as mapper.py does, with every option of the count. Return the exit code.

    The classes are those of the calling script, since the bundled one may have been edited.
    """
    parser = argparse.ArgumentParser(description=description)
    add_count_options(parser, exclude="min-count")
    parser.add_argument("--input-format", metavar="NAME", help="default: detected")
    for name, metavar in ("csv", "KEY=VALUE"), ("where", "EXPRESSION"), ("add-field", "NAME=VALUE"):
        parser.add_argument(f"--{name}", metavar=metavar, action="append", default=[])
    # From ScriptTask, which has checked the input's format and reports the readers' counters.
    parser.add_argument("--prechecked", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args(namespace=CountOptions(min_count=None))
    return _run("mapper.py", lambda: _count_stdin(options, rule_class, counter_class))


def run_reducer(
    options: argparse.Namespace, run_script: Callable[[io.BytesIO, argparse.Namespace], None]
) -> int:
    """Sum stdin as `run_script`, the main() of reducer.py, does. Return the exit code."""
    blocks = _read_stdin()
    first_block = next(blocks, b"")
    if len(first_block) < KERNEL_MIN_BYTES:
        run_script(io.BytesIO(b"\n".join(first_block.splitlines())), options)
        return 0
    # Unwinding removes the spill files.
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    blocks = chain([first_block.removeprefix(b"\xef\xbb\xbf")], blocks)
    return _run("reducer.py", lambda: _sum_blocks(blocks, options))


def _run(script: str, function: Callable[[], None]) -> int:
    """Call `function`, print any error that the user can act on, and return the exit code."""
    gc.freeze()  # Scanning the imported modules for garbage would be a tenth of a short run.
    try:
        function()
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except (StreamstepError, KernelError) as error:
        source = os.environ.get("mapreduce_map_input_file")  # noqa: SIM112
        print(f"{script}: {f'{source!r}: ' if source else ''}{error}", file=sys.stderr)
        return 1
    return 0


def _is_hadoop_task() -> bool:
    return "mapreduce_task_id" in os.environ


def _read_stdin() -> Iterator[bytes]:
    """Yield stdin in blocks. Report status every STATUS_SECONDS to avoid mapreduce.task.timeout."""
    with suppress(AttributeError, OSError):  # At 64 KiB, both ends spend their time waking up.
        fcntl.fcntl(0, fcntl.F_SETPIPE_SZ, 4 * BLOCK_BYTES)
    byte_count, next_report = 0, time.monotonic() + STATUS_SECONDS
    while block := sys.stdin.buffer.read(BLOCK_BYTES):
        byte_count += len(block)
        if _is_hadoop_task() and time.monotonic() > next_report:
            print(f"reporter:status:read {byte_count:,} bytes", file=sys.stderr)
            next_report = time.monotonic() + STATUS_SECONDS
        yield block


def _count_stdin(
    options: CountOptions, rule_class: type[mapper.Rule], counter_class: type[mapper.KeyCounter]
) -> None:
    validate_options(options)
    if options.stopwords or options.phrases or ":" in options.tokens:
        options = resolve_word_lists(options, rule_class)
    read_options = options.get_read_options()._replace(
        input_format=options.input_format,
        csv=dict(item.partition("=")[::2] for item in options.csv),
        where=tuple(options.where),
        add_fields=tuple(options.add_field),
        is_fragment=_is_hadoop_task(),
    )
    readers.validate_options(read_options.input_format, read_options.csv)
    if os.environ.get("mapreduce_map_input_start", "0") != "0" and not options.field:  # noqa: SIM112
        if options.needs_whole_documents:
            raise CountError(
                "Hadoop has split this file, but --count documents and --phrases need all of it.",
                "Run the job with streamstep's own word count, without --mapper.",
                code="split_document",
            )
        read_options = read_options._replace(raw=True)  # The first split's task checks the format.
    if options.prechecked:
        input_format = "json" if options.field else "text"
        read_options = read_options._replace(input_format=input_format, raw=not options.field)
    counters: Counter[str] = Counter()
    blocks = _read_stdin()
    first_block = next(blocks, b"")
    items = readers.read_stream("stdin", chain([first_block], blocks), read_options, counters)
    needs_kernel = options.is_grouped or options.needs_whole_documents
    if needs_kernel or options.tokens not in SCRIPT_TOKENS or len(first_block) >= KERNEL_MIN_BYTES:
        _count_on_kernel(items, options, rule_class)
    else:
        rule = rule_class(options.tokens, options.case)
        counter = counter_class(
            rule, options.ngram, options.word_lists.get("stopwords", b"").decode()
        )
        for item in items:
            text = b"".join(item.blocks) if isinstance(item, readers.Text) else bytes(item.text)
            counter.add(decode_utf8(text) + "\n")
        counter.flush()
    if not options.prechecked:
        _report_counters(counters, read_options)


def _count_on_kernel(
    items: Iterator[readers.Text | readers.Batch],
    options: CountOptions,
    rule_class: type[mapper.Rule],
) -> None:
    rule = create_rule(options, rule_class)
    file_name = os.environb.get(b"mapreduce_map_input_file", b"-")
    with open(1, "wb", closefd=False) as stdout:
        counter = DocumentCounter(options, stdout.write, rule=rule)
        for item in items:
            if isinstance(item, readers.Text):
                counter.add_stream(item.blocks, file_name)
            else:
                counter.add_batch(item, file_name)
        counter.flush()


def _report_counters(counters: Counter[str], options: readers.ReadOptions) -> None:
    """Print `counters` for Hadoop. In a pipe, which has all records, fail on a missing field."""
    if not _is_hadoop_task() and (missing := readers.find_missing_fields(options, counters)):
        raise CountError(
            f"No record has the field {missing[0]!r}.",
            "Check its spelling.",
            code="missing_field",
        )
    for name, amount in (+counters).items():
        if _is_hadoop_task():
            print(f"reporter:counter:streamstep,{name},{amount}", file=sys.stderr)
        elif sys.stderr.isatty():
            print(f"mapper.py: {name}: {amount:,}", file=sys.stderr)


def _sum_blocks(blocks: Iterator[bytes], options: argparse.Namespace) -> None:
    reducer, blocks = CountReducer(options.grouped), split_at_newlines(blocks)
    with open_spill_directory() as get_directory, open(1, "wb", closefd=False) as stdout:
        if options.sorted:
            blocks = reducer.sum_adjacent(blocks, is_sorted=True)
        else:
            blocks = reducer.sort_and_sum(blocks, get_directory)
        if options.min_count:
            blocks = (reducer.filter_min_count(block, options.min_count)[0] for block in blocks)
        if options.top:
            groups = split_by_group(blocks) if options.grouped else [(b"", blocks)]
            rankings = (find_top_keys(reducer, group, options.top) for _, group in groups)
            blocks = join_lines(starmap(format_line, chain.from_iterable(rankings)))
        stdout.writelines(blocks)
