"""Applies the estimate to a cluster's nodes: their disks, their time and their cost."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from streamstep.model.units import format_bytes
from streamstep.runners.emr.options import MAX_DISK_GB
from streamstep.runners.emr.sizing.containers import size_containers
from streamstep.runners.emr.sizing.estimate import (
    SPREAD,
    Estimate,
    StepWork,
    Workers,
    estimate_steps,
)
from streamstep.runners.emr.sizing.nodes import NodeGroup, count_volumes, select_workers
from streamstep.runners.emr.sizing.pricing import Prices

CLUSTER_START_SECONDS = 8 * 60  # including the bootstrap actions
SECOND_THREAD_SPEEDUP = 0.25  # what a core's second hardware thread adds to its speed
VOLUME_BYTES_PER_SECOND = 125 << 20  # gp3's baseline
USABLE_DISK_FRACTION = 0.9  # YARN takes a node out of service when its disks are fuller.
MAX_DEFAULT_DISK_GB_PER_VCPU = 256  # Larger disks must be asked for with --disk-gb.
_TYPICAL_USD_PER_VCPU_HOUR = 0.06


class Forecast(NamedTuple):
    """The estimated time, scratch data and price of a job on `groups`."""

    groups: Sequence[NodeGroup]
    added_disk_gb: int | None  # the EBS to request for each worker, or None for EMR's default
    estimate: Estimate | None  # None if the work is unknown
    usd_per_hour: float | None

    @property
    def disk_gb(self) -> int:
        """The disk of the smallest worker."""
        return min(group.disk_gb for group in select_workers(self.groups))

    @property
    def scratch_bytes(self) -> float:
        """The scratch data on the fullest worker, or 0 if the work is unknown."""
        return self.estimate.scratch_bytes if self.estimate else 0

    @property
    def max_step_hours(self) -> float:
        """The duration of the longest step, or 0 if the work is unknown."""
        return max(self.estimate.step_seconds) / 3600 if self.estimate else 0

    def fits_disks(self, factor: float = 1) -> bool:
        """Return whether `factor` times the scratch data fits on each worker."""
        return compute_disk_gb(self.scratch_bytes * factor) <= self.disk_gb

    def fits_time_limit(self, max_hours: float, factor: float = 1) -> bool:
        """Return whether each step ends within `max_hours` if it takes `factor` times as long."""
        return self.max_step_hours * factor <= max_hours

    def describe_scratch(self) -> str:
        """Return a phrase that compares the scratch data with a worker's disk."""
        size = format_bytes(self.scratch_bytes)
        return f"needs about {size} of scratch space on a worker with {self.disk_gb:,} GB of disk"

    def estimate_hours(self, factor: float = 1) -> float:
        """Return the time from the request to the end, if steps take `factor` times as long."""
        seconds = self.estimate.seconds if self.estimate else 0
        return (CLUSTER_START_SECONDS + seconds * factor) / 3600

    @property
    def comparable_cost(self) -> float:
        """The cost in USD, only for comparisons: it uses a typical price for unknown ones."""
        vcpus = sum(group.size * group.type.vcpus for group in self.groups)
        return self.estimate_hours() * (self.usd_per_hour or vcpus * _TYPICAL_USD_PER_VCPU_HOUR)


def compute_disk_gb(scratch_bytes: float) -> int:
    """Return the size of a disk that holds `scratch_bytes`."""
    return math.ceil(scratch_bytes / USABLE_DISK_FRACTION / 2**30)


def _compute_average_worker(groups: Sequence[NodeGroup], task_mb: int) -> Workers:
    workers = select_workers(groups)
    nodes = sum(group.size for group in workers)
    cores = network = disk = 0.0
    for _, instance_type, size, *_ in workers:
        cores += size * (
            instance_type.cores
            + (instance_type.vcpus - instance_type.cores) * SECOND_THREAD_SPEEDUP
        )
        network += size * instance_type.network_bytes_per_second
        disk += size * min(
            instance_type.ebs_bytes_per_second,
            count_volumes(instance_type) * VOLUME_BYTES_PER_SECOND,
        )
    cores = min(cores, size_containers(groups, task_mb).slots)
    return Workers(nodes, cores / nodes, network / nodes, disk / nodes)


def _choose_disk_gb(workers: Sequence[NodeGroup], scratch_bytes: float) -> int | None:
    required_gb = compute_disk_gb(scratch_bytes * SPREAD)
    if all(group.ebs_gb is not None or required_gb <= group.disk_gb for group in workers):
        return None
    vcpus = min(group.type.vcpus for group in workers)
    return min(required_gb, vcpus * MAX_DEFAULT_DISK_GB_PER_VCPU, MAX_DISK_GB)


def build_forecast(
    groups: Sequence[NodeGroup],
    workloads: Sequence[StepWork] | None,
    disk_gb: int | None,
    prices: Prices,
) -> Forecast:
    """Return the forecast. Workers without disks get `disk_gb`, or else what the work needs."""
    workers, expected = select_workers(groups), None
    if workloads:
        task_mb = max(work.task_mb for work in workloads)
        expected = estimate_steps(workloads, _compute_average_worker(groups, task_mb))
        disk_gb = disk_gb or _choose_disk_gb(workers, expected.scratch_bytes)
    groups = [
        group._replace(ebs_gb=disk_gb) if group in workers and group.ebs_gb is None else group
        for group in groups
    ]
    return Forecast(groups, disk_gb, expected, prices.compute_hourly_price(groups))
