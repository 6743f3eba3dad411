"""What runs on the nodes themselves: time limits, the watchdog, cancelling and resuming."""

import os
import subprocess

import pytest

from rig.emr import start_cluster
from streamstep.runners.emr import Emr
from streamstep.runners.emr.launch import request, steps, watchdog
from support import launch_on_emr, run_streamstep, wait_until, write_file


def build_node_environment(directory, programs):
    """The environment of a node that has these shell scripts as commands."""
    for name, line in programs.items():
        write_file(name, f"#!/bin/sh\n{line}\n").chmod(0o755)
    own = {"STREAMSTEP_HOME": f"{directory}/opt", "TMPDIR": str(directory)}
    return {**os.environ, **own, "PATH": f"{os.getcwd()}:{os.environ['PATH']}"}


@pytest.mark.parametrize("emr", [Emr(keep_cluster=True), Emr(cluster_id="j-1")])
def test_step_after_failed_step_does_not_run_on_kept_cluster(emr, tmp_path):
    env = build_node_environment(tmp_path, {"hadoop-streaming": 'exit "$3"'})
    built = steps.build_steps(emr, "id", [("", ["hadoop-streaming", code]) for code in "0050"])
    codes = [subprocess.call(step["HadoopJarStep"]["Args"], env=env) for step in built]
    assert codes == [0, 0, 5, 1]


def test_bootstrap_action_times_out(real_emr, monkeypatch):
    monkeypatch.setattr(request, "BOOTSTRAP_SECONDS", 1)
    write_file("hang.sh", "#!/bin/sh\nsleep 100\n")
    message = launch_on_emr("--mapper", "cat", "--bootstrap", "hang.sh", code=1).stderr
    assert "hang.sh was stopped at its time limit" in message


def test_bootstrap_download_failure_is_reported(real_emr):
    action = '{"Name": "gone", "ScriptBootstrapAction": {"Path": "s3://jobs/gone.sh"}}'
    extra = f'{{"BootstrapActions": [{action}]}}'
    assert "404" in launch_on_emr("--mapper", "cat", "--extra", extra, code=1).stderr


@pytest.mark.slow
def test_failed_job_resumes_on_new_cluster(real_emr):
    write_file("job.toml", "[[step]]\nmapper = 'tr a-z A-Z'\n[[step]]\nmapper = 'second.sh'\n")
    write_file("second.sh", "#!/bin/sh\necho broken >&2\nexit 3\n")
    assert "--resume" in launch_on_emr("job.toml", "--skip-checks", code=1).stderr
    assert "step 1 is kept" in run_streamstep("watch", real_emr.emr.only_cluster.id, code=1).stderr
    write_file("second.sh", "#!/bin/sh\ncut -c1-6\n")
    name = launch_on_emr("job.toml", "--resume", "--no-wait").stdout.strip()
    run_streamstep("watch", name, "--poll-seconds", 0.2)

    names = [step["Name"] for step in real_emr.sent("RunJobFlow")[1]["Steps"]]
    assert [name.partition(" [")[0] for name in names] == ["step 2 of 2", "clean-up"]
    assert real_emr.get("s3://jobs/out/part-00000") == b"CHERRY\t\nORANGE\t\n"
    assert not real_emr.keys("s3://jobs/.streamstep-steps")


def count_applications(yarn, state):
    return yarn.run("application", "-list", "-appStates", state).stdout.count("application_")


def test_running_cluster_gets_runtime_and_packages_as_archives(
    emr_on_yarn, real_runtime, version_package
):
    source = "lazy import built_for, streamstep, sys\nsys.stdin.read()\n"
    write_file("m.py", f"{source}print(built_for.VERSION, streamstep.Job.__name__)")
    write_file(
        "m.sh",
        "script=$PWD/m.py; export PYTHONPATH=$PWD:$PWD/streamstep-packages\n"
        'cd / && python3 "$script"\n',
    )
    job = ["--mapper", "m.sh", "--files", "m.py", "--reducers", 0, "--pip", "built_for"]
    launch_on_emr(*job, "--cluster-id", start_cluster(emr_on_yarn, LogUri="s3://jobs/logs/"))
    assert emr_on_yarn.get("s3://jobs/out/part-00000") == b"3.15 Job\t\n"


def test_stop_on_a_shared_cluster_kills_the_hadoop_job(emr_on_yarn, yarn):
    cluster_id, killed = (
        start_cluster(emr_on_yarn, LogUri="s3://jobs/logs/"),
        count_applications(yarn, "KILLED"),
    )
    job = ["--mapper", "sleep 600", "--skip-checks", "--no-wait"]
    name = launch_on_emr(*job, "--cluster-id", cluster_id).stdout.strip()
    wait_until(lambda: count_applications(yarn, "RUNNING"), 240)
    run_streamstep("stop", name, in_process=True)
    wait_until(lambda: count_applications(yarn, "KILLED") > killed, 120)
    assert emr_on_yarn.emr.only_cluster.state in ("RUNNING", "WAITING")


def test_step_timeout_kills_hadoop_job(emr_on_yarn, yarn, monkeypatch):
    # As if the step had spent all but 30 seconds of its hour before it submitted its job.
    monkeypatch.setattr(steps, "GRACE_SECONDS", 30 - 3600)
    killed = count_applications(yarn, "KILLED")
    job = ["--mapper", "sleep 600", "--skip-checks", "--keep-cluster", "--max-hours", 1]
    assert "reached its time limit" in launch_on_emr(*job, code=1).stderr
    wait_until(lambda: count_applications(yarn, "KILLED") > killed, 120)
    assert emr_on_yarn.emr.only_cluster.state == "WAITING"


def test_watchdog_ends_cluster_that_cannot_start_tasks(emr_on_yarn, monkeypatch):
    monkeypatch.setattr(watchdog, "STALL_SECONDS", 20)
    # The mini cluster has 8,192 MB, so this fits the node but not beside the application master.
    job = ["--mapper", "cat", "--reducers", 0, "-D", "mapreduce.map.memory.mb=8000"]
    message = launch_on_emr(*job, code=1).stderr
    assert "no task could start. YARN's nodes: 1 RUNNING" in message
    assert emr_on_yarn.emr.only_cluster.state == "TERMINATED_WITH_ERRORS"
