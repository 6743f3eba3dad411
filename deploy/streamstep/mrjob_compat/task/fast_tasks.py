"""Replaces MRJob's task loops with ones that combine in memory and encode less."""

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from mrjob.job import MRJob
from mrjob.protocol import BytesValueProtocol, TextValueProtocol

from . import fast_json, grouping
from .grouping import Groups, Pairs

# With any of these, Hadoop looks into a line's value, so values must travel one to a line.
_KEY_SETTINGS = (
    "stream_num_map_output_key_fields",
    "stream_map_output_field_separator",
    "stream_reduce_input_field_separator",
)
_WHOLE_LINE_PROTOCOLS = (BytesValueProtocol, TextValueProtocol)
_COUNTER_SECONDS = 1


def _call_mapper(job: Any, step: Any, read: Any) -> Iterator[Iterable[tuple[Any, Any]]]:
    if step["mapper_init"]:
        yield step["mapper_init"]() or ()
    if step["mapper_raw"]:
        yield step["mapper_raw"](*job.options.args) or ()
    else:
        mapper = step["mapper"]
        for line in job.stdin:
            key, value = read(line.rstrip(b"\r\n"))
            yield mapper(key, value) or ()
    if step["mapper_final"]:
        yield step["mapper_final"]() or ()


def _reduce(step: Any, role: str, groups: Groups) -> Pairs:
    """Run the combiner or reducer. As in mrjob, adjacent keys that decode equal make one call."""
    if step[f"{role}_init"]:
        yield from step[f"{role}_init"]() or ()
    function, get_values = step[role], itemgetter(1)
    for key, equal_groups in groupby(groups, itemgetter(0)):
        yield from function(key, chain.from_iterable(map(get_values, equal_groups))) or ()
    if step[f"{role}_final"]:
        yield from step[f"{role}_final"]() or ()


def _write_pairs(job: Any, write: Any, pairs: Pairs) -> None:
    output = job.stdout.write
    for key, value in pairs:
        output(write(key, value) + b"\n")


class _Tasks:
    def __init__(self, spec: dict[str, Any], arguments: list[str]) -> None:
        self._spec, self._arguments = spec, arguments

    def run_mapper(self, job: Any, step_num: int) -> None:
        """Replace MRJob.run_mapper."""
        read, write = job.pick_protocols(step_num, "mapper")
        pairs = chain.from_iterable(_call_mapper(job, job.steps()[step_num], read))
        if self._spec["combines_in_mapper"]:
            self._combine(job, step_num, pairs, write)
        elif protocol := self._get_packing_protocol(job, step_num, write):
            for buffer in grouping.buffer_pairs(pairs, protocol):
                job.stdout.writelines(grouping.pack_lines(buffer, protocol))
        else:
            _write_pairs(job, write, pairs)

    def _get_packing_protocol(self, job: Any, step_num: int, write: Any) -> Any:
        has_reducers = os.environ.get("mapreduce_job_reduces") != "0"  # noqa: SIM112
        if self._spec["packs"] and has_reducers and not os.environ.keys() & _KEY_SETTINGS:
            return fast_json.get_json_protocol(write, job.pick_protocols(step_num, "reducer")[0])
        return None

    def _combine(self, job: Any, step_num: int, pairs: Pairs, write: Any) -> None:
        """Combine and write `pairs`, with a new job instance for each buffer, as on Hadoop."""
        protocol = fast_json.get_json_protocol(write, job.pick_protocols(step_num, "combiner")[0])
        buffer: Any
        for buffer in (
            grouping.buffer_pairs(pairs, protocol)
            if protocol
            else grouping.buffer_lines(write(key, value) + b"\n" for key, value in pairs)
        ):
            combiner = self._create_combiner(type(job))
            read, write_combined = combiner.pick_protocols(step_num, "combiner")
            if protocol:
                groups = grouping.iter_sorted_groups(buffer, protocol)
            else:
                decoded = (read(line.rstrip(b"\r")) for line in buffer)
                groups = ((key, (value,)) for key, value in decoded)
            _write_pairs(
                job, write_combined, _reduce(combiner.steps()[step_num], "combiner", groups)
            )

    def _create_combiner(self, job_class: Any) -> Any:
        step, _, *others = self._arguments
        original_argv, sys.argv = sys.argv, [sys.argv[0], step, "--combiner", *others]
        try:
            return job_class(sys.argv[1:]) if self._spec["class_name"] else job_class()
        finally:
            sys.argv = original_argv

    def run_reducer(self, job: Any, step_num: int) -> None:
        """Replace MRJob.run_reducer."""
        read, write = job.pick_protocols(step_num, "reducer")
        if protocol := fast_json.get_json_protocol(read):
            groups = grouping.unpack_groups(job.stdin, protocol)
        else:
            lines = (line.rstrip(b"\r\n") for line in job.stdin)
            reads_lines = type(getattr(read, "__self__", None)) in _WHOLE_LINE_PROTOCOLS
            key_fields = self._spec["key_fields"]
            if self._spec["simulates_mrjob"] and (reads_lines or key_fields > 1):
                lines = (_strip_added_tab(line, key_fields) for line in lines)
            groups = ((key, (value,)) for key, value in (read(line) for line in lines))
        _write_pairs(job, write, _reduce(job.steps()[step_num], "reducer", groups))


def _strip_added_tab(line: bytes, key_fields: int) -> bytes:
    """Remove the tab that Hadoop's shuffle adds to a line that is all key."""
    return line[:-1] if line[-1:] == b"\t" and line.count(b"\t") <= key_fields else line


class _Counters:
    """Reports sums once a second, where mrjob writes and flushes a line for every increment."""

    def __init__(self) -> None:
        self._report = MRJob.increment_counter
        self._sums: dict[tuple[str, str], int] = {}
        self._job: Any = None
        self._deadline = 0.0
        self._lock = threading.RLock()
        self._pid = os.getpid()

    def increment(self, job: Any, group: Any, counter: Any, amount: Any) -> None:
        """Add `amount` to a counter, and report all sums if they are due."""
        is_plain = type(amount) is int and type(group) is str and type(counter) is str
        if not is_plain or os.getpid() != self._pid:  # A forked child would never flush.
            self._report(job, group, counter, amount)
            return
        with self._lock:
            self._job = job
            self._sums[group, counter] = self._sums.get((group, counter), 0) + amount
            if time.monotonic() > self._deadline:
                self.flush()

    def flush(self) -> None:
        """Report and reset the sums."""
        sums, self._sums, self._deadline = self._sums, {}, time.monotonic() + _COUNTER_SECONDS
        for (group, counter), amount in sums.items():
            self._report(self._job, group, counter, amount)


@contextmanager
def patch_mrjob(spec: dict[str, Any], arguments: list[str]) -> Iterator[None]:
    """Replace MRJob's task loops and counters. The counters are flushed when the block ends."""
    if spec["has_standard_tasks"]:
        tasks = _Tasks(spec, arguments)
        MRJob.run_mapper = lambda job, step_num=0: tasks.run_mapper(job, step_num)
        MRJob.run_reducer = lambda job, step_num=0: tasks.run_reducer(job, step_num)
    counters = _Counters()
    MRJob.increment_counter = lambda job, group, counter, amount=1: counters.increment(
        job, group, counter, amount
    )
    try:
        yield
    finally:
        counters.flush()
