"""Counts the words of text that a Python program holds."""

import re
import threading
import weakref
from collections import Counter
from functools import partial
from queue import SimpleQueue
from typing import Any, Self

from streamstep.count.chunks import CHUNK_BYTES
from streamstep.count.counter import DocumentCounter
from streamstep.count.errors import CountError
from streamstep.count.options import CountOptions, parse_count_options
from streamstep.count.rule import create_rule
from streamstep.count.word_lists import resolve_word_lists
from streamstep.model.errors import Refused
from streamstep.runners.machine import count_usable_cores

_TEXT_OPTIONS = {"tokens", "case", "ngram", "stopwords"}
BATCH_CHARACTERS = 1 << 20


class WordCounter:
    """Counts the texts given to `feed`. It takes `tokens`, `case`, `ngram` and `stopwords`.

    No word or n-gram spans two texts. The workers are threads, since the kernel releases the GIL.
    """

    def __init__(self, workers: int | None = None, **options: Any) -> None:
        if unknown := options.keys() - _TEXT_OPTIONS:
            raise Refused(
                f"WordCounter has no option {', '.join(sorted(unknown))}.",
                f"It takes {', '.join(sorted(_TEXT_OPTIONS))}.",
                code="invalid_option",
            )
        count_options = resolve_word_lists(parse_count_options(options))
        if count_options.tokenizer:
            raise Refused("WordCounter takes no --tokens function.", code="invalid_option")
        self._boundary = re.compile("\n" if count_options.ngram > 1 else "[ \n]")
        self._buffer: list[str] = []
        self._buffer_size = 0
        self._pool = _WorkerPool(count_options, workers or count_usable_cores())
        weakref.finalize(self, self._pool.stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def feed(self, text: str) -> None:
        """Add the words of `text`."""
        if not isinstance(text, str):
            raise TypeError(f"feed() takes a str, not {type(text).__name__}: decode it first.")
        self._buffer.append(text)
        self._buffer_size += len(text) + 1
        if self._buffer_size > BATCH_CHARACTERS:
            text, start = self._take_buffer(), 0
            while start < len(text):
                boundary = self._boundary.search(text, start + BATCH_CHARACTERS)
                end = boundary.end() if boundary else len(text)
                self._pool.submit(text[start:end])
                start = end

    def collect(self) -> Counter[str]:
        """Return the counts of all texts so far. Feeding may continue."""
        return self._pool.collect(self._take_buffer())

    def close(self) -> None:
        """Stop the worker threads."""
        for thread in self._pool.stop():
            thread.join()

    def _take_buffer(self) -> str:
        text = "\n".join(self._buffer)
        self._buffer, self._buffer_size = [], 0
        return text


class _WorkerPool:
    """The threads refer to this and not to their WordCounter, so that it can be collected."""

    def __init__(self, options: CountOptions, worker_count: int) -> None:
        self._totals: Counter[str] = Counter()
        self._totals_lock = threading.Lock()
        rule = create_rule(options)
        self._create_counter = partial(DocumentCounter, options, self._add_lines, rule=rule)
        self._counters = [self._create_counter()]
        self._worker_count, self._queue_capacity = worker_count, 3 * worker_count
        self._threads: list[threading.Thread] = []
        # A SimpleQueue, because the garbage collector may call `stop` from any thread at any time.
        self._texts: SimpleQueue[str | None] = SimpleQueue()
        self._free_slots = threading.Semaphore(self._queue_capacity)
        self._error: Exception | None = None

    def submit(self, text: str) -> None:
        if not self._threads:
            self._start_threads()
        self._free_slots.acquire()
        self._texts.put(text)

    def collect(self, last_text: str) -> Counter[str]:
        self._wait_until_idle()
        self._count_text(last_text, self._counters[0])
        if self._error:
            raise self._error
        for counter in self._counters:
            counter.flush()
        return self._totals.copy()

    def stop(self) -> list[threading.Thread]:
        """Tell the threads to exit once the queue is empty, and return them."""
        threads, self._threads = self._threads, []
        for _ in threads:
            self._texts.put(None)
        return threads

    def _start_threads(self) -> None:
        while len(self._counters) < self._worker_count:
            self._counters.append(self._create_counter())
        for counter in self._counters:
            thread = threading.Thread(target=self._run_worker, args=(counter,), daemon=True)
            self._threads.append(thread)
            thread.start()

    def _wait_until_idle(self) -> None:
        acquired = 0
        try:
            while acquired < self._queue_capacity:
                self._free_slots.acquire()
                acquired += 1
        finally:
            for _ in range(acquired):
                self._free_slots.release()

    def _run_worker(self, counter: DocumentCounter) -> None:
        while (text := self._texts.get()) is not None:
            self._count_text(text, counter)
            self._free_slots.release()

    def _count_text(self, text: str, counter: DocumentCounter) -> None:
        starts = range(0, len(text), CHUNK_BYTES)
        try:
            counter.add_stream(text[start : start + CHUNK_BYTES].encode() for start in starts)
        except UnicodeEncodeError as error:
            self._error = Refused(
                f"The text has half of a surrogate pair: {error.object[error.start]!r}.",
                "Decode it with errors='replace'.",
                code="invalid_encoding",
            )
        except Exception as error:
            self._error = Refused.from_error(error) if isinstance(error, CountError) else error

    def _add_lines(self, lines: bytes) -> None:
        fields = lines.decode().replace("\t", "\n").split("\n")
        with self._totals_lock:
            totals, get_total = self._totals, self._totals.get
            for word, count in zip(fields[::2], map(int, fields[1::2]), strict=False):
                totals[word] = get_total(word, 0) + count
