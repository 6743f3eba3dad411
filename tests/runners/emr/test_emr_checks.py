"""The preflight checks and `setup`."""

import json
import re
import shlex
import subprocess

import pytest

from rig.emr import ON_DEMAND_QUOTA, start_cluster
from streamstep.runners.emr.policies import NODE_TRUST, V2_TAG, is_allowed
from support import ROOT, launch_on_emr, run_streamstep, write_file

SUM = """import sys
from itertools import groupby
records = (line.split() for line in sys.stdin if line[1:].strip())
for key, lines in groupby(records, lambda fields: fields[0]):
    values = [float(value) for _, value in lines]
    print(key, {}, sep="\\t")
"""
ALLOW_ALL = json.dumps(
    {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
)


def run_setup(*arguments, code=0):
    return run_streamstep("setup", *arguments, code=code, in_process=True)


def get_refusal(aws, *arguments):
    """Launch, check that nothing was started or uploaded, and return the error."""
    error = launch_on_emr(*arguments, code=2).error
    assert not aws.sent("RunJobFlow")
    assert not aws.keys("s3://jobs/_streamstep")
    return error


def get_error_codes(error):
    return {item.code for item in error.errors}


def list_write_actions(aws):
    return [c.action for c in aws.calls if not c.action.startswith(("Get", "List", "Describe"))]


@pytest.mark.slow
def test_setup_supports_dry_run_repetition_and_undo(empty_account):
    assert "Would create the bucket jobs" in run_setup("--bucket", "jobs", "--dry-run").stdout
    assert not list_write_actions(empty_account)

    undo = run_setup("--bucket", "jobs").stderr.partition("To undo this:\n")[2].splitlines()[:-1]
    empty_account.calls.clear()
    assert "ready already" in run_setup("--bucket", "s3://jobs/").stderr
    assert not list_write_actions(empty_account)

    for line in undo:
        if "service-linked" not in line:  # moto names those roles differently.
            subprocess.run(shlex.split(line, comments=True), check=True)
    assert not empty_account.client("s3").list_buckets()["Buckets"]
    assert "streamstep" not in str(empty_account.client("iam").list_roles()["Roles"])
    assert V2_TAG["Key"] not in str(empty_account.client("ec2").describe_tags()["Tags"])


def test_setup_grants_only_the_named_buckets(aws):
    run_setup("--read-bucket", "corpus", "--region", "eu-west-1", "--bucket", "more")
    policy = aws.client("iam").get_role_policy(RoleName="streamstep-node", PolicyName="buckets")
    granted = {
        (action, bucket)
        for action in ("s3:GetObject", "s3:PutObject")
        for bucket in ("jobs", "corpus", "more", "jobs2")
        if is_allowed([policy["PolicyDocument"]], action, f"arn:aws:s3:::{bucket}/a")
    }
    assert {bucket for _, bucket in granted} == {"jobs", "corpus", "more"}
    assert {bucket for action, bucket in granted if "Put" in action} == {"jobs", "more"}


def test_setup_refuses_role_that_it_did_not_create(s3):
    document = json.dumps(NODE_TRUST)
    s3.client("iam").create_role(RoleName="streamstep-node", AssumeRolePolicyDocument=document)
    assert run_setup("--bucket", "jobs", code=2).error.code == "unmanaged_role"
    assert not list_write_actions(s3)


def test_launch_reports_all_errors_at_once(s3):
    s3.put("s3://jobs/out/part-00000", b"")
    options = ["--release", "emr-7.99.0", "--name", "a|b", "--subnet", "subnet-0"]
    error = get_refusal(s3, *options)
    account_codes = {"no_instance_profile", "no_service_role", "unknown_release", "unknown_subnet"}
    assert get_error_codes(error) >= account_codes
    assert len(error.errors) == len(account_codes) + 3  # the input, the output and the name
    assert not list_write_actions(s3)


def test_launch_reports_missing_credentials_and_region(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    assert get_error_codes(launch_on_emr(code=2).error) >= {"no_credentials", "no_region"}


def test_launch_ignores_keys_that_share_the_output_prefix(aws):
    aws.put("s3://jobs/out2/part-00000", b"x")
    aws.put("s3://jobs/out.txt", b"x")
    launch_on_emr()
    assert aws.sent("RunJobFlow")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--output", "s3://jobs/in"], "already exists"),
        (["--staging", "s3://jobs/out/stage"], "inside the output"),
        (["--log-uri", "s3://jobs/out"], "inside the output"),
        (["--log-uri", "s3://jobs/in/logs"], "inside the input"),
        (["--input", "s3://my_bucket/in"], "not a host name"),
        (["--instance-type", "t3.micro"], "does not run on t3.micro"),
        (["--key-name", "nobody"], "--key-name"),
        (["-D", "a=" + "b" * 11_000], "10,240"),
        (["-D", "a=\x01"], "control character"),
        (["--extra", '{"Nope": 1}'], "Nope"),
        (["--extra", "{"], "--extra"),
        (["--extra", '{"ReleaseLabel": "emr-6.15.0"}'], "Use --release"),
        (["--extra", '{"Instances": {"TerminationProtected": true}}'], "could not terminate"),
        (["--bootstrap", "gone.sh"], "gone.sh does not exist"),
        (["--cluster-id", "j-1", "--bootstrap", "b.sh"], "--bootstrap would not run"),
    ],
)
def test_launch_refuses_invalid_option(aws, arguments, expected):
    assert expected in str(get_refusal(aws, *arguments))


@pytest.mark.parametrize(
    "arguments",
    [
        ["-D", "fs.s3a.secret.key=hunter2"],
        ["-cmdenv", "AWS_SECRET_ACCESS_KEY=hunter2"],
        ["--input", "s3n://id:hunter2@jobs/in"],
    ],
)
def test_launch_refuses_credential_without_printing_it(aws, arguments):
    message = str(get_refusal(aws, *arguments))
    assert "credential" in message
    assert "hunter2" not in message


def test_launch_refuses_subnet_until_it_has_tags_and_dns(aws):
    ec2 = aws.client("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.1.0.0/16")["Vpc"]["VpcId"]
    zone = {"AvailabilityZone": "us-east-1a"}
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="10.1.0.0/24", **zone)["Subnet"]["SubnetId"]
    ec2.modify_vpc_attribute(VpcId=vpc, EnableDnsSupport={"Value": False})

    error = get_refusal(aws, "--subnet", subnet)
    assert [item.code for item in error.errors] == ["untagged_resources", *["vpc_dns_disabled"] * 2]
    assert "--enable-dns-hostnames" in run_setup("--subnet", subnet, code=1).stderr
    ec2.modify_vpc_attribute(VpcId=vpc, EnableDnsSupport={"Value": True})
    ec2.modify_vpc_attribute(VpcId=vpc, EnableDnsHostnames={"Value": True})
    launch_on_emr("--subnet", subnet)


def test_launch_refuses_account_without_default_vpc(aws):
    for subnet in aws.client("ec2").describe_subnets()["Subnets"]:
        aws.client("ec2").delete_subnet(SubnetId=subnet["SubnetId"])
    assert get_refusal(aws).code == "no_default_vpc"


def test_launch_refuses_node_role_that_cannot_be_passed(aws):
    iam = aws.client("iam")
    iam.create_role(RoleName="mine", AssumeRolePolicyDocument=json.dumps(NODE_TRUST))
    iam.create_instance_profile(InstanceProfileName="mine")
    iam.add_role_to_instance_profile(InstanceProfileName="mine", RoleName="mine")
    error = get_refusal(aws, "--node-role", "mine")
    assert get_error_codes(error) == {"cannot_pass_role", "node_permission"}


@pytest.mark.parametrize("action", ["s3:ListBucket", "s3:DeleteObject"])
def test_launch_refuses_node_role_that_cannot_commit(aws, action):
    iam, names = aws.client("iam"), {"RoleName": "streamstep-node", "PolicyName": "buckets"}
    document = iam.get_role_policy(**names)["PolicyDocument"]
    without_action = json.dumps(document).replace(f'"{action}"', '"s3:GetBucketTagging"')
    iam.put_role_policy(**names, PolicyDocument=without_action)

    error = get_refusal(aws)

    assert (error.code, error.path) == ("node_permission", "s3://jobs")
    assert action in error.cause


@pytest.mark.parametrize(
    ("release", "application", "options", "code"),
    [
        ("emr-7.14.0", "Trino", [], "cluster_without_hadoop"),
        ("emr-6.15.0", "Hadoop", [], "unsupported_release"),
        ("emr-7.9.0", "Hadoop", ["--requester-pays"], "unsupported_release"),
        ("emr-7.9.0", "Hadoop", ["-D", "fs.s3a.retry.limit=9"], "unsupported_release"),
        ("emr-7.9.0", "Hadoop", [], None),
        ("emr-7.10.0", "Hadoop", ["--requester-pays"], None),
    ],
)
def test_cluster_id_refuses_only_what_the_cluster_cannot_honour(
    aws, release, application, options, code
):
    cluster_id = start_cluster(aws, ReleaseLabel=release, Applications=[{"Name": application}])
    arguments = ["--cluster-id", cluster_id, "--mapper", "cat", "--dry-run", *options]

    error = launch_on_emr(*arguments, code=2 if code else 0).error

    assert (error and error.code) == code


def test_launch_refuses_new_cluster_below_7_13(aws):
    assert get_refusal(aws, "--release", "emr-7.12.0").code == "unsupported_release"


def test_quota_check_waits_out_throttling(aws):
    aws.emr.quotas[ON_DEMAND_QUOTA] = 5
    aws.on("GetServiceQuota", lambda call: call.error("TooManyRequestsException"), times=8)

    assert get_refusal(aws, "--mapper", "cat").code == "vcpu_quota"


def test_quota_check_is_skipped_if_throttling_persists(aws):
    aws.on("GetServiceQuota", lambda call: call.error("TooManyRequestsException"))

    assert "TooManyRequestsException" in launch_on_emr("--mapper", "cat", "--dry-run").stderr


def test_launch_refuses_unreadable_input_unless_checks_are_skipped(aws):
    aws.client("s3").create_bucket(Bucket="corpus")
    aws.put("s3://corpus/a", b"x")
    error = get_refusal(aws, "--input", "s3://corpus")
    assert (error.code, error.path) == ("node_permission", "s3://corpus")
    launch_on_emr("--input", "s3://corpus", "--mapper", "cat", "--skip-checks")
    assert "s3://corpus/" in aws.sent("RunJobFlow")[0]["Steps"][0]["HadoopJarStep"]["Args"]


def test_launch_warns_of_denied_checks(aws):
    for action in (
        "GetRole",
        "GetInstanceProfile",
        "DescribeSubnets",
        "ListReleaseLabels",
        "GetProducts",
    ):
        aws.on(action, lambda call: call.error("AccessDenied", 403))
    message = launch_on_emr().stderr
    assert message.count(": permission denied.") == 4
    assert "Price    unknown" in message


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("#!/usr/local/bin/python3\n", "/usr/local/bin/python3"),
        ("#!/usr/bin/python3.9\nmatch 1:\n    case 1: pass\n", "Python 3.9"),
        ("open('side.txt')\n", "add the missing one to --files"),
        ("import helper\n", "Ship helper.py"),
        ("import scipy.linalg\n", "--pip scipy"),
        ("#!/usr/bin/env node\n", "Install it with --bootstrap"),
        ("import sys\nfor line in sys.stdin: int(line)\n", "Input: s3://jobs/in/a.txt"),
    ],
)
def test_launch_refuses_script_that_would_fail_on_nodes(aws, source, expected):
    write_file("m.py", source)
    write_file("side.txt", "")
    write_file("helper.py", "")
    assert expected in str(get_refusal(aws, "--mapper", "m.py"))


def test_launch_refuses_undecodable_input(aws):
    aws.put("s3://jobs/in/b.txt", b"caf\xe9\n")
    assert "s3://jobs/in/b.txt" in str(get_refusal(aws))


@pytest.mark.parametrize("mapper", ["node-only-tool", "grep rare"])
def test_launch_skips_rehearsal_that_needs_the_nodes(aws, mapper):
    assert "Not rehearsed" in launch_on_emr("--mapper", mapper, "--dry-run").stderr


@pytest.mark.parametrize(
    ("reducer", "combiner", "warning"),
    [
        ("sum(values)", "sum(values)", None),
        ("values[0]", None, "another order"),
        ("sum(values) / len(values)", "sum(values) / len(values)", "how often"),
        ("len(values)", "len(values)", "how often"),
        ("sum(values)", "sum(values), end='\\nx'", "how often"),
    ],
)
def test_rehearsal_warns_of_nondeterministic_result(aws, reducer, combiner, warning):
    aws.put("s3://jobs/in/a.txt", b"k\t0.1\nk\t0.2\nk\t0.7\nl\t2\n")
    aws.put("s3://jobs/in/b.txt", b"k\t5\n")
    write_file("r.py", SUM.format(reducer))
    write_file("c.py", SUM.format(combiner))
    message = launch_on_emr(
        "--dry-run", "--reducer", "r.py", *(["--combiner", "c.py"] if combiner else [])
    ).stderr
    warnings = [line for line in message.splitlines() if line.startswith("Warning: The result")]
    assert [warning in line for line in warnings] == ([True] if warning else [])


def read_documented_policies():
    blocks = re.findall(
        r"```json\n(.*?)```", (ROOT / "docs/emr-accounts.md").read_text(), re.DOTALL
    )
    return [
        {action for statement in json.loads(block)["Statement"] for action in statement["Action"]}
        for block in blocks
    ]


def test_documented_policies_match_the_calls_made(empty_account):
    def pop_actions():
        names = {f"{call.service}:{call.action}" for call in empty_account.calls}
        empty_account.calls.clear()
        return names - {"sts:GetCallerIdentity"}  # It needs no permission.

    aws, (for_runs, for_setup) = empty_account, read_documented_policies()
    boundary = aws.client("iam").create_policy(PolicyName="all", PolicyDocument=ALLOW_ALL)
    run_setup("--bucket", "jobs")
    run_setup("--bucket", "jobs", "--permissions-boundary", boundary["Policy"]["Arn"])
    assert pop_actions() - for_runs | {"iam:TagRole"} == for_setup

    aws.client("ec2").create_key_pair(KeyName="mine")
    aws.client("iam").create_role(RoleName="mine", AssumeRolePolicyDocument="{}")
    aws.client("iam").create_instance_profile(InstanceProfileName="mine")
    aws.client("iam").add_role_to_instance_profile(InstanceProfileName="mine", RoleName="mine")
    aws.put("s3://jobs/in/a.txt", b"a\n")
    key = aws.client("kms").create_key()["KeyMetadata"]["Arn"]
    aws.client("s3").put_object(
        Bucket="jobs",
        Key="secret.txt",
        Body=b"a\n",
        ServerSideEncryption="aws:kms",
        SSEKMSKeyId=key,
    )
    launch_on_emr("--node-role", "mine", code=2)
    run_streamstep(
        "--input", "s3://jobs/secret.txt", "--output", "s3://jobs/o", code=2, in_process=True
    )
    launch_on_emr("--input", write_file("local.txt", "b\n"), "--keep-cluster", "--key-name", "mine")
    cluster = aws.emr.only_cluster.id
    aws.emr.node.hold_steps()
    run = launch_on_emr("--cluster-id", cluster, "--no-wait").stdout.strip()
    for argv in (["list"], ["logs", run], ["stop", run], ["stop", cluster]):
        run_streamstep(*argv, in_process=True)
    implied = {"iam:PassRole", "elasticmapreduce:AddTags", "s3:AbortMultipartUpload"}
    implied |= {"elasticmapreduce:ListInstanceGroups", "kms:Decrypt", "kms:GenerateDataKey"}
    assert pop_actions() | implied | {"elasticmapreduce:PutAutoTerminationPolicy"} == for_runs


def test_skip_checks_submits_input_that_only_nodes_may_list(aws):
    def deny_input_listing(call):
        if call.request.args.get("prefix", "").startswith(("in", "m.py")):
            return call.error("AccessDenied", 403)

    aws.on("ListBucket", deny_input_listing)
    assert "--requester-pays" in launch_on_emr(code=2).stderr
    launch_on_emr("--input", write_file("local.txt", "x"), "--skip-checks")
    (manifest,) = [key for key in aws.keys("s3://jobs/_streamstep/runs") if "manifest" in key]
    shares = aws.get(f"s3://jobs/{manifest}").decode()
    assert "s3://jobs/in" in shares
    assert "local.txt" in shares
    assert "Could not list" in launch_on_emr("--mapper", "s3://jobs/m.py", code=2).stderr
