"""The count as a kind of task."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from streamstep.count import metadata
from streamstep.count.lines import find_key_offset, get_first_key
from streamstep.count.options import CountOptions
from streamstep.model.capacity import Workload
from streamstep.model.errors import JobFailed, Refused
from streamstep.model.job import Step
from streamstep.storage import Entry
from streamstep.tasks.attempt import TaskAttempt, TaskCounters
from streamstep.tasks.planner import TaskPlanner
from streamstep.tasks.protocol import Block, Task, TaskSizes
from streamstep.tasks.shares import estimate_work
lazy from streamstep import readers
lazy from streamstep.count.map_task import RECORDS, TOTAL, WORDS, CountMapper
lazy from streamstep.count.reduce_task import reduce_blocks

MAPPER, REDUCER = "python3 mapper.py", "python3 reducer.py"
MIN_CONTAINER_MB = 1280
# Distinct words grow far more slowly than the text, and n-grams or groups nearly as fast.
WORD_SIZES = TaskSizes(max_map_bytes=8 << 30, reducer_bytes=64 << 30)
MANY_KEY_SIZES = TaskSizes(max_map_bytes=2 << 30, reducer_bytes=2 << 30)


def create_count_planner(options: CountOptions) -> TaskPlanner:
    """Return the planner of a step that counts with `options`."""
    return TaskPlanner(CountTask(options.get_read_options(), options))


@dataclass(frozen=True)
class CountTask(Task):
    """Counts words, n-grams or phrases. Its blocks are sorted count lines."""

    name = "word count"
    step_options = frozenset({"mapper", "reducer"})
    releases_gil = True

    options: CountOptions
    is_sample: bool = False

    def configure(self, step: Step) -> Self:
        if step.reducers == 0:
            raise Refused(
                "Without a reducer, the counts would not be summed.",
                "Give --reducers 1 or more.",
                code="unsupported_option",
            )
        if (step.mapper, step.reducer) != (MAPPER, REDUCER):
            raise Refused(
                "The word count cannot honour another --mapper or --reducer.",
                "Build a Step of your own.",
                code="unsupported_option",
            )
        return replace(self, is_sample=step.plan.sample_bytes is not None)

    def get_requirements(self) -> Sequence[str]:
        return self.options.packages

    def get_sizes(self) -> TaskSizes:
        return MANY_KEY_SIZES if self.options.ngram > 1 or self.options.is_grouped else WORD_SIZES

    def is_splittable(self, file: Entry) -> bool:
        return not self._needs_whole_files() and super().is_splittable(file)

    def accepts_lines(self) -> bool:
        return not (self.options.by_file or self._needs_whole_files())

    def _needs_whole_files(self) -> bool:
        """Return whether a file is one document, which one task must read."""
        has_records = self.options.field or self.read_options.input_format == "lines"
        return self.options.needs_whole_documents and not has_records

    def estimate_workload(self, files: Sequence[Entry]) -> Workload:
        """Use rates for one core that follow the cluster rows of docs/performance.md."""
        options, work = self.options, sum(map(estimate_work, files))
        compressed = sum(
            estimate_work(file) for file in files if readers.estimate_expansion(file) > 1
        )
        if options.ngram > 1:
            rate, shuffled, written = 80e6, 0.35 * (options.ngram - 1), 0.25 * (options.ngram - 1)
        elif options.is_grouped:
            rate, shuffled, written = 120e6, 0.4, 0.3
        elif options.tokens == "whitespace":
            rate, shuffled, written = 120e6, 0.15, 0.1
        else:
            rate, shuffled, written = 350e6, 0.03, 0.01
        seconds = work / rate + compressed / 500e6 + bool(options.field) * work / 400e6
        min_bytes = self.get_sizes().min_map_bytes
        max_map_tasks = sum(
            math.ceil(estimate_work(file) / min_bytes) if self.is_splittable(file) else 1
            for file in files
        )
        sizes = int(work * shuffled), int(work * written)
        return Workload(seconds, *sizes, max_map_tasks, MIN_CONTAINER_MB)

    def prepare_process(self) -> None:
        # pyarrow would import NumPy, which takes 0.04 s and starts a thread for each core.
        if not self.options.tokenizer:  # Only a user's function can need it.
            sys.modules["numpy"] = None  # type: ignore[assignment]

    def map(self, attempt: TaskAttempt, emit: Callable[[Block], object]) -> None:
        CountMapper(self.options, attempt, emit).run()

    def slice_block(self, data: bytes, low: bytes, high: bytes | None) -> tuple[bytes, bytes]:
        end = len(data) if high is None else find_key_offset(data, high)
        data = data[find_key_offset(data, low) : end]
        return get_first_key(data), data

    def reduce(self, attempt: TaskAttempt, blocks: Iterable[bytes]) -> Iterator[bytes]:
        return reduce_blocks(self.options, attempt, blocks)

    def build_metadata(self, counters: TaskCounters, part_count: int) -> bytes:
        if counters[RECORDS] and counters[WORDS]:
            raise JobFailed(
                "With --by and no --field, some files gave records to count, and others words.",
                "Name the text with --field, or count the two kinds of file separately.",
                code="mixed_formats",
            )
        return metadata.ResultMetadata(
            options=metadata.get_key_options(vars(self.options)),
            min_count=self.options.min_count or 0,
            is_sample=self.is_sample,
            documents=counters[readers.counters.DOCUMENTS],
            words=counters[WORDS],
            total=counters[TOTAL],
            parts=part_count,
            counts_records=bool(counters[RECORDS]),
        ).to_bytes()
