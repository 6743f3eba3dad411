"""Sizes YARN's containers so that each vCPU of a worker runs one task."""

from collections.abc import Sequence
from typing import NamedTuple

from streamstep.runners.emr.sizing.instance_types import InstanceType
from streamstep.runners.emr.sizing.nodes import NodeGroup, select_workers

MAP_MEMORY, REDUCE_MEMORY = "mapreduce.map.memory.mb", "mapreduce.reduce.memory.mb"
MASTER_MEMORY = "yarn.app.mapreduce.am.resource.mb"
MIN_TASK_MB = 768
SMALL_MASTER_MB, LARGE_MASTER_MB = 1024, 8192
MASTER_MB_PER_SLOT = 16
SORT_BUFFER_MB = 200  # EMR's default
_ALLOCATION_MB = 32  # YARN rounds a container up to a multiple of this.


def get_yarn_memory_mb(instance_type: InstanceType) -> int:
    """Return a lower bound of YARN's memory, from "Task configuration" in EMR's release guide.

    EMR counts as little as 92% of a node's memory. It keeps a quarter of that for the system, but
    no less than 2 GB and no more than 8 GB.
    """
    counted = instance_type.memory_mb * 0.92
    return max(int(counted - min(max(counted / 4, 2048), 8192)), 1024)


def _round_down(megabytes: float) -> int:
    return int(megabytes // _ALLOCATION_MB) * _ALLOCATION_MB


class Containers(NamedTuple):
    """The number and the memory of a cluster's YARN containers."""

    slots: int  # tasks that run at once, beside the application master
    task_mb: int
    master_mb: int
    node_mb: int  # YARN's memory on the smallest worker
    workers: int

    @property
    def largest_task_mb(self) -> int:
        """The largest container. On a single worker, it must fit beside the application master."""
        return self.node_mb - (self.master_mb if self.workers == 1 else 0)

    def settings(self, reducers: int | None) -> dict[str, str]:
        """Return Hadoop's memory settings. If `reducers` are few, each gets two slots."""
        has_few_reducers = reducers is not None and 2 * reducers <= self.slots
        reduce_mb = min(self.task_mb * (2 if has_few_reducers else 1), self.largest_task_mb)
        # The limit covers the JVM and the task's program together, so the heap gets only half.
        sizes = {
            MAP_MEMORY: self.task_mb,
            "mapreduce.map.java.opts": f"-Xmx{self.task_mb // 2}m",
            "mapreduce.task.io.sort.mb": min(SORT_BUFFER_MB, self.task_mb // 5),
            REDUCE_MEMORY: reduce_mb,
            "mapreduce.reduce.java.opts": f"-Xmx{reduce_mb // 2}m",
            MASTER_MEMORY: self.master_mb,
            "yarn.app.mapreduce.am.command-opts": f"-Xmx{self.master_mb * 2 // 3}m",
        }
        return {name: str(value) for name, value in sizes.items()}


def size_containers(
    groups: Sequence[NodeGroup], min_task_mb: int = 0, configured_mb: int | None = None
) -> Containers:
    """Return the containers of `groups`. `configured_mb` overrides YARN's memory on each node."""
    workers = select_workers(groups)
    memory = {group: configured_mb or get_yarn_memory_mb(group.type) for group in workers}
    node_mb, vcpus = min(memory.values()), sum(g.size * g.type.vcpus for g in workers)
    count = sum(group.size for group in workers if not group.is_scaling)
    # The application master holds every task's state, so it grows with the cluster.
    preferred_mb = min(max(vcpus * MASTER_MB_PER_SLOT, SMALL_MASTER_MB), LARGE_MASTER_MB)
    master_mb = _round_down(min(preferred_mb, node_mb / 2))
    reserved = min(master_mb, SMALL_MASTER_MB)
    mb_per_vcpu = min((memory[group] - reserved) / group.type.vcpus for group in workers)
    task_mb = _round_down(min(max(mb_per_vcpu, MIN_TASK_MB, min_task_mb), node_mb - master_mb))

    def count_slots(group: NodeGroup, reserved_mb: int = 0) -> int:
        return min(group.type.vcpus, (memory[group] - reserved_mb) // task_mb)

    slots = sum(group.size * count_slots(group) for group in workers)
    slots -= count_slots(workers[0]) - count_slots(workers[0], master_mb)
    return Containers(slots, task_mb, master_mb, node_mb, count)
