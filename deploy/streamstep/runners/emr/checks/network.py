"""Chooses the subnets that offer the instance types, and checks what EMR needs of them."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from streamstep.model.errors import Refused
from streamstep.runners.emr.checks.diagnostics import Diagnostics
from streamstep.runners.emr.names import Json
from streamstep.runners.emr.policies import V2_TAG
from streamstep.storage.aws import call_or_none

_DNS_ATTRIBUTES = {"Support": "DNS support", "Hostnames": "DNS hostnames"}


def _build_filters(**values: Collection[str]) -> list[Json]:
    return [{"Name": name.replace("_", "-"), "Values": sorted(v)} for name, v in values.items()]


def _is_tagged(resource: Json) -> bool:
    return V2_TAG in resource.get("Tags", ())


def parse_subnet_ids(subnet_option: str | None) -> list[str]:
    """Return the ids in the value of --subnet."""
    return (subnet_option or "").replace(",", " ").split()


def build_no_default_vpc_error() -> Refused:
    """Return the error for a region in which no subnet can be chosen."""
    return Refused(
        "This region has no default VPC, and EMR needs a subnet.",
        "Name one with --subnet, or run `aws ec2 create-default-vpc`.",
        code="no_default_vpc",
    )


def find_candidate_subnets(ec2: Any, subnet_option: str | None) -> list[Json]:
    """Return the subnets of --subnet, or else those tagged for EMR or in the default VPC."""
    unknown = {
        "InvalidSubnetID.NotFound",
        "InvalidSubnetID.Malformed",
        "InvalidSubnetId.Malformed",
    }
    response = call_or_none(
        unknown, ec2.describe_subnets, SubnetIds=parse_subnet_ids(subnet_option)
    )
    if not response:
        cause = f"There is no subnet {subnet_option} in this region."
        raise Refused(cause, "Check --subnet.", code="unknown_subnet")
    subnets = response["Subnets"]
    if not subnet_option:
        subnets = [subnet for subnet in subnets if _is_tagged(subnet) or subnet["DefaultForAz"]]
    elif len({subnet["VpcId"] for subnet in subnets}) > 1:
        raise Refused(
            f"The subnets {subnet_option} are in several VPCs.",
            "Name subnets of one VPC.",
            code="mixed_subnets",
        )
    return sorted(subnets, key=lambda subnet: (not _is_tagged(subnet), subnet["AvailabilityZone"]))


def find_untagged_resources(ec2: Any, subnets: Sequence[Json]) -> list[str]:
    """Return the ids of `subnets`, their VPCs and EMR's security groups that lack the v2 tag."""
    vpc_ids = sorted({subnet["VpcId"] for subnet in subnets})
    emr_groups = _build_filters(vpc_id=vpc_ids, group_name=["ElasticMapReduce-*"])
    groups = ec2.describe_security_groups(Filters=emr_groups)["SecurityGroups"]
    resources = [
        *((subnet["SubnetId"], subnet) for subnet in subnets),
        *((vpc["VpcId"], vpc) for vpc in ec2.describe_vpcs(VpcIds=vpc_ids)["Vpcs"]),
        *((group["GroupId"], group) for group in groups),
    ]
    return [name for name, resource in resources if not _is_tagged(resource)]


def check_dns(ec2: Any, vpc_id: str, diagnostics: Diagnostics) -> None:
    """Check that the VPC has DNS support and DNS hostnames."""
    with diagnostics.collect_errors("the VPC's DNS"):
        for suffix, name in _DNS_ATTRIBUTES.items():
            response = ec2.describe_vpc_attribute(VpcId=vpc_id, Attribute=f"enableDns{suffix}")
            if not response[f"EnableDns{suffix}"]["Value"]:
                diagnostics.add_error(
                    f"{vpc_id} has {name} turned off, and EMR's nodes need it.",
                    f"Run `aws ec2 modify-vpc-attribute --vpc-id {vpc_id} "
                    f"--enable-dns-{suffix.lower()}`.",
                    "vpc_dns_disabled",
                )


class Network:
    """The subnets that a new cluster could use, and the instance types that each one offers."""

    def __init__(
        self, ec2: Any, subnet_option: str | None, instance_types: Collection[str]
    ) -> None:
        self._ec2, self._is_explicit = ec2, bool(subnet_option)
        self._subnets = find_candidate_subnets(ec2, subnet_option)
        if not self._subnets:
            raise build_no_default_vpc_error()
        pages = ec2.get_paginator("describe_instance_type_offerings").paginate(
            LocationType="availability-zone", Filters=_build_filters(instance_type=instance_types)
        )
        offerings = pages.search("InstanceTypeOfferings[].[Location, InstanceType]")
        self._offered = set(map(tuple, offerings))

    def find_subnets(self, *instance_types: str) -> list[Json]:
        """Return the subnets whose zones offer all of `instance_types`."""
        return [
            subnet
            for subnet in self._subnets
            if all((subnet["AvailabilityZone"], name) in self._offered for name in instance_types)
        ]

    def choose_subnets(
        self, instance_types: Collection[str], nodes: int, diagnostics: Diagnostics
    ) -> list[Json]:
        """Return subnets for one request: of one VPC, all public or all private, one per zone."""
        subnets = self.find_subnets(*instance_types)
        if not subnets:
            zones = ", ".join(sorted({subnet["AvailabilityZone"] for subnet in self._subnets}))
            raise Refused(
                f"EC2 does not offer {' and '.join(sorted(instance_types))} in {zones}.",
                "Choose another --instance-type, or a --subnet in another zone.",
                code="instance_type_not_offered",
            )
        tables = []
        with diagnostics.collect_errors("the subnet's routes"):
            vpc = _build_filters(vpc_id=[subnets[0]["VpcId"]])
            tables = self._ec2.describe_route_tables(Filters=vpc)["RouteTables"]
        subnets = [
            {**subnet, "Routes": _find_external_routes(subnet, tables)} for subnet in subnets
        ]

        def classify(subnet: Json) -> tuple[object, ...]:
            is_public = any(
                r.get("GatewayId", "").startswith("igw-") for r in subnet["Routes"] or ()
            )
            return subnet["VpcId"], is_public, self._is_explicit or _is_tagged(subnet)

        similar = [subnet for subnet in subnets if classify(subnet) == classify(subnets[0])]
        if self._is_explicit and similar != subnets:
            raise Refused(
                "--subnet names both public and private subnets.",
                "Name subnets of one kind.",
                code="mixed_subnets",
            )
        similar.sort(key=lambda subnet: subnet["AvailableIpAddressCount"])
        if (capacity := similar[-1]["AvailableIpAddressCount"]) < nodes:
            raise Refused(
                f"{similar[-1]['SubnetId']} has {capacity} free IP addresses, for {nodes} nodes.",
                "Name a larger --subnet, or use fewer and larger nodes.",
                code="subnet_too_small",
            )
        largest = {
            s["AvailabilityZone"]: s for s in similar if s["AvailableIpAddressCount"] >= nodes
        }
        return [largest[zone] for zone in sorted(largest)]

    def check_subnets(
        self,
        subnets: Sequence[Json],
        needs_tags: bool,
        remote_buckets: Sequence[str],
        diagnostics: Diagnostics,
    ) -> None:
        """Check the tags, DNS and routes of `subnets`. `remote_buckets` are in other regions."""
        with diagnostics.collect_errors("the subnet's tags"):
            if needs_tags and (untagged := find_untagged_resources(self._ec2, subnets)):
                diagnostics.add_error(
                    f"The service role may use only resources tagged {V2_TAG['Key']}=true. "
                    f"That tag is missing on {', '.join(untagged)}.",
                    f"Run `streamstep setup --subnet {','.join(s['SubnetId'] for s in subnets)}`.",
                    "untagged_resources",
                )
        check_dns(self._ec2, subnets[0]["VpcId"], diagnostics)
        _check_routes(subnets, remote_buckets, diagnostics)


class NatUse(NamedTuple):
    """Which buckets the nodes may reach through a NAT gateway."""

    this_region: bool = False
    other_regions: bool = False


def find_nat_use(subnets: Sequence[Json]) -> NatUse:
    """Examine the result of `choose_subnets`. A route to a prefix list is a gateway endpoint."""
    fields = [{name for route in subnet["Routes"] or () for name in route} for subnet in subnets]
    with_nat = [names for names in fields if "NatGatewayId" in names]
    return NatUse(any("DestinationPrefixListId" not in n for n in with_nat), bool(with_nat))


def _find_external_routes(subnet: Json, tables: Sequence[Json]) -> list[Json] | None:
    """Return the subnet's active routes that leave its VPC, or None if its table is unknown."""
    associations = [
        (association, table) for table in tables for association in table["Associations"]
    ]
    explicit = [
        table
        for association, table in associations
        if association.get("SubnetId") == subnet["SubnetId"]
    ]
    for table in explicit or [
        table for association, table in associations if association.get("Main")
    ]:
        active = [route for route in table["Routes"] if route.get("State") != "blackhole"]
        return [route for route in active if route.get("GatewayId") != "local"]
    return None


def _check_routes(
    subnets: Sequence[Json], remote_buckets: Sequence[str], diagnostics: Diagnostics
) -> None:
    if isolated := [subnet["SubnetId"] for subnet in subnets if subnet["Routes"] == []]:
        diagnostics.warn(
            f"There is no route out of the VPC from {', '.join(isolated)}. Unless the VPC has an "
            "interface endpoint for S3, add a gateway endpoint for S3 or a NAT gateway."
        )
    regional = [
        subnet["SubnetId"]
        for subnet in subnets
        if subnet["Routes"] and all("DestinationPrefixListId" in r for r in subnet["Routes"])
    ]
    if regional and remote_buckets:
        diagnostics.add_error(
            f"From {', '.join(regional)}, nodes reach S3 only through a gateway endpoint, which "
            f"serves only this region. The bucket {remote_buckets[0]} is in another one.",
            "Run in the bucket's region with --region, or use a subnet with a NAT gateway.",
            "bucket_unreachable",
        )
