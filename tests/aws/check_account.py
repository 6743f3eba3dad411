"""Runs three small jobs on real EMR, and prints which assumptions of docs/limits.md held.

This spends money, so it asks first. Run `streamstep setup --bucket NAME` before it.
"""

import argparse
import secrets
import sys
import tempfile
import time
from pathlib import Path

from streamstep import Emr, EmrRun, Job, JobFailed, Step, run, word_count
from streamstep.cli.display import Display
from streamstep.model.errors import StreamstepError
from streamstep.storage.aws import translate_aws_errors
from streamstep.storage.context import Context

MAX_HOURS = 0.25  # for each step
TIMEOUT_SECONDS = 45 * 60  # for each wait, which may include a cluster's start
POLL_SECONDS = 15
TEXT, EXPECTED_COUNTS = (
    "Orange orange apple\ncafé apple orange\n",
    {"apple": 2, "café": 1, "orange": 3},
)
FAILING_MAPPER = "#!/bin/sh\necho deliberate-$((40 + 2)) >&2\nexit 3\n"
# Like the watchdog, this outlives its bootstrap action. It copies $1/request once that exists.
PROBE = """#!/bin/bash
trap '' HUP
for _ in $(seq 900); do
    aws s3 cp "$1/request" "$1/response" && break
    sleep 2
done </dev/null >/dev/null 2>&1 &
"""
ASSUMPTIONS = {
    "launch": "EMR accepts the request, with the roles and tags from `setup`",
    "count": "The runtime runs on Amazon Linux, the nodes' role suffices, and the count is exact",
    "commit": "The committer keeps _SUCCESS and _streamstep.json",
    "prices": "The Pricing API's responses give a cost",
    "diagnosis": "A failed task's stderr is found in EMR's logs",
    "termination": "A cluster terminates itself after a success and after a failure",
    "background": "A bootstrap action's background process keeps running",
    "stop": "`stop` terminates a cluster whose step is running",
}
NOT_COVERED = (
    "KMS, spot nodes, requester-pays, --overwrite, the time limits and the idle timeout, "
    "cancelling a step on a shared cluster, throttling, and the estimate"
)


def wait_until(condition, timeout):
    """Return whether `condition()` became true within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (is_true := condition()) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    return bool(is_true)


class AccountCheck:
    """Everything that it creates on S3 is under `root`, and its clusters have `name`."""

    def __init__(self, bucket, directory):
        self.name = f"test-aws-{secrets.token_hex(4)}"
        self.root, self.directory = f"s3://{bucket}/{self.name}", directory
        self.context = Context(Display())
        self.results = {}

    def record(self, key, held):
        """Record an observation. An assumption holds only if all of its observations do."""
        self.results[key] = self.results.get(key, True) and bool(held)

    def write_script(self, name, source):
        path = self.directory / name
        path.write_text(source)
        path.chmod(0o755)
        return str(path)

    def exists(self, path):
        return bool(self.context.s3.stat(f"{self.root}/{path}"))

    def list_live_clusters(self):
        states = ["STARTING", "BOOTSTRAPPING", "RUNNING", "WAITING", "TERMINATING"]
        with translate_aws_errors("list the clusters"):
            paginator = self.context.aws.client("emr").get_paginator("list_clusters")
            clusters = paginator.paginate(ClusterStates=states).search("Clusters")
            return [cluster["Id"] for cluster in clusters if self.name in cluster["Name"]]

    def launch(self, output, step, **options):
        job = Job(f"{self.root}/input", f"{self.root}/{output}", step, name=f"{self.name} {output}")
        locations = {"staging": f"{self.root}/runs", "log_uri": f"{self.root}/logs"}
        emr = Emr(instances=1, max_hours=MAX_HOURS, no_wait=True, **locations, **options)
        run_id = run(job, emr, listener=self.context.listener).run_id
        self.record("launch", run_id)
        return EmrRun(run_id, listener=self.context.listener)

    def check_default_launch(self):
        (self.directory / "a.txt").write_text(TEXT)
        self.context.s3.put(self.directory / "a.txt", f"{self.root}/input/a.txt")
        result = self.launch("counts", word_count()).wait(TIMEOUT_SECONDS, POLL_SECONDS)
        self.record("count", {word: int(count) for word, count in result} == EXPECTED_COUNTS)
        self.record(
            "commit", all(self.exists(f"counts/{n}") for n in ("_SUCCESS", "_streamstep.json"))
        )
        self.record("prices", result.cost)
        self.record("termination", not self.list_live_clusters())

    def check_failing_job(self):
        # The rehearsal would refuse this mapper.
        step = Step(self.write_script("fail.sh", FAILING_MAPPER))
        try:
            self.launch("failed", step, skip_checks=True).wait(TIMEOUT_SECONDS, POLL_SECONDS)
            self.record("diagnosis", False)
        except JobFailed as error:
            self.context.listener.note(f"The job failed, as intended:\n{error}")
            self.record("diagnosis", "deliberate-42" in str(error))
        self.record("termination", not self.list_live_clusters())

    def check_stop(self):
        probe = f"{self.write_script('probe.sh', PROBE)} {self.root}/probe"
        emr_run = self.launch("stopped", Step("sleep 500"), bootstrap=[probe], skip_checks=True)
        wait_until(lambda: emr_run.status() != "starting", TIMEOUT_SECONDS)
        self.context.s3.put(self.directory / "probe.sh", f"{self.root}/probe/request")
        has_response = wait_until(lambda: self.exists("probe/response"), 8 * POLL_SECONDS)
        self.record("background", has_response)
        was_running = emr_run.status() == "running"
        emr_run.stop()
        has_ended = wait_until(lambda: not self.list_live_clusters(), TIMEOUT_SECONDS)
        self.record("stop", was_running and has_ended and emr_run.status() == "stopped")

    def terminate_clusters(self):
        """Terminate our clusters, and wait, since they upload logs until they have ended."""
        if cluster_ids := self.list_live_clusters():
            with translate_aws_errors(f"terminate {', '.join(cluster_ids)}"):
                self.context.aws.client("emr").terminate_job_flows(JobFlowIds=cluster_ids)
            self.context.listener.note(f"Terminating {', '.join(cluster_ids)}.")
            wait_until(lambda: not self.list_live_clusters(), TIMEOUT_SECONDS)

    def run_scenarios(self):
        """Run one cluster at a time, which fits a new account's quota. An error ends the check."""
        scenarios = {
            "count": self.check_default_launch,
            "diagnosis": self.check_failing_job,
            "stop": self.check_stop,
        }
        for key, scenario in scenarios.items():
            try:
                scenario()
            except (StreamstepError, TimeoutError) as error:
                self.context.listener.note(f"Error: {error}")
                self.record(key if "launch" in self.results else "launch", False)
                return


def main(argv=None):
    """Return 0 if every assumption held, 1 if not, and 2 if the user declined."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bucket", required=True, help="a bucket that `setup` has prepared")
    bucket = parser.parse_args(argv).bucket.removeprefix("s3://").rstrip("/")
    with tempfile.TemporaryDirectory() as directory:
        check = AccountCheck(bucket, Path(directory))
        print(
            f"This starts three EMR clusters of one xlarge node, one after another, and writes to\n"
            f"{check.root}/. A cluster costs about $0.25 an hour, and its step is\n"
            f"limited to {MAX_HOURS * 60:g} minutes. Type yes to continue: ",
            end="",
            flush=True,
        )
        if sys.stdin.readline().strip() != "yes":
            return 2
        is_clean = False
        try:
            check.run_scenarios()
        finally:
            try:
                check.terminate_clusters()
                check.context.s3.remove(check.root)
                is_clean = True
            except StreamstepError as error:
                print(f"Clean-up failed. Check `streamstep list` and {check.root}/.\n{error}")
    print()
    for key, description in ASSUMPTIONS.items():
        status = {True: "held", False: "FAILED", None: "not run"}[check.results.get(key)]
        print(f"{status:8} {key:12} {description}")
    print(f"Not covered: {NOT_COVERED}.")
    return 0 if is_clean and all(map(check.results.get, ASSUMPTIONS)) else 1


if __name__ == "__main__":
    sys.exit(main())
