"""reducer.py as a program: alone, and on the kernel."""

import os
from collections import Counter
from functools import partial

import pytest

from support import run_script

PADDING = b"\n" * 100_000  # With the package, this much input goes to the kernel.


@pytest.fixture(params=[False, True], ids=["alone", "kernel"])
def run_reducer(request):
    def run(lines, *arguments, code=0):
        return run_script(
            "reducer.py", lines + PADDING, *arguments, code=code, kernel=request.param
        )

    return run


def format_totals(pairs):
    totals = Counter()
    for key, count in pairs:
        totals[key] += count
    return b"".join(b"%b\t%d\n" % pair for pair in sorted(totals.items()))


def test_keys_are_summed_in_any_order_and_printed_in_byte_order(run_reducer):
    lines = b"a\t1\n\xff\t1\na1\t1\na\1\t2\n\xc3\xa9\t1\na\t3\n"
    assert run_reducer(lines).stdout == b"a\t4\na\1\t2\na1\t1\n\xc3\xa9\t1\n\xff\t1\n"


def test_counts_are_exact_beyond_32_bits(run_reducer):
    lines = b"a\t4294967295\nb\t1\na\t900000000000000001\n"
    assert run_reducer(lines).stdout == b"a\t900000004294967296\nb\t1\n"


def test_kernel_rejects_sum_that_overflows():
    process = run_script("reducer.py", b"a\t999999999999999999\n" * 20 + PADDING, code=1)
    assert process.stdout == b""


@pytest.mark.parametrize("line", [b"no tab", b"7", b"a\t1.5", b"a\t", b"a\t1\t2"])
def test_malformed_line_is_shown_with_its_number(run_reducer, line):
    process = run_reducer(b"a\t1\n\n" + line + b"\nb\t1\n", code=1)
    assert b"Line 3 " in process.stderr and line.replace(b"\t", rb"\t") in process.stderr
    assert process.stdout == b""


def test_bom_crlf_and_padded_numbers_are_accepted(run_reducer):
    lines = b"\xef\xbb\xbfa\t1\r\n\r\na\t 2 \r\na\t003\nb\t-0"
    assert run_reducer(lines).stdout == b"a\t6\nb\t0\n"


def test_long_keys_are_sorted(run_reducer, monkeypatch):
    monkeypatch.setenv("TMPDIR", os.getcwd())
    suffixes = [b"z", b"", b"a" * 400_000, b"z", b"a", b"0"]
    pairs = [(b"l", 1), *((b"k" * 300_000 + suffix, 2) for suffix in suffixes), (b"j", 1)]
    output = run_reducer(b"".join(b"%b\t%d\n" % pair for pair in pairs)).stdout

    assert output == format_totals(pairs) == run_reducer(output, "--sorted").stdout
    assert os.listdir() == []


def test_top_and_min_count_filter_totals(run_reducer):
    run = partial(run_reducer, b"d\t2\nb\t1\nc\t5\nb\t1\na\t1\ne\t2\n")
    assert run("--top=3").stdout == b"c\t5\nb\t2\nd\t2\n"
    assert run("--min-count=2").stdout == b"b\t2\nc\t5\nd\t2\ne\t2\n"
    assert b"--top" in run("--top=0", code=2).stderr


def test_sorted_option_rejects_unsorted_input(run_reducer):
    assert b"--sorted" in run_reducer(b"z\t1\nq\t1\n", "--sorted", code=1).stderr


def test_grouped_option_sums_and_ranks_within_groups(run_reducer):
    lines = b"en\tb\t1\n\tb\t1\nen\ta\t2\nde\tb\t1\nen\tb\t2\n"
    assert run_reducer(lines, "--grouped").stdout == b"\tb\t1\nde\tb\t1\nen\ta\t2\nen\tb\t3\n"
    assert run_reducer(lines, "--grouped", "--top=1").stdout == b"\tb\t1\nde\tb\t1\nen\tb\t3\n"
    assert b"--grouped" in run_reducer(lines, code=1).stderr
    for line in (b"a\t1\n", b"a\tb\tc\t1\n"):
        assert b"Line 6 " in run_reducer(lines + line, "--grouped", code=1).stderr


def test_output_of_many_blocks_is_complete(run_reducer):
    pairs = [(b"key-%d" % (number * 7919 % 50_000), 3) for number in range(70_000)]
    lines = b"".join(b"%b\t%d\n" % pair for pair in pairs)
    assert run_reducer(lines).stdout == format_totals(pairs)
