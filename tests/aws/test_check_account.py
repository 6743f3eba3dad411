"""`make test-aws`, against the fake AWS."""

import io
import re

import check_account
import pytest


@pytest.fixture
def run_check(monkeypatch, capsys):
    def run_check(answer="yes\n", poll_seconds=0.05):
        """Return the exit code, and the printed status of each assumption."""
        monkeypatch.setattr(check_account, "POLL_SECONDS", poll_seconds)
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        code = check_account.main(["--bucket", "jobs"])
        output = capsys.readouterr()
        print(output.err, output.out)
        rows = re.findall(r"(?m)^(held|FAILED|not run) +(\w+)", output.out)
        return code, {key: status for status, key in rows}

    return run_check


def assert_account_is_clean(aws, cluster_count):
    assert [cluster.state[:10] for cluster in aws.emr.clusters.values()] == [
        "TERMINATED"
    ] * cluster_count
    assert aws.keys("s3://jobs/") == ["in/a.txt"]


@pytest.mark.parametrize("answer", ["no\n", "\n", ""])
def test_check_account_calls_nothing_without_confirmation(aws, run_check, answer):
    assert run_check(answer) == (2, {})
    assert not aws.calls


def test_check_account_reports_failed_launch_and_stops_spending(aws, run_check):
    aws.emr.node.run_step = lambda cluster, step: 1

    code, statuses = run_check()

    assert code == 1
    assert [statuses[key] for key in ("launch", "count", "stop")] == ["held", "FAILED", "not run"]
    assert_account_is_clean(aws, 1)


def test_check_account_terminates_cluster_on_interrupt(aws, run_check, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    aws.emr.node.hold_steps()
    monkeypatch.setattr(check_account.EmrRun, "wait", interrupt)

    with pytest.raises(KeyboardInterrupt):
        run_check()

    assert_account_is_clean(aws, 1)


@pytest.mark.slow
def test_check_account_passes_on_hadoop(real_emr, real_runtime, run_check):
    code, statuses = run_check(poll_seconds=2)

    assert (code, statuses) == (0, dict.fromkeys(check_account.ASSUMPTIONS, "held"))
    assert_account_is_clean(real_emr, 3)
