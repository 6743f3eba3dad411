"""Follows a run to its end, through throttling, lost connections and expired credentials."""

import math
import random
import time
from contextlib import suppress
from functools import partial

from streamstep.model.errors import JobFailed, Refused
from streamstep.model.job import Counters, Result
from streamstep.model.units import format_duration
from streamstep.runners.emr.monitoring import failures
from streamstep.runners.emr.monitoring.logs import ClusterLogs
from streamstep.runners.emr.monitoring.runs import (
    Run,
    estimate_cost,
    get_elapsed_seconds,
)
from streamstep.runners.emr.names import parse_step_number, strip_run_id
from streamstep.storage import results
from streamstep.storage.aws import EXPIRED, AwsError
from streamstep.storage.context import Context
from streamstep.streaming import client_log

# In polls, which are 15 seconds apart by default.
LOG_POLLS = 40
OUTAGE_POLLS = 240
SIGN_IN_POLLS = 4


class Watcher:
    """Polls the run `name`. Unless it `is_known_to_exist`, a wrong name is reported at once."""

    def __init__(
        self, name: str, context: Context, poll_seconds: float, is_known_to_exist: bool = False
    ) -> None:
        self._name, self._context, self._poll_seconds = name, context, poll_seconds
        self._is_known_to_exist = is_known_to_exist

    def _sleep_until_next_poll(self) -> None:
        time.sleep(self._poll_seconds * random.uniform(1, 1.3))  # The account shares EMR's quota.

    def _poll(self, run: Run | None) -> Run:
        failure_count = 0
        while True:
            try:
                return run.refresh() if run else Run.find(self._name, self._context.aws)
            except (AwsError, Refused) as error:
                # A new cluster or step can be missing from EMR's responses for a moment.
                if not (run or self._is_known_to_exist):
                    raise
                is_transient = isinstance(error, AwsError) and error.is_transient
                failure_count += 1
                if failure_count > (OUTAGE_POLLS if is_transient else SIGN_IN_POLLS):
                    raise JobFailed(
                        f"{error.cause}\nThe run {self._name} continues without this watcher.",
                        f"{error.fix}\nThen run `streamstep watch {self._name}`.".strip(),
                        code="watch_failed",
                    ) from error
                if error.code in EXPIRED or "Token" in error.code:
                    self._context.aws.reload()
                if failure_count == 1:
                    self._context.listener.warn(f"Still watching. {error.cause}")
                self._sleep_until_next_poll()

    def _show_progress(self, run: Run, logs: ClusterLogs) -> None:
        step = run.current_step
        if step and step["Status"]["State"] == "RUNNING":
            has_several_steps = parse_step_number(run.streaming_steps[-1]["Name"]) > 1
            label = f"step {parse_step_number(step['Name'])} " if has_several_steps else ""
            with suppress(AwsError):
                for phase, fraction in client_log.parse_progress(
                    logs.read_step_log(step), step["Config"]["Args"]
                ).items():
                    self._context.listener.progress(label + phase, fraction)

    def wait(self, timeout: float = math.inf) -> Run:
        """Wait until the steps are done, and a cluster that terminates itself has done so."""
        deadline, run, previous_states = time.monotonic() + timeout, None, ""
        while True:
            run = self._poll(run)
            states = f"cluster {run.cluster['Status']['State']}"
            if step := run.current_step or next(reversed(run.required_steps), None):
                states += f", {strip_run_id(step['Name'])} {step['Status']['State']}"
            if states != previous_states:
                self._context.listener.note(f"{format_duration(get_run_seconds(run)):>8}  {states}")
            previous_states = states
            is_terminating = run.cluster["Status"]["State"] == "TERMINATING" and run.current_step
            will_end = is_terminating or (run.owns_cluster and run.cluster.get("AutoTerminate"))
            if run.cluster_has_ended or not (run.is_active or will_end):
                return run
            if time.monotonic() >= deadline:
                raise TimeoutError(f"The run {self._name} has not ended yet, and continues.")
            self._show_progress(run, ClusterLogs(run.cluster, self._context))
            self._sleep_until_next_poll()

    def get_result(self, run: Run, input_bytes: int | None = None) -> Result:
        """Return the result of `run`, which has ended, or raise JobFailed with the cause."""
        logs = ClusterLogs(run.cluster, self._context)
        if run.state != "succeeded":
            # An ended cluster has sent all its logs, or is about to.
            raise self.diagnose_failure(run, 2 if run.cluster_has_ended else LOG_POLLS)
        counters: list[Counters] = []
        with suppress(AwsError):
            counters = [
                client_log.parse_counters(logs.read_step_log(step)) for step in run.streaming_steps
            ]
        for step in run.steps:  # the clean-up, or a step of --extra
            if step["Status"]["State"] == "FAILED":
                self._context.listener.warn(
                    f"The output is complete, but the step {strip_run_id(step['Name'])!r} failed "
                    f"or reached its time limit. Log: {logs.directory}/steps/{step['Id']}/"
                )
        if logs.directory and not (counters and all(counters)):
            self._context.listener.note(
                f"The counters come with the logs, in a few minutes: `streamstep watch {run.name}`"
            )
        skipped = set(range(1, parse_step_number(run.streaming_steps[-1]["Name"])))
        for number in sorted(skipped - {parse_step_number(s["Name"]) for s in run.streaming_steps}):
            counters.insert(number - 1, {})  # --resume skipped this step.
        read_lines = partial(results.read_output_lines, run.output, self._context)
        cost = estimate_cost(run.cluster) if run.owns_cluster else None
        return Result(
            run.output,
            "emr",
            get_run_seconds(run),
            input_bytes,
            counters,
            read_lines,
            run.name,
            cost,
        )

    def diagnose_failure(self, run: Run, polls: int = 0) -> JobFailed:
        """Return why `run` did not succeed, after waiting up to `polls` polls for its logs."""
        logs = ClusterLogs(run.cluster, self._context)
        for poll in range(polls + 1):
            try:
                failure, may_improve = failures.diagnose_run(run, logs)
            except AwsError as error:
                failure, _ = failures.diagnose_run(run, ClusterLogs({}, self._context))
                failure = failure.replace(
                    fix=f"{failure.fix}\n{error.cause}\nLogs: {logs.directory}/".strip()
                )
                may_improve = error.is_transient
            if not may_improve or poll == polls:
                break
            if poll == 0:
                self._context.listener.note("The job failed. Waiting for EMR to send its logs.")
            self._sleep_until_next_poll()
        return failure


def get_run_seconds(run: Run) -> float:
    """Return how long the run has taken, with the start-up of a cluster that ends with it."""
    if run.owns_cluster and run.cluster.get("AutoTerminate") or not run.steps:
        return get_elapsed_seconds(run.cluster["Status"])
    return max(get_elapsed_seconds(step["Status"]) for step in run.steps)
