"""Finds the line or key that a program fails on, by running it again on less and less input."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, groupby, islice
from typing import NamedTuple

from streamstep.model.errors import StreamstepError
from streamstep.model.replay import Replay
from streamstep.runners.local.bisection import FailingRecord, find_failing_record
from streamstep.runners.local.feeding import RECENT_BYTES
from streamstep.runners.local.process import ProgramFailed
from streamstep.runners.local.scheduler import Cancelled
from streamstep.runners.local.semantics import Semantics
from streamstep.runners.local.tasks import StreamingTask
from streamstep.runners.workspace import remove_tree
from streamstep.storage.splits import Split, read_range
from streamstep.streaming.lines import align_to_lines, normalize_newlines

SEARCH_SECONDS = 60
COUNTING_SECONDS = 10  # for the lines of a file that lie before the task's split
MAX_PREVIEW_CHARACTERS, MAX_PREVIEW_LINES = 400, 3
MAX_KEY_BYTES = 64 << 20  # A key with more records than this is tried in pieces.


class SearchResult(NamedTuple):
    """A description of the failing record, and the smallest input that repeats the failure."""

    text: str
    replay: Replay | None = None


class Window(NamedTuple):
    """Consecutive records of a task's input: single lines, or all the lines of one key."""

    first: int  # how many lines the program got before these
    records: Sequence[bytes]


def find_bad_record(task: StreamingTask, failure: ProgramFailed) -> SearchResult:
    """Search the input of `task`, the attempt that failed, for the record that causes `failure`."""
    search = _Search(task, failure)
    whole_task = Replay.from_ranges(
        task.prepared.number, ((file.uri, start, length) for file, start, length in task.splits)
    )
    replay = whole_task if task.splits else None
    if failure.role == "combiner" or failure.timed_out or failure.has_unread_input:
        return SearchResult("", replay)
    unit = "line" if task.splits else "key"
    task.prepared.context.listener.note(
        f"The {failure.role} failed. Searching for the failing {unit}."
    )
    try:
        with _Deadline(SEARCH_SECONDS) as search.timed_out:
            if search.is_failing([]):
                return SearchResult(f"No single {unit} causes it: it also fails with no input.")
            found = search.run()
    except Cancelled:
        text = f"The failing {unit} was not found within {SEARCH_SECONDS} seconds."
        if task.splits and (lines := search.smallest_failing_range):
            start, _ = _locate_line(lines.start, task)
            text += f" It is among the {len(lines):,} lines from {start}."
        return SearchResult(text, replay)
    except (StreamstepError, OSError) as error:
        reason = error.cause if isinstance(error, StreamstepError) else error
        return SearchResult(f"The search for the failing {unit} stopped: {reason}", replay)
    if not found:
        return SearchResult(
            f"No single {unit} causes it: the failure does not repeat reliably on parts of the "
            "input.",
            replay,
        )
    window, failing_record = found
    record = window.records[failing_record.record_index]
    if task.splits:
        location, line_replay = _locate_line(window.first + failing_record.record_index, task)
        replay = (line_replay if failing_record.fails_alone else None) or replay
    else:
        key = _build_key_reader(task.prepared.semantics)(record.partition(b"\n")[0])
        location = f"the key {format_record(key)!r}"
    start = (
        f"It fails on {location}"
        if failing_record.fails_alone
        else f"No single {unit} causes it: with earlier input, it fails at {location}"
    )
    return SearchResult(f"{start}:\n{_format_first_lines(record)}", replay)


def format_record(text: bytes) -> str:
    """Return `text`, truncated to MAX_PREVIEW_CHARACTERS, for a message."""
    start = text[: 4 * MAX_PREVIEW_CHARACTERS + 1].decode(errors="backslashreplace")
    more = f"... ({len(text):,} bytes)" if len(start) > MAX_PREVIEW_CHARACTERS else ""
    return start[:MAX_PREVIEW_CHARACTERS] + more


def _format_first_lines(record: bytes) -> str:
    lines = [
        format_record(line) or "(an empty line)"
        for line in record.split(b"\n", MAX_PREVIEW_LINES)[:-1]
    ]
    more = record.count(b"\n") - len(lines)
    return "\n".join(f"    {line}" for line in [*lines, *[f"and {more:,} more"] * bool(more)])


class _Deadline(threading.Timer):
    """As a context manager, it gives an event that is set when the time is up."""

    def __init__(self, seconds: float) -> None:
        self._passed = threading.Event()
        super().__init__(seconds, self._passed.set)

    def __enter__(self) -> threading.Event:
        self.start()
        return self._passed

    def __exit__(self, *_: object) -> None:
        self.cancel()


def _cancel_on_timeout(timed_out: threading.Event, blocks: Iterable[bytes]) -> Iterator[bytes]:
    for block in blocks:
        if timed_out.is_set():
            raise Cancelled
        yield block


def _get_failure_signature(failure: ProgramFailed) -> tuple[int | None, str]:
    """Return the exit code and the last stderr line without its numbers, which may vary."""
    last_line = failure.stderr.rpartition("\n")[2]
    return failure.exit_code, re.sub(r"0x[0-9a-f]+|\d+", "", last_line)


class _Search:
    def __init__(self, task: StreamingTask, failure: ProgramFailed) -> None:
        self._task, self._failure = task, failure
        self.timed_out = threading.Event()
        self.smallest_failing_range = range(0)  # the fewest records that have failed so far
        self._trials = 0

    def _create_trial(self) -> StreamingTask:
        self._trials += 1
        directory = self._task.attempt.directory.with_name(f"trial-{self._trials}")
        return self._task.copy_for_trial(directory, self.timed_out)

    def is_failing(self, records: Sequence[bytes]) -> bool:
        trial = self._create_trial()
        role, command = self._failure.role, self._failure.command
        try:
            for _ in trial.run_program(role, command, [b"".join(records)]):
                pass
        except ProgramFailed as failure:
            return _get_failure_signature(failure) == _get_failure_signature(self._failure)
        finally:
            remove_tree(trial.attempt.directory)
        return False

    def run(self) -> tuple[Window, FailingRecord] | None:
        for window in self._iterate_windows():
            is_failing = partial(self._is_slice_failing, window)
            if window.records and is_failing(0, len(window.records)):
                failing_record = find_failing_record(len(window.records), is_failing)
                return (window, failing_record) if failing_record else None
        return None

    def _is_slice_failing(self, window: Window, start: int, end: int) -> bool:
        if is_failing := self.is_failing(window.records[start:end]):
            self.smallest_failing_range = range(window.first + start, window.first + end)
        return is_failing

    def _iterate_windows(self) -> Iterator[Window]:
        """Yield the most recent input, which is the usual cause, and then all input in order."""
        task = self._task
        skipped, lines = task.recent.get_lines(task.count_input_lines())
        records = list(self._group_records(lines))
        if not task.splits:  # The first key and the last may have lost some of their lines.
            records = records[bool(skipped) : None if task.recent.is_at_end else -1] or records
        yield Window(skipped, records)
        if not skipped and task.recent.is_at_end:
            return
        blocks = _cancel_on_timeout(self.timed_out, self._create_trial().read_input())
        every_line = chain.from_iterable(
            b.splitlines(keepends=True) for b in align_to_lines(blocks)
        )
        first, records, size = 0, [], 0
        for record in self._group_records(islice(every_line, task.count_input_lines())):
            records.append(record)
            if (size := size + len(record)) >= RECENT_BYTES:
                yield Window(first, records)
                first, records, size = first + len(records), [], 0
        yield Window(first, records)

    def _group_records(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        if self._task.splits:
            yield from lines
            return
        for _, group in groupby(lines, _build_key_reader(self._task.prepared.semantics)):
            record = bytearray()
            for line in group:
                record += line
                if len(record) > MAX_KEY_BYTES:
                    yield bytes(record)
                    record.clear()
            if record:
                yield bytes(record)


def _build_key_reader(semantics: Semantics) -> Callable[[bytes], bytes]:
    """Return a function that extracts a line's key, or in a secondary sort its partition fields."""
    separator, fields = semantics.map_output
    partition_by = semantics.partition_by or []
    is_leading = partition_by and min(spec.first_field for spec in partition_by) == 1
    leading = max(spec.last_field or 1 << 30 for spec in partition_by) if is_leading else None

    def get_key(line: bytes) -> bytes:
        line = line.removesuffix(b"\n")
        if separator == semantics.reduce_input_separator:
            key = separator.join(line.split(separator, fields)[:fields])
        else:
            key = line.partition(semantics.reduce_input_separator)[0]
        if not leading:
            return key
        return semantics.field_separator.join(key.split(semantics.field_separator)[:leading])

    return get_key


def _locate_line(index: int, task: StreamingTask) -> tuple[str, Replay | None]:
    """Return the file and line number of the mapper's input line `index`, counted from 0."""
    split, offset, line = task.reader.locate(index)
    uri = split.file.uri
    if task.prepared.semantics.field_task:  # A record may give any number of lines.
        return f"a line of the text read from {uri}", None
    with suppress(Cancelled, StreamstepError, OSError):
        line += _count_lines_before(offset, split, task)
        return f"line {line:,} of {uri}", Replay(task.prepared.number, "map", f"{uri}:{line}")
    return f"line {line:,} after byte {offset:,} of {uri}", None


def _count_lines_before(offset: int, split: Split, task: StreamingTask) -> int:
    if not offset:
        return 0
    blocks = read_range(split.file, 0, offset, task.prepared.context.get_store(split.file.uri))
    with _Deadline(COUNTING_SECONDS) as timed_out:
        return sum(
            block.count(b"\n")
            for block in normalize_newlines(_cancel_on_timeout(timed_out, blocks))
        )
