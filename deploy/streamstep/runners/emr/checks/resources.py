"""Checks a job against the nodes' memory and processors, and prices its traffic to S3."""

from collections.abc import Sequence

from streamstep.model import settings
from streamstep.model.errors import Refused
from streamstep.model.job import Job
from streamstep.model.units import format_bytes
from streamstep.runners.emr.checks.buckets import Bucket
from streamstep.runners.emr.checks.diagnostics import Diagnostics
from streamstep.runners.emr.checks.network import NatUse
from streamstep.runners.emr.sizing.containers import (
    MAP_MEMORY,
    MASTER_MEMORY,
    REDUCE_MEMORY,
    Containers,
)
from streamstep.runners.emr.sizing.estimate import StepWork
from streamstep.runners.emr.sizing.forecast import Forecast
from streamstep.runners.emr.sizing.nodes import NodeGroup
from streamstep.runners.emr.sizing.pricing import NAT_USD_PER_BYTE, TRANSFER_USD_PER_BYTE

NEGLIGIBLE_USD = 1
Traffic = Sequence[tuple[Bucket, float]]


def check_memory(job: Job, containers: Containers, diagnostics: Diagnostics) -> None:
    """Check that each container fits on a worker. Otherwise YARN would wait forever."""
    with diagnostics.collect_errors("the tasks' memory"):
        for step in job.steps:
            master_mb = settings.get_int(step.settings, MASTER_MEMORY, containers.master_mb)
            for name in (MAP_MEMORY, REDUCE_MEMORY, MASTER_MEMORY):
                sizes = containers._replace(master_mb=master_mb)
                limit = (containers if name == MASTER_MEMORY else sizes).largest_task_mb
                if (requested := settings.get_int(step.settings, name, 0)) > limit:
                    diagnostics.add_error(
                        f"{name} is {requested}, and a worker has about {limit:,} MB available.",
                        "Lower it, or use a larger --instance-type.",
                        "container_too_large",
                    )


def check_one_processor(groups: Sequence[NodeGroup]) -> None:
    """Raise Refused if `groups` mix processor architectures."""
    names = {group.type.processor: group.type.name for group in groups}
    if len(names) > 1:
        raise Refused(
            f"{' and '.join(names.values())} have different processors, and the job's Python "
            "packages are built for one.",
            "Use Graviton types for all nodes, or for none.",
            code="mixed_processors",
        )


def estimate_s3_traffic(buckets: Sequence[Bucket], work: Sequence[StepWork] | None) -> Traffic:
    """Return the bytes that the nodes read from and write to each bucket, largest first."""
    written = sum(step.output_bytes for step in work or ())
    traffic = [(b, b.input_bytes + (written if b.holds_output else 0)) for b in buckets]
    return sorted(traffic, key=lambda pair: -pair[1])


def _exceeds_cluster_cost(fee: float, forecast: Forecast) -> bool:
    return bool(forecast.estimate) and fee > max(forecast.comparable_cost, NEGLIGIBLE_USD)


def check_regions(
    traffic: Traffic, region: str, forecast: Forecast, diagnostics: Diagnostics
) -> float:
    """Return the fee for reading and writing buckets in other regions."""
    remote = [(bucket, size) for bucket, size in traffic if bucket.is_outside(region)]
    total = sum(size for _, size in remote)
    if _exceeds_cluster_cost(fee := total * TRANSFER_USD_PER_BYTE, forecast):
        bucket = remote[0][0]
        diagnostics.add_error(
            f"The bucket {bucket.name} is in {bucket.region} and the cluster in {region}. Moving "
            f"{format_bytes(total)} between regions costs about ${fee:,.2f}, "
            "more than the cluster.",
            f"Use --region {bucket.region}, with input and output in that region. "
            "To accept the fee, add --skip-checks.",
            "transfer_fee",
        )
    return fee


def check_nat(
    traffic: Traffic, region: str, nat: NatUse, forecast: Forecast, diagnostics: Diagnostics
) -> float:
    """Return what a NAT gateway charges for the traffic that passes through it."""
    total = sum(
        size
        for bucket, size in traffic
        if (nat.other_regions if bucket.is_outside(region) else nat.this_region)
    )
    if _exceeds_cluster_cost(fee := total * NAT_USD_PER_BYTE, forecast) and nat.this_region:
        diagnostics.add_error(
            f"The subnet reaches S3 through a NAT gateway, which charges about ${fee:,.2f} for "
            f"{format_bytes(total)}. That is more than the cluster.",
            "Add a gateway endpoint for S3, which is free, to the subnet's route table. "
            "To accept the fee, add --skip-checks.",
            "nat_fee",
        )
    return fee
