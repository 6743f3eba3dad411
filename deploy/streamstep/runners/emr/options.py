"""The options of the EMR runner."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from streamstep.model.errors import Refused
from streamstep.model.options import declare_option

DEFAULT_HOURS = 24.0
DEFAULT_INSTANCES = 3
DEFAULT_TYPES = ("m5.xlarge", "m6i.xlarge", "m6g.xlarge")  # the first one that the region has
MIN_SPOT_INSTANCES = 3
MAX_IDLE_MINUTES = 7 * 24 * 60
MIN_DISK_GB, MAX_DISK_GB = 32, 24 * 1024  # An instance has at most 25 volumes, with its root.


@dataclass(frozen=True)
class EmrOptions:
    """Which cluster a job runs on, and how it is launched. Values are validated on creation."""

    instance_type: str | None = declare_option(
        None, f"the nodes' type (default: {DEFAULT_TYPES[0]})", "TYPE"
    )
    instances: int | None = declare_option(
        None, f"nodes, including the primary node (default: {DEFAULT_INSTANCES})", "N"
    )
    primary_type: str | None = declare_option(
        None, "the primary node's type, if it differs", "TYPE"
    )
    spot: bool = declare_option(False, "run most workers on spot instances")
    max_hours: float = declare_option(DEFAULT_HOURS, "the time limit of each step", "HOURS")
    release: str = declare_option("emr-7.14.0", "an EMR 7 release, from 7.13", "LABEL")
    staging: str | None = declare_option(
        None, "for uploads (default: s3://BUCKET/_streamstep/runs)", "URI"
    )
    log_uri: str | None = declare_option(
        None, "for logs (default: s3://BUCKET/_streamstep/logs)", "URI"
    )
    service_role: str | None = declare_option(None, "a name or ARN (default: from `setup`)", "ROLE")
    node_role: str | None = declare_option(
        None, "an instance profile (default: from `setup`)", "ROLE"
    )
    subnet: str | None = declare_option(
        None, "subnets of one VPC (default: found in the account)", "A,B"
    )
    key_name: str | None = declare_option(None, "an EC2 key pair, for SSH", "NAME")
    tags: Mapping[str, str] = declare_option({}, "a tag for the cluster", "KEY=VALUE", flag="tag")
    bootstrap: Sequence[str] = declare_option(
        (), "a script for each node, with its arguments", "SCRIPT"
    )
    extra: str | None = declare_option(
        None, "JSON, or a JSON file, to merge into RunJobFlow", "JSON"
    )
    keep_cluster: bool = declare_option(False, "keep the cluster until it is idle")
    idle_minutes: int = declare_option(30, "the cluster's idle timeout", "N")
    cluster_id: str | None = declare_option(None, "run on this cluster", "ID")
    no_wait: bool = declare_option(False, "return once the job is submitted")
    skip_checks: bool = declare_option(False, "skip the preflight checks and the rehearsal")
    poll_seconds: float = declare_option(15.0, "seconds between status checks", "N")
    finish_in: float | None = declare_option(
        None, "choose the cheapest nodes that finish in this time", "HOURS"
    )
    disk_gb: int | None = declare_option(
        None, "disk for each worker (default: from the estimate)", "N"
    )

    def __post_init__(self) -> None:
        instances = DEFAULT_INSTANCES if self.instances is None else self.instances
        rules = {
            "--instances must be 1 or more.": instances >= 1,
            "--max-hours must be a number above 0.": 0 < self.max_hours < math.inf,
            "--poll-seconds must be a number above 0.": 0 < self.poll_seconds < math.inf,
            "--finish-in must be a number above 0.": (
                self.finish_in is None or 0 < self.finish_in < math.inf
            ),
            f"--disk-gb must be from {MIN_DISK_GB} to {MAX_DISK_GB:,}.": (
                self.disk_gb is None or MIN_DISK_GB <= self.disk_gb <= MAX_DISK_GB
            ),
            f"--idle-minutes must be from 1 to {MAX_IDLE_MINUTES}.": (
                1 <= self.idle_minutes <= MAX_IDLE_MINUTES
            ),
            "--release must be an EMR 7 label, such as emr-7.14.0.": (
                re.fullmatch(r"emr-7\.\d+\.\d+", self.release)
            ),
            f"--spot needs --instances {MIN_SPOT_INSTANCES} or more, because the primary node "
            "and one core node stay on demand.": instances >= MIN_SPOT_INSTANCES or not self.spot,
        }
        errors = [
            Refused(message, code="invalid_option")
            for message, is_valid in rules.items()
            if not is_valid
        ]
        if errors:
            raise Refused.combine(errors)
