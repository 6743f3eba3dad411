"""The public EmrRun, whose Result can read its output."""

import math

from streamstep.results import Result, add_readers
from streamstep.runners.emr.monitoring import handle
from streamstep.runners.emr.options import EmrOptions


class EmrRun(handle.EmrRun):
    """Follows a run from any process.

    `run_id` is that of the launch's Result, or an output on S3, which names its latest run.
    """

    def wait(
        self, timeout: float = math.inf, poll_seconds: float = EmrOptions.poll_seconds
    ) -> Result:
        """Return the run's result, or raise JobFailed with the cause.

        After `timeout` seconds this raises TimeoutError, and the run continues.
        """
        return add_readers(super().wait(timeout, poll_seconds), self._context)
