"""The arguments of bootstrap/watchdog.sh, which enforces limits that YARN and EMR may not."""

from streamstep.runners.emr.launch.steps import get_step_timeout
from streamstep.runners.emr.names import get_watchdog_report_uri
from streamstep.runners.emr.options import EmrOptions

STALL_SECONDS = 20 * 60  # how long a job may go without a running task
IDLE_GRACE_SECONDS = 10 * 60  # EMR's own idle timeout comes first, and ends the cluster cleanly.


def build_arguments(emr: EmrOptions, log_uri: str, run_id: str) -> list[str]:
    """Return the script's arguments, for the cluster of `run_id`."""
    report_uri = get_watchdog_report_uri(log_uri, run_id)
    idle_seconds = emr.idle_minutes * 60 + IDLE_GRACE_SECONDS
    return [str(STALL_SECONDS), report_uri, str(get_step_timeout(emr)), str(idle_seconds)]
