"""Checks the credentials, and what the account and its region offer to a new cluster."""

import difflib
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from streamstep.model.errors import Refused
from streamstep.runners.emr.checks.diagnostics import Diagnostics
from streamstep.runners.emr.options import DEFAULT_TYPES
from streamstep.runners.emr.sizing.choice import Quota
from streamstep.runners.emr.sizing.instance_types import guess_from_name
from streamstep.storage.aws import SIGN_IN, Aws, call_or_none
from streamstep.storage.retries import THROTTLED

_QUOTA_CODES = "L-1216C47A", "L-34B43A08"  # on-demand and spot vCPUs of the standard families


def check_credentials(aws: Aws, diagnostics: Diagnostics) -> bool:
    """Return whether there is a region, and credentials that AWS does not reject."""
    error_count = len(diagnostics.errors)
    with diagnostics.collect_errors("the credentials", required=True):
        if not aws.session.region_name:
            fix = "Name one with --region or AWS_DEFAULT_REGION."
            diagnostics.add_error("No AWS region is set.", fix, "no_region")
        if not aws.has_credentials():
            diagnostics.add_error("There are no AWS credentials.", SIGN_IN, "no_credentials")
        elif aws.session.region_name:
            call_or_none(THROTTLED, aws.client("sts").get_caller_identity)
    return len(diagnostics.errors) == error_count


def _list_items(method: Any, key: str, token: str, **request: Any) -> Iterator[Any]:
    """Yield the items under `key` of each page, for a `method` that boto3 cannot paginate."""
    page = method(**request)
    yield from page[key]
    if page.get(token):
        yield from _list_items(method, key, token, **request | {token: page[token]})


def get_supported_types(release: str, aws: Aws, diagnostics: Diagnostics) -> set[str] | None:
    """Check that the region has `release`, and return its instance types if they are known."""
    emr = aws.client("emr")
    with diagnostics.collect_errors("the release"):
        labels = _list_items(
            emr.list_release_labels, "ReleaseLabels", "NextToken", Filters={"Prefix": "emr-7."}
        )
        offered = [label for label in labels if label.startswith("emr-7.")]
        if offered and release not in offered:
            fix = f"Use --release {max(offered, key=lambda label: (len(label), label))}."
            diagnostics.add_error(f"This region does not offer {release}.", fix, "unknown_release")
            return None
    with diagnostics.collect_errors("the instance types"):
        method = emr.list_supported_instance_types
        items = _list_items(method, "SupportedInstanceTypes", "Marker", ReleaseLabel=release)
        return {item["Type"] for item in items}
    return None


def check_types(names: Collection[str], supported: set[str], release: str) -> None:
    """Raise Refused, with the most similar supported type, unless all `names` are `supported`."""
    for name in sorted(set(names) - supported):
        similar = difflib.get_close_matches(name, supported) or DEFAULT_TYPES
        raise Refused(
            f"{release} does not run on {name}. EMR supports no t types, and few below xlarge.",
            f"Try --instance-type {similar[0]}.",
            code="unsupported_instance_type",
        )


def _count_used_vcpus(aws: Aws) -> Counter[bool]:
    """Return the vCPUs that count against the standard quotas, by whether they are spot."""
    used: Counter[bool] = Counter()
    filters = [{"Name": "instance-state-name", "Values": ["pending", "running"]}]
    pages = aws.client("ec2").get_paginator("describe_instances").paginate(Filters=filters)
    for instance in pages.search("Reservations[].Instances[]"):
        if guess_from_name(instance["InstanceType"]).has_standard_quota:
            cpu = instance.get("CpuOptions", {})
            vcpus = cpu.get("CoreCount", 0) * cpu.get("ThreadsPerCore", 1)
            used[instance.get("InstanceLifecycle") == "spot"] += vcpus
    return used


def get_available_quota(aws: Aws, diagnostics: Diagnostics) -> Quota:
    """Return the vCPUs that the account may still start. An unknown quota is unlimited."""
    quota = Quota()
    with diagnostics.collect_errors("the vCPU quota"):
        method = aws.client("service-quotas").get_service_quota
        responses = [
            call_or_none({"NoSuchResourceException"}, method, ServiceCode="ec2", QuotaCode=code)
            for code in _QUOTA_CODES
        ]
        if all(responses):  # Some regions publish no values.
            quota = Quota(*(response["Quota"]["Value"] for response in responses))
            used = _count_used_vcpus(aws)
            quota = Quota(max(quota.on_demand - used[False], 0), max(quota.spot - used[True], 0))
    return quota
