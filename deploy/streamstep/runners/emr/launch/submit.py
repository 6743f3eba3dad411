"""Sends a request exactly once. EMR has no idempotency token, and boto3 would resend blindly."""

import time
from collections.abc import Callable
from functools import partial

from streamstep.model.errors import JobFailed, Refused
from streamstep.runners.emr.monitoring.failures import suggest_fix
from streamstep.runners.emr.monitoring.runs import find_cluster_ids
from streamstep.runners.emr.names import Json
from streamstep.storage.aws import (
    DENIED,
    AwsError,
    convert_to_refusal,
    translate_aws_errors,
)
from streamstep.storage.context import Context
from streamstep.storage.retries import THROTTLED

MAX_ATTEMPTS = (
    12  # With the default delay, the three minutes that a new role may need to propagate.
)
MAX_LOOKUPS = 4
_NEVER_SENT = {"EndpointConnectionError", "ConnectTimeoutError"}


def retry_lookup(lookup: Callable[[], list[str]], delay: float) -> list[str]:
    """Return the first non-empty result of `lookup`. A new cluster may be listed with a delay."""
    for _ in range(MAX_LOOKUPS - 1):
        try:
            if found := lookup():
                return found
        except AwsError as error:
            if not error.is_transient:
                raise
        time.sleep(delay)
    return lookup()


def submit_request(request: Json, run_id: str, context: Context, delay: float) -> str:
    """Return the cluster's id. Raises Refused only if EMR has certainly not taken the request."""
    with convert_to_refusal():
        client = context.aws.client("emr", attempts=1)
    send = client.add_job_flow_steps if "JobFlowId" in request else client.run_job_flow
    lookup = partial(find_cluster_ids, run_id, request.get("JobFlowId"), time.time(), context.aws)
    may_have_arrived = False
    for attempts_left in reversed(range(MAX_ATTEMPTS)):
        try:
            with translate_aws_errors("start the job"):
                cluster_id = str({**request, **send(**request)}["JobFlowId"])
            break
        except AwsError as error:
            if _may_have_arrived(error):
                may_have_arrived = True
                try:
                    found = retry_lookup(lookup, delay)
                except AwsError:
                    raise _build_unknown_outcome_error(error, run_id) from error
                if found:
                    cluster_id = found[0]
                    break
            if not attempts_left or not (error.is_transient or _is_profile_error(error)):
                raise (
                    _build_unknown_outcome_error(error, run_id)
                    if may_have_arrived
                    else _build_refusal(error)
                ) from error
            context.listener.note(f"EMR has not taken the job yet ({error.code}). Trying again.")
            time.sleep(delay)
    if may_have_arrived:
        _terminate_duplicates(lookup, cluster_id, context)
    return cluster_id


def _may_have_arrived(error: AwsError) -> bool:
    """Return whether the response was lost, as opposed to the request being rejected."""
    return error.is_transient and error.code not in THROTTLED | _NEVER_SENT


def _is_profile_error(error: AwsError) -> bool:
    """Return whether EMR rejected the instance profile, as it does shortly after its creation."""
    return "instanceprofile" in error.cause.lower().replace(" ", "")


def _build_refusal(error: AwsError) -> Refused:
    if error.code in DENIED and not _is_profile_error(error):
        fix = "You need iam:PassRole on both roles, and the rest of docs/emr-accounts.md's policy."
        return Refused.from_error(error, fix=fix)
    return Refused.from_error(error, fix=suggest_fix(error.cause) or error.fix)


def _build_unknown_outcome_error(error: AwsError, run_id: str) -> JobFailed:
    return JobFailed(
        f"{error.cause}\nThe job may have started anyway, so it was not sent again.",
        "Repeat this command, which attaches to the run if it exists, or see `streamstep list`. "
        f"In EMR's console its name ends with {run_id}].",
        code="launch_outcome_unknown",
    )


def _terminate_duplicates(lookup: Callable[[], list[str]], kept: str, context: Context) -> None:
    """A cluster is running by now, so an error here must not end the launch."""
    duplicates = []
    try:
        if duplicates := [cluster_id for cluster_id in lookup() if cluster_id != kept]:
            with translate_aws_errors("terminate a duplicate cluster"):
                context.aws.client("emr").terminate_job_flows(JobFlowIds=duplicates)
            context.listener.note(f"Terminated {', '.join(duplicates)}, a duplicate of {kept}.")
    except AwsError as error:
        stop = " and ".join(f"`streamstep stop {cluster_id}`" for cluster_id in duplicates)
        context.listener.warn(
            "A request whose response was lost may have started a second cluster. "
            f"Run {stop or '`streamstep list`'}. {error.cause}"
        )
