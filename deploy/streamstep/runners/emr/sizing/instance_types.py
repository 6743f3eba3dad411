"""The hardware of EC2's instance types."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from streamstep.runners.emr.names import Json
from streamstep.storage.aws import Aws

X86, ARM = "x86_64", "aarch64"
_NAME = re.compile(r"([a-z]+)\d+(g?)[a-z-]*\.(?:metal-)?(\d*)(xl)?")
_GIB_PER_VCPU = {"m": 4, "r": 8}
# An m5.xlarge's baselines for each vCPU, for types whose own are not known.
_NETWORK_PER_VCPU, _EBS_PER_VCPU = 39e6, 36e6


class InstanceType(NamedTuple):
    """The hardware of one instance."""

    name: str
    processor: str
    vcpus: int
    cores: int
    memory_mb: int
    network_bytes_per_second: float  # the baseline, which is what a long job gets
    ebs_bytes_per_second: float
    instance_store_gb: int = 0

    @property
    def has_standard_quota(self) -> bool:
        """Whether the standard vCPU quota applies. GPU and special families have their own."""
        return bool(re.match(r"([acdhimrtz]|im|is)\d", self.name))


def guess_from_name(name: str) -> InstanceType:
    """Return typical hardware for `name`, for when DescribeInstanceTypes cannot be called."""
    match = _NAME.match(name)
    family, graviton, multiple, xlarge = match.groups() if match else ("", "", "", "xl")
    vcpus = 4 * int(multiple or 1) if xlarge else 2
    return InstanceType(
        name,
        ARM if graviton else X86,
        vcpus,
        vcpus if graviton else vcpus // 2,
        vcpus * _GIB_PER_VCPU.get(family, 2) * 1024,
        vcpus * _NETWORK_PER_VCPU,
        vcpus * _EBS_PER_VCPU,
    )


def parse_instance_type(description: Json) -> InstanceType:
    """Parse one item of a DescribeInstanceTypes response."""
    vcpus = description["VCpuInfo"]["DefaultVCpus"]
    card = (description["NetworkInfo"].get("NetworkCards") or [{}])[0]
    ebs = description["EbsInfo"].get("EbsOptimizedInfo", {})
    return InstanceType(
        description["InstanceType"],
        ARM if "arm64" in description["ProcessorInfo"]["SupportedArchitectures"] else X86,
        vcpus,
        description["VCpuInfo"].get("DefaultCores", vcpus),
        description["MemoryInfo"]["SizeInMiB"],
        card.get("BaselineBandwidthInGbps", 0) * 1e9 / 8 or vcpus * _NETWORK_PER_VCPU,
        ebs.get("BaselineThroughputInMBps", 0) * 1e6 or vcpus * _EBS_PER_VCPU,
        description.get("InstanceStorageInfo", {}).get("TotalSizeInGB", 0),
    )


class Catalog(dict[str, InstanceType]):
    """Instance types by name. A type that EC2 has not description is guessed from its name."""

    def __missing__(self, name: str) -> InstanceType:
        return guess_from_name(name)

    def load(self, names: Iterable[str], aws: Aws) -> None:
        """Add EC2's descriptions of `names`."""
        # A filter skips the types that this region lacks, where a list of types would fail.
        filters = [{"Name": "instance-type", "Values": sorted(names)}]
        pages = aws.client("ec2").get_paginator("describe_instance_types").paginate(Filters=filters)
        self.update(
            (t["InstanceType"], parse_instance_type(t)) for t in pages.search("InstanceTypes")
        )


def find_similar_types(name: str) -> list[str]:
    """Return types of the same size, memory and processor architecture, starting with `name`."""
    match = re.fullmatch(r"([mcr])[5-9](g?)[a-z]*\.(\w+)", name)
    if not match:
        return [name]
    family, graviton, size = match.groups()
    variants = ("6g", "7g", "8g", "6gd", "7gd") if graviton else ("5", "5a", "6i", "6a", "7i")
    return list(dict.fromkeys([name, *(f"{family}{variant}.{size}" for variant in variants)]))[:5]
