"""How a task on Hadoop reads its settings, and reports its status and counters."""

import os
import sys
import time
from collections.abc import Mapping

from streamstep.model.listener import Listener
from streamstep.model.units import format_bytes
from streamstep.streaming.task_reports import COUNTER_GROUP
from streamstep.tasks.attempt import TaskCounters, select_public_counters

HADOOP_COUNTERS = "org.apache.hadoop.mapreduce.TaskCounter"
STATUS_SECONDS = 10


def get_setting(name: str, default: str = "") -> str:
    """Return the job's setting `name`, which Hadoop passes as an environment variable."""
    return os.environ.get(name.replace(".", "_"), default)


def write_log(message: str) -> None:
    """Write one line to stderr."""
    sys.stderr.buffer.write(message.encode(errors="backslashreplace") + b"\n")
    sys.stderr.flush()


def report_counters(counters: TaskCounters, counted_by_hadoop: Mapping[str, int]) -> None:
    """Report `counters`, and correct Hadoop's own, which have counted blocks as records."""
    for name, amount in select_public_counters(counters).items():
        write_log(f"reporter:counter:{COUNTER_GROUP},{name},{amount}")
    for name, counted in counted_by_hadoop.items():
        constant = name.upper().replace(" ", "_")
        write_log(f"reporter:counter:{HADOOP_COUNTERS},{constant},{counters[name] - counted}")


class StatusListener(Listener):
    """Shows Hadoop that the task is alive. Only real work does, so a stuck task still times out."""

    def __init__(self) -> None:
        timeout = int(get_setting("mapreduce.task.timeout", "0")) / 1000
        self._interval = min(STATUS_SECONDS, timeout / 4) if timeout > 0 else STATUS_SECONDS
        self._byte_count, self._due = 0, 0.0

    def advance(self, size: int) -> None:
        """Count `size` more bytes as read."""
        self._byte_count += size
        self.progress("", 0)

    def warn(self, message: str) -> None:
        write_log(f"Warning: {message}")

    def progress(self, stage: str, fraction: float) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + self._interval
            write_log(f"reporter:status:read {format_bytes(self._byte_count)} {stage}".rstrip())
