"""A run on EMR, for a program that has only its name or its output."""

import math

from streamstep.model.errors import JobFailed, Refused
from streamstep.model.job import Result
from streamstep.model.listener import Listener
from streamstep.runners.claims import ClaimFile
from streamstep.runners.emr.monitoring.logs import ClusterLogs
from streamstep.runners.emr.monitoring.runs import Run, estimate_cost
from streamstep.runners.emr.monitoring.watch import Watcher, get_run_seconds
from streamstep.runners.emr.names import Json, is_run_name
from streamstep.runners.emr.options import EmrOptions
from streamstep.runners.workflow import add_kept_steps
from streamstep.storage import get_scheme, normalize_uri
from streamstep.storage.aws import Aws
from streamstep.storage.context import Context


class EmrRun:
    """Follows a run from any process.

    `run_id` is that of the launch's Result, or an output on S3, which names its latest run.
    """

    def __init__(
        self,
        run_id: str,
        *,
        listener: Listener | None = None,
        region: str | None = None,
        profile: str | None = None,
    ) -> None:
        self.run_id, self._context = run_id, Context(listener, Aws(region, profile))
        if is_run_name(run_id):
            return
        claim = None
        if get_scheme(run_id) == "s3":
            claim, _ = ClaimFile(normalize_uri(run_id), self._context).read()
        if not (run := claim.find_run(self._context) if claim else None):
            raise Refused(
                f"{run_id} is neither the name of a run on EMR nor the output of one.",
                "`streamstep list` shows the recent runs.",
                code="unknown_run",
            )
        self.run_id, self._context = run.name, Context(listener, run.aws)

    def _find_run(self) -> Run:
        return Run.find(self.run_id, self._context.aws)

    def status(self) -> str:
        """Return starting, running, succeeded, failed or stopped, without waiting."""
        return self._find_run().state

    def describe(self) -> Json:
        """Return what `streamstep status --json` prints."""
        run, error = self._find_run(), None
        if run.state in ("failed", "stopped"):
            failure = Watcher(run.name, self._context, 0).diagnose_failure(run)
            error = {name: getattr(failure, name) for name in ("code", "cause", "fix", "path")}
        return {
            "run_id": run.name,
            "state": run.state,
            "cluster_state": run.cluster["Status"]["State"],
            "output": run.output,
            "seconds": get_run_seconds(run),
            "cost": estimate_cost(run.cluster) if run.owns_cluster else None,
            "error": error,
        }

    def wait(
        self, timeout: float = math.inf, poll_seconds: float = EmrOptions.poll_seconds
    ) -> Result:
        """Return the run's result, or raise JobFailed with the cause.

        After `timeout` seconds this raises TimeoutError, and the run continues.
        """
        watcher = Watcher(
            self.run_id, self._context, EmrOptions(poll_seconds=poll_seconds).poll_seconds
        )
        run = watcher.wait(timeout)
        try:
            return watcher.get_result(run)
        except JobFailed as failure:
            raise (
                add_kept_steps(failure, run.output, self._context) if run.steps else failure
            ) from None

    def stop(self) -> None:
        """Terminate the cluster if this run started it. Otherwise end only this run's job."""
        self._find_run().stop(self._context.listener)

    def logs(self) -> str:
        """Return each step's log, and the end of its tasks' stderr."""
        run = self._find_run()
        logs, sections = ClusterLogs(run.cluster, self._context), []
        if not logs.directory:
            return "The cluster keeps no logs."
        for step in run.required_steps:
            text = logs.read_step_log(step) or "No log yet. EMR sends logs every five minutes."
            sections += [f"== {step['Name']}: {step['Status']['State']}", text]
            sections += logs.read_task_stderr(text)
        return "\n".join([*sections, f"All logs: {logs.directory}/"])
