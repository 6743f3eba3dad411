"""Times one implementation inside a Python program: python in_python.py NAME INPUT OUTPUT

It prints the seconds of the call alone, since both sides first build the same data.
"""

import multiprocessing
import sys
import time
from collections import Counter
from pathlib import Path

lazy import numpy as np
lazy import polars

from jobs.count_in_a_dict import WORD
from peers import UNICODE
from streamstep import WordCounter, map_reduce

TASK_SECONDS = [0.8, 0.05, 0.6, 0.05, 0.05, 0.9, 0.3, 0.05] * 4


def count_with_word_counter(texts):
    """Count the words of `texts` with WordCounter."""
    with WordCounter() as counter:
        for text in texts:
            counter.feed(text)
        return counter.collect()


def count_with_findall(texts):
    """Count the words of `texts` with a regular expression and a Counter."""
    counts = Counter()
    for text in texts:
        counts.update(WORD.findall(text.lower()))
    return counts


def load_polars_input(path):
    """Return Polars, imported outside the timed call, and the lines of `path`."""
    return polars, path.read_text().split("\n")


def count_with_polars(pl, lines):
    """Count the words of `lines` with Polars."""
    words = pl.col("line").str.to_lowercase().str.extract_all(UNICODE)
    found = pl.LazyFrame({"line": lines}).select(word=words).explode("word").drop_nulls()
    return dict(found.group_by("word").len().collect(engine="streaming").iter_rows())


def busy_wait(seconds):
    """Use `seconds` of CPU time, and return 1."""
    started = time.process_time()
    while time.process_time() < started + seconds:
        pass
    return 1


def map_in_pool(function, items):
    """Map `function` over `items` in a pool of two processes."""
    with multiprocessing.Pool(2) as pool:
        return pool.map(function, items)


def build_slices(_):
    """Return a function, and 16 slices of a 1 GB array to apply it to."""
    return np.max, np.array_split(np.arange(125_000_000), 16)


IMPLEMENTATIONS = {
    "WordCounter": (lambda path: [[path.read_text()]], count_with_word_counter),
    "Polars": (load_polars_input, count_with_polars),
    "findall": (lambda path: [[path.read_text()]], count_with_findall),
    "WordCounter-lines": (lambda path: [path.read_text().split("\n")], count_with_word_counter),
    "map_reduce-slices": (build_slices, lambda f, items: {"max": map_reduce(f, max, items)}),
    "Pool.map-slices": (build_slices, lambda f, items: {"max": max(map_in_pool(f, items))}),
    "map_reduce-uneven": (lambda _: [], lambda: {"sum": map_reduce(busy_wait, sum, TASK_SECONDS)}),
    "Pool.map-uneven": (lambda _: [], lambda: {"sum": sum(map_in_pool(busy_wait, TASK_SECONDS))}),
}

if __name__ == "__main__":
    name, source, target = sys.argv[1:]
    prepare, function = IMPLEMENTATIONS[name]
    arguments = prepare(Path(source))
    started = time.perf_counter()
    counts = function(*arguments)
    print(f"seconds={time.perf_counter() - started}")
    Path(target).write_text("".join(f"{key}\t{count}\n" for key, count in counts.items()))
