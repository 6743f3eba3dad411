"""The estimate, the choice of nodes and disks, and the sizes of containers."""

import json
import re
import shlex

import pytest

from rig.emr import ON_DEMAND_QUOTA, SPOT_QUOTA, list_node_groups, start_cluster
from rig.nodes import get_option
from streamstep.runners.emr.options import MAX_DISK_GB
from streamstep.runners.emr.sizing.containers import get_yarn_memory_mb, size_containers
from streamstep.runners.emr.sizing.estimate import (
    STEP_START_SECONDS,
    StepWork,
    Workers,
    estimate_steps,
)
from streamstep.runners.emr.sizing.instance_types import (
    Catalog,
    guess_from_name,
    parse_instance_type,
)
from streamstep.runners.emr.sizing.nodes import NodeGroup, parse_node_groups
from support import ROOT, generate_text, launch_on_emr, run_streamstep, write_file

GB, TB = 10**9, 10**12
# yarn.nodemanager.resource.memory-mb, from "Task configuration" in EMR's release guide.
DOCUMENTED_YARN_MB = {
    "c1.xlarge": 5120,
    "c3.8xlarge": 53248,
    "c4.large": 1792,
    "c4.xlarge": 5632,
    "c4.4xlarge": 23040,
    "c5.xlarge": 6144,
    "c5.4xlarge": 24576,
    "c6g.xlarge": 5632,
    "m5.xlarge": 12288,
    "m6g.xlarge": 11712,
    "r5.xlarge": 24576,
}


def plan_launch(size, *arguments, code=0):
    """A dry run on a sparse file that starts with real text."""
    with write_file("large.txt", generate_text(100_000) * 140).open("ab") as file:
        file.truncate(size)
    job = ["--input", "large.txt", "--output", "s3://jobs/out", "--dry-run"]
    result = run_streamstep(*job, *arguments, code=code, in_process=True)
    return (result.error if code else json.loads(result.stdout)), result.stderr


def parse_settings(step):
    argv = step["HadoopJarStep"]["Args"]
    return dict(b.split("=", 1) for a, b in zip(argv, argv[1:], strict=False) if a == "-D")


def get_worker_disk_gb(request):
    core = request["Instances"]["InstanceFleets"][1]["InstanceTypeConfigs"][0]
    (devices,) = core["EbsConfiguration"]["EbsBlockDeviceConfigs"]
    return devices["VolumeSpecification"]["SizeInGB"] * devices["VolumesPerInstance"]


@pytest.mark.parametrize(
    ("work", "seconds"),
    [
        (StepWork(0, 8000, 0, 0, 0), 1000),  # eight cores
        (StepWork(0, 8000, 0, 0, 0, max_map_tasks=1), 8000),  # one gzip file
        (StepWork(400 * GB, 80, 0, 0, 0), 2000),  # the network of two nodes
        (StepWork(0, 0, 100 * GB, 0, 0), 1000 + 3000),  # their disks
        (StepWork(0, 0, 0, 8000, 0, reducers=1), 8000),
    ],
)
def test_estimate_uses_slowest_resource_of_each_phase(work, seconds):
    workers = Workers(nodes=2, cores=4, network_bytes_per_second=1e8, disk_bytes_per_second=5e7)
    assert estimate_steps([work], workers).seconds == STEP_START_SECONDS + seconds


def test_size_containers_fits_every_supported_type(empty_account):
    from moto.ec2.models.instance_types import INSTANCE_TYPES

    listed = empty_account.client("emr").list_supported_instance_types(ReleaseLabel="emr-7.13.0")
    assert len(listed["SupportedInstanceTypes"]) > 700
    for supported in listed["SupportedInstanceTypes"]:
        name, counted_mb = supported["Type"], supported["MemoryGB"] * 1024
        real_mb = counted_mb - min(max(counted_mb / 4, 2048), 8192)
        assert real_mb == DOCUMENTED_YARN_MB.get(name, real_mb)
        described = INSTANCE_TYPES.get(name)
        kind = parse_instance_type(described) if described else guess_from_name(name)
        containers = size_containers([NodeGroup("CORE", kind, 1)])
        sizes = containers.settings(reducers=1)
        assert get_yarn_memory_mb(kind) <= real_mb, name
        assert containers.master_mb + int(sizes["mapreduce.reduce.memory.mb"]) <= real_mb, name
        assert containers.master_mb + containers.slots * containers.task_mb <= real_mb, name
        assert containers.task_mb >= 512, name
        # Only the application master may take a vCPU's memory, on the smallest and largest types.
        assert containers.slots >= max(kind.vcpus - 1 - containers.master_mb // 1536, 1), name


def test_containers_fit_beside_application_master_on_one_worker(aws):
    request = json.loads(
        launch_on_emr("--instance-type", "c6g.xlarge", "--instances", 2, "--dry-run").stdout
    )
    sizes = parse_settings(request["Steps"][0])
    available_mb = DOCUMENTED_YARN_MB["c6g.xlarge"] - int(
        sizes["yarn.app.mapreduce.am.resource.mb"]
    )
    assert available_mb // int(sizes["mapreduce.map.memory.mb"]) >= 3
    assert available_mb // int(sizes["mapreduce.reduce.memory.mb"]) >= 3
    too_large = ["--mapper", "cat", "-D", "mapreduce.map.memory.mb=5000", "--instances", 2]
    error = launch_on_emr("--instance-type", "c6g.xlarge", *too_large, code=2).error
    assert error.code == "container_too_large"


@pytest.mark.slow
def test_launch_suggests_working_options_for_too_small_cluster(aws):
    error, message = plan_launch(5 * TB, "--ngram", 3, code=2)
    assert error.code == "cluster_too_small"
    choices = re.findall(r"(?m)^ +(--.*) \(about .*, \$", message)
    assert [choice.split()[0] for choice in choices] == ["--instances", "--disk-gb"]
    for choice in choices:
        request, message = plan_launch(5 * TB, "--ngram", 3, *shlex.split(choice))
        assert get_worker_disk_gb(request) > 64
        assert re.search(
            r"(?s)Time +[\d.]+ h to .*Scratch .* TB|Time .*Cost +\$[\d.]+ to \$", message
        )


@pytest.mark.slow
def test_launch_measures_own_job_and_suggests_reducers(aws):
    write_file(
        "m.py",
        "import sys\nfor line in sys.stdin:\n    for w in line.split(): print(w, 1, sep='\\t')\n",
    )
    job = ["--mapper", "m.py", "--reducer", "cut -f1"]
    _, message = plan_launch(TB, *job, code=2)
    choice = re.search(r"--instances \d+ --reducers \d+", message)[0]
    assert "estimated" in plan_launch(TB, *job, *choice.split())[1]
    request, _ = plan_launch(TB, *job, "--reducers", 400, "--finish-in", 4)
    assert {name for _, name, *_ in list_node_groups(request)} == {"m5.xlarge"}


@pytest.mark.slow
def test_finish_in_chooses_cheapest_type_within_quota(aws):
    request, message = plan_launch(5 * TB, "--finish-in", 1)
    (_, name, workers, _) = list_node_groups(request)[1]
    assert re.match(r"c\dgn\.", name)  # The network limits plain text.
    assert "/packages/python3.15-aarch64-" in json.dumps(request)
    assert int(re.search(r"Time .* to (\d+) min", message)[1]) <= 60
    aws.emr.quotas[ON_DEMAND_QUOTA] = 12
    error, message = plan_launch(5 * TB, "--finish-in", 1, code=2)
    assert error.code == "deadline_too_short"
    assert "vCPU quota" in message
    request, _ = plan_launch(5 * TB, *re.search(r"use (--finish-in [\d.]+)", message)[1].split())
    assert sum(count for _, _, count, _ in list_node_groups(request)) <= 3 < workers


@pytest.mark.slow
def test_launch_without_finish_in_only_enlarges_disks(aws):
    request, _ = plan_launch(200 * GB, "--ngram", 3)
    assert [nodes[1:3] for nodes in list_node_groups(request)] == [
        ("m5.xlarge", 1),
        ("m5.xlarge", 2),
    ]
    assert 64 < get_worker_disk_gb(request) <= 1024
    assert int(get_option(request["Steps"][0], "-numReduceTasks")) > 2
    assert "with 40 GB of disk" in plan_launch(200 * GB, "--ngram", 3, "--disk-gb", 40, code=2)[1]


@pytest.mark.parametrize("disk_gb", [2048, 2049, MAX_DISK_GB])
def test_disk_gb_is_divided_into_volumes_that_emr_accepts(aws, disk_gb):
    request = json.loads(launch_on_emr("--disk-gb", disk_gb, "--mapper", "cat", "--dry-run").stdout)

    core = request["Instances"]["InstanceFleets"][1]["InstanceTypeConfigs"][0]
    (devices,) = core["EbsConfiguration"]["EbsBlockDeviceConfigs"]
    assert devices["VolumeSpecification"]["SizeInGB"] <= 1024
    assert devices["VolumesPerInstance"] + 1 <= 25  # with the root volume
    assert disk_gb <= get_worker_disk_gb(request) < disk_gb + 25


@pytest.mark.slow
def test_finish_in_chooses_the_documented_cluster_for_a_terabyte(aws):
    _, message = plan_launch(TB, "--finish-in", 1)

    documented = (ROOT / "docs/emr-sizing.md").read_text()
    rows = re.findall(r"(?m)^  (?:Nodes|Time|Price|Cost) .*", message)
    assert len(rows) == 4
    assert [row for row in rows if row not in documented] == []


def test_plan_prices_nodes_of_extra(aws):
    tasks = {"InstanceRole": "TASK", "InstanceType": "m5.xlarge", "InstanceCount": 20}
    extra = json.dumps({"Instances": {"InstanceGroups": [tasks, tasks]}})
    result = launch_on_emr("--extra", extra, "--dry-run")
    assert "43 x m5.xlarge" in result.stderr
    assert f"${43 * (0.24 + 79 * 0.1 / 730):.2f} an hour" in result.stderr
    assert "Ec2SubnetId" in json.loads(result.stdout)["Instances"]


@pytest.mark.parametrize(("unit", "max_units", "nodes"), [("Instances", 50, 51), ("VCPU", 80, 21)])
def test_parse_node_groups_counts_managed_scaling_maximum(unit, max_units, nodes):
    groups = [
        {"InstanceRole": role, "InstanceType": "m5.xlarge", "InstanceCount": count}
        for role, count in (("MASTER", 1), ("CORE", 2))
    ]
    scaling = {"ComputeLimits": {"UnitType": unit, "MaximumCapacityUnits": max_units}}
    request = {"Instances": {"InstanceGroups": groups}, "ManagedScalingPolicy": scaling}
    assert sum(group.size for group in parse_node_groups(request, Catalog())) == nodes


def test_launch_suggests_size_within_quota(aws):
    aws.emr.quotas = {ON_DEMAND_QUOTA: 5, SPOT_QUOTA: 5}
    assert "Use --instances 1," in launch_on_emr(code=2).stderr
    launch_on_emr("--instances", 1)


def test_spot_requests_task_fleet_with_several_subnets(aws):
    request = json.loads(launch_on_emr("--spot", "--instances", 6, "--dry-run").stdout)
    tasks = request["Instances"]["InstanceFleets"][-1]
    assert [(role, count, market) for role, _, count, market in list_node_groups(request)] == [
        ("MASTER", 1, "ON_DEMAND"),
        ("CORE", 1, "ON_DEMAND"),
        ("TASK", 4, "SPOT"),
    ]
    assert len(tasks["InstanceTypeConfigs"]) > 2 < len(request["Instances"]["Ec2SubnetIds"])
    assert "SWITCH_TO_ON_DEMAND" in tasks["LaunchSpecifications"]["SpotSpecification"].values()
    assert "CORE" in request["Configurations"][1]["Properties"].values()


@pytest.mark.slow
def test_cluster_id_uses_cluster_size_and_checks_release_and_role(aws):
    def start(release):
        groups = [
            {"InstanceRole": role, "InstanceType": "m6g.2xlarge", "InstanceCount": count}
            for role, count in (("MASTER", 1), ("CORE", 10))
        ]
        instances = {"InstanceGroups": groups, "KeepJobFlowAliveWhenNoSteps": True}
        return start_cluster(aws, ReleaseLabel=release, Instances=instances)

    request, message = plan_launch(100 * GB, "--cluster-id", start("emr-7.13.0"))
    assert "11 x m6g.2xlarge" in message
    assert int(re.search(r"about (\d+) maps", message)[1]) >= 79
    assert "/packages/python3.15-aarch64-" in json.dumps(request)
    assert ".tar.gz#" in get_option(request["Steps"][0], "-archives")
    aws.client("s3").create_bucket(Bucket="corpus")
    aws.put("s3://corpus/a", b"x")
    error = launch_on_emr(
        "--cluster-id", start("emr-6.15.0"), "--input", "s3://corpus", code=2
    ).error
    assert {item.code for item in error.errors} == {"unsupported_release", "node_permission"}


def test_finish_in_reports_disks_as_the_limit(aws):
    _, message = plan_launch(
        5 * TB,
        "--ngram",
        3,
        "--finish-in",
        48,
        "--instances",
        2,
        "--instance-type",
        "m5.xlarge",
        code=2,
    )
    assert "of scratch space" in message
    assert "raise --disk-gb" in message


def test_plan_prices_local_input_staged_in_another_region(aws):
    location = {"LocationConstraint": "eu-west-1"}
    aws.client("s3", "eu-west-1").create_bucket(Bucket="far", CreateBucketConfiguration=location)
    assert (
        "Transfer about $20.00" in plan_launch(TB, "--staging", "s3://far/runs", "--skip-checks")[1]
    )
