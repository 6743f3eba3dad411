"""Reads and checks the cluster that --cluster-id names."""

import re
from collections.abc import Sequence
from dataclasses import fields

from streamstep.model.job import Job
from streamstep.runners.emr.checks.buckets import Bucket
from streamstep.runners.emr.checks.diagnostics import Diagnostics
from streamstep.runners.emr.checks.roles import check_instance_profile
from streamstep.runners.emr.monitoring.runs import ACTIVE_CLUSTER
from streamstep.runners.emr.names import Json
from streamstep.runners.emr.options import EmrOptions
from streamstep.storage.aws import Aws

# The options that still have an effect on a cluster that is already running.
_FOR_ANY_CLUSTER = {"cluster_id", "staging", "no_wait", "skip_checks", "poll_seconds"}
S3A_MINOR_RELEASE = 10  # Before 7.10, s3:// is EMRFS, which ignores the fs.s3a.* settings.


def check_options(emr: EmrOptions, diagnostics: Diagnostics) -> None:
    """Check that no option is set that only a new cluster can honour."""
    default = EmrOptions()
    unused = [
        field.metadata["flag"] or field.name.replace("_", "-")
        for field in fields(emr)
        if field.name not in _FOR_ANY_CLUSTER
        and (getattr(emr, field.name) or None) != (getattr(default, field.name) or None)
    ]
    if unused:
        diagnostics.add_error(
            f"--{', --'.join(unused)} would not run or take effect: "
            f"{emr.cluster_id} has already started.",
            "Remove that, or remove --cluster-id to start a new cluster.",
            "option_needs_new_cluster",
        )


def check_cluster(
    job: Job, cluster: Json, buckets: Sequence[Bucket], aws: Aws, diagnostics: Diagnostics
) -> None:
    """Check that `cluster`, from DescribeCluster, can run `job` and use `buckets`."""
    name, state = cluster["Id"], cluster["Status"]["State"]
    fix = "Remove --cluster-id to start a new cluster."
    if state not in ACTIVE_CLUSTER:
        diagnostics.add_error(f"{name} is {state}.", fix, "cluster_ended")
    release = cluster.get("ReleaseLabel", "an AMI version")
    needs_s3a = aws.requester_pays or any(bucket.is_read_unsigned for bucket in buckets)
    needs_s3a |= any(key.startswith("fs.s3a.") for step in job.steps for key in step.settings)
    if not (match := re.match(r"emr-7\.(\d+)", release)):
        cause = f"{name} runs {release}, and tasks need the operating system of EMR 7."
        diagnostics.add_error(cause, fix, "unsupported_release")
    elif needs_s3a and int(match[1]) < S3A_MINOR_RELEASE:
        cause = (
            f"{name} runs {release}, and --requester-pays, --no-sign-request and fs.s3a.* "
            f"settings need emr-7.{S3A_MINOR_RELEASE}.0 or later."
        )
        diagnostics.add_error(cause, fix, "unsupported_release")
    applications = [item["Name"] for item in cluster.get("Applications", ()) if item]
    if applications and "hadoop" not in map(str.lower, applications):
        diagnostics.add_error(
            f"{name} has {', '.join(applications)}, but not the application Hadoop.",
            f"{fix} If it has hadoop-streaming and YARN anyway, add --skip-checks.",
            "cluster_without_hadoop",
        )
    if len(job.steps) > 1 and cluster.get("StepConcurrencyLevel", 1) > 1:
        diagnostics.add_error(
            f"{name} runs steps concurrently, and this job's steps must run in order.",
            "Use a cluster with a step concurrency of 1.",
            "concurrent_steps",
        )
    if not cluster.get("LogUri"):
        diagnostics.warn(f"{name} keeps no logs, so there will be no counters and no diagnosis.")
    if profile := cluster.get("Ec2InstanceAttributes", {}).get("IamInstanceProfile"):
        check_instance_profile(profile, buckets, aws, diagnostics)


def get_configured_yarn_mb(cluster: Json) -> int | None:
    """Return YARN's memory on each node, if the Configurations of `cluster` set it."""
    for entry in cluster.get("Configurations", ()):
        value = entry.get("Properties", {}).get("yarn.nodemanager.resource.memory-mb", "")
        if entry.get("Classification") == "yarn-site" and value.isdigit():
            return int(value)
    return None


def _build_ebs_configuration(devices: Sequence[Json]) -> Json:
    return {"EbsConfiguration": {"EbsBlockDeviceConfigs": devices}}


def describe_instances(cluster: Json, aws: Aws) -> Json:
    """Return the current nodes of `cluster`, in the form of a RunJobFlow request's Instances."""
    is_fleet = cluster.get("InstanceCollectionType") == "INSTANCE_FLEET"
    paginator = aws.client("emr").get_paginator(
        f"list_instance_{'fleets' if is_fleet else 'groups'}"
    )
    response = paginator.paginate(ClusterId=cluster["Id"]).build_full_result()
    groups = [
        {
            "InstanceRole": group["InstanceGroupType"],
            "InstanceType": group["InstanceType"],
            "InstanceCount": group["RequestedInstanceCount"],
            **_build_ebs_configuration(group.get("EbsBlockDevices", ())),
        }
        for group in response.get("InstanceGroups", ())
    ]
    fleets = [
        {
            **fleet,
            "InstanceTypeConfigs": [
                {**config, **_build_ebs_configuration(config.get("EbsBlockDevices", ()))}
                for config in fleet["InstanceTypeSpecifications"]
            ],
        }
        for fleet in response.get("InstanceFleets", ())
    ]
    return {"InstanceGroups": groups, "InstanceFleets": fleets}
