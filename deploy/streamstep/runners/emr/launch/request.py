"""Builds what is sent to EMR. Pure, so a dry run prints exactly what a launch sends."""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

from streamstep.runners.emr.checks.buckets import Bucket
from streamstep.runners.emr.checks.roles import Roles
from streamstep.runners.emr.launch.extra import merge_requests
from streamstep.runners.emr.launch.limits import MAX_NAME
from streamstep.runners.emr.names import (
    PRICE_TAG,
    RUN_TAG,
    Json,
    append_run_id,
)
from streamstep.runners.emr.options import EmrOptions
from streamstep.runners.emr.policies import V2_TAG
from streamstep.runners.emr.sizing.choice import Size
from streamstep.runners.emr.sizing.instance_types import Catalog
from streamstep.runners.emr.sizing.nodes import count_volumes, list_type_configs

SPOT_WAIT_MINUTES = 10
WORKERS_PER_CORE_NODE = 10  # with --spot
BOOTSTRAP_SECONDS = 3600  # for each action


class Placement(NamedTuple):
    """The subnets and instance types from which EMR may choose."""

    subnets: Sequence[str] = ()
    spot_types: Sequence[str] = ()  # alternatives to the workers' type


def _count_nodes(emr: EmrOptions, size: Size) -> list[tuple[str, str, int]]:
    """Return each role's type and count. Spot nodes are task nodes, which hold no HDFS data."""
    workers = size.instances - 1
    core = math.ceil(workers / WORKERS_PER_CORE_NODE) if emr.spot else workers
    counts = [
        ("MASTER", emr.primary_type or size.instance_type, 1),
        ("CORE", size.instance_type, core),
        ("TASK", size.instance_type, workers - core),
    ]
    return [(role, name, count) for role, name, count in counts if count]


def _build_groups(emr: EmrOptions, size: Size, placement: Placement) -> Json:
    groups = [
        {
            "InstanceRole": role,
            "InstanceType": name,
            "InstanceCount": count,
            "Market": "SPOT" if role == "TASK" else "ON_DEMAND",
        }
        for role, name, count in _count_nodes(emr, size)
    ]
    subnet = {"Ec2SubnetId": placement.subnets[0]} if placement.subnets else {}
    return {"InstanceGroups": groups, **subnet}


def _build_fleet(role: str, name: str, count: int, placement: Placement) -> Json:
    if role != "TASK":
        configs = [{"InstanceType": name}]
        return {
            "InstanceFleetType": role,
            "TargetOnDemandCapacity": count,
            "InstanceTypeConfigs": configs,
        }
    spot = {
        "TimeoutDurationMinutes": SPOT_WAIT_MINUTES,
        "TimeoutAction": "SWITCH_TO_ON_DEMAND",
        "AllocationStrategy": "price-capacity-optimized",
    }
    return {
        "InstanceFleetType": role,
        "TargetSpotCapacity": count,
        "InstanceTypeConfigs": [{"InstanceType": n} for n in placement.spot_types or [name]],
        "LaunchSpecifications": {"SpotSpecification": spot},
    }


def _build_fleets(emr: EmrOptions, size: Size, placement: Placement) -> Json:
    subnets = {"Ec2SubnetIds": list(placement.subnets)} if placement.subnets else {}
    fleets = [_build_fleet(*nodes, placement) for nodes in _count_nodes(emr, size)]
    return {"InstanceFleets": fleets, **subnets}


def _uses_fleets(emr: EmrOptions, placement: Placement, extra: Json) -> bool:
    """Return whether to use fleets, which alone take several subnets or types. --extra wins."""
    overrides = extra.get("Instances", {})
    unit = extra.get("ManagedScalingPolicy", {}).get("ComputeLimits", {}).get("UnitType")
    if "InstanceGroups" in overrides or unit == "Instances":
        return False
    if "InstanceFleets" in overrides or unit == "InstanceFleetUnits":
        return True
    return emr.spot or len(placement.subnets) > 1


def build_nodes_request(emr: EmrOptions, size: Size, placement: Placement, extra: Json) -> Json:
    """Return the part of the request that decides which nodes start, with --extra merged in."""
    instances = {
        **(_build_fleets if _uses_fleets(emr, placement, extra) else _build_groups)(
            emr, size, placement
        ),
        **({"Ec2KeyName": emr.key_name} if emr.key_name else {}),
        "KeepJobFlowAliveWhenNoSteps": emr.keep_cluster,
    }
    overrides = {key: extra[key] for key in ("Instances", "ManagedScalingPolicy") if key in extra}
    request: Json = merge_requests({"Instances": instances}, overrides)
    for fleet in overrides.get("Instances", {}).get("InstanceFleets", ()):
        for generated in request["Instances"].get("InstanceFleets", ()):
            if generated["InstanceFleetType"] == fleet["InstanceFleetType"]:
                _replace_capacity(generated, fleet)
    return request


def _replace_capacity(generated: Json, overrides: Json) -> None:
    """Replace a fleet's types and targets with those of --extra. Merging would add nodes."""
    if "InstanceTypeConfigs" in overrides:
        generated["InstanceTypeConfigs"] = overrides["InstanceTypeConfigs"]
    targets = {"TargetOnDemandCapacity", "TargetSpotCapacity"}
    for target in targets - set(overrides) if targets & set(overrides) else ():
        generated.pop(target, None)


def add_disks(nodes: Json, disk_gb: int | None, catalog: Catalog) -> Json:
    """Give `disk_gb` to each worker for which --extra names no disks."""
    nodes = copy.deepcopy(nodes)
    configs = list_type_configs(nodes["Instances"])
    workers = [config for role, config in configs if role != "MASTER" or len(configs) == 1]
    for config in workers if disk_gb else ():
        count = count_volumes(catalog[config["InstanceType"]], disk_gb or 0)
        volume = {"VolumeType": "gp3", "SizeInGB": math.ceil((disk_gb or 0) / count)}
        devices = [{"VolumeSpecification": volume, "VolumesPerInstance": count}]
        config.setdefault("EbsConfiguration", {"EbsBlockDeviceConfigs": devices})
    return nodes


def _build_configurations(emr: EmrOptions) -> list[Json]:
    # YARN enforces the time limit without the launcher. An idle timeout would miss a hung job.
    seconds = str(math.ceil(emr.max_hours * 3600))
    queue = "yarn.scheduler.capacity.root.default"
    lifetimes = {f"{queue}.{kind}-application-lifetime": seconds for kind in ("maximum", "default")}
    configurations = [{"Classification": "capacity-scheduler", "Properties": lifetimes}]
    if emr.spot:  # Losing the application master would restart the step.
        labels = {
            "yarn.node-labels.enabled": "true",
            "yarn.node-labels.am.default-node-label-expression": "CORE",
        }
        configurations.append({"Classification": "yarn-site", "Properties": labels})
    return configurations


def build_cluster_request(
    emr: EmrOptions, name: str, run_id: str, log_uri: str, roles: Roles, usd_per_hour: float | None
) -> Json:
    """Return a RunJobFlow request without its nodes, bootstrap actions and steps."""
    tags = {**emr.tags, V2_TAG["Key"]: V2_TAG["Value"], RUN_TAG: run_id}
    if usd_per_hour:
        tags[PRICE_TAG] = f"{usd_per_hour:.4f}"
    return {
        "Name": append_run_id(name, run_id),
        "ReleaseLabel": emr.release,
        "Applications": [{"Name": "Hadoop"}],
        "LogUri": f"{log_uri}/",
        "ServiceRole": roles.service,
        "JobFlowRole": roles.node,
        "AutoTerminationPolicy": {"IdleTimeout": emr.idle_minutes * 60},
        "Configurations": _build_configurations(emr),
        "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
    }


def build_log_settings(buckets: Sequence[Bucket], log_uri: str) -> Json:
    """Return the fields that keep logs, which may quote the data, as protected as `buckets` are.

    By default EMR encrypts logs with S3's key, whatever the bucket's is, and AWS retains a copy.
    """
    if not any(bucket.kms_keys for bucket in buckets):
        return {}
    policy = dict.fromkeys(("application-logs", "system-logs"), "on-customer-s3only")
    logging = {"LogTypeUploadPolicy": policy | {"persistent-ui-logs": "disabled"}}
    settings: Json = {"MonitoringConfiguration": {"S3LoggingConfiguration": logging}}
    # The log bucket's key comes first. The nodes may encrypt only with keys of written buckets.
    for bucket in sorted(buckets, key=lambda bucket: bucket.name != log_uri.split("/")[2]):
        if key := bucket.default_kms_key:
            settings.setdefault("LogEncryptionKmsKeyId", key)
    return settings


def build_bootstrap_actions(commands: Sequence[list[str]]) -> list[Json]:
    """Return a bootstrap action for each command, which is a script's URI and its arguments."""
    return [
        {
            "Name": path.rpartition("/")[2][:MAX_NAME],
            "ScriptBootstrapAction": {"Path": path, "Args": arguments},
        }
        for path, *arguments in commands
    ]


def add_time_limit(action: Json, wrapper_uri: str) -> Json:
    """Run a bootstrap action from S3 through bootstrap/time-limit.sh."""
    script = action["ScriptBootstrapAction"]
    if not script["Path"].startswith("s3://"):
        return action
    arguments = [str(BOOTSTRAP_SECONDS), script["Path"], *script.get("Args", ())]
    return {**action, "ScriptBootstrapAction": {"Path": wrapper_uri, "Args": arguments}}
