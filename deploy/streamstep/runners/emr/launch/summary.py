"""The plan as it is shown before a launch."""

from collections import Counter
from collections.abc import Iterable, Sequence

from streamstep.model.units import format_bytes, format_count
from streamstep.runners.emr.checks.measurement import estimate_map_task_count
from streamstep.runners.emr.launch.staging import Staging
from streamstep.runners.emr.options import EmrOptions
from streamstep.runners.emr.sizing.choice import format_hours
from streamstep.runners.emr.sizing.estimate import SPREAD
from streamstep.runners.emr.sizing.forecast import CLUSTER_START_SECONDS, Forecast
from streamstep.runners.emr.sizing.nodes import NodeGroup
from streamstep.storage.inputs import Inputs

_RANGE = (1 / SPREAD, SPREAD)


def format_plan(
    emr: EmrOptions,
    release: str,
    inputs: Inputs | None,
    staging: Staging,
    extra_steps: int,
    forecast: Forecast,
    transfer_usd: float,
) -> str:
    """Return the table of the input, nodes, time and cost. `extra_steps` are not Hadoop's."""
    first, rows = staging.submission.steps[0], {"Input": "not listed"}
    if inputs:
        rows["Input"] = f"{format_bytes(inputs.size)} in {format_count(len(inputs.files), 'file')}"
    if inputs and staging.submission.numbers[0] == 1:
        maps = format_count(
            len(first.plan.manifest) or estimate_map_task_count(first, inputs.files), "map"
        )
        rows["Tasks"] = f"about {maps}, {format_count(first.reduce_tasks, 'reducer')}"
    rows["Ships"] = _format_shipped_files(staging, emr) or "nothing"
    if emr.cluster_id:
        rows["Cluster"] = f"{emr.cluster_id}, with its own price and time limit"
    if forecast.estimate or not emr.cluster_id:
        rows["Nodes"] = f"{_format_nodes(forecast.groups)}, {release}"
    rows["Time"] = "unknown, because the job's work could not be measured here"
    if forecast.estimate:
        start = CLUSTER_START_SECONDS / 3600 if emr.cluster_id else 0
        rows["Time"] = (
            _format_range(format_hours(forecast.estimate_hours(f) - start) for f in _RANGE)
            + ", estimated"
        )
        scratch = _format_range(format_bytes(forecast.estimate.scratch_bytes * f) for f in _RANGE)
        rows["Scratch"] = f"{scratch} on a worker, which has {forecast.disk_gb:,} GB of disk"
    if transfer_usd >= 0.01:
        rows["Transfer"] = f"about ${transfer_usd:,.2f} for traffic between regions or through NAT"
    if not emr.cluster_id:
        rows |= _format_price_rows(
            emr, len(staging.submission.steps) + extra_steps, forecast, transfer_usd
        )
    return "\n".join(["Plan", *(f"  {name:8} {text}" for name, text in rows.items())])


def _format_range(ends: Iterable[str]) -> str:
    return " to ".join(dict.fromkeys(ends))


def _format_shipped_files(staging: Staging, emr: EmrOptions) -> str:
    names = [file.name for step in staging.submission.shipped_steps for file in step.files]
    names += [jar.rpartition("/")[2] for step in staging.submission.steps for jar in step.libjars]
    copies = [
        uri
        for uri in staging.submission.uploads
        if uri.startswith(f"{staging.locations.uploads}/input/")
    ]
    names += [format_count(len(copies), "local input file")] if copies else []
    names += [format_count(len(emr.bootstrap), "bootstrap script")] if emr.bootstrap else []
    names += ["the Python runtime and packages"] if staging.packages else []
    return ", ".join(dict.fromkeys(names))


def _format_nodes(groups: Sequence[NodeGroup]) -> str:
    counts: Counter[tuple[str, str]] = Counter()
    for group in groups:
        note = " when scaled out" if group.is_scaling else " on spot" if group.is_spot else ""
        counts[group.type.name, note] += group.size
    return " and ".join(f"{count} x {name}{note}" for (name, note), count in counts.items())


def _format_price_rows(
    emr: EmrOptions, steps: int, forecast: Forecast, transfer_usd: float
) -> dict[str, str]:
    limit = f"{emr.max_hours:g} hours" + (f" for each of {steps} steps" if steps > 1 else "")
    limit += f", then {emr.idle_minutes} minutes idle" if emr.keep_cluster else ""
    if not (rate := forecast.usd_per_hour):
        return {"Price": "unknown", "Limit": limit}
    rows = {"Price": f"${rate:,.2f} an hour on demand, with disks"}
    idle_hours = emr.keep_cluster * emr.idle_minutes / 60

    def format_cost(hours: float) -> str:
        return f"${rate * (hours + idle_hours) + transfer_usd:,.2f}"

    if forecast.estimate:
        rows["Cost"] = (
            _format_range(format_cost(forecast.estimate_hours(factor)) for factor in _RANGE)
            + ", estimated"
        )
    return rows | {"Limit": f"{limit}: up to about {format_cost(steps * emr.max_hours)}"}
