"""Reads --extra, and merges it into a request."""

import json
from functools import partial
from pathlib import Path
from typing import Any

lazy from botocore.validate import ParamValidator

from streamstep.model.errors import Refused
from streamstep.runners.emr.names import Json
from streamstep.storage.aws import Aws

_build_error = partial(Refused, code="invalid_extra")
# The checks and the plan read these fields from their options.
_RESERVED_FIELDS = {
    "Name": "Use --name.",
    "ReleaseLabel": "Use --release.",
    "LogUri": "Use --log-uri.",
    "ServiceRole": "Use --service-role.",
    "JobFlowRole": "Use --node-role.",
    "AutoTerminationPolicy": "Use --idle-minutes.",
    "KeepJobFlowAliveWhenNoSteps": "Use --keep-cluster.",
    "InstanceCount": "Use --instances.",
    "MasterInstanceType": "Use --primary-type.",
    "SlaveInstanceType": "Use --instance-type.",
    "Ec2SubnetId": "Use --subnet.",
    "Ec2SubnetIds": "Use --subnet.",
    "Placement": "Use --subnet.",
}


def read_extra(extra: str | None) -> Json:
    """Return the JSON object that `extra` contains, or that the file of that name does."""
    if not extra:
        return {}
    try:
        fields = json.loads(extra if extra.lstrip().startswith("{") else Path(extra).read_bytes())
    except (OSError, ValueError) as error:
        raise _build_error(
            f"Cannot read --extra: {error}.", "Give it a JSON object or a file."
        ) from None
    if not isinstance(fields, dict):
        raise _build_error(
            "--extra is not a JSON object.", "Give it fields of a RunJobFlow request."
        )
    return fields


def check_fields(request: Json, aws: Aws) -> None:
    """Check the names and types in a request that --extra has been merged into."""
    model = aws.client("emr", region="us-east-1").meta.service_model
    shape = model.operation_model("RunJobFlow").input_shape
    report = ParamValidator().validate(request, shape)
    if report.has_errors():
        raise _build_error(f"--extra does not fit RunJobFlow: {report.generate_report()}")


def check_reserved_fields(extra: Json) -> None:
    """Refuse the fields that `extra` may not set. Call this after `check_fields`."""
    fields = {**extra, **extra.get("Instances", {})}
    fixes = {name: fix for name, fix in _RESERVED_FIELDS.items() if name in fields}
    if fields.get("TerminationProtected"):
        fixes["TerminationProtected"] = "Leave it out: `stop` could not terminate the cluster."
    if fields.get("StepConcurrencyLevel", 1) != 1:
        fixes["StepConcurrencyLevel"] = "Leave it out: a job's steps must run in order."
    if errors := [_build_error(f"--extra may not set {name}.", fix) for name, fix in fixes.items()]:
        raise Refused.combine(errors)


def _get_identity(item: Any) -> str | None:
    names = ("Classification", "InstanceRole", "InstanceFleetType", "Key")
    return next(
        (str(item[name]) for name in names if isinstance(item, dict) and name in item), None
    )


def merge_requests(base: Any, overrides: Any) -> Any:
    """Merge objects and concatenate lists. List items with the same identity are merged."""
    if isinstance(base, dict) and isinstance(overrides, dict):
        return {
            **base,
            **{key: merge_requests(base.get(key), value) for key, value in overrides.items()},
        }
    if not (isinstance(base, list) and isinstance(overrides, list)):
        return overrides
    joined = list(base)
    unmatched = {
        _get_identity(item): index for index, item in enumerate(base) if _get_identity(item)
    }
    for item in overrides:
        if (index := unmatched.pop(_get_identity(item), None)) is None:
            joined.append(item)
        else:
            joined[index] = merge_requests(joined[index], item)
    return joined
