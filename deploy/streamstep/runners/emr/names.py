"""The names and tags by which any machine can find a run again."""

import re
from typing import Any

Json = dict[str, Any]
RUN_TAG, PRICE_TAG = "streamstep:run", "streamstep:usd-per-hour"
STREAMING = "hadoop-streaming"
COMMIT_STEP, CLEANUP_STEP = "commit", "clean-up"
_RUN_ID_SUFFIX = re.compile(r" ?\[streamstep (\w+)\]$")


def append_run_id(name: str, run_id: str) -> str:
    """Return a cluster's or step's name, which identifies a request whose response was lost."""
    return f"{name} [streamstep {run_id}]"


def strip_run_id(name: str) -> str:
    """Return `name` without the suffix of append_run_id."""
    return _RUN_ID_SUFFIX.sub("", name)


def parse_run_id(name: str) -> str | None:
    """Return the run id in a cluster's or step's `name`, or None if it is not ours."""
    match = _RUN_ID_SUFFIX.search(name)
    return match[1] if match else None


def format_job_tag(run_id: str) -> str:
    """Return the tag of a run's YARN applications."""
    return f"streamstep-{run_id}"


def format_step_name(number: int, step_count: int) -> str:
    """Return the name of a Hadoop step. `number` counts from 1."""
    return f"step {number} of {step_count}"


def parse_step_number(name: str) -> int:
    """Return the number in a name from format_step_name, or 1."""
    match = re.match(r"step (\d+) of", name)
    return int(match[1]) if match else 1


def is_run_name(text: str) -> bool:
    """Return whether `text` is a cluster id, with or without /<run id>."""
    return bool(re.fullmatch(r"j-[A-Z0-9]+(/\w+)?", text))


def get_watchdog_report_uri(log_uri: str, run_id: str) -> str:
    """Return where bootstrap/watchdog.sh reports a stalled job on the cluster of `run_id`."""
    return f"{log_uri}/watchdog-{run_id}.txt"
