"""The count's map task: reads documents, counts, partitions, and emits sorted blocks."""

import os
from collections.abc import Callable, Iterator

from streamstep import readers
from streamstep.count.counter import DocumentCounter
from streamstep.count.errors import CountError
from streamstep.count.lines import get_first_key
from streamstep.count.options import CountOptions
from streamstep.count.summing import CountReducer
from streamstep.model.temporary_names import get_original_uri
from streamstep.tasks.attempt import INTERNAL, MAP_OUTPUT, TaskAttempt
from streamstep.tasks.protocol import Block

WORDS, TOTAL, RECORDS = "Words", f"{INTERNAL}total", f"{INTERNAL}records"
MAX_SORTER_FRACTION = 0.25  # of the task's memory; the counting tables get the rest
# A small sorter is quicker, as it reuses its pages. It needs more only to fill each block.
SORTER_BYTES, SORTER_BYTES_PER_REDUCER = 48 << 20, 512 << 10


class CountMapper:
    """One attempt at a map task."""

    def __init__(
        self, options: CountOptions, attempt: TaskAttempt, emit: Callable[[Block], object]
    ) -> None:
        self._attempt, self._emit = attempt, emit
        sorter_memory = min(
            max(SORTER_BYTES, SORTER_BYTES_PER_REDUCER * attempt.reducer_count),
            int(attempt.memory * MAX_SORTER_FRACTION),
        )
        self._reducer = CountReducer()
        self._sorter = self._reducer.create_sorter(sorter_memory, attempt.reducer_count)
        self._counter = DocumentCounter(
            options, self._add_unsorted, attempt.memory - sorter_memory, self._add_sorted
        )

    def run(self) -> None:
        """Count all of the attempt's input."""
        for _, documents in self._attempt.read_input(readers.read_splits):
            for item in self._attempt.report_heartbeats(documents):
                self._count_documents(item, get_original_uri(item.name))
        self._counter.flush()
        self._drain_sorter()
        self._attempt.counters[WORDS] = self._counter.word_count
        self._attempt.counters[RECORDS] = self._counter.record_count

    def _count_documents(self, item: readers.Text | readers.Batch, name: str) -> None:
        file_group = os.fsencode(name)
        try:
            if isinstance(item, readers.Text):
                self._counter.add_stream(self._attempt.report_heartbeats(item.blocks), file_group)
            else:
                self._counter.add_batch(item, file_group)
        except CountError as error:
            raise error.replace(cause=f"Cannot count {name}. {error.cause}", path=name) from None

    def _add_unsorted(self, lines: bytes) -> None:
        self._sorter.add(lines)
        if self._sorter.is_full():
            self._drain_sorter()

    def _drain_sorter(self) -> None:
        for partition, blocks in enumerate(self._sorter.drain()):
            for block in blocks:
                self._emit_block(partition, block)

    def _add_sorted(self, blocks: Iterator[bytes]) -> None:
        for partition, block in self._reducer.partition(blocks, self._attempt.reducer_count):
            self._emit_block(partition, block)

    def _emit_block(self, partition: int, block: bytes) -> None:
        if block:
            _, line_count, total = self._reducer.filter_min_count(block, 0)
            self._attempt.counters.update({MAP_OUTPUT: line_count, TOTAL: total})
            last_line = block[block.rfind(b"\n", 0, -1) + 1 :]
            self._emit(Block(partition, get_first_key(block), get_first_key(last_line), block))
