"""What a cluster offers to a step, and what a step needs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Capacity(NamedTuple):
    """What a cluster offers to the tasks of one step."""

    map_slots: int  # map tasks that run at once
    direct_schemes: Sequence[str] = ()  # Tasks can read URIs of these schemes without Hadoop.
    container_mb: int | None = None  # the memory for each slot, if it is known
    python: Sequence[str] = ("python3",)  # the command that starts Python for a planner's tasks
    copies: Mapping[str, str] = {}  # the URI at which tasks find each local input file


class Workload(NamedTuple):
    """What a step is expected to need in all, for an estimate."""

    processor_seconds: float  # on one core of the benchmark's machine, Hadoop's own share included
    shuffle_bytes: int
    output_bytes: int
    max_map_tasks: int  # The input cannot be shared among more.
    container_mb: int  # the least memory in which a task runs well
