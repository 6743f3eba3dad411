"""Finds, lists and stops runs. EMR keeps a run's state, so this works on any machine."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import batched, pairwise
from typing import Any

from streamstep.model.errors import Refused, StreamstepError
from streamstep.model.listener import Listener
from streamstep.runners.emr.names import (
    COMMIT_STEP,
    PRICE_TAG,
    RUN_TAG,
    STREAMING,
    Json,
    parse_run_id,
    strip_run_id,
)
from streamstep.storage.aws import Aws, AwsError, translate_aws_errors

ACTIVE_CLUSTER = ("STARTING", "BOOTSTRAPPING", "RUNNING", "WAITING")
ENDED_CLUSTER = ("TERMINATED", "TERMINATED_WITH_ERRORS")
ACTIVE_STEP = ("PENDING", "RUNNING", "CANCEL_PENDING")
LISTED_DAYS = 7
MAX_STEP_IDS = 10  # in one request
MAX_CLOCK_SKEW = timedelta(hours=1)
COMMIT_POLL_SECONDS = 3.0


def describe_cluster(cluster_id: str, aws: Aws) -> Json:
    """Return EMR's description of the cluster, or raise Refused if there is none."""
    try:
        with translate_aws_errors(f"read the state of {cluster_id}"):
            return dict(aws.client("emr").describe_cluster(ClusterId=cluster_id)["Cluster"])
    except AwsError as error:
        if error.code not in ("InvalidRequestException", "ResourceNotFoundException"):
            raise
        raise Refused(
            f"There is no cluster {cluster_id} in {aws.session.region_name}.",
            "Check --region. `streamstep list` shows the recent runs.",
            code="unknown_run",
        ) from error


def list_steps(cluster_id: str, aws: Aws, **filters: Any) -> Iterator[Json]:
    """Yield the cluster's steps. Without `filters`, the newest comes first."""
    with translate_aws_errors(f"list the steps of {cluster_id}"):
        paginator = aws.client("emr").get_paginator("list_steps")
        for page in paginator.paginate(ClusterId=cluster_id, **filters):
            yield from page["Steps"]


def list_clusters(aws: Aws, **filters: Any) -> Iterator[Json]:
    """Yield the region's clusters that match `filters`."""
    with translate_aws_errors("list clusters"):
        for page in aws.client("emr").get_paginator("list_clusters").paginate(**filters):
            yield from page["Clusters"]


def find_cluster_ids(run_id: str, cluster_id: str | None, sent_at: float, aws: Aws) -> list[str]:
    """Return the clusters that the request of `run_id`, sent at about `sent_at`, has reached."""
    if cluster_id:
        run_ids = (parse_run_id(step["Name"]) for step in list_steps(cluster_id, aws))
        return [cluster_id] if run_id in run_ids else []
    clusters = list_clusters(
        aws, CreatedAfter=datetime.fromtimestamp(sent_at, UTC) - MAX_CLOCK_SKEW
    )
    return [cluster["Id"] for cluster in clusters if parse_run_id(cluster["Name"]) == run_id]


def _get_tag(cluster: Json, key: str) -> str | None:
    return next((tag["Value"] for tag in cluster.get("Tags", ()) if tag["Key"] == key), None)


def get_option_values(option: str, step: Json) -> list[str]:
    """Return the argument that follows each `option` in the step's command line."""
    return [value for name, value in pairwise(step["Config"]["Args"]) if name == option]


def get_elapsed_seconds(status: Json) -> float:
    """Return the time from a cluster's or step's creation to its end, or to now."""
    timeline, now = status.get("Timeline", {}), datetime.now(UTC)
    return float(
        (timeline.get("EndDateTime", now) - timeline.get("CreationDateTime", now)).total_seconds()
    )


def estimate_cost(cluster: Json) -> float | None:
    """Return the cluster's on-demand cost so far in USD, or None if its price is unknown."""
    rate = _get_tag(cluster, PRICE_TAG)
    return float(rate) * max(get_elapsed_seconds(cluster["Status"]), 60) / 3600 if rate else None


@dataclass(frozen=True)
class Run:
    """A snapshot of a run's cluster and steps."""

    cluster: Json
    run_id: str
    steps: list[Json]  # oldest first; on a cluster that ends with the run, also those of --extra
    aws: Aws

    @classmethod
    def find(cls, name: str, aws: Aws) -> Run:
        """Look up `name`: a cluster id, and then /<run id> if the run did not start the cluster."""
        cluster_id, _, run_id = name.partition("/")
        cluster = describe_cluster(cluster_id, aws)
        owner_id = _get_tag(cluster, RUN_TAG)
        run_id = run_id or owner_id or ""
        step_run_ids = (
            {run_id, None} if run_id == owner_id and cluster.get("AutoTerminate") else {run_id}
        )
        steps: list[Json] = []
        other_names = set()
        for step in list_steps(cluster_id, aws):
            if (step_run_id := parse_run_id(step["Name"])) in step_run_ids:
                steps.insert(0, step)
            elif steps and run_id != owner_id:  # A run's steps are consecutive: skip older pages.
                break
            elif step_run_id:
                other_names.add(f"{cluster_id}/{step_run_id}")
        if not steps and run_id != owner_id:
            raise Refused(
                f"{name} is not a run that streamstep started.",
                f"Its runs on that cluster: {', '.join(sorted(other_names)) or 'none'}.",
                code="unknown_run",
            )
        return cls(cluster, run_id, steps, aws)

    def refresh(self) -> Run:
        """Return a new snapshot. It asks only for active steps, as ListSteps has a low quota."""
        if not self.steps:
            return self.find(self.name, self.aws)
        cluster = describe_cluster(self.cluster["Id"], self.aws)
        steps = {step["Id"]: step for step in self.steps}
        for ids in batched(self.active_step_ids, MAX_STEP_IDS, strict=False):
            steps |= {s["Id"]: s for s in list_steps(cluster["Id"], self.aws, StepIds=ids)}
        return replace(self, cluster=cluster, steps=list(steps.values()))

    @property
    def active_step_ids(self) -> list[str]:
        """The steps that have not ended, oldest first."""
        return [step["Id"] for step in self.steps if step["Status"]["State"] in ACTIVE_STEP]

    @property
    def cluster_run_id(self) -> str | None:
        """The run that started the cluster, if streamstep started it."""
        return _get_tag(self.cluster, RUN_TAG)

    @property
    def owns_cluster(self) -> bool:
        """Whether this run started the cluster."""
        return self.cluster_run_id == self.run_id

    @property
    def name(self) -> str:
        """The name that users see, and that `find` takes."""
        return str(self.cluster["Id"]) + ("" if self.owns_cluster else f"/{self.run_id}")

    @property
    def cluster_has_ended(self) -> bool:
        """Whether the cluster has finished terminating."""
        return self.cluster["Status"]["State"] in ENDED_CLUSTER

    @property
    def required_steps(self) -> list[Json]:
        """The steps that produce the output: not the clean-up, nor those of --extra."""
        return [
            step
            for step in self.steps
            if parse_run_id(step["Name"])
            and (STREAMING in step["Config"]["Args"] or strip_run_id(step["Name"]) == COMMIT_STEP)
        ]

    @property
    def streaming_steps(self) -> list[Json]:
        """The steps that run a Hadoop job."""
        return [step for step in self.required_steps if STREAMING in step["Config"]["Args"]]

    @property
    def output(self) -> str:
        """The job's output, which is a commit step's last argument. Empty before steps exist."""
        if not self.required_steps:
            return ""
        step = self.required_steps[-1]
        return str((get_option_values("-output", step) or step["Config"]["Args"][-1:])[0])

    @property
    def current_step(self) -> Json | None:
        """The first required step that has not completed, which may have failed."""
        return next((s for s in self.required_steps if s["Status"]["State"] != "COMPLETED"), None)

    @property
    def is_committing(self) -> bool:
        """Whether the commit step of --overwrite is replacing the output now."""
        step = self.current_step or {"Name": ""}
        is_commit = self.is_active and strip_run_id(step["Name"]) == COMMIT_STEP
        return is_commit and step["Status"]["State"] == "RUNNING"

    @property
    def is_active(self) -> bool:
        """Whether the run may still write its output."""
        return self.state in ("starting", "running")

    @property
    def state(self) -> str:
        """starting, running, succeeded, failed or stopped."""
        step = self.current_step
        if self.required_steps and not step:
            return "succeeded"
        step_state = step["Status"]["State"] if step else "PENDING"
        status = self.cluster["Status"]
        is_ending = status["State"].startswith("TERMINAT")
        if step_state in ACTIVE_STEP and not is_ending:
            is_first = not step or step is self.required_steps[0]
            return "starting" if step_state == "PENDING" and is_first else "running"
        by_user = status.get("StateChangeReason", {}).get("Code") == "USER_REQUEST"
        is_stopped = by_user if is_ending else step_state == "CANCELLED"
        return "stopped" if is_stopped and step_state != "FAILED" else "failed"

    def stop(self, listener: Listener) -> None:
        """End the run. A running commit step finishes first, or the output would be incomplete."""
        run = self
        if run.is_committing:
            listener.note(f"Waiting for the commit step, which is replacing {run.output}.")
        while run.is_committing:
            time.sleep(COMMIT_POLL_SECONDS)
            run = run.refresh()
        listener.note(run._terminate_or_cancel())

    def _terminate_or_cancel(self) -> str:
        """Terminate the cluster if this run started it, or cancel its steps. Return a message."""
        cluster_id, client = self.cluster["Id"], self.aws.client("emr")
        if self.cluster_has_ended or not (self.owns_cluster or self.active_step_ids):
            return f"{self.name} has already ended."
        responses = []
        with translate_aws_errors(f"stop {self.name}"):
            if self.owns_cluster:
                client.terminate_job_flows(JobFlowIds=[cluster_id])
                return f"Terminating the cluster {cluster_id}."
            # Last step first, so that no later step starts in between.
            for ids in batched(self.active_step_ids[::-1], MAX_STEP_IDS, strict=False):
                response = client.cancel_steps(ClusterId=cluster_id, StepIds=ids)
                responses += response["CancelStepsInfoList"]
        if failed := [response for response in responses if response["Status"] == "FAILED"]:
            reasons = "; ".join(f"{each['StepId']}: {each.get('Reason')}" for each in failed)
            raise StreamstepError(
                f"EMR did not cancel {reasons}",
                f"See `streamstep watch {self.name}`.",
                code="cancel_failed",
            )
        message = f"Cancelling this run's steps. The cluster {cluster_id} keeps running."
        if self.steps[0]["Config"]["Args"][0] == STREAMING:
            message += (
                " An earlier version started this run, so its Hadoop job may keep running too: "
                "end it with `yarn application -kill` on the primary node."
            )
        return message


def list_recent_clusters(aws: Aws) -> list[Json]:
    """Return our active clusters and those of the last LISTED_DAYS, newest first."""
    since = datetime.now(UTC) - timedelta(days=LISTED_DAYS)
    listed = [
        *list_clusters(aws, ClusterStates=ACTIVE_CLUSTER),
        *list_clusters(aws, CreatedAfter=since),
    ]
    cluster_ids = {cluster["Id"] for cluster in listed if parse_run_id(cluster["Name"])}
    described = [describe_cluster(cluster_id, aws) for cluster_id in sorted(cluster_ids)]
    return sorted(
        described, key=lambda c: c["Status"]["Timeline"]["CreationDateTime"], reverse=True
    )
