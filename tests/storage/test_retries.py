"""Throttling and outages are waited out, and Ctrl-C ends the wait."""

import os
import random
import signal
import time

import pytest
from werkzeug.wrappers import Response

from streamstep import Listener
from streamstep.storage import retries
from streamstep.storage.aws import Aws, AwsError
from streamstep.storage.context import Context
from support import (
    launch_on_emr,
    parse_counts,
    read_output,
    run_streamstep,
    start_streamstep,
    wait_until,
    write_file,
)

URI = "s3://jobs/in/a.txt"


class RecordingListener(Listener):
    def __init__(self):
        self.warnings, self.heartbeat_times = [], []

    def warn(self, message):
        self.warnings.append(message)

    def progress(self, stage, fraction):
        self.heartbeat_times.append(retries.time.monotonic())


def throttle(call):
    return call.error("SlowDown", 503)


def drop_connection(call):
    return call.drop_connection()


def test_count_waits_for_one_object_that_is_throttled_for_minutes(s3):
    for index in range(5):
        s3.put(f"s3://jobs/in/{index}.txt", "fox\n")
    failures = [throttle] * 26  # The delays after these add up to more than 180 s.
    s3.on(
        "GetObject", lambda c: failures.pop()(c) if failures and "3.t" in c.request.path else None
    )

    result = run_streamstep("--input", "s3://jobs/in", "--output", "out", in_process=True)

    assert parse_counts(read_output()) == {"fox": 5}
    assert not failures
    assert result.stderr.count("S3 is throttling") == 1


def test_count_finishes_when_most_requests_are_throttled(s3):
    for index in range(20):
        s3.put(f"s3://jobs/in/{index}.txt", "fox\n")
    rng = random.Random(1)
    for action in ("GetObject", "ListBucket", "PutObject"):
        s3.on(action, lambda call: throttle(call) if rng.random() < 0.6 else None)

    run_streamstep(
        "--input", "s3://jobs/in", "--output", "s3://jobs/out", "--runner", "local", in_process=True
    )

    assert s3.get("s3://jobs/out/part-00000") == b"fox\t20\n"


def test_retry_policy_reports_heartbeats_until_its_timeout(s3):
    listener = RecordingListener()
    s3.on("ListBucket", throttle)

    with pytest.raises(AwsError) as error:
        Context(listener).s3.stat(URI)

    times = listener.heartbeat_times
    assert (error.value.code, error.value.is_transient) == ("SlowDown", True)
    assert retries.time.monotonic() == pytest.approx(15 * 60, abs=1)
    assert len(listener.warnings) == 1
    assert max(b - a for a, b in zip([0, *times], [*times, 15 * 60], strict=True)) < 3
    assert len(s3.calls) < 110


def test_upload_and_listing_survive_an_outage(s3):
    store, data = Context().s3, random.Random(1).randbytes(100_000)
    assert store.stat(URI) is None
    s3.on("PutObject", drop_connection, times=15)
    s3.on("ListBucket", drop_connection, times=15)

    store.put(write_file("a.txt", data), URI)

    assert store.stat(URI).size == len(data)
    assert s3.get(URI) == data


def test_read_fails_if_every_body_is_truncated(s3):
    def truncate_body(call):
        return Response([b"f"], 206, {"Content-Length": "3"})

    s3.put(URI, "fox")
    s3.on("GetObject", truncate_body)
    store = Context().s3

    with pytest.raises(AwsError) as error:
        store.open(store.stat(URI)).read()

    assert error.value.is_transient
    assert len(s3.sent("GetObject")) > 40


def test_retry_policy_does_not_repeat_a_denied_request(s3):
    s3.on("ListBucket", lambda call: call.error("AccessDenied", 403))

    with pytest.raises(AwsError) as error:
        Context().s3.stat(URI)

    assert (error.value.is_transient, len(s3.calls)) == (False, 1)
    assert "retries" not in error.value.cause


def test_endpoint_that_never_answered_fails_promptly(s3):
    listener = RecordingListener()
    s3.on("ListBucket", drop_connection)

    with pytest.raises(AwsError):
        Context(listener).s3.stat(URI)

    assert retries.time.monotonic() < 4
    assert not listener.warnings


def test_stop_survives_an_outage(aws):
    aws.emr.node.hold_steps()
    launch_on_emr("--mapper", "cat", "--no-wait", "--skip-checks")
    aws.on("TerminateJobFlows", drop_connection, times=8)

    run_streamstep("stop", aws.emr.only_cluster.id, in_process=True)

    wait_until(lambda: aws.emr.only_cluster.state == "TERMINATED")


@pytest.mark.parametrize(("is_task", "expected"), [(True, (10, 5)), (False, (1, 1))])
def test_session_retries_instance_credentials_only_in_a_task(monkeypatch, is_task, expected):
    """Only the configuration is read: no test contacts a metadata service."""
    task = {"mapreduce_task_id": "task_1_0001_m_000000"} if is_task else {}
    monkeypatch.setattr(os, "environ", {**os.environ, **task})

    resolver = Aws().session._session.get_component("credential_provider")

    fetcher = resolver.get_provider("iam-role")._role_fetcher
    assert (fetcher._num_attempts, fetcher._timeout) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("actions", "arguments"),
    [
        ("ListBucket", "--input s3://jobs/in --output out"),
        ("GetObject", "--input s3://jobs/in --output out"),
        ("GetObject", "--input-list paths.txt --output out"),
        ("PutObject DeleteObject", "--input paths.txt --output s3://jobs/out --runner local"),
    ],
)
def test_interrupt_ends_a_wait_within_a_second(s3, actions, arguments):
    s3.put(URI, "fox\n")
    write_file("paths.txt", f"{URI}\n" * 40)
    for action in actions.split():
        s3.on(action, throttle)

    with start_streamstep(*arguments.split(), seconds=60) as process:
        assert any("S3 is throttling" in line for line in process.stderr)
        interrupted_at = time.monotonic()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        assert time.monotonic() - interrupted_at < 1
