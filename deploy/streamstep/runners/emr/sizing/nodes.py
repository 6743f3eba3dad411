"""Reads the nodes out of a RunJobFlow request, including those that --extra adds."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streamstep.runners.emr.names import Json
from streamstep.runners.emr.sizing.instance_types import Catalog, InstanceType

DEFAULT_DISK_GB_PER_VCPU = 16  # what EMR attaches to a type that has no instance store
ROOT_VOLUME_GB = 15
MAX_VOLUME_GB = 1024  # the largest SizeInGB of EMR's VolumeSpecification


class NodeGroup(NamedTuple):
    """Identical nodes of a cluster."""

    role: str  # MASTER, CORE or TASK
    type: InstanceType
    size: int
    is_spot: bool = False
    ebs_gb: int | None = None  # None stands for EMR's default
    is_scaling: bool = False  # EMR adds these nodes only when it scales the cluster out.

    @property
    def billed_disk_gb(self) -> int:
        """The EBS of each node, without its root volume."""
        if self.ebs_gb is not None:
            return self.ebs_gb
        return 0 if self.type.instance_store_gb else DEFAULT_DISK_GB_PER_VCPU * self.type.vcpus

    @property
    def disk_gb(self) -> int:
        """The EBS and instance store of each node."""
        return self.billed_disk_gb + self.type.instance_store_gb


def select_workers(groups: Sequence[NodeGroup]) -> list[NodeGroup]:
    """Return the groups that run tasks. The primary node does only if it is alone."""
    return [group for group in groups if group.role != "MASTER"] or list(groups)


def count_volumes(instance_type: InstanceType, disk_gb: int = 0) -> int:
    """Return how many volumes hold `disk_gb`: at least EMR's default, as each adds throughput."""
    return max(2 if instance_type.vcpus <= 4 else 4, math.ceil(disk_gb / MAX_VOLUME_GB))


def list_type_configs(instances: Json) -> list[tuple[str, Json]]:
    """Return the role and the entry of each instance type in a request's `instances`."""
    return [(group["InstanceRole"], group) for group in instances.get("InstanceGroups", ())] + [
        (fleet["InstanceFleetType"], config)
        for fleet in instances.get("InstanceFleets", ())
        for config in fleet.get("InstanceTypeConfigs", ())
    ]


def _parse_ebs_gb(config: Json) -> int | None:
    devices = config.get("EbsConfiguration", {}).get("EbsBlockDeviceConfigs", ())
    sizes = [d["VolumeSpecification"]["SizeInGB"] * d.get("VolumesPerInstance", 1) for d in devices]
    return sum(sizes) if sizes else None


def _parse_group(group: Json, catalog: Catalog) -> Iterator[NodeGroup]:
    nodes = NodeGroup(
        group["InstanceRole"],
        catalog[group["InstanceType"]],
        group["InstanceCount"],
        group.get("Market") == "SPOT",
        _parse_ebs_gb(group),
    )
    yield nodes
    max_size = group.get("AutoScalingPolicy", {}).get("Constraints", {}).get("MaxCapacity", 0)
    yield nodes._replace(size=max_size - nodes.size, is_scaling=True)


def _get_weight(config: Json) -> int:
    return config.get("WeightedCapacity") or 1


def _select_largest_type(fleet: Json, catalog: Catalog) -> Json:
    """EMR may fill a fleet with any of its types, so the estimate assumes the most vCPUs."""
    configs: list[Json] = fleet["InstanceTypeConfigs"]
    return max(configs, key=lambda c: catalog[c["InstanceType"]].vcpus / _get_weight(c))


def _parse_fleet(fleet: Json, catalog: Catalog) -> Iterator[NodeGroup]:
    config = _select_largest_type(fleet, catalog)
    for target, is_spot in (("TargetOnDemandCapacity", False), ("TargetSpotCapacity", True)):
        size = math.ceil(fleet.get(target, 0) / _get_weight(config))
        instance_type = catalog[config["InstanceType"]]
        yield NodeGroup(
            fleet["InstanceFleetType"], instance_type, size, is_spot, _parse_ebs_gb(config)
        )


def _parse_managed_scaling(
    limits: Json, groups: Sequence[NodeGroup], fleets: Sequence[Json], catalog: Catalog
) -> NodeGroup:
    weights = {
        f["InstanceFleetType"]: _get_weight(_select_largest_type(f, catalog)) for f in fleets
    }

    def get_units(group: NodeGroup) -> int:
        return group.type.vcpus if limits["UnitType"] == "VCPU" else weights.get(group.role, 1)

    workers = select_workers(groups)
    spare = limits["MaximumCapacityUnits"] - sum(group.size * get_units(group) for group in workers)
    largest = max(workers, key=lambda group: group.type.vcpus / get_units(group))
    return largest._replace(
        role="TASK", size=math.ceil(spare / get_units(largest)), is_scaling=True
    )


def parse_node_groups(request: Json, catalog: Catalog) -> list[NodeGroup]:
    """Return the nodes of `request`, with its scaling policies at their maximum."""
    instances = request["Instances"]
    fleets = [f for f in instances.get("InstanceFleets", ()) if f.get("InstanceTypeConfigs")]
    groups = [
        n for group in instances.get("InstanceGroups", ()) for n in _parse_group(group, catalog)
    ]
    groups += [n for fleet in fleets for n in _parse_fleet(fleet, catalog)]
    groups = [group for group in groups if group.size > 0]
    if groups and (limits := request.get("ManagedScalingPolicy", {}).get("ComputeLimits")):
        groups.append(_parse_managed_scaling(limits, groups, fleets, catalog))
    return [group for group in groups if group.size > 0]
