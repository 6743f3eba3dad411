"""A launch from the request to the end, on the fake account's scripted node."""

import io
import json
import signal
import threading
import time
import zipfile

import pytest

from rig.emr import list_node_groups, start_cluster
from rig.nodes import SUCCESS_LOG, get_option
from streamstep import Emr, Job, Listener, run
from support import ON_EMR, launch_on_emr, run_streamstep, start_streamstep, wait_until, write_file

THREE_STEPS = "[[step]]\n" + "[[step]]\nmapper = 'cat'\n" * 2
FAILED_STEP = {
    "steps/{step}/syslog": """INFO YarnClientImpl (main): Submitted application application_1_0001
INFO Job (main): Running job: job_1_0001
INFO Job (main): Job job_1_0001 failed with state FAILED due to: Task failed task_1_0001_m_000003
ERROR StreamJob (main): Job not successful!""",
    "containers/application_1_0001/container_1_0001_01_000001/syslog": (
        "INFO Allocator: Assigned container container_1_0001_01_000005 to attempt_1_0001_m_000003_0"
    ),
    "containers/application_1_0001/container_1_0001_01_000005/syslog": (
        "2027-01-05 10:00:02,101 INFO MapTask: Processing split: s3://jobs/in/a.txt:0+40\n"
        "2027-01-05 10:00:02,102 WARN YarnChild: subprocess failed with code 1"
    ),
    "containers/application_1_0001/container_1_0001_01_000005/stderr": (
        "Traceback (most recent call last):\n  File \"m.py\", line 9\nKeyError: 'ours'"
    ),
    "containers/application_1_0001/container_1_0001_01_000009/stderr": (
        "Traceback (most recent call last):\nOSError: another task's, which then succeeded"
    ),
}


def run_command(*arguments, code=0):
    return run_streamstep(*arguments, code=code, in_process=True)


def start_kept_cluster(aws):
    launch_on_emr("--keep-cluster", "--output", "s3://jobs/first")
    return aws.emr.only_cluster


def start_foreign_cluster(aws):
    foreign_step = {
        "Name": "theirs",
        "HadoopJarStep": {"Jar": "x", "Args": ["y"]},
        "ActionOnFailure": "CONTINUE",
    }
    start_cluster(aws, Steps=[foreign_step])
    return aws.emr.only_cluster


def test_launch_with_defaults_succeeds_and_terminates_cluster(aws):
    completed = launch_on_emr("--json")
    (request,) = aws.sent("RunJobFlow")
    result = json.loads(completed.stdout)

    assert aws.emr.only_cluster.state == "TERMINATED"
    assert request["LogUri"] == "s3://jobs/_streamstep/logs/"
    assert request["Steps"][0]["ActionOnFailure"] == "TERMINATE_CLUSTER"
    assert len(request["Instances"]["Ec2SubnetIds"]) > 2
    assert set(request["Configurations"][0]["Properties"].values()) == {"86400"}
    uploaded = {key.rpartition("/")[2]: key for key in aws.keys("s3://jobs/_streamstep/runs")}
    assert {"install.sh", "watchdog.sh"} <= uploaded.keys()
    package = zipfile.ZipFile(io.BytesIO(aws.get(f"s3://jobs/{uploaded['streamstep.zip']}")))
    assert {"mapper.py", "reducer.py"} <= {name.rpartition("/")[2] for name in package.namelist()}
    assert result["counters"]["Map-Reduce Framework"]["Map input records"] == 1200
    assert result["cost"] == pytest.approx((0.72 + 3 * 79 * 0.10 / 730) / 60, rel=1e-3)
    for part in ("$0.75 an hour", "up to about $18.06", "cluster TERMINATED", "streamstep fetch"):
        assert part in completed.stderr
    assert "dummy-" not in json.dumps(request) + completed.stderr


def test_options_reach_request(aws):
    aws.client("ec2").create_key_pair(KeyName="mine")
    write_file("boot it.sh", "\ufeff#!/bin/sh\r\ntrue\r\n")
    extra = {
        "EbsRootVolumeSize": 30,
        "Configurations": [{"Classification": "capacity-scheduler", "Properties": {"a": "b"}}],
    }
    completed = launch_on_emr(
        *("--name", "mine", "--instance-type", "c5.2xlarge", "--primary-type", "m5.xlarge"),
        *("--instances", 5, "--release", "emr-7.13.0", "--reducers", 7, "--max-hours", 0.5),
        *("--staging", "s3n://jobs/stage", "--log-uri", "s3a://jobs/logs", "--tag", "team=a=b"),
        *("--key-name", "mine", "--bootstrap", "'boot it.sh' --fast", "--extra", json.dumps(extra)),
    )
    (request,) = aws.sent("RunJobFlow")
    limit, script, *arguments = request["BootstrapActions"][-1]["ScriptBootstrapAction"]["Args"]

    assert [nodes[1:3] for nodes in list_node_groups(request)] == [
        ("m5.xlarge", 1),
        ("c5.2xlarge", 4),
    ]
    assert (request["ReleaseLabel"], request["LogUri"]) == ("emr-7.13.0", "s3://jobs/logs/")
    assert get_option(request["Steps"][0], "-numReduceTasks") == "7"
    assert {"Key": "team", "Value": "a=b"} in request["Tags"]
    assert (request["Instances"]["Ec2KeyName"], request["EbsRootVolumeSize"]) == ("mine", 30)
    assert sorted(request["Configurations"][0]["Properties"].values()) == ["1800", "1800", "b"]
    assert script.startswith("s3://jobs/stage/")
    assert (limit, aws.get(script), arguments) == ("3600", b"#!/bin/sh\ntrue\n", ["--fast"])
    assert "Price    unknown" in completed.stderr


def test_dry_run_changes_nothing(aws):
    request = json.loads(launch_on_emr("--dry-run", "--mapper", "cat").stdout)
    assert get_option(request["Steps"][0], "-input") == "s3://jobs/in"
    assert not [c.action for c in aws.calls if not c.action.startswith(("Get", "List", "Describe"))]


def test_dry_run_works_without_credentials(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    completed = launch_on_emr("--dry-run")
    assert json.loads(completed.stdout)["Steps"]
    assert "not checked" in completed.stderr


@pytest.mark.parametrize("reaches_emr", [True, False])
def test_launch_starts_one_cluster_after_dropped_connection(aws, reaches_emr):
    aws.on(
        "RunJobFlow", lambda call: (reaches_emr and call.forward(), call.drop_connection())[1], 1
    )
    launch_on_emr()
    assert len(aws.emr.clusters) == 1


def test_launch_is_not_resent_when_outcome_cannot_be_looked_up(aws):
    aws.on("RunJobFlow", lambda call: (call.forward(), call.error("InternalFailure", 500))[1])
    aws.on("ListClusters", lambda call: call.error("AccessDeniedException"))
    assert launch_on_emr(code=1).error.code == "launch_outcome_unknown"
    assert len(aws.sent("RunJobFlow")) == 1


def test_launch_retries_throttling_and_new_instance_profile(aws):
    aws.on("RunJobFlow", lambda call: call.error("ThrottlingException"), 1)
    aws.on(
        "RunJobFlow",
        lambda call: call.error("ValidationException", 400, "Invalid InstanceProfile"),
        2,
    )
    launch_on_emr()
    assert len(aws.emr.clusters) == 1


def test_watch_survives_throttling_outages_and_expired_credentials(aws, monkeypatch):
    slept, sleep = [], time.sleep

    def quick_sleep(seconds):
        if threading.current_thread() is not threading.main_thread():
            return sleep(seconds)
        slept.append(seconds)
        if len(slept) == 2:
            aws.on("ListSteps", lambda call: call.error("ThrottlingException"), 12)
            aws.on("DescribeCluster", lambda call: call.drop_connection(), 12)
            aws.on("DescribeCluster", lambda call: call.error("ExpiredTokenException"), 2)

    monkeypatch.setattr(time, "sleep", quick_sleep)
    aws.emr.node.hold_steps(until=lambda: sum(slept) > 3 * 3600)
    assert "Still watching" in launch_on_emr("--poll-seconds", 300).stderr
    assert sum(slept) > 3 * 3600


def test_watch_leaves_run_active_when_credentials_stay_expired(aws):
    aws.emr.node.hold_steps()
    aws.on("DescribeCluster", lambda call: call.error("ExpiredTokenException"))
    error = launch_on_emr(code=1).error
    assert error.code == "watch_failed"
    assert f"streamstep watch {aws.emr.only_cluster.id}" in error.fix
    assert not aws.sent("TerminateJobFlows")


def test_watch_reports_progress_from_logs(aws):
    def run_step(cluster, step):
        cluster.write_logs(
            {f"steps/{step['Id']}/syslog.2027-01-05-09": "INFO:  map 100% reduce 40%"}
        )
        time.sleep(2)
        cluster.write_logs({f"steps/{step['Id']}/syslog": SUCCESS_LOG})

    aws.emr.node.run_step = run_step
    seen = []

    class Recorder(Listener):
        def progress(self, stage, fraction):
            seen.append((stage, fraction))

    run(Job("s3://jobs/in", "s3://jobs/out"), Emr(poll_seconds=0.1), listener=Recorder())
    assert ("reduce", 0.4) in seen


def test_watch_waits_for_late_logs_and_shows_failed_task_traceback(aws):
    def fail(cluster, step):
        logs = {path.format(step=step["Id"]): text for path, text in FAILED_STEP.items()}
        threading.Timer(0.7, cluster.write_logs, [logs]).start()
        return 1

    aws.emr.node.run_step = fail
    message = launch_on_emr("--keep-cluster", code=1).stderr
    for part in ("Waiting for EMR", "KeyError: 'ours'", "Input: s3://jobs/in/a.txt", "01_000005/"):
        assert part in message
    assert "another task's" not in message
    assert "Task failed task_1" in run_command("logs", aws.emr.only_cluster.id).stdout


def test_watch_fails_step_whose_logs_never_arrive(aws):
    aws.emr.node.run_step = lambda cluster, step: 1
    assert launch_on_emr(code=1).error.code == "step_failed"
    assert aws.emr.only_cluster.state == "TERMINATED_WITH_ERRORS"


@pytest.mark.parametrize(
    ("code", "reason", "fix"),
    [
        ("VALIDATION_ERROR", "EMR service role arn:x is invalid", "streamstep setup"),
        ("VALIDATION_ERROR", "Service role x has insufficient EC2 permissions", "tag"),
        (
            "VALIDATION_ERROR",
            "Service-linked role 'AWSServiceRoleForEMRCleanup' is required",
            "administrator",
        ),
        (
            "VALIDATION_ERROR",
            "The subnet configuration was invalid: No route to any external",
            "route to S3",
        ),
        (
            "VALIDATION_ERROR",
            "Instance type m5.xlarge is not supported in the zone",
            "--instance-type",
        ),
        ("VALIDATION_ERROR", "The request would exceed a limit: EC2 QUOTA EXCEEDED", "vCPU quota"),
        ("INTERNAL_ERROR", "INTERNAL_ERROR_EC2_INSUFFICIENT_CAPACITY_AZ", "another zone"),
        ("USER_REQUEST", "Terminated by user request", "again"),
    ],
)
def test_terminated_cluster_gives_emr_reason_and_fix(aws, code, reason, fix):
    aws.emr.node.start = lambda cluster: cluster.end(
        code, "", ErrorDetails=[{"ErrorMessage": reason}]
    )
    error = launch_on_emr("--mapper", "cat", "--skip-checks", code=1).error
    assert error.code == "cluster_terminated"
    assert reason in error.cause
    assert fix in error.fix


def test_denied_launch_names_pass_role_and_leaves_no_objects(aws):
    aws.on("RunJobFlow", lambda call: call.error("AccessDeniedException"))
    error = launch_on_emr("--mapper", "cat", code=2).error
    assert error.code == "AccessDeniedException"
    assert "iam:PassRole" in error.fix
    assert aws.keys("s3://jobs/") == ["in/a.txt"]


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGHUP])
def test_multi_step_run_outlives_launcher(aws, signal_number):
    write_file("job.toml", THREE_STEPS)
    aws.emr.node.hold_steps(until=lambda: launcher.poll() is not None)
    with start_streamstep("job.toml", *ON_EMR) as launcher:
        wait_until(lambda: aws.sent("DescribeCluster"))
        launcher.send_signal(signal_number)
        assert ("run continues" in launcher.stderr.read()) == (signal_number == signal.SIGHUP)
    cluster = aws.emr.only_cluster
    result = json.loads(run_command("watch", cluster.id, "--poll-seconds", 0.05, "--json").stdout)

    assert [step["Status"]["State"] for step in cluster.steps] == ["COMPLETED"] * 4
    assert (cluster.state, result["output"]) == ("TERMINATED", "s3://jobs/out")
    assert get_option(cluster.steps[0], "-output").startswith("s3://jobs/.streamstep-steps-")


def interrupt_launch(aws, *arguments, when="DescribeCluster", after=0):
    with start_streamstep(*ON_EMR, *arguments) as launcher:
        wait_until(lambda: len(aws.sent(when)) > after)
        launcher.send_signal(signal.SIGINT)
        message = launcher.communicate()[1]
    assert launcher.returncode == 130, message
    return message


@pytest.mark.parametrize("when", ["RunJobFlow", "DescribeCluster"])
def test_ctrl_c_terminates_own_cluster(aws, when):
    aws.emr.node.hold_steps()
    aws.on("RunJobFlow", lambda call: (call.forward(), time.sleep(0.5))[0])
    assert "Terminating the cluster" in interrupt_launch(aws, when=when)
    wait_until(lambda: aws.emr.only_cluster.state == "TERMINATED")


def test_ctrl_c_on_shared_cluster_cancels_only_own_steps(aws):
    aws.emr.node.hold_steps()
    cluster = start_foreign_cluster(aws)
    assert "keeps running" in interrupt_launch(aws, "--cluster-id", cluster.id, after=1)
    assert [step["Status"]["State"] for step in cluster.steps] == ["RUNNING", "CANCELLED"]
    assert cluster.steps[1]["ActionOnFailure"] == "CONTINUE"
    assert run_command("stop", cluster.id, code=2).error.code == "unknown_run"
    assert not aws.sent("TerminateJobFlows")


def test_kept_cluster_is_listed_reused_and_stopped(aws):
    cluster = start_kept_cluster(aws)
    cluster.status["Timeline"]["CreationDateTime"] -= 7200
    write_file("job.toml", THREE_STEPS)
    launch_on_emr("job.toml", "--cluster-id", cluster.id)
    listed = run_command("list").stdout.splitlines()[1].split()
    run_command("stop", cluster.id)

    assert cluster.request["AutoTerminationPolicy"] == {"IdleTimeout": 1800}
    assert cluster.steps[-1]["Name"].startswith("clean-up")
    assert (listed[0], listed[2][:4], listed[3][:4]) == (cluster.id, "2:00", "$1.5")
    wait_until(lambda: cluster.state == "TERMINATED")
    assert "is TERMINATED" in launch_on_emr("--cluster-id", cluster.id, code=2).stderr


def test_no_wait_prints_run_name(aws):
    aws.emr.node.hold_steps()
    assert launch_on_emr("--no-wait").stdout == f"{aws.emr.only_cluster.id}\n"
    assert run_command("watch", "j-NOPE", code=2).error.code == "unknown_run"
