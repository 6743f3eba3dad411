"""Classifies each of mrjob's runner options as supported, ignored or refused."""

from collections.abc import Collection, Mapping
from typing import Any

from streamstep.model.errors import Refused

# These describe the tasks, so they also work after `--mrjob SCRIPT --` and in mrjob_steps().
TASK_OPTIONS = {
    "bootstrap_mrjob", "cmdenv", "hadoop_extra_args", "jobconf", "libjars", "py_files",
    "python_bin", "setup", "sh_bin", "task_python_bin", "upload_archives", "upload_dirs",
    "upload_files",
}  # fmt: skip
SUPPORTED = TASK_OPTIONS | {
    "cleanup", "cleanup_on_failure", "label", "local_tmp_dir", "num_cores", "owner",
    # -r hadoop
    "hadoop_bin", "hadoop_streaming_jar", "hadoop_tmp_dir",
    # -r emr
    "additional_emr_info", "applications", "aws_access_key_id", "aws_secret_access_key",
    "aws_session_token", "bootstrap", "bootstrap_actions", "bootstrap_spark",
    "check_cluster_every", "cloud_log_dir", "cloud_tmp_dir", "cluster_id",
    "core_instance_bid_price", "core_instance_type", "ebs_root_volume_gb", "ec2_endpoint",
    "ec2_key_pair", "emr_configurations", "emr_endpoint", "extra_cluster_params", "iam_endpoint",
    "iam_instance_profile", "iam_service_role", "image_id", "image_version", "instance_fleets",
    "instance_groups", "instance_type", "master_instance_bid_price", "master_instance_type",
    "max_mins_idle", "num_core_instances", "num_task_instances", "pool_clusters", "pool_name",
    "pool_wait_minutes", "region", "release_label", "s3_endpoint", "subnet", "tags",
    "task_instance_bid_price", "task_instance_type", "zone",
}  # fmt: skip
# None of these can change a result or a bill.
IGNORED = {
    # Input is always checked, logs are always kept and read, and S3 is consistent.
    "check_input_paths", "cloud_fs_sync_secs", "cloud_part_size_mb", "enable_emr_debugging",
    "hadoop_log_dirs", "read_logs", "add_steps_in_batch",
    # Nodes have Python 3, and tasks see each setting under its old and its new name.
    "bootstrap_python", "hadoop_version",
    # Progress and logs come from EMR and S3, without SSH.
    "ec2_key_pair_file", "ssh_add_bin", "ssh_bin", "ssh_bind_ports", "ssh_tunnel",
    "ssh_tunnel_is_open",
    # These matter only together with a refused option, or with a Spark step.
    "docker_client_config", "docker_mounts", "pool_jitter_seconds", "pool_timeout_minutes",
    "spark_args", "spark_deploy_mode", "spark_master", "spark_submit_bin",
}  # fmt: skip
_ONE_JOB_AT_A_TIME = "Remove it: a job joins only a pooled cluster that is idle."
REFUSED = {
    "docker_image": "Install what the tasks need with `bootstrap`, or use `image_id`.",
    "emr_action_on_failure": "Remove it. To keep a cluster after a failure, use `pool_clusters`.",
    "max_clusters_in_pool": "Use `pool_wait_minutes`, or name one cluster with `cluster_id`.",
    "max_concurrent_steps": _ONE_JOB_AT_A_TIME,
    "min_available_mb": _ONE_JOB_AT_A_TIME,
    "min_available_virtual_cores": _ONE_JOB_AT_A_TIME,
    "sort_bin": "Remove it. Keys are sorted as on Hadoop, and its comparator jobconf works.",
}


def build_option_error(name: str, fix: str) -> Refused:
    """Return the error for the unsupported option `name`."""
    cause = f"streamstep does not support mrjob's option {name} here."
    return Refused(cause, fix, code="unsupported_option")


def check_options(options: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """Raise Refused for each option in REFUSED that differs from its default."""
    errors = [
        build_option_error(name, fix)
        for name, fix in REFUSED.items()
        if options.get(name) and options[name] != defaults.get(name)
    ]
    if errors:
        raise Refused.combine(errors)


def check_task_options(names: Collection[str]) -> None:
    """Raise Refused unless `names` describe only tasks, as `--mrjob` and mrjob_steps() require."""
    if others := sorted(set(names) - TASK_OPTIONS - IGNORED):
        raise build_option_error(
            ", ".join(others),
            "Use streamstep's own options before the `--`, or run the whole mrjob command line "
            "with `streamstep mrjob SCRIPT ARGUMENTS...`.",
        )
