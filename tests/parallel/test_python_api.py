import os
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pytest

import streamstep
from streamstep import Job, Local, Step, WordCounter, map_reduce, word_count
from support import FRUIT, compute_reference_counts, generate_text, write_file


def test_run_returns_counters_and_the_output(tmp_path):
    source = write_file("in.txt", "Orange orange apple\ncherry apple orange\n")
    steps = [word_count(min_count=2), Step(mapper="sed s/^/x/")]
    result = streamstep.run(Job(source, tmp_path / "out", steps), Local(workers=1))
    assert list(result) == [("xapple", "2"), ("xorange", "3")]
    assert result.step_counters[1]["Map-Reduce Framework"]["Map input records"] == 2
    with pytest.raises(streamstep.Refused):
        streamstep.run(Job(source, "out"))


def test_import_loads_no_slow_module():
    slow = {"boto3", "numba", "numpy", "mrjob", "rich"}
    code = f"import sys, streamstep; print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"set()\n"


def test_map_reduce_reduces_in_input_order_on_worker():
    def slow_first(number):
        time.sleep(0.3 * (number == 0))
        return number

    assert map_reduce(slow_first, lambda r: (r, os.getpid() != CALLER_PID), iter(range(9))) == (
        [*range(9)],
        True,
    )
    assert map_reduce(abs, len, []) == 0


CALLER_PID = os.getpid()


def test_map_reduce_gives_next_item_to_idle_worker(tmp_path):
    def wait_for_the_last(number):
        while number == 0 and not (tmp_path / "5").exists():
            time.sleep(0.01)
        (tmp_path / str(number)).touch()
        return os.getpid()

    first, *others = map_reduce(wait_for_the_last, list, range(6), workers=2)
    assert len(set(others)) == 1
    assert first not in others


def test_map_reduce_retries_exception_or_crash(tmp_path):
    def flaky(name):
        with (tmp_path / name).open("a") as attempts:
            if attempts.write(".") and attempts.tell() < 3 and name != "fine":
                attempts.flush()
                os._exit(9) if name == "dies" else 1 / 0
        return (tmp_path / name).read_text()

    assert map_reduce(flaky, list, ["dies", "fine", "raises"], retries=2) == ["...", ".", "..."]


def test_map_reduce_raises_last_error_with_item_position():
    with pytest.raises(ValueError, match="'x'") as raised:
        map_reduce(int, sum, ["1", "2", "x"])
    assert raised.value.item_position == 2
    with pytest.raises(streamstep.JobFailed) as raised:
        map_reduce(os._exit, sum, [7], retries=1)
    assert raised.value.code == "worker_died"


def test_map_reduce_shares_current_contents_of_large_arrays():
    numbers = np.arange(6_000_000.0).reshape(2000, 3000)
    views = [numbers[100:], numbers[::2, ::-3], numbers.T, numbers[:0], {"a": numbers}["a"][5]]

    def summarize(array):
        return float((array * np.arange(array.shape[-1])).sum()), array.shape

    assert map_reduce(summarize, list, views) == list(map(summarize, views))
    numbers += 1
    assert map_reduce(summarize, list, views) == list(map(summarize, views))
    assert map_reduce(lambda array: array.flags.writeable, list, [numbers]) == [False]


def test_word_counter_can_be_fed_after_collect():
    with WordCounter() as counter:
        counter.feed("Orange orange apple")
        counter.feed("cherry apple orange")
        first = counter.collect()
        counter.feed("apple")
        assert (first, counter.collect()) == (FRUIT, Counter(FRUIT) + Counter(["apple"]))


@pytest.mark.parametrize("options", [{}, {"ngram": 2, "case": "keep"}, {"tokens": "whitespace"}])
def test_word_counter_counts_large_input_on_threads(options):
    text = generate_text(3_000_000)
    with WordCounter(workers=3, **options) as counter:
        counter.feed(text)
        for line in text.split("\n"):
            counter.feed(line)
        assert counter.collect() == compute_reference_counts(text + text, **options)


def test_word_counter_refuses_field_and_surrogates():
    with pytest.raises(streamstep.Refused, match="field"):
        WordCounter(field="text")
    with WordCounter() as counter, pytest.raises(streamstep.Refused, match="surrogate"):
        counter.feed("a \ud800" + " b" * 1_000_000)
        counter.collect()


def test_map_reduce_preserves_error_with_custom_init():
    class StatusError(Exception):
        def __init__(self, status):
            super().__init__(f"status {status}")

    class RowError(Exception):
        def __init__(self, row, column):
            super().__init__(f"bad cell in row {row}")
            self.column = column

    def fail(error):
        raise error[0](*error[1:])

    with pytest.raises(StatusError) as raised:
        map_reduce(fail, list, [(StatusError, 503)], retries=0)
    assert str(raised.value) == "status 503"
    with pytest.raises(RowError, match="bad cell in row 2") as raised:
        map_reduce(fail, list, [(RowError, 2, "price")], retries=0)
    assert (raised.value.column, raised.value.item_position) == ("price", 0)
