import threading

from streamstep import WordCounter
from support import wait_until


def test_word_counter_frees_threads_when_collected():
    before = set(threading.enumerate())
    counter = WordCounter(workers=2)
    counter.feed("red fox " * 200_000)
    assert counter.collect() == {"red": 200_000, "fox": 200_000}
    assert len(set(threading.enumerate()) - before) == 2

    del counter

    wait_until(lambda: set(threading.enumerate()) <= before, seconds=10)
