"""`-r emr`: mrjob's cluster options as an Emr launch, and pools of clusters."""

import hashlib
import json
import math
import os
import shlex
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mrjob.cloud import _patch_params
from mrjob.emr import EMRJobRunner
from mrjob.fs.s3 import _get_bucket_region

from streamstep.model.errors import Refused
from streamstep.model.listener import Silent
from streamstep.mrjob_compat import options, shell
from streamstep.mrjob_compat.runners import (
    RunnerMixin,
    apply_default_reducers,
    log,
    set_environment,
)
from streamstep.mrjob_compat.steps import StepBuilder
from streamstep.runners import Emr
from streamstep.runners.emr.checks.diagnostics import Diagnostics
from streamstep.runners.emr.launch.target import RunningCluster
from streamstep.runners.emr.monitoring import runs
from streamstep.runners.emr.names import strip_run_id
from streamstep.storage.aws import Aws, convert_to_refusal

POOL_TAG = "streamstep:pool"
REDUCERS_PER_WORKER = 2
_EMR_FIELDS = {
    "release_label": "release",
    "cloud_log_dir": "log_uri",
    "iam_service_role": "service_role",
    "iam_instance_profile": "node_role",
    "ec2_key_pair": "key_name",
}
_REQUEST_FIELDS = {
    "additional_emr_info": "AdditionalInfo",
    "ebs_root_volume_gb": "EbsRootVolumeSize",
    "emr_configurations": "Configurations",
    "image_id": "CustomAmiId",
    "instance_fleets": "Instances.InstanceFleets",
    "instance_groups": "Instances.InstanceGroups",
    "zone": "Instances.Placement.AvailabilityZone",
}


class EmrRunner(RunnerMixin, EMRJobRunner):  # type: ignore[misc]
    """`-r emr`."""

    @classmethod
    def _default_opts(cls) -> dict[str, Any]:
        return {**super()._default_opts(), "image_version": Emr.release.removeprefix("emr-")}

    def _fix_s3_tmp_and_log_uri_opts(self) -> None:
        """Choose the staging location, which by default is beside the output. Create no bucket."""
        staging = self._opts["cloud_tmp_dir"]
        if not (staging or self._output_dir or self.hooks.take_steps):
            staging = f"s3://{self._find_mrjob_bucket()}/tmp/"
        self._staging = self._opts["cloud_tmp_dir"] = (
            self._check_and_fix_s3_dir(staging) if staging else ""
        )

    def _find_mrjob_bucket(self) -> str:
        """Return the temporary bucket that mrjob once created in the job's region."""
        client, region = self.fs.s3.make_s3_client(), self._opts["region"]
        for name in self.fs.s3.get_all_bucket_names():
            if name.startswith("mrjob-") and _get_bucket_region(client, name) == region:
                return str(name)
        raise Refused(
            "The job has no S3 location for its output.",
            "Add -o s3://BUCKET/PREFIX, or set cloud_tmp_dir. "
            "`streamstep setup --bucket NAME` creates a bucket and the roles.",
            code="no_output",
        )

    def _run_steps(self) -> None:
        if self._opts["hadoop_streaming_jar"]:
            raise options.build_option_error(
                "hadoop_streaming_jar", "Remove it: EMR's own jar is used."
            )
        if self._step_output_dir:
            raise options.build_option_error(
                "step_output_dir", "On EMR, run a step whose output you need as a job of its own."
            )
        steps = StepBuilder(self.job, self, simulates_mrjob=False).build_steps()
        region = self._opts["region"]
        with set_environment(self._get_aws_variables()):
            aws = Aws(region)
            emr = self._build_emr(aws)
            # With mrjob, EMR picks the number of reducers from the size of the cluster.
            workers = (
                _count_running_workers(emr, aws)
                if self._opts["cluster_id"]
                else self._count_new_workers()
            )
            steps = apply_default_reducers(steps, REDUCERS_PER_WORKER * workers or 1)
            result = self._launch(self._get_input_paths(), self._output_dir, steps, emr, region)
        self._cluster_id = str(result.run_id).partition("/")[0]

    def _get_aws_variables(self) -> dict[str, str | None]:
        variables: dict[str, str | None] = {}
        if self._opts["aws_access_key_id"]:
            names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
            variables = {name.upper(): self._opts[name] for name in names}
        for service in ("ec2", "emr", "iam", "s3"):
            if host := self._opts[f"{service}_endpoint"]:
                url = host if "://" in host else f"https://{host}"
                variables[f"AWS_ENDPOINT_URL_{service.upper()}"] = url
        return variables

    def _count_new_workers(self) -> int:
        sizes = ("InstanceCount", "TargetOnDemandCapacity", "TargetSpotCapacity")
        return sum(
            nodes.get(size, 0)
            for nodes in self._opts["instance_fleets"] or self._instance_groups()
            for size in sizes
            if "MASTER" not in nodes.values()
        )

    def _build_emr(self, aws: Aws) -> Emr:
        on_running_cluster = Emr(
            staging=f"{self._staging}_streamstep/runs" if self._staging else None,
            poll_seconds=self._opts["check_cluster_every"],
            skip_checks=self.hooks.emr_fields.get("skip_checks", False),
        )
        if self._opts["cluster_id"]:
            fields = {**self.hooks.emr_fields, "cluster_id": self._opts["cluster_id"]}
            return replace(on_running_cluster, **fields)
        new_cluster = replace(
            on_running_cluster, **self._build_cluster_fields(), **self.hooks.emr_fields
        )
        if not self._opts["pool_clusters"]:
            return new_cluster
        pool = (
            f"{self._opts['pool_name']} {_hash_cluster_options(new_cluster, self.hooks.job_fields)}"
        )
        with convert_to_refusal():
            idle = _find_idle_cluster(
                pool, aws, self._opts["pool_wait_minutes"], new_cluster.poll_seconds
            )
        if idle:
            return replace(on_running_cluster, cluster_id=idle)
        return replace(new_cluster, keep_cluster=True, tags={**new_cluster.tags, POOL_TAG: pool})

    def _build_cluster_fields(self) -> dict[str, Any]:
        opts = self._opts
        release = opts["release_label"] or opts["image_version"]
        if not release.startswith("emr-7."):
            raise options.build_option_error(
                f"release_label or image_version = {release}",
                f"Use an EMR 7 release, such as {Emr.release}, or leave the option out.",
            )
        fields = {field: opts[name] for name, field in _EMR_FIELDS.items() if opts[name]}
        if subnets := opts["subnet"]:
            fields["subnet"] = subnets if isinstance(subnets, str) else ",".join(subnets)
        request: dict[str, Any] = {}
        for name, path in _REQUEST_FIELDS.items():
            if opts[name]:
                _patch_params(request, path, opts[name])
        if opts["instance_fleets"]:
            fields["instances"] = 1  # The fleets then say which workers there are.
        else:
            groups = self._instance_groups()
            by_role = {group["InstanceRole"]: group for group in groups}
            primary, core = by_role.get("MASTER", {}), by_role.get("CORE", {})
            fields["primary_type"] = primary.get("InstanceType")
            fields["instance_type"] = (core or primary).get("InstanceType")
            fields["instances"] = 1 + core.get("InstanceCount", 0)
            if "TASK" in by_role or any("BidPrice" in group for group in groups):
                _patch_params(request, _REQUEST_FIELDS["instance_groups"], groups)
        if others := sorted(name for name in self._applications() if name.lower() != "hadoop"):
            request["Applications"] = [{"Name": name} for name in others]
        for name, value in sorted(opts["extra_cluster_params"].items()):
            if value is None:
                raise options.build_option_error(
                    f"extra_cluster_params with {name}: null", "Remove that."
                )
            _patch_params(request, name, value)
        return fields | {
            "extra": json.dumps(request, sort_keys=True) if request else None,
            "tags": {str(key): str(value or "") for key, value in opts["tags"].items()},
            "bootstrap": [*opts["bootstrap_actions"], *self._write_bootstrap_script()],
            "idle_minutes": max(math.ceil(opts["max_mins_idle"]), 1),
        }

    def _write_bootstrap_script(self) -> list[str]:
        if not self._bootstrap:
            return []
        program = self._opts["sh_bin"] or ["/bin/sh"]
        path = Path(self._get_local_tmp_dir(), "bootstrap.sh")
        text = shell.build_bootstrap_script(self._bootstrap, self._bootstrap_dir_mgr, program)
        path.write_text(text, encoding="utf-8")
        return [str(path)]

    def _bootstrap_python(self) -> list[Any]:
        return []

    def _cleanup_cloud_tmp(self) -> None:
        """Clean up only if the default output is there."""
        if self._staging and self._output_dir == f"{self._cloud_tmp_dir}output/":
            super()._cleanup_cloud_tmp()

    def _cleanup_logs(self) -> None:
        """Do nothing: `streamstep logs` reads the logs."""

    def _cleanup_job(self) -> None:
        """Do nothing: a failed or interrupted launch has already stopped its own steps."""

    def make_persistent_cluster(self) -> None:
        """Raise Refused, and name the alternative."""
        raise Refused(
            "streamstep does not support make_persistent_cluster().",
            "Pass --pool-clusters to each job, and they will share one cluster.",
            code="unsupported_option",
        )


def _count_running_workers(emr: Emr, aws: Aws) -> int:
    """Count the cluster's workers. If it cannot be read, the launch's checks report why."""
    groups = RunningCluster(emr, aws, True, Diagnostics(Silent())).groups()
    return sum(group.size for group in groups if group.role != "MASTER")


def _hash_cluster_options(emr: Emr, job_fields: Mapping[str, Any]) -> str:
    """Return a hash that is equal for jobs that would start the same cluster and software."""

    def hash_if_file(argument: str) -> str:
        return (
            hashlib.sha256(Path(argument).read_bytes()).hexdigest()
            if os.path.isfile(argument)
            else argument
        )

    actions = [[line] if os.path.isfile(line) else shlex.split(line) for line in emr.bootstrap]
    cluster = replace(emr, bootstrap=(), tags={}, poll_seconds=1, skip_checks=False)
    packages = [job_fields.get("pip"), hash_if_file(job_fields.get("requirements") or "")]
    description = [asdict(cluster), [list(map(hash_if_file, argv)) for argv in actions], packages]
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]


def _find_idle_cluster(pool: str, aws: Aws, wait_minutes: float, poll_seconds: float) -> str | None:
    """Return an idle cluster of `pool`, waiting up to `wait_minutes` for a busy one.

    If two jobs pick the same cluster, EMR runs one after the other, so no lock is needed.
    """
    deadline = time.monotonic() + 60 * wait_minutes
    while True:
        active = [c["Id"] for c in runs.list_clusters(aws, ClusterStates=runs.ACTIVE_CLUSTER)]
        tag = {"Key": POOL_TAG, "Value": pool}
        members = [
            name for name in active if tag in runs.describe_cluster(name, aws).get("Tags", ())
        ]
        if idle := next((name for name in members if _is_idle(name, aws)), None):
            return str(idle)
        if not members or time.monotonic() >= deadline:
            return None
        log.info("Waiting for a cluster of the pool to become idle")
        time.sleep(poll_seconds)


def _is_idle(cluster_id: str, aws: Aws) -> bool:
    """Return whether no step is active but a clean-up, which outlives its launch by seconds.

    The cluster's own state lags behind its steps.
    """
    return all(
        strip_run_id(step["Name"]) == "clean-up"
        for step in runs.list_steps(cluster_id, aws)
        if step["Status"]["State"] in runs.ACTIVE_STEP
    )
