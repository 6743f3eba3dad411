"""The interface between a kind of task, such as the count, and the transports that run it."""

from abc import ABC
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, ClassVar, NamedTuple, Self

from streamstep.model.capacity import Workload
from streamstep.model.job import Step
from streamstep.storage import Entry
from streamstep.storage.context import Context
from streamstep.tasks.attempt import TaskAttempt, TaskCounters
lazy from streamstep import readers


class Block(NamedTuple):
    """Map output for one partition, sorted by key. Only the task interprets `data`."""

    partition: int
    first_key: bytes
    last_key: bytes
    data: bytes


class TaskSizes(NamedTuple):
    """How much input, in bytes of plain text, each task of a step should get."""

    min_map_bytes: int = 64 << 20
    max_map_bytes: int = 256 << 20
    reducer_bytes: int = 1 << 30


@dataclass(frozen=True)
class Task(ABC):  # noqa: B024
    """What the tasks of one step do. It is pickled for them, and its repr identifies the work.

    A step with reducers calls `map`, `reduce` and `write`. One without calls `transform` and
    `write`. The transports call nothing else while a task runs.
    """

    name: ClassVar[str]  # for messages
    # The options of a Step that it honours, besides those that every task step does.
    step_options: ClassVar[frozenset[str]] = frozenset()
    # Whether its inner loops release the GIL. It may then run in threads, and needs `slice_block`.
    releases_gil: ClassVar[bool] = False

    reads: ClassVar[Any] = "documents"  # or "records" or "lines", for readers.check_sample

    read_options: readers.ReadOptions

    def configure(self, step: Step) -> Self:
        """Return the task with what it needs from `step`, or raise Refused."""
        return self

    def bind_input(self, files: Sequence[Entry], context: Context) -> Self:
        """Return the task with what the launcher can find out from `files`, or raise Refused."""
        return self

    def relocate_files(self) -> Self:
        """Return the task with the paths that its shipped files have on a node."""
        return self

    def get_requirements(self) -> Sequence[str]:
        """Return the packages that the task needs on a node, besides the runtime's."""
        return ()

    def get_sizes(self) -> TaskSizes:
        """Return the limits from which the numbers of tasks are planned."""
        return TaskSizes()

    def is_splittable(self, file: Entry) -> bool:
        """Return whether several map tasks may share `file`."""
        return readers.may_split(file, self.read_options)

    def accepts_lines(self) -> bool:
        """Return whether any run of a text file's lines can stand for a file of its own."""
        return False

    def estimate_workload(self, files: Sequence[Entry]) -> Workload | None:
        """Return the work on `files`, or None if only a rehearsal can measure it."""
        return None

    def get_part_suffix(self) -> str:
        """Return the suffix of the part files."""
        return ""

    def writes_file(self) -> bool:
        """Return whether `write` is called. If not, the output is `key<TAB>value` lines."""
        return bool(self.get_part_suffix())

    def start(self, attempt: TaskAttempt) -> Self:
        """Return the task with what only a running attempt can find out."""
        return self

    def prepare_process(self) -> None:  # noqa: B027
        """Set up a process that runs nothing but this task."""

    def map(self, attempt: TaskAttempt, emit: Callable[[Block], object]) -> None:
        """Read the attempt's input, combine the keys in memory, and `emit` them as blocks."""
        raise NotImplementedError

    def slice_block(self, data: bytes, low: bytes, high: bytes | None) -> tuple[bytes, bytes]:
        """Return the first key and the data of a block's keys from `low` up to `high`."""
        raise NotImplementedError

    def reduce(self, attempt: TaskAttempt, blocks: Iterable[bytes]) -> Iterator[Any]:
        """Yield the output of a partition, whose `blocks` come in the order of their first keys."""
        raise NotImplementedError

    def transform(self, attempt: TaskAttempt) -> Iterator[Any]:
        """Yield the output for the attempt's input, in a step that has no reducers."""
        raise NotImplementedError

    def write(self, output: Iterable[Any], file: BinaryIO) -> None:
        """Write what `reduce` or `transform` yields as a part file."""
        file.writelines(output)

    def build_metadata(self, counters: TaskCounters, part_count: int) -> bytes | None:
        """Return `_streamstep.json`. With reducers, `counters` are the map tasks' totals."""
        return None
