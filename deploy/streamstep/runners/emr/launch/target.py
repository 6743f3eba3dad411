"""The cluster that a job will run on: a new one to be sized, or the one of --cluster-id."""

from collections.abc import Sequence
from dataclasses import replace

from streamstep.model.errors import Refused
from streamstep.model.job import Job
from streamstep.runners.emr.checks import account, network, roles, running_cluster
from streamstep.runners.emr.checks.buckets import Bucket
from streamstep.runners.emr.checks.diagnostics import Diagnostics
from streamstep.runners.emr.launch import request
from streamstep.runners.emr.launch.extra import (
    check_fields,
    check_reserved_fields,
    merge_requests,
    read_extra,
)
from streamstep.runners.emr.launch.request import Placement
from streamstep.runners.emr.monitoring.runs import describe_cluster
from streamstep.runners.emr.names import Json
from streamstep.runners.emr.options import DEFAULT_INSTANCES, DEFAULT_TYPES, EmrOptions
from streamstep.runners.emr.sizing.choice import CANDIDATE_TYPES, Quota, Size, Sizer
from streamstep.runners.emr.sizing.estimate import StepWork
from streamstep.runners.emr.sizing.forecast import Forecast, build_forecast
from streamstep.runners.emr.sizing.instance_types import Catalog, find_similar_types
from streamstep.runners.emr.sizing.nodes import NodeGroup, list_type_configs, parse_node_groups
from streamstep.runners.emr.sizing.pricing import Prices
from streamstep.storage.aws import Aws, translate_aws_errors

MIN_MINOR_RELEASE = 13  # 7.9 to 7.12 may never upload the logs of a long job.


def _get_type_names(nodes: Json) -> set[str]:
    return {config["InstanceType"] for _, config in list_type_configs(nodes["Instances"])}


class NewCluster:
    """Creating one reads the account, unless `is_online` is false. Errors go to `diagnostics`."""

    def __init__(
        self, emr: EmrOptions, aws: Aws, is_online: bool, diagnostics: Diagnostics
    ) -> None:
        self._emr, self._aws, self._is_online, self._diagnostics = emr, aws, is_online, diagnostics
        self.release, self.extra = emr.release, read_extra(emr.extra)
        self.catalog, self._prices = Catalog(), Prices(aws if is_online else None)
        self._quota, self.nat = Quota(), network.NatUse()
        self._supported: set[str] | None = None
        self._network: network.Network | None = None
        self._size = Size(emr.instance_type or DEFAULT_TYPES[0], emr.instances or DEFAULT_INSTANCES)
        self._placement = Placement(network.parse_subnet_ids(emr.subnet))
        self.roles = roles.get_unchecked_roles(emr)
        if int(emr.release.split(".")[1]) < MIN_MINOR_RELEASE:
            raise Refused(
                f"A new cluster needs emr-7.{MIN_MINOR_RELEASE}.0 or later, not {emr.release}.",
                "Remove --release, or name a later one.",
                code="unsupported_release",
            )
        self._check_extra()
        self.yarn_mb = running_cluster.get_configured_yarn_mb(self.extra)
        if is_online:
            self._read_account()

    def _check_extra(self) -> None:
        if not self.extra:
            return
        try:
            nodes = self.nodes()
        except AttributeError, KeyError, TypeError:
            nodes = merge_requests({"Instances": {}}, self.extra)  # check_fields names the error.
        check_fields({"Name": "", **self.extra, **nodes}, self._aws)
        check_reserved_fields(self.extra)
        if "InstanceGroups" in nodes["Instances"] and "InstanceFleets" in nodes["Instances"]:
            raise Refused(
                "--extra names both instance groups and fleets.",
                "Use only one kind.",
                code="invalid_extra",
            )

    def _read_account(self) -> None:
        emr, aws, diagnostics = self._emr, self._aws, self._diagnostics
        names = _get_type_names(self.nodes()) | {
            *DEFAULT_TYPES,
            *(CANDIDATE_TYPES if emr.finish_in else ()),
        }
        names |= {other for name in names for other in find_similar_types(name) if emr.spot}
        self._supported = account.get_supported_types(emr.release, aws, diagnostics)
        with diagnostics.collect_errors("the instance types' hardware"):
            self.catalog.load(names, aws)
        with diagnostics.collect_errors("the subnet"):
            self._network = network.Network(aws.client("ec2"), emr.subnet, names)
        if not emr.instance_type:
            default = next(filter(self._is_available, DEFAULT_TYPES), DEFAULT_TYPES[0])
            self._size = self._size._replace(instance_type=default)
        self._quota = account.get_available_quota(aws, diagnostics)
        if emr.key_name:
            with diagnostics.collect_errors("the key"), translate_aws_errors("find --key-name"):
                aws.client("ec2").describe_key_pairs(KeyNames=[emr.key_name])

    def _is_available(self, name: str) -> bool:
        is_supported = self._supported is None or name in self._supported
        return is_supported and (not self._network or bool(self._network.find_subnets(name)))

    def nodes(self, size: Size | None = None) -> Json:
        """Return the request's nodes for `size`, by default the chosen one."""
        return request.build_nodes_request(
            self._emr, size or self._size, self._placement, self.extra
        )

    def groups(self, size: Size | None = None) -> list[NodeGroup]:
        """Return the cluster's node groups."""
        return parse_node_groups(self.nodes(size), self.catalog)

    def _build_sizer(self, work: Sequence[StepWork] | None) -> Sizer:
        return Sizer(self._emr, work, self.groups, self._prices, self._quota)

    def choose_size(self, work: Sequence[StepWork] | None, runs_on_any_type: bool) -> None:
        """Apply --finish-in. It chooses the type too if `runs_on_any_type` and no option does."""
        emr, names = self._emr, [self._size.instance_type]
        if runs_on_any_type and not (
            emr.instance_type or emr.primary_type or emr.bootstrap or emr.extra
        ):
            names = list(filter(self._is_available, CANDIDATE_TYPES)) or names
        if emr.finish_in:
            self._size = self._build_sizer(work).choose_cheapest(names, emr.finish_in)

    def forecast(self, work: Sequence[StepWork] | None) -> Forecast:
        """Return the time, scratch data and price of `work` on this cluster."""
        return self._build_sizer(work).forecast(self._size)

    def check(self, job: Job, work: Sequence[StepWork] | None, buckets: Sequence[Bucket]) -> None:
        """Check the chosen size, and choose the roles and the subnets for it."""
        diagnostics = self._diagnostics
        for check_size in (Sizer.check_quota, Sizer.check_can_finish):
            with diagnostics.collect_errors("the size of the cluster"):
                check_size(self._build_sizer(work), self._size)
        if not self._is_online:
            return
        self.roles = roles.choose_roles(self._emr, buckets, self._aws, diagnostics)
        error_count, names = len(diagnostics.errors), _get_type_names(self.nodes())
        with diagnostics.collect_errors("the instance types"):
            account.check_types(names, self._supported or names, self.release)
        if self._network and len(diagnostics.errors) == error_count:
            with diagnostics.collect_errors("the subnet"):
                self._choose_placement(self._network, names, buckets)

    def _choose_placement(
        self, candidates: network.Network, names: set[str], buckets: Sequence[Bucket]
    ) -> None:
        nodes = sum(group.size for group in self.groups() if not group.is_scaling)
        subnets = candidates.choose_subnets(names, nodes, self._diagnostics)
        ids = [subnet["SubnetId"] for subnet in subnets]
        spot_types = [
            name
            for name in find_similar_types(self._size.instance_type)
            if self._is_available(name)
            and set(ids) <= {s["SubnetId"] for s in candidates.find_subnets(name)}
        ]
        self._placement, self.nat = Placement(ids, spot_types), network.find_nat_use(subnets)
        region = self._aws.session.region_name
        remote = [bucket.name for bucket in buckets if bucket.is_outside(region)]
        candidates.check_subnets(subnets, self.roles.needs_tags, remote, self._diagnostics)


class RunningCluster:
    """A cluster that cannot be read is assumed to be like a new one with the default options."""

    def __init__(
        self, emr: EmrOptions, aws: Aws, is_online: bool, diagnostics: Diagnostics
    ) -> None:
        self._aws, self._diagnostics = aws, diagnostics
        self._cluster: Json = {}
        self.nat = network.NatUse()
        self._groups, catalog = [], Catalog()
        if is_online:
            with diagnostics.collect_errors("the cluster"):
                self._cluster = describe_cluster(emr.cluster_id or "", aws)
                nodes = {
                    **self._cluster,
                    "Instances": running_cluster.describe_instances(self._cluster, aws),
                }
                with diagnostics.collect_errors("the instance types' hardware"):
                    catalog.load(_get_type_names(nodes), aws)
                self._groups = parse_node_groups(nodes, catalog)
        self.is_known = bool(self._groups)
        self.release = self._cluster.get("ReleaseLabel", emr.release)
        self.yarn_mb = running_cluster.get_configured_yarn_mb(self._cluster)
        default = request.build_nodes_request(
            replace(emr, spot=False), Size(DEFAULT_TYPES[0], DEFAULT_INSTANCES), Placement(), {}
        )
        self._groups = self._groups or parse_node_groups(default, catalog)

    def groups(self) -> list[NodeGroup]:
        """Return the cluster's node groups."""
        return self._groups

    def choose_size(self, work: Sequence[StepWork] | None, runs_on_any_type: bool) -> None:
        """Do nothing: an existing cluster is not resized."""

    def forecast(self, work: Sequence[StepWork] | None) -> Forecast:
        """Return the time, scratch data and price of `work` on this cluster."""
        groups = [group._replace(ebs_gb=group.billed_disk_gb) for group in self._groups]
        return build_forecast(groups, work if self.is_known else None, None, Prices(None))

    def check(self, job: Job, work: Sequence[StepWork] | None, buckets: Sequence[Bucket]) -> None:
        """Check that the cluster can run `job`, and that its disks hold the scratch data."""
        if self._cluster:
            running_cluster.check_cluster(job, self._cluster, buckets, self._aws, self._diagnostics)
        if not (forecast := self.forecast(work)).fits_disks():
            self._diagnostics.add_error(
                f"The job cannot finish on this cluster: it {forecast.describe_scratch()}.",
                "Add nodes or --reducers, or remove --cluster-id to start a cluster that fits.",
                "cluster_too_small",
            )
