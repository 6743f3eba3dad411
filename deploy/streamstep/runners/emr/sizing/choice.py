"""Chooses the nodes for --finish-in, and refuses a cluster on which the job cannot finish."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from streamstep.model.errors import Refused
from streamstep.runners.emr.options import MAX_DISK_GB, MIN_SPOT_INSTANCES, EmrOptions
from streamstep.runners.emr.sizing.containers import size_containers
from streamstep.runners.emr.sizing.estimate import SPREAD, StepWork
from streamstep.runners.emr.sizing.forecast import Forecast, build_forecast, compute_disk_gb
from streamstep.runners.emr.sizing.nodes import NodeGroup
from streamstep.runners.emr.sizing.pricing import Prices

MAX_INSTANCES = (
    500  # EC2 attaches at most 2,500 volumes in one launch, and a node has five by default.
)
# Graviton has the cheapest cores. The network limits plain text, hence the types that end in n.
_FAMILIES = (
    "m5",
    "m6i",
    "c6i",
    "c6in",
    "m6g",
    "m7g",
    "m8g",
    "c6g",
    "c7g",
    "c8g",
    "c6gn",
    "c7gn",
    "c8gn",
)
CANDIDATE_TYPES = [f"{family}.{size}" for family in _FAMILIES for size in ("xlarge", "4xlarge")]
RAISE_QUOTA = "raise the EC2 vCPU quota in the Service Quotas console"


class Size(NamedTuple):
    """The type and the number of a cluster's nodes, including the primary node."""

    instance_type: str
    instances: int


class Quota(NamedTuple):
    """The vCPUs that the account may still start."""

    on_demand: float = math.inf
    spot: float = math.inf

    def describe_shortage(self, groups: Sequence[NodeGroup]) -> str | None:
        """Return which quota `groups` exceed, or None if they fit."""
        counted = [g for g in groups if g.type.has_standard_quota and not g.is_scaling]
        for market, free in (("on-demand", self.on_demand), ("spot", self.spot)):
            is_spot = market == "spot"
            required = sum(g.size * g.type.vcpus for g in counted if g.is_spot == is_spot)
            if required > free:
                return (
                    f"The cluster needs {required:,} {market} vCPUs, and the account's quota "
                    f"has {free:,.0f} left."
                )
        return None


def format_hours(hours: float) -> str:
    """Return `hours` as rounded minutes or hours."""
    if hours < 1.5:
        return f"{max(hours * 60, 1):.0f} min"
    return f"{hours:.1f} h" if hours < 10 else f"{hours:,.0f} h"


def _generate_instance_counts(count: int, max_count: int) -> Iterator[int]:
    """Yield every small count from `count`, then steps of 5%, and `max_count`."""
    while count < max_count:
        yield count
        count += max(count // 20, 1)
    yield max_count


def _format_time_and_cost(forecast: Forecast) -> str:
    hours = forecast.estimate_hours()
    cost = f", ${forecast.usd_per_hour * hours:,.2f}" if forecast.usd_per_hour else ""
    return f"(about {format_hours(hours)}{cost})"


@dataclass(frozen=True)
class Sizer:
    """Compares cluster sizes for one job."""

    emr: EmrOptions
    workloads: Sequence[StepWork] | None
    build_groups: Callable[[Size], Sequence[NodeGroup]]  # the nodes of the request for a size
    prices: Prices
    quota: Quota

    def forecast(self, size: Size, disk_gb: int | None = None) -> Forecast:
        """Return the forecast for `size`. `disk_gb` overrides --disk-gb."""
        disk_gb = disk_gb or self.emr.disk_gb
        return build_forecast(self.build_groups(size), self.workloads, disk_gb, self.prices)

    def _forecast_sizes(self, instance_type: str, max_count: int) -> dict[Size, Forecast]:
        """Return the forecasts of the sizes that fit the quota, smallest first."""
        counts = _generate_instance_counts(MIN_SPOT_INSTANCES if self.emr.spot else 1, max_count)
        forecasts = {(size := Size(instance_type, count)): self.forecast(size) for count in counts}
        return {s: f for s, f in forecasts.items() if not self.quota.describe_shortage(f.groups)}

    def _has_margin(self, forecast: Forecast) -> bool:
        """Return whether the job would finish even at the upper end of the estimate."""
        return forecast.fits_disks(SPREAD) and forecast.fits_time_limit(self.emr.max_hours, SPREAD)

    @property
    def _has_few_reducers(self) -> bool:
        return any(work.reducers and work.reducers < 100 for work in self.workloads or ())

    def choose_cheapest(self, instance_types: Sequence[str], hours: float) -> Size:
        """Return the cheapest size that finishes in `hours` at the upper end of the estimate."""
        if not self.workloads:
            raise Refused(
                "--finish-in needs an estimate, and this job's work could not be measured here.",
                "Choose the cluster's size with --instances instead.",
                code="no_estimate",
            )
        max_count = self.emr.instances or MAX_INSTANCES
        sizes = [
            x for name in instance_types for x in self._forecast_sizes(name, max_count).items()
        ]
        forecasts = dict([pair for pair in sizes if pair[1].usd_per_hour] or sizes)
        durations = {
            s: f.estimate_hours(SPREAD) for s, f in forecasts.items() if self._has_margin(f)
        }
        if in_time := [size for size in durations if durations[size] <= hours]:
            return min(in_time, key=lambda size: forecasts[size].comparable_cost)
        fixes, reason = [], ""
        if durations:
            fixes.append(f"use --finish-in {math.ceil(min(durations.values()) * 10) / 10:g}")
        elif largest := next(reversed(forecasts.values()), None):
            if not largest.fits_time_limit(self.emr.max_hours, SPREAD):
                reason += f" A step could exceed the time limit of {self.emr.max_hours:g} hours."
                fixes.append("raise --max-hours")
            if not largest.fits_disks(SPREAD):
                reason += f" The job {largest.describe_scratch()}, and may need twice that."
                fixes.append("raise --disk-gb")
        is_limited_by = {
            "add more --reducers": self._has_few_reducers,
            "allow more --instances": self.emr.instances,
            "remove --disk-gb": self.emr.disk_gb,
            RAISE_QUOTA: not {Size(name, max_count) for name in instance_types}
            <= dict(sizes).keys(),
        }
        fixes += filter(is_limited_by.get, is_limited_by)
        raise Refused(
            f"No cluster of up to {max_count} nodes within the account's quota is expected to "
            f"finish in {hours:g} hours.{reason}",
            f"You can {', or '.join(fixes or ['split the input into several jobs'])}.",
            code="deadline_too_short",
        )

    def check_quota(self, size: Size) -> None:
        """Raise Refused, with the largest size that fits, if `size` exceeds the vCPU quota."""
        if shortage := self.quota.describe_shortage(self.build_groups(size)):
            fix = "Remove --spot" if self.emr.spot else "Use a smaller --instance-type"
            if smaller := self._forecast_sizes(*size):
                fix = f"Use --instances {max(smaller).instances}"
            raise Refused(shortage, f"{fix}, or {RAISE_QUOTA}.", code="vcpu_quota")

    def check_can_finish(self, size: Size) -> None:
        """Raise Refused, with options that would work, if the job exceeds the disks or the time."""
        forecast, max_hours = self.forecast(size), self.emr.max_hours
        if forecast.fits_disks() and forecast.fits_time_limit(max_hours):
            return
        problems, options, disk_gb = [], [], None
        if not forecast.fits_disks():
            disk_gb = min(compute_disk_gb(forecast.scratch_bytes * SPREAD), MAX_DISK_GB)
            problems.append(forecast.describe_scratch())
            options.append(f"--disk-gb {disk_gb}")
        if not forecast.fits_time_limit(max_hours):
            problems.append(
                f"has a step of about {format_hours(forecast.max_step_hours)}, and the time limit "
                f"is {max_hours:g} hours"
            )
        if not forecast.fits_time_limit(max_hours, SPREAD):
            options.append(f"--max-hours {math.ceil(forecast.max_step_hours * SPREAD)}")
        choices = self._suggest_larger_cluster(size.instance_type)
        if (same_nodes := self.forecast(size, disk_gb)).fits_disks():
            choices.append(f"{' '.join(options)} {_format_time_and_cost(same_nodes)}")
        fix = "\n  ".join(["These options would work:", *choices])
        raise Refused(
            f"The job cannot finish on this cluster: it {', and it '.join(problems)}.",
            f"{fix}\n--finish-in HOURS chooses the nodes for you."
            if choices
            else f"Split the input into several jobs, or {RAISE_QUOTA}.",
            code="cluster_too_small",
        )

    def _suggest_larger_cluster(self, instance_type: str) -> list[str]:
        """Return the options for the fewest nodes that suffice, with more reducers if necessary."""
        sizers = [self]
        if self.workloads and self._has_few_reducers:
            unlimited = [w._replace(reducers=None) if w.reducers else w for w in self.workloads]
            sizers.append(replace(self, workloads=unlimited))
        for sizer in sizers:
            for size, forecast in sizer._forecast_sizes(instance_type, MAX_INSTANCES).items():
                if self._has_margin(forecast):
                    slots = size_containers(forecast.groups).slots
                    reducers = "" if sizer is self else f" --reducers {slots}"
                    return [
                        f"--instances {size.instances}{reducers} {_format_time_and_cost(forecast)}"
                    ]
        return []
