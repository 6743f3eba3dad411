"""`streamstep mrjob -r emr` on the fake AWS, and `-r hadoop` on Hadoop."""

import gzip
import json

import pytest
from mrjob_support import (
    DRIVER,
    EXAMPLES,
    POOL_FUNCTION,
    POOL_MAPPER,
    ROUNDS,
    WORD_COUNT,
    run_mrjob_command,
    write_job_script,
)

from rig.nodes import get_option
from support import wait_until, write_file

ON_EMR = ["-r", "emr", "--region", "us-east-1", "--check-cluster-every", "0.05"]
S3_JOB = ["s3://jobs/in/", "-o", "s3://jobs/out", *ON_EMR]
SIZES = """
    def mapper_raw(self, path, uri):
        yield os.path.basename(uri), [len(open(path, "rb").read()), os.environ["WORD"]]

    def reducer(self, name, values):
        yield name, next(values)
"""


def test_emr_runner_translates_mrjob_conf(aws):
    conf = {
        "instance_type": "m5.xlarge",
        "num_core_instances": 2,
        "num_task_instances": 3,
        "task_instance_bid_price": "0.20",
        "release_label": "emr-7.13.0",
        "tags": {"team": "search"},
        "ssh_tunnel": True,
        "setup": ["touch $MARK"],
        "cmdenv": {"MARK": str(write_file("a", "").absolute().with_name("ran-here"))},
    }
    conf_path = write_file("my.conf", json.dumps({"runners": {"emr": conf}}))
    process = run_mrjob_command("--dry-run", WORD_COUNT, "-c", conf_path, *S3_JOB)
    request = json.loads(process.stdout)
    assert [
        (
            group["InstanceRole"],
            group["InstanceType"],
            group["InstanceCount"],
            group.get("BidPrice"),
        )
        for group in request["Instances"]["InstanceGroups"]
    ] == [
        ("MASTER", "m5.xlarge", 1, None),
        ("CORE", "m5.xlarge", 2, None),
        ("TASK", "m5.xlarge", 3, "0.20"),
    ]
    assert request["ReleaseLabel"] == "emr-7.13.0"
    assert {"Key": "team", "Value": "search"} in request["Tags"]
    assert "an hour" in process.stderr
    assert not conf_path.with_name("ran-here").exists(), "the rehearsal ran a node's setup command"
    assert not aws.sent("RunJobFlow")


def test_emr_runner_starts_no_cluster_after_failed_rehearsal(aws):
    script = write_job_script("def mapper(self, _, line):\n    yield int(line), 1")
    assert "ValueError" in run_mrjob_command(script, "--no-conf", *S3_JOB, code=2).stderr
    assert not aws.sent("RunJobFlow")


def test_dry_run_without_output_uses_only_an_existing_mrjob_bucket(aws):
    job = "--dry-run", "--skip-checks", WORD_COUNT, "--no-conf", "s3://jobs/in/", *ON_EMR
    refused = run_mrjob_command(*job, code=2)
    assert "cloud_tmp_dir" in refused.stderr and "mrjob-" not in refused.stderr
    assert not aws.sent("CreateBucket")
    aws.client("s3").create_bucket(Bucket="mrjob-1234")
    assert "s3://mrjob-1234/tmp/" in run_mrjob_command(*job).stdout


@pytest.mark.parametrize(("step_name", "is_idle"), [("clean-up", True), ("step 2 of 2", False)])
def test_pool_treats_only_a_clean_up_step_as_idle(aws, step_name, is_idle):
    job = "--skip-checks", EXAMPLES / "mr_next_word_stats.py", "--no-conf", *ON_EMR
    job += "--pool-clusters", "s3://jobs/in/"
    run_mrjob_command(*job, "-o", "s3://jobs/first")
    cluster = aws.emr.only_cluster
    wait_until(lambda: cluster.state == "WAITING")
    step = next(step for step in cluster.steps if step["Name"].startswith(step_name))
    step["Status"]["State"] = "RUNNING"
    request = json.loads(run_mrjob_command("--dry-run", *job, "-o", "s3://jobs/second").stdout)
    assert ("JobFlowId" in request) == is_idle


@pytest.mark.slow
def test_emr_runner_passes_fleets_and_sizes_reducers_from_cluster(aws):
    job = WORD_COUNT, "--no-conf", *S3_JOB
    types = [{"InstanceType": "m5.xlarge"}]
    alone = [{"InstanceFleetType": "MASTER", "TargetSpotCapacity": 1, "InstanceTypeConfigs": types}]
    request = json.loads(
        run_mrjob_command("--dry-run", *job, "--instance-fleets", json.dumps(alone)).stdout
    )
    assert request["Instances"]["InstanceFleets"] == alone
    run_mrjob_command("--skip-checks", *job, "--pool-clusters", "--num-core-instances", "5")
    request = json.loads(
        run_mrjob_command("--dry-run", *job, "--cluster-id", *aws.emr.clusters).stdout
    )
    assert get_option(request["Steps"][0], "-numReduceTasks") == "10"


def test_pool_reuses_one_cluster_for_iterative_driver(real_emr):
    driver = *DRIVER, "s3://jobs/rounds", "--no-conf"
    assert run_mrjob_command(*driver, *ON_EMR, "--pool-clusters").stdout == ROUNDS
    (request,) = real_emr.sent("RunJobFlow")
    assert request["AutoTerminationPolicy"] == {"IdleTimeout": 600}
    assert len(real_emr.sent("AddJobFlowSteps")) == 1


@pytest.mark.slow
def test_bootstrap_setup_and_mapper_raw_on_emr_with_output_on_stdout(real_emr, tmp_path):
    real_emr.put("s3://jobs/raw/a b.gz", gzip.compress(b"x" * 99))
    write_file("data/word", "hello")
    on_node = tmp_path / "on-node"
    process = run_mrjob_command(
        *(
            write_job_script(SIZES),
            "--no-conf",
            "s3://jobs/raw/",
            write_file("c.bin", b"\0\n"),
            *ON_EMR,
        ),
        *("--cloud-tmp-dir", "s3://jobs/tmp", "--bootstrap", f"cp data/#/word {on_node}"),
        *("--setup", f"export WORD=$(cat {on_node})"),
    )
    assert sorted(process.stdout.splitlines()) == [
        '"a b.gz"\t[99, "hello"]',
        '"c.bin"\t[2, "hello"]',
    ]
    left = real_emr.client("s3").list_objects_v2(Bucket="jobs", Prefix="tmp/job.")
    assert left["KeyCount"] == 0


def test_mapper_raw_and_hadoop_args_on_hadoop(hadoop, tmp_path):
    process = run_mrjob_command(
        *(write_job_script(SIZES), "--no-conf", "-r", "hadoop", write_file("a.bin", b"\0\n")),
        *("--hadoop-tmp-dir", f"file://{tmp_path}/scratch", "--hadoop-args=-cmdenv WORD=hi"),
    )
    assert process.stdout == '"a.bin"\t[2, "hi"]\n'
    assert not list(tmp_path.glob("scratch/*"))


@pytest.mark.slow
def test_mapper_uses_multiprocessing_on_hadoop(hadoop, tmp_path):
    job = write_job_script(POOL_MAPPER, top=POOL_FUNCTION), "--no-conf", "-r", "hadoop"
    job += write_file("in", "1 2\n"), "--hadoop-tmp-dir", f"file://{tmp_path}/scratch"
    assert run_mrjob_command(*job, timeout=120).stdout == "5\tnull\n"
