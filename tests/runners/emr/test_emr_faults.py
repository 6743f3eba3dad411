"""AWS fails in the middle of a launch or a watch, and no cluster goes unreported."""

import gzip

import pytest

from rig.emr import start_cluster
from rig.nodes import SUCCESS_LOG
from streamstep import Emr, EmrRun, Job, JobFailed, Refused, Step, run
from support import Transcript, launch_on_emr, run_streamstep, wait_until

CHECKS = [
    "DescribeInstances",
    "DescribeInstanceTypes",
    "DescribeSubnets",
    "GetCallerIdentity",
    "GetEncryptionConfiguration",
    "GetInstanceProfile",
    "GetProducts",
    "GetRole",
    "GetServiceQuota",
    "ListReleaseLabels",
    "ListSupportedInstanceTypes",
]
FAULTS = {
    "denied": lambda call: call.error("AccessDenied", 403),
    "invalid": lambda call: call.error("InvalidRequestException"),
    "throttled": lambda call: call.error("Throttling"),
    "lost": lambda call: (call.forward(), call.drop_connection())[1],
}


pytestmark = pytest.mark.usefixtures("retry_clock")


def launch_and_check(aws, output):
    """Whatever happens, a cluster that exists is reported and keeps its files."""
    before, listener, refused = set(aws.emr.clusters), Transcript(), False
    job = Job("s3://jobs/in", output, Step("cat", reducers=0))
    try:
        run(job, Emr(poll_seconds=0.01, staging=f"{output}-staging"), listener=listener)
    except (Refused, JobFailed) as error:
        refused = isinstance(error, Refused)
        listener.note(str(error))
    started = set(aws.emr.clusters) - before
    assert len(started) <= (0 if refused else 1), listener.text
    for cluster_id in started:
        assert cluster_id in listener.text or "streamstep list" in listener.text, listener.text
        assert aws.keys(f"{output}-staging"), listener.text


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_launch_reports_cluster_when_any_action_keeps_failing(aws, fault):
    launch_and_check(aws, "s3://jobs/complete")
    actions = [call.action for call in aws.calls]
    start = actions.index("RunJobFlow")
    # The same action may be a check before the start, and part of the watch after it.
    cases = dict.fromkeys((action, index > start) for index, action in enumerate(actions))
    assert {("DescribeCluster", True), ("ListSteps", True), ("GetObject", True)} <= set(cases)
    for number, (action, is_after_start) in enumerate(cases):

        def respond(call, is_after_start=is_after_start):
            if aws.sent("RunJobFlow") or not is_after_start:
                return FAULTS[fault](call)

        aws.calls.clear()
        aws.hooks.clear()
        aws.on(action, respond)
        launch_and_check(aws, f"s3://jobs/out-{number}")


def test_launch_continues_when_duplicate_lookup_fails(aws):
    def throttle_once_started(call):
        return call.error("ThrottlingException") if aws.emr.clusters else None

    aws.on("RunJobFlow", lambda call: call.error("InternalFailure", 500), 1)
    aws.on("ListClusters", throttle_once_started)
    assert "streamstep list" in launch_on_emr().stderr
    assert aws.emr.only_cluster.state == "TERMINATED"
    assert any(key.endswith("watchdog.sh") for key in aws.keys("s3://jobs/_streamstep/runs"))


@pytest.mark.slow
def test_launch_only_warns_when_checks_are_throttled(aws):
    for action in CHECKS:
        aws.on(action, FAULTS["throttled"])
    assert launch_on_emr().stderr.count("AWS did not answer") >= 7


def test_watch_reads_log_replaced_after_listing(aws):
    def replace_log(call):
        if call.request.path.endswith("syslog.gz"):
            longer = "".join(f"line {number}\n" for number in range(5000)) + SUCCESS_LOG
            aws.put(f"s3:/{call.request.path}", gzip.compress(longer.encode()))

    aws.on("GetObject", replace_log)
    assert "1,200" in launch_on_emr("--mapper", "cat").stderr


def test_watch_diagnoses_full_disk(aws):
    def fill_disk(cluster, step):
        log = """INFO Job (main): Running job: job_1_0001
Error: DiskErrorException: Could not find any valid local directory for output/spill9.out
ERROR StreamJob (main): Job not successful!"""
        cluster.write_logs({f"steps/{step['Id']}/syslog": log})
        return 1

    aws.emr.node.run_step = fill_disk
    error = launch_on_emr("--skip-checks", code=1).error
    assert error.code == "disk_full"
    assert "--disk-gb" in error.fix


def test_logs_shows_stderr_tail_of_successful_tasks(aws):
    def write_stderr_logs(cluster, step):
        logs = {f"steps/{step['Id']}/syslog": "Submitted application application_1_0001"}
        for task in range(2, 25):
            path = f"containers/application_1_0001/container_1_0001_01_{task:06}/stderr"
            logs[path] = "".join(f"debugging {line}\n" for line in range(500))
        cluster.write_logs(logs)

    aws.emr.node.run_step = write_stderr_logs
    launch_on_emr("--skip-checks")
    stdout = run_streamstep("logs", aws.emr.only_cluster.id, in_process=True).stdout
    assert (stdout.count("debugging 499"), stdout.count("debugging")) == (20, 20 * 50)
    assert "3 more tasks" in stdout


def test_emr_run_polls_waits_reads_and_stops_by_id(aws):
    def start(output):
        job = Job("s3://jobs/in", output, Step("cat"))
        return EmrRun(run(job, Emr(no_wait=True, skip_checks=True)).run_id)

    released = []
    aws.emr.node.hold_steps(until=lambda: released)
    stopped, finished = start("s3://jobs/stopped"), start("s3://jobs/finished")
    wait_until(lambda: stopped.status() == finished.status() == "running")
    with pytest.raises(TimeoutError):
        finished.wait(timeout=0.01)
    stopped.stop()
    with pytest.raises(JobFailed) as error:
        stopped.wait()
    assert error.value.code == "cluster_terminated"
    aws.put("s3://jobs/finished/part-00000", b"a\t1\n")
    aws.put("s3://jobs/finished/_SUCCESS", b"")
    released.append(True)

    assert dict(finished.wait()) == {"a": "1"}
    assert (stopped.status(), finished.status()) == ("stopped", "succeeded")


def test_commands_find_run_started_by_62a931d(aws):
    arguments = ["hadoop-streaming", "-input", "s3://jobs/in", "-output", "s3://jobs/out"]
    tags = {"streamstep:run": "0a1b2c3d", "streamstep:usd-per-hour": "0.7200"}
    step = {"Jar": "command-runner.jar", "Args": arguments}
    name = start_cluster(
        aws,
        Name="nightly [streamstep 0a1b2c3d]",
        LogUri="s3://jobs/_streamstep/logs/",
        Steps=[{"Name": "step 1 of 1 [streamstep 0a1b2c3d]", "HadoopJarStep": step}],
        Tags=[{"Key": key, "Value": value} for key, value in tags.items()],
    )

    assert "$0.01  nightly" in run_streamstep("list", in_process=True).stdout
    assert "Output: s3://jobs/out" in run_streamstep("watch", name, in_process=True).stderr
    assert run_streamstep("status", name, in_process=True).stdout == "succeeded\n"
    run_streamstep("stop", name, in_process=True)
    wait_until(lambda: aws.emr.only_cluster.state == "TERMINATED")
