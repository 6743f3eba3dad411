"""Estimates the time and scratch space of some work on some workers. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from streamstep.model.capacity import Workload

SPREAD = 2  # The range that is shown goes from 1 / SPREAD to SPREAD times the estimate.
STEP_START_SECONDS = 20  # submitting a job, and starting its application master and first tasks


class StepWork(NamedTuple):
    """What one step needs for its whole input. Seconds are those of one core, with Hadoop's."""

    input_bytes: float
    map_seconds: float
    shuffle_bytes: float
    reduce_seconds: float
    output_bytes: float
    max_map_tasks: int | None = None  # The input cannot be split among more.
    reducers: int | None = None  # None if the step gets as many as help
    task_mb: int = 0  # the smallest container in which a task runs well

    @classmethod
    def from_workload(cls, workload: Workload, input_bytes: int, reducers: int | None) -> StepWork:
        """Divide a planner's workload between the two phases, by the bytes that each reads."""
        shuffle = workload.shuffle_bytes
        reduce_seconds = workload.processor_seconds * min(
            shuffle / (shuffle + input_bytes + 1), 0.5
        )
        return cls(
            input_bytes,
            workload.processor_seconds - reduce_seconds,
            shuffle,
            reduce_seconds,
            workload.output_bytes,
            workload.max_map_tasks,
            reducers,
            workload.container_mb,
        )


class Workers(NamedTuple):
    """Identical nodes. The cores and the speeds are those of one node."""

    nodes: int
    cores: float
    network_bytes_per_second: float
    disk_bytes_per_second: float


class Estimate(NamedTuple):
    """The time of each step, and the most scratch data of any."""

    step_seconds: Sequence[float]
    scratch_bytes: float  # on the fullest worker

    @property
    def seconds(self) -> float:
        """The time of all steps."""
        return sum(self.step_seconds)


def _estimate_phase_seconds(
    workers: Workers, tasks: int | None, processor: float, network: float, disk: float
) -> float:
    """Return the time that the phase's slowest resource needs. Few tasks leave nodes idle."""
    cores = workers.nodes * workers.cores
    nodes = _count_busy_nodes(workers, tasks)
    return max(
        processor / min(cores, tasks or cores),
        network / (nodes * workers.network_bytes_per_second),
        disk / (nodes * workers.disk_bytes_per_second),
    )


def _count_busy_nodes(workers: Workers, tasks: int | None) -> int:
    return min(workers.nodes, tasks or workers.nodes)


def _estimate_step_seconds(work: StepWork, workers: Workers) -> float:
    shuffle, output = work.shuffle_bytes, work.output_bytes
    map_network = work.input_bytes + (output if work.reducers == 0 else 0)
    seconds = _estimate_phase_seconds(
        workers, work.max_map_tasks, work.map_seconds, map_network, shuffle
    )
    if work.reducers != 0:
        # The map output is read from disk, written by the reducers, and read again to be merged.
        seconds += _estimate_phase_seconds(
            workers, work.reducers, work.reduce_seconds, shuffle + output, 3 * shuffle
        )
    return STEP_START_SECONDS + seconds


def _estimate_scratch_bytes(work: StepWork, workers: Workers) -> float:
    """Map output stays on disk until the step ends, and the reducers keep a copy of it."""
    phases = (work.max_map_tasks, work.reducers)
    return sum(work.shuffle_bytes / _count_busy_nodes(workers, tasks) for tasks in phases)


def estimate_steps(workloads: Sequence[StepWork], workers: Workers) -> Estimate:
    """Return the estimate for `workloads`, one for each step, without the cluster's start."""
    return Estimate(
        [_estimate_step_seconds(work, workers) for work in workloads],
        max(_estimate_scratch_bytes(work, workers) for work in workloads),
    )
