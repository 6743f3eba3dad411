#!/usr/bin/env python3
"""Sum the `key<TAB>count` lines on standard input, in any order. Print the keys in byte order."""

# Edit this file freely. It runs alone, on the standard library of Python 3.9.
import argparse
import heapq
import io
import signal
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby

Pair = tuple[bytes, int]
MAX_LINE_BYTES, MAX_SORT_BYTES, MAX_OPEN_RUNS = 65 << 20, 128 << 20, 100


def reduce_pairs(sorted_pairs: Iterable[Pair]) -> Iterator[Pair]:
    """Yield each key once, with the sum of its counts."""
    previous_key = b""
    for key, pairs in groupby(sorted_pairs, key=lambda pair: pair[0]):
        if key < previous_key:
            sys.exit("reducer.py: The keys are not in byte order. Remove --sorted.")
        previous_key = key
        # These are partial counts: unlike their sum, a max or a mean depends on the input splits.
        yield key, sum(count for _, count in pairs)


def read_pairs(stream: io.BufferedIOBase, is_grouped: bool) -> Iterator[Pair]:
    """Yield the key and count of each line of `stream` that is not blank."""
    for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_BYTES), b""), 1):
        key, tab, count = line.removeprefix(b"\xef\xbb\xbf" * (number == 1)).rpartition(b"\t")
        try:
            if not tab or key.count(b"\t") != is_grouped:
                raise ValueError("wrong number of tabs; --grouped allows a group before the key")
            yield key, int(count)
        except ValueError as error:
            if line.strip():
                sys.exit(f"reducer.py: Line {number} is malformed, {line[:99]!r}: {error}")


def sort_pairs(pairs: Iterable[Pair], is_grouped: bool) -> Iterator[Pair]:
    """Return `pairs` in order. Those that do not fit in memory go to temporary files."""
    runs: list[Iterable[Pair]] = []
    batch, size = [], 0
    for pair in pairs:
        batch.append(pair)
        size += len(pair[0]) + 120
        if size > MAX_SORT_BYTES:
            import tempfile  # Only here, since it slows the start.

            merged_runs, runs = (runs, []) if len(runs) == MAX_OPEN_RUNS else ([], runs)
            file = tempfile.TemporaryFile()  # noqa: SIM115
            file.writelines(b"%b\t%r\n" % pair for pair in heapq.merge(*merged_runs, sorted(batch)))
            file.seek(0)
            runs.append(read_pairs(file, is_grouped))
            batch, size = [], 0
    return iter(heapq.merge(*runs, sorted(batch)))


def main(stdin: io.BufferedIOBase, options: argparse.Namespace) -> None:
    """Reduce the lines of `stdin`, and print the result."""
    pairs = read_pairs(stdin, options.grouped)
    pairs = reduce_pairs(pairs if options.sorted else sort_pairs(pairs, options.grouped))
    pairs = (pair for pair in pairs if not options.min_count or pair[1] >= options.min_count)
    for _, group in groupby(pairs, key=lambda pair: pair[0].rpartition(b"\t")[0]):
        top = options.top and heapq.nlargest(options.top, group, key=lambda pair: pair[1])
        sys.stdout.buffer.writelines(b"%b\t%r\n" % pair for pair in top or group)


def parse_options() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--min-count", type=int, metavar="N", help="omit keys with a lower count")
    parser.add_argument("--top", type=int, metavar="N", help="print only the N most frequent keys")
    parser.add_argument("--sorted", action="store_true", help="stream input that Hadoop sorted")
    parser.add_argument("--grouped", action="store_true", help="lines are group<TAB>key<TAB>count")
    options = parser.parse_args()
    if any(value is not None and value < 1 for value in (options.min_count, options.top)):
        parser.error("--min-count and --top must be 1 or more")
    return options


def delegate_to_package(options: argparse.Namespace) -> None:
    """Run streamstep's compiled sum and exit, if it is installed and this file is unmodified."""
    try:
        from streamstep.count import pipe
    except (ModuleNotFoundError, SyntaxError):  # The package needs a newer Python than 3.9.
        return
    if pipe.is_unmodified(__file__):
        sys.exit(pipe.run_reducer(options, main))


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # `| head` ends the script quietly.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        with sys.stdout:  # Closing it here reports a full disk.
            delegate_to_package(options := parse_options())
            main(sys.stdin.buffer, options)  # type: ignore[arg-type]
    except OSError as error:
        sys.exit(f"reducer.py: {error}")
