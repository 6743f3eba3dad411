"""What a transport gives to one attempt at a task: its input, its limits and its counters."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import BinaryIO, Literal, NamedTuple

from streamstep.model.errors import JobFailed
from streamstep.storage import Entry, Store
from streamstep.storage.context import Context
from streamstep.storage.local import LocalStore
from streamstep.storage.splits import Split
lazy from streamstep import readers

type TaskCounters = Counter[str]
type SplitReader[Item] = Callable[
    [Iterable[Split], Callable[[str], Store], readers.ReadOptions, TaskCounters],
    Iterator[tuple[Split, Iterator[Item]]],
]

MAP_INPUT, MAP_OUTPUT = "Map input records", "Map output records"
REDUCE_INPUT, REDUCE_OUTPUT = "Reduce input records", "Reduce output records"
RECORD_COUNTERS = (MAP_INPUT, MAP_OUTPUT, REDUCE_INPUT, REDUCE_OUTPUT)
# A counter whose name starts with this reaches the reduce tasks, but not the job's result.
INTERNAL = "."
_FIELD_SEEN = f"{INTERNAL}field seen: "


class TaskInput(NamedTuple):
    """Splits that one attempt reads in order."""

    splits: Iterable[Split]
    copies: Mapping[str, Entry] = frozendict()  # where a file really is, by its URI in `splits`
    fragment: Literal["start", "rest"] | None = None  # It holds only those lines of a file.


class _CopyStore(LocalStore):
    """Reads a file from its copy, so that readers and errors see only the user's own URI."""

    def __init__(self, store: Store, copy: Entry) -> None:
        self._store, self._copy = store, copy

    def open(self, file: Entry, start: int = 0, end: int | None = None) -> BinaryIO:
        return self._store.open(self._copy, start, end)

    def check_unchanged(self, file: Entry) -> None:
        """Do nothing: the copy belongs to this run."""


@dataclass
class TaskAttempt:
    """One attempt at a map task or a reduce task."""

    context: Context
    read_options: readers.ReadOptions
    reducer_count: int
    memory: int  # bytes for tables and buffers
    directory: str  # for scratch files
    advance: Callable[[int], None]  # Reports bytes done. Call it often, with 0 as a heartbeat.
    inputs: Iterable[TaskInput] = ()
    input_directory: str = ""  # the output of the earlier step that this step reads, if any
    counters: TaskCounters = field(default_factory=Counter)
    map_counters: TaskCounters = field(default_factory=Counter)  # the totals, for a reduce task
    side_files: dict[str, bytes] = field(default_factory=dict)  # to commit beside the part file

    def read_input[Item](self, read: SplitReader[Item]) -> Iterator[tuple[Split, Iterator[Item]]]:
        """Yield each split with what `read` finds in it, which must be consumed before the next."""
        for splits, copies, fragment in self.inputs:
            options, get_store = self.read_options, partial(self.get_store, copies)
            options = options._replace(is_fragment=fragment is not None)
            is_continuation = fragment == "rest"
            if is_continuation:
                options = (
                    options._replace(input_format="json")
                    if options.fields
                    else options._replace(raw=True)
                )
            for split, items in read(splits, get_store, options, self.counters):
                yield split, items
                self._record_fields_seen(split.file, get_store)
                self.advance(split.length)
            if is_continuation and not options.fields:  # The file's first task counts it.
                self.counters[readers.counters.DOCUMENTS] = 0
        self.counters[MAP_INPUT] = self.counters[readers.counters.DOCUMENTS]

    def report_heartbeats[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield `items`, and report after each that the attempt is alive."""
        for item in items:
            yield item
            self.advance(0)

    def get_store(self, copies: Mapping[str, Entry], uri: str) -> Store:
        """Return the store that reads `uri`, from its entry in `copies` if it has one."""
        if copy := copies.get(uri):
            return _CopyStore(self.context.get_store(copy.uri), copy)
        return self.context.get_store(uri)

    def _record_fields_seen(self, file: Entry, get_store: Callable[[str], Store]) -> None:
        """Count the fields that `file` does have, for the message of `check_fields`."""
        is_missing = readers.find_missing_fields(self.read_options, self.counters)
        if is_missing and not any(name.startswith(_FIELD_SEEN) for name in self.counters):
            for name in readers.list_sample_fields([file], get_store, self.read_options):
                self.counters[_FIELD_SEEN + name] = 1


def check_fields(options: readers.ReadOptions, counters: Mapping[str, int]) -> None:
    """Raise JobFailed if, by the total `counters` of all map tasks, no record has a named field."""
    if missing := readers.find_missing_fields(options, counters):
        seen = [name.removeprefix(_FIELD_SEEN) for name in counters if name.startswith(_FIELD_SEEN)]
        raise JobFailed.from_error(readers.build_missing_field_error(missing[0], seen, options))


def select_public_counters(counters: TaskCounters) -> dict[str, int]:
    """Return the counters that belong in the job's result, other than RECORD_COUNTERS."""
    return {
        name: amount
        for name, amount in counters.items()
        if name not in RECORD_COUNTERS and not name.startswith(INTERNAL)
    }
