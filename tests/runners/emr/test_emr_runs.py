"""Launches that a scheduler repeats: claims, --overwrite, --resume, and commands by output."""

import itertools
import json
import os
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest

from rig.emr import start_cluster
from rig.nodes import ScriptedNode, get_option, get_streaming_arguments
from rig.server import RIG_KEY
from streamstep import Emr, EmrRun, Hadoop, Job, JobFailed, Local, Refused, Step, run
from streamstep.runners import claims, overwrite, reruns
from streamstep.runners.emr.monitoring import runs
from streamstep.runners.emr.monitoring.runs import Run
from streamstep.storage import Entry, normalize_uri
from streamstep.storage.aws import Aws
from streamstep.storage.context import Context
from streamstep.storage.inputs import Inputs
from support import ON_EMR, Transcript, run_streamstep, wait_until, write_file

OUTPUT = "s3://jobs/out"
OLD = {"_SUCCESS": b"", "part-00000": b"old\t0\n", "part-00001": b"old\t1\n"}
NEW = {"_SUCCESS": b"", "part-00000": b"new\t0\n"}


def write_directory(aws, uri, files):
    for name in sorted(files, reverse=True):  # _SUCCESS comes last.
        aws.put(f"{uri}/{name}", files[name])


def read_directory(aws, uri):
    names = (key.rpartition("/")[2] for key in aws.keys(f"{uri}/"))
    return {name: aws.get(f"{uri}/{name}") for name in names if not name.startswith(".")}


def list_complete_results(aws, prefix):
    """Return the files of each directory that has a _SUCCESS and starts with `prefix`."""
    markers = [key for key in aws.keys(prefix) if key.endswith("/_SUCCESS")]
    return [read_directory(aws, f"s3://jobs/{key.rpartition('/')[0]}") for key in markers]


class WritingNode(ScriptedNode):
    """Writes NEW once `released` is set, and commits in this process with the same operations."""

    def __init__(self, aws):
        self.aws, self.released = aws, threading.Event()
        self.released.set()

    def run_step(self, cluster, step):
        while not self.released.wait(0.01):
            if cluster.should_stop(step):
                return 1
        if get_streaming_arguments(step):
            if self.aws.keys(f"{get_option(step, '-output')}/"):
                return 1  # as Hadoop does
            write_directory(self.aws, get_option(step, "-output"), NEW)
            return super().run_step(cluster, step)
        staged = get_option(cluster.steps[cluster.steps.index(step) - 1], "-output")
        if uri := re.search(r"s3://\S+/fingerprint", " ".join(step["HadoopJarStep"]["Args"])):
            marker = f".streamstep-job-{self.aws.get(uri[0]).decode()}-1-{len(NEW['part-00000'])}"
            self.aws.put(f"{staged}/{marker}", b"")
        if step["Name"].startswith("commit"):
            try:
                overwrite.commit_output(staged, step["HadoopJarStep"]["Args"][-1], Context())
            except JobFailed:
                return 1
        return super().run_step(cluster, step)


@pytest.fixture
def node(aws):
    aws.emr.node = WritingNode(aws)
    return aws.emr.node


def launch(output=OUTPUT, mapper="cat", overwrite=False, resume=False, listener=None, **options):
    job = Job("s3://jobs/in", output, Step(mapper), overwrite=overwrite, resume=resume)
    emr = Emr(**{"skip_checks": True, "poll_seconds": 0.01} | options)
    return run(job, emr, listener=listener)


def run_command(*arguments, code=0):
    return run_streamstep(*arguments, code=code, in_process=True)


def deny(call):
    return call.error("AccessDenied", 403)


@pytest.mark.parametrize("is_shared", [False, True])
def test_launch_attaches_to_active_run_of_same_job(aws, node, is_shared):
    options = {"cluster_id": start_cluster(aws)} if is_shared else {}
    node.released.clear()
    first = launch(no_wait=True, **options)
    assert launch(no_wait=True, **options).run_id == first.run_id
    aws.on("ListSteps", lambda call: node.released.set() if "StepIds" in call.body else None)
    result = launch(**options)

    assert (result.run_id, dict(result)) == (first.run_id, {"new": "0"})
    assert len(aws.emr.only_cluster.steps) == 1


def test_launch_refuses_different_job_until_run_has_ended(aws, node):
    node.released.clear()
    first = launch(no_wait=True)
    with pytest.raises(Refused) as other_mapper:
        launch(mapper="tac", overwrite=True)
    aws.put("s3://jobs/in/b.txt", b"more\n")
    with pytest.raises(Refused) as other_input:
        launch()
    for error in other_mapper.value, other_input.value:
        assert (error.code, error.path) == ("output_in_use", OUTPUT)

    EmrRun(OUTPUT).stop()
    wait_until(lambda: EmrRun(OUTPUT).status() == "stopped")
    assert launch(mapper="tac", no_wait=True).run_id != first.run_id


def test_launch_finds_active_run_in_another_region(aws, node):
    node.released.clear()
    first = launch(no_wait=True)
    job = Job("s3://jobs/in", OUTPUT, Step("cat"))
    assert run(job, Emr(no_wait=True), region="eu-west-1").run_id == first.run_id
    assert (
        "/us-east-1/"
        in [c for c in aws.calls if c.action == "ListSteps"][-1].request.headers["Authorization"]
    )


def test_simultaneous_launches_start_one_cluster(aws, node, monkeypatch):
    monkeypatch.setattr(claims, "LEASE_SECONDS", 20)
    node.released.clear()
    barrier = threading.Barrier(2, timeout=60)

    def synchronize_claims(call):
        if call.request.if_none_match:
            barrier.wait()

    aws.on("PutObject", synchronize_claims)
    with ThreadPoolExecutor() as pool:
        run_ids = set(pool.map(lambda _: launch(no_wait=True).run_id, range(2)))

    assert run_ids == {aws.emr.only_cluster.id}
    assert len({key.split("/")[2] for key in aws.keys("s3://jobs/_streamstep/runs/")}) == 1


def test_slow_submission_keeps_its_claim_by_renewing_it(aws, node, monkeypatch):
    monkeypatch.setattr(claims, "LEASE_SECONDS", 2)
    node.released.clear()
    aws.on("RunJobFlow", lambda call: time.sleep(5), 1)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(launch, no_wait=True)
        wait_until(lambda: aws.sent("RunJobFlow"))
        assert launch(no_wait=True).run_id == first.result().run_id == aws.emr.only_cluster.id


def write_claim(aws, **fields):
    claim = claims.Claim("0a1b2c3d", renewed_at=time.time(), **fields)
    aws.put("s3://jobs/.streamstep-claim-out", json.dumps(claim._asdict()).encode())


@pytest.mark.parametrize("region", ["us-east-1", ""])
def test_claim_of_dead_launcher_expires(aws, node, monkeypatch, region):
    monkeypatch.setattr(claims, "LEASE_SECONDS", 1)
    write_claim(aws, region=region)
    assert dict(launch()) == {"new": "0"}


def test_launcher_that_lost_its_claim_terminates_its_cluster(aws, node):
    node.released.clear()
    aws.on("RunJobFlow", lambda call: write_claim(aws))
    with pytest.raises(JobFailed) as error:
        launch()
    assert error.value.code == "claim_lost"
    wait_until(lambda: aws.emr.only_cluster.state == "TERMINATED")


def test_corrupt_claim_is_refused_by_name(aws):
    aws.put("s3://jobs/.streamstep-claim-out", b"{")
    with pytest.raises(Refused) as error:
        launch()
    assert (error.value.code, error.value.path) == (
        "corrupt_claim",
        "s3://jobs/.streamstep-claim-out",
    )


def test_resume_accepts_finished_output_of_same_job_only(aws, node):
    first = launch(resume=True)
    assert launch(resume=True).run_id == launch(resume=True, overwrite=True).run_id == first.run_id
    for arguments in {}, {"resume": True, "mapper": "tac"}:
        with pytest.raises(Refused) as error:
            launch(**arguments)
        assert error.value.code == "output_exists"
    assert len(aws.emr.clusters) == 1

    aws.put("s3://jobs/in/a.txt", b"changed\n")
    assert launch(resume=True, overwrite=True).run_id != first.run_id


@pytest.mark.parametrize("runner", [Emr(skip_checks=True, poll_seconds=0.01), Local()])
@pytest.mark.parametrize("is_deleted", [True, False])
def test_resume_rejects_output_with_deleted_or_truncated_part(aws, node, runner, is_deleted):
    job = Job("s3://jobs/in", OUTPUT, Step("cat"), overwrite=True, resume=True)
    run(job, runner)
    expected = read_directory(aws, OUTPUT)
    aws.put(f"{OUTPUT}/part-00000", b"n")
    if is_deleted:
        aws.client("s3").delete_object(Bucket="jobs", Key="out/part-00000")
    with pytest.raises(Refused) as error:
        run(replace(job, overwrite=False), runner)
    assert error.value.code == "output_exists"
    run(job, runner)
    assert read_directory(aws, OUTPUT) == expected


def test_resume_accepts_intact_result_after_failed_overwrite(aws, node):
    launch(overwrite=True, resume=True)
    aws.emr.node = ScriptedNode()
    aws.emr.node.run_step = lambda cluster, step: 1
    with pytest.raises(JobFailed):
        launch(mapper="false", overwrite=True, resume=True)
    assert dict(launch(overwrite=True, resume=True)) == {"new": "0"}
    assert len(aws.emr.clusters) == 2


@pytest.mark.slow
def test_marker_command_writes_marker_that_resume_accepts(s3):
    job = Job("s3://jobs/in", "s3://jobs/it's $HOME/é", Step("cat"), resume=True)
    write_directory(s3, job.output, OLD)
    s3.put("s3://jobs/fingerprint", b"0a1b")
    command = reruns.build_marker_command(job.output, "s3://jobs/fingerprint")
    environment = os.environ | {"AWS_ACCESS_KEY_ID": RIG_KEY}
    subprocess.run(["bash", "-c", command], env=environment, check=True)
    assert reruns.can_skip_job(job, "0a1b", Context())


def hold_commit_step(aws, node):
    """Launch an overwrite, and return the event that its running commit step waits for."""
    released, run_step = threading.Event(), node.run_step

    def run_held_step(cluster, step):
        while step["Name"].startswith("commit") and not released.wait(0.01):
            if cluster.should_stop(step):
                cluster.write_logs({f"steps/{step['Id']}/stderr": "timeout: sending signal"})
                return 1
        return run_step(cluster, step)

    node.run_step = run_held_step
    write_directory(aws, OUTPUT, OLD)
    launch(overwrite=True, no_wait=True, keep_cluster=True)
    wait_until(lambda: aws.emr.only_cluster.steps[-1]["Status"]["State"] == "RUNNING")
    return released


def test_stop_waits_for_running_commit_step(aws, node, monkeypatch):
    monkeypatch.setattr(runs, "COMMIT_POLL_SECONDS", 0.01)
    released = hold_commit_step(aws, node)
    aws.on("ListSteps", lambda call: released.set() if "StepIds" in call.body else None)
    run_command("stop", OUTPUT)
    wait_until(lambda: aws.emr.only_cluster.state == "TERMINATED")
    assert (EmrRun(OUTPUT).status(), read_directory(aws, OUTPUT)) == ("succeeded", NEW)


def test_commands_report_run_that_was_terminated_during_commit(aws, node):
    hold_commit_step(aws, node)
    aws.client("emr").terminate_job_flows(JobFlowIds=[aws.emr.only_cluster.id])
    watched = run_command("watch", OUTPUT, "--json", "--poll-seconds", 0.01, code=1)
    status = json.loads(run_command("status", OUTPUT, "--json").stdout)
    (listed,) = json.loads(run_command("list", "--json").stdout)
    error = status["error"]

    assert json.loads(watched.stdout) == status
    assert (listed["state"], listed["output"]) == (status["state"], OUTPUT) == ("stopped", OUTPUT)
    assert (error["code"], read_directory(aws, error["path"])) == ("commit_failed", NEW)
    assert "timeout" not in error["cause"]
    assert error["path"] in run_command("status", OUTPUT).stderr


def test_interrupt_of_attached_launch_names_run_that_continues(aws, node):
    class InterruptingListener(Transcript):
        def note(self, message):
            if "cluster " in message:
                raise KeyboardInterrupt

    node.released.clear()
    name, listener = launch(no_wait=True).run_id, InterruptingListener()
    with pytest.raises(KeyboardInterrupt):
        launch(listener=listener)
    assert f"streamstep stop {name}" in listener.text
    assert not aws.sent("TerminateJobFlows")


def test_resume_does_not_take_old_result_for_that_of_failed_overwrite(aws, node):
    write_directory(aws, OUTPUT, OLD)
    aws.emr.node = ScriptedNode()
    aws.emr.node.run_step = lambda cluster, step: 1
    with pytest.raises(JobFailed):
        launch(overwrite=True)
    assert read_directory(aws, OUTPUT) == OLD

    aws.emr.node = node
    assert dict(launch(overwrite=True, resume=True)) == {"new": "0"}


def test_overwrite_keeps_old_result_until_cluster_commits_new_one(aws, node):
    write_directory(aws, OUTPUT, OLD)
    node.released.clear()
    launch(overwrite=True, no_wait=True)
    assert read_directory(aws, OUTPUT) == OLD
    node.released.set()

    assert EmrRun(OUTPUT).wait(poll_seconds=0.01).output == OUTPUT
    assert read_directory(aws, OUTPUT) == NEW
    assert not aws.keys("s3://jobs/.streamstep-overwrite")


def test_overwrite_refuses_directory_with_other_files(aws):
    write_directory(aws, OUTPUT, OLD | {"notes.txt": b"mine"})
    with pytest.raises(Refused) as error:
        launch(overwrite=True)
    assert error.value.code == "output_exists"


def test_overwrite_on_emr_refuses_output_that_aws_cli_reads_as_pattern(aws):
    with pytest.raises(Refused) as error:
        launch("s3://jobs/out[1]", overwrite=True)
    assert error.value.code == "unsupported_output_name"


def test_failed_commit_names_new_result_and_repeats(aws, node):
    write_directory(aws, OUTPUT, OLD)
    aws.on("DeleteObject", lambda call: deny(call) if "/out/part" in call.request.path else None)
    with pytest.raises(JobFailed) as error:
        launch(overwrite=True)
    assert (error.value.code, read_directory(aws, error.value.path)) == ("commit_failed", NEW)

    aws.hooks.clear()
    assert dict(launch(overwrite=True, resume=True)) == {"new": "0"}


def check_commit_invariants(aws, output, staged):
    """A directory with _SUCCESS is complete, and neither result is lost before NEW is in place."""
    at_output = list_complete_results(aws, f"{output}/")
    if at_output != [NEW]:
        results = at_output + list_complete_results(aws, staged.removesuffix("new"))
        assert OLD in results
        assert NEW in results
        assert all(result in (OLD, NEW) for result in results)


def test_commit_output_keeps_both_results_when_any_call_fails(s3):
    context = Context()
    for index in itertools.count():
        output = f"{OUTPUT}-{index}"
        staged = overwrite.get_staged_output(output, "run")
        write_directory(s3, output, OLD)
        write_directory(s3, staged, NEW)
        s3.calls.clear()
        s3.on("*", lambda call, index=index: deny(call) if len(s3.calls) > index else None)
        with suppress(JobFailed):
            overwrite.commit_output(staged, output, context)
            break
        s3.hooks.clear()
        check_commit_invariants(s3, output, staged)
    assert index > 20
    assert read_directory(s3, output) == NEW


@pytest.mark.slow
def test_commit_script_keeps_both_results_after_each_command(s3):
    output = "s3://jobs/it's $HOME/é"
    staged = overwrite.get_staged_output(output, "run")
    script = overwrite.build_commit_script(staged, output)
    environment = os.environ | {"AWS_ACCESS_KEY_ID": RIG_KEY}
    write_directory(s3, output, OLD)
    s3.put(f"{staged}/part-00000", NEW["part-00000"])
    assert subprocess.run(["bash", "-c", script], env=environment).returncode
    assert read_directory(s3, output) == OLD

    write_directory(s3, staged, NEW)
    for command in script.split(" && "):
        subprocess.run(["bash", "-c", command], env=environment, check=True)
        check_commit_invariants(s3, output, staged)
    assert read_directory(s3, output) == NEW
    assert len(s3.keys("s3://jobs/")) == len(NEW)


@pytest.mark.slow
def test_overwrite_on_real_hadoop_node_finishes_without_launcher(real_emr):
    write_directory(real_emr, OUTPUT, OLD)
    job = Job("s3://jobs/in", OUTPUT, [Step("cut -c1-6"), Step("cat")], overwrite=True, resume=True)
    run(job, Emr(no_wait=True, skip_checks=True))
    wait_until(lambda: real_emr.emr.only_cluster.state.startswith("TERMINATED"), 300)

    assert read_directory(real_emr, OUTPUT) == {
        "_SUCCESS": b"",
        "part-00000": b"Orange\t\ncherry\t\n",
    }
    assert [key for key in real_emr.keys("s3://jobs/.") if "-claim-" not in key] == []
    assert run(job, Emr(no_wait=True)).run_id == real_emr.emr.only_cluster.id


def test_overwrite_with_local_runner_replaces_output_on_s3(s3):
    write_directory(s3, OUTPUT, OLD)
    run(Job(write_file("in.txt", "new\t0\n"), OUTPUT, Step("cat"), overwrite=True), Local())
    assert read_directory(s3, OUTPUT) == NEW
    assert not s3.keys("s3://jobs/.")


@pytest.mark.slow
def test_overwrite_with_hadoop_runner_replaces_output_on_s3(real_emr, monkeypatch):
    real_emr.emr.node.start(SimpleNamespace(request={}))  # This writes the S3A settings.
    monkeypatch.setenv("HADOOP_CONF_DIR", str(real_emr.emr.node.directory / "conf"))
    write_directory(real_emr, OUTPUT, OLD)
    run(Job(write_file("in.txt", "new\t0\n"), OUTPUT, Step("cat"), overwrite=True), Hadoop())
    assert read_directory(real_emr, OUTPUT) == NEW
    assert not real_emr.keys("s3://jobs/.")


@pytest.mark.parametrize("output", ["out", OUTPUT])
def test_run_unless_finished_skips_only_same_job_on_same_input(s3, output):
    job = Job("in.txt", normalize_uri(output), Step("cat"), overwrite=True, resume=True)

    def has_run(job):
        context = Context()
        result = reruns.run_unless_finished(
            job, "local", lambda: Local().run(job, context), context
        )
        return bool(result.counters)

    write_file("in.txt", "first\n")
    assert [has_run(job), has_run(job), has_run(replace(job, resume=False))] == [True, False, True]
    write_file("in.txt", "second\n")
    assert [has_run(job), has_run(replace(job, steps=Step("tac"))), has_run(job)] == [True] * 3


def test_compute_job_fingerprint_marks_input_without_versions():
    def compute(size):
        inputs = Inputs([Entry("s3://jobs/in/a", size, estimated=True)], ["s3://jobs/in/a"])
        return reruns.compute_job_fingerprint(job, [inputs], False, Context())

    job = Job("s3://jobs/in", "out", Step("cat"), resume=True)
    for name in "_SUCCESS", f".streamstep-job-{compute(1)}-0-0", ".streamstep-job-0a1b-0-0":
        write_file(f"out/{name}", "")
    assert compute(1) == compute(2)
    assert not reruns.can_skip_job(job, compute(1), Context())
    assert reruns.can_skip_job(job, "0a1b", Context())


def test_launch_of_word_count_from_new_process_attaches(aws):
    aws.emr.node.hold_steps()
    first, second = (run_streamstep(*ON_EMR, "--no-wait", "--skip-checks") for _ in range(2))
    assert first.stdout == second.stdout == f"{aws.emr.only_cluster.id}\n"


def test_lock_output_excludes_emr_runs_and_other_local_runs(aws, node, monkeypatch):
    monkeypatch.setattr(claims, "LEASE_SECONDS", 2)
    with claims.lock_output(OUTPUT, Context()), pytest.raises(Refused) as by_local_run:
        launch()
    node.released.clear()
    launch(no_wait=True)
    with pytest.raises(Refused) as by_emr_run, claims.lock_output(OUTPUT, Context()):
        pass
    assert by_local_run.value.code == by_emr_run.value.code == "output_in_use"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "overwrites"),
    [("denied_once", False), ("response_lost", True), ("denied_from_then_on", True)],
)
def test_repeating_launch_after_any_failed_call_gives_one_result(
    aws, node, monkeypatch, retry_clock, fault, overwrites
):
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0.5)
    for index in itertools.count():
        output, listener, earlier_ids = f"{OUTPUT}-{index}", Transcript(), set(aws.emr.clusters)
        write_directory(aws, output, OLD if overwrites else {})
        call_indices, failed_calls = itertools.count(), []

        def fail(call, index=index, call_indices=call_indices, failed_calls=failed_calls):
            if next(call_indices) == index or (failed_calls and fault == "denied_from_then_on"):
                failed_calls.append(call.action)
                if fault != "response_lost":
                    return deny(call)
                call.forward()
                return call.drop_connection()

        aws.on("*", fail)
        try:
            # The calls of a watch depend on timing, and test_emr_faults.py covers them.
            options = {"listener": listener, "no_wait": True, "skip_checks": False}
            launch(output, overwrite=overwrites, resume=True, **options)
        except Refused:
            assert set(aws.emr.clusters) == earlier_ids, failed_calls
        except JobFailed as error:
            listener.note(str(error))
        for cluster_id in set(aws.emr.clusters) - earlier_ids:
            assert cluster_id in listener.text or "streamstep list" in listener.text
            wait_until(lambda: aws.emr.clusters[cluster_id].state.startswith("TERMINATED"))  # noqa: B023
        aws.hooks.clear()
        assert list_complete_results(aws, f"{output}/") in ([], [OLD], [NEW]), failed_calls

        launch(output, overwrite=overwrites, resume=True)
        states = [c.state for c in aws.emr.clusters.values() if c.id not in earlier_ids]
        assert read_directory(aws, output) == NEW, failed_calls
        # A commit step may fail after the result is in place. Then no second cluster is needed.
        assert states in (
            ["TERMINATED"],
            ["TERMINATED_WITH_ERRORS"],
            ["TERMINATED_WITH_ERRORS", "TERMINATED"],
        ), failed_calls
        if not failed_calls:
            break
    assert index > 20


def test_commands_find_run_by_output(aws, node):
    node.released.clear()
    name = launch(no_wait=True).run_id
    wait_until(lambda: run_command("status", f"{OUTPUT}/").stdout == "running\n")
    status = json.loads(run_command("status", name, "--json").stdout)
    (listed,) = json.loads(run_command("list", "--json").stdout)
    assert (status["run_id"], status["state"], status["output"]) == (name, "running", OUTPUT)
    assert (listed["run_id"], listed["cluster_state"]) == (name, "RUNNING")
    assert listed["cost"] == status["cost"] > 0

    node.released.set()
    watched = run_command("watch", OUTPUT, "--json", "--poll-seconds", 0.01)
    assert json.loads(watched.stdout)["run_id"] == name
    assert "job_1_0001" in run_command("logs", OUTPUT).stdout
    for command in "status", "watch", "logs", "stop":
        assert run_command(command, "s3://jobs/other", code=2).error.code == "unknown_run"


def test_stop_retries_through_short_outage(aws, node, retry_clock):
    node.released.clear()
    launch(no_wait=True)
    for action in "GetObject", "DescribeCluster", "TerminateJobFlows":
        aws.on(action, lambda call: call.error("ServiceUnavailable", 503), 8)
    run_command("stop", OUTPUT)
    wait_until(lambda: aws.emr.only_cluster.state == "TERMINATED")


def test_watch_on_cluster_with_500_steps_asks_for_its_own_steps(aws, node):
    cluster = aws.emr.clusters[start_cluster(aws)]
    finished = {"Name": "theirs", "HadoopJarStep": {"Args": []}, "Status": {"State": "COMPLETED"}}
    cluster.steps += [finished | {"Id": f"s-{index}"} for index in range(500)]
    node.released.clear()
    name = launch(cluster_id=cluster.id, no_wait=True).run_id
    aws.calls.clear()
    aws.on(
        "ListSteps", lambda call: node.released.set() if len(aws.sent("ListSteps")) > 3 else None
    )
    run_command("watch", name, "--poll-seconds", 0.01)

    first, *later = aws.sent("ListSteps")
    assert "Marker" not in first
    assert {tuple(request["StepIds"]) for request in later} == {(cluster.steps[-1]["Id"],)}


def test_run_refresh_follows_more_steps_than_one_request_takes(aws):
    released = []
    aws.emr.node.hold_steps(until=lambda: released)
    job = Job("s3://jobs/in", OUTPUT, [Step("cat")] * 12)
    snapshot = Run.find(run(job, Emr(no_wait=True, skip_checks=True)).run_id, Aws())
    released.append(True)
    wait_until(lambda: aws.emr.only_cluster.state == "TERMINATED")
    assert (snapshot.is_active, snapshot.refresh().state) == (True, "succeeded")


def test_bootstrap_failure_shows_log_of_failed_worker(aws):
    def fail_worker(cluster):
        logs = {"i-0aaa": "disk error", "i-0fff": "healthy"}
        cluster.write_logs({f"node/{i}/bootstrap-actions/1/stderr": t for i, t in logs.items()})
        reason = "On 2 slave instances (including i-0aaa and i-0bbb), bootstrap action 1 returned"
        cluster.end("BOOTSTRAP_FAILURE", f"{reason} a non-zero return code")

    aws.emr.node.start = fail_worker
    with pytest.raises(JobFailed) as error:
        launch()
    assert error.value.code == "bootstrap_failed"
    assert error.value.cause.endswith("disk error")


def test_logs_of_job_on_kms_bucket_use_its_key_and_stay_in_account(aws, node):
    key = aws.client("kms").create_key()["KeyMetadata"]["Arn"]
    rule = {
        "ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": key}
    }
    aws.client("s3").put_bucket_encryption(
        Bucket="jobs", ServerSideEncryptionConfiguration={"Rules": [rule]}
    )
    launch(no_wait=True)
    (request,) = aws.sent("RunJobFlow")

    assert request["LogEncryptionKmsKeyId"] == key
    assert request["MonitoringConfiguration"]["S3LoggingConfiguration"]["LogTypeUploadPolicy"] == {
        "application-logs": "on-customer-s3only",
        "system-logs": "on-customer-s3only",
        "persistent-ui-logs": "disabled",
    }
