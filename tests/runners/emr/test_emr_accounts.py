"""Accounts as companies have them: KMS keys, role paths, boundaries, regions and subnets."""

import json
import re

import pytest
from werkzeug.wrappers import Response

from rig.emr import list_node_groups
from streamstep.runners.emr.policies import NODE_TRUST, is_allowed
from support import generate_text, launch_on_emr, run_streamstep, write_file


def run_setup(*arguments, code=0):
    return run_streamstep("setup", *arguments, code=code, in_process=True)


def build_allow_policy(*actions):
    statement = {"Effect": "Allow", "Action": actions, "Resource": "*"}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


def dry_run(uri, *arguments, code=0):
    job = ["--input", uri, "--output", "s3://jobs/out", "--mapper", "cat", "--dry-run"]
    return run_streamstep(*job, *arguments, code=code, in_process=True)


def test_setup_resumes_after_failed_lifecycle_rule(empty_account):
    empty_account.on("PutLifecycleConfiguration", lambda call: call.error("AccessDenied", 403), 1)
    run_setup("--bucket", "jobs", code=1)
    run_setup("--bucket", "jobs")
    assert empty_account.client("s3").get_bucket_lifecycle_configuration(Bucket="jobs")["Rules"]


def test_setup_adds_no_lifecycle_rule_to_nonempty_bucket(s3):
    s3.put("s3://jobs/theirs", b"")
    assert "adds no lifecycle rule" in run_setup("--bucket", "jobs").stderr
    assert not s3.sent("PutLifecycleConfiguration")


def test_setup_applies_other_changes_without_default_vpc(empty_account):
    ec2 = empty_account.client("ec2")
    for subnet in ec2.describe_subnets()["Subnets"]:
        ec2.delete_subnet(SubnetId=subnet["SubnetId"])
    assert "no default VPC" in run_setup("--bucket", "jobs", code=1).stderr
    assert empty_account.client("s3").list_buckets()["Buckets"]
    role = empty_account.client("iam").get_role(RoleName="streamstep-service")["Role"]
    assert "aws:SourceAccount" in str(role["AssumeRolePolicyDocument"])


@pytest.mark.slow
def test_launch_checks_kms_key_that_setup_grants(aws):
    key = aws.client("kms").create_key()["KeyMetadata"]
    default = {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": key["KeyId"]}
    aws.client("s3").put_bucket_encryption(
        Bucket="jobs",
        ServerSideEncryptionConfiguration={
            "Rules": [{"ApplyServerSideEncryptionByDefault": default}]
        },
    )
    error = dry_run("s3://jobs/in", code=2).error
    assert {(item.code, item.path) for item in error.errors} == {("node_permission", key["Arn"])}
    run_setup("--bucket", "jobs")
    dry_run("s3://jobs/in")
    names = {"RoleName": "streamstep-service", "PolicyName": "pass-node-role"}
    document = aws.client("iam").get_role_policy(**names)["PolicyDocument"]
    assert is_allowed([document], "kms:DescribeKey", key["Arn"])


@pytest.mark.slow
def test_launch_sends_roles_with_a_path_as_arns(aws):
    iam, roles = aws.client("iam"), {}
    for name, action in (("emr", "iam:PassRole"), ("nodes", "s3:*")):
        trust = json.dumps(NODE_TRUST)
        role = iam.create_role(RoleName=name, Path="/service-role/", AssumeRolePolicyDocument=trust)
        iam.put_role_policy(
            RoleName=name, PolicyName="own", PolicyDocument=build_allow_policy(action)
        )
        roles[name] = role["Role"]["Arn"]
    iam.create_instance_profile(InstanceProfileName="nodes")
    iam.add_role_to_instance_profile(InstanceProfileName="nodes", RoleName="nodes")
    launch_on_emr("--service-role", "emr", "--node-role", roles["nodes"])
    (request,) = aws.sent("RunJobFlow")
    assert (request["ServiceRole"], request["JobFlowRole"]) == (roles["emr"], "nodes")


@pytest.mark.slow
def test_launch_checks_permissions_boundary_that_setup_sets(s3):
    iam = s3.client("iam")
    document = build_allow_policy("s3:Get*", "s3:List*", "iam:PassRole", "ec2:*")
    arn = iam.create_policy(PolicyName="boundary", PolicyDocument=document)["Policy"]["Arn"]
    run_setup("--bucket", "jobs", "--permissions-boundary", arn)
    s3.put("s3://jobs/in/a.txt", b"a\n")
    assert arn in str(iam.get_role(RoleName="streamstep-service"))
    assert dry_run("s3://jobs/in", code=2).error.code == "permissions_boundary"


@pytest.mark.slow
def test_launch_lists_rehearses_and_submits_requester_pays_input(aws):
    def require_payer(call):
        is_requester_pays = call.request.path.startswith("/corpus")
        if is_requester_pays and call.request.headers.get("x-amz-request-payer") != "requester":
            return call.error("AccessDenied", 403)

    aws.client("s3").create_bucket(Bucket="corpus")
    aws.put("s3://corpus/in/a.txt", b"12345678\n")
    run_setup("--read-bucket", "corpus")
    for action in ("ListBucket", "GetObject"):
        aws.on(action, require_payer)
    assert "add --requester-pays" in dry_run("s3://corpus/in", code=2).stderr
    result = dry_run("s3://corpus/in", "--requester-pays")
    assert re.search("(?s)Rehearsed.*Input +9 B", result.stderr)
    assert "fs.s3a.requester.pays.enabled=true" in result.stdout


@pytest.mark.slow
def test_launch_needs_no_node_permission_for_public_input(aws):
    def deny_unsigned_private_reads(call):  # moto allows any HEAD request.
        if "private" in call.request.path and "Authorization" not in call.request.headers:
            return call.error("AccessDenied", 403)

    s3 = aws.client("s3")
    s3.create_bucket(Bucket="corpus", ACL="public-read")
    s3.put_object(Bucket="corpus", Key="in/a.txt", Body=b"12345678\n", ACL="public-read")
    assert dry_run("s3://corpus/in", code=2).error.code == "node_permission"
    s3.put_object(Bucket="corpus", Key="private/a.txt", Body=b"a\n")
    aws.on("GetObject", deny_unsigned_private_reads)
    assert (
        dry_run("s3://corpus/private", "--no-sign-request", code=2).error.code
        == "bucket_not_public"
    )
    result = dry_run("s3://corpus/in", "--no-sign-request")
    assert re.search("(?s)Rehearsed.*Input +9 B", result.stderr)
    assert "fs.s3a.bucket.corpus.aws.credentials.provider" in result.stdout


@pytest.fixture
def remote_input(aws):
    """A bucket in another region, whose one file is listed as a terabyte."""
    location = {"LocationConstraint": "eu-west-1"}
    aws.client("s3", "eu-west-1").create_bucket(Bucket="far", CreateBucketConfiguration=location)
    text = generate_text(100_000).encode() * 100
    aws.put("s3://far/in/a.txt", text)
    run_setup("--read-bucket", "far")

    def enlarge_listing(call):
        response = call.forward()
        if call.request.method == "GET":
            return Response(response.data.replace(b">%d<" % len(text), b">%d<" % 10**12))
        return response

    aws.on("ListBucket", enlarge_listing)
    return ["--input", "s3://far/in", "--output", "s3://jobs/out", "--dry-run"]


@pytest.mark.slow
def test_launch_refuses_transfer_fee_above_cluster_cost(remote_input):
    error = run_streamstep(*remote_input, code=2, in_process=True).error
    assert error.code == "transfer_fee"
    assert "--region eu-west-1" in error.fix
    message = run_streamstep(*remote_input, "--skip-checks", in_process=True).stderr
    assert "Transfer about $20.00" in message


@pytest.mark.slow
def test_launch_checks_and_prices_private_subnet_route(aws, remote_input):
    ec2 = aws.client("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.1.0.0/16")["Vpc"]["VpcId"]
    ec2.modify_vpc_attribute(VpcId=vpc, EnableDnsHostnames={"Value": True})
    zone = {"AvailabilityZone": "us-east-1a"}
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="10.1.0.0/24", **zone)["Subnet"]["SubnetId"]
    (table,) = ec2.describe_route_tables(Filters=[{"Name": "vpc-id", "Values": [vpc]}])[
        "RouteTables"
    ]
    run_setup("--subnet", subnet)
    route = {"RouteTableId": table["RouteTableId"], "DestinationCidrBlock": "0.0.0.0/0"}
    nat = ec2.create_nat_gateway(SubnetId=subnet)["NatGateway"]["NatGatewayId"]
    ec2.create_route(**route, NatGatewayId=nat)
    error = run_streamstep(*remote_input, "--subnet", subnet, code=2, in_process=True).error
    assert "$45." in next(item.cause for item in error.errors if item.code == "nat_fee")

    ec2.delete_route(**route)
    service = "com.amazonaws.us-east-1.s3"
    ec2.create_vpc_endpoint(VpcId=vpc, ServiceName=service, RouteTableIds=[table["RouteTableId"]])
    result = dry_run("s3://jobs/in", "--subnet", subnet)
    assert json.loads(result.stdout)["Instances"]["Ec2SubnetId"] == subnet
    assert "route" not in result.stderr
    error = dry_run("s3://jobs/in", "--subnet", subnet, "--instances", 300, code=2).error
    assert error.code == "subnet_too_small"
    error = run_streamstep(*remote_input, "--subnet", subnet, code=2, in_process=True).error
    assert "bucket_unreachable" in {item.code for item in error.errors}


def test_launch_changes_default_type_in_region_without_m5(aws):
    def remove_m5(call):
        return Response(call.forward().data.replace(b"m5.xlarge", b"gone"))

    aws.on("DescribeInstanceTypeOfferings", remove_m5)
    request = json.loads(dry_run("s3://jobs/in").stdout)
    assert {name for _, name, *_ in list_node_groups(request)} == {"m6i.xlarge"}


def test_launch_refuses_program_that_nodes_cannot_start(aws):
    write_file("x86", b"\x7fELF\x02\x01\x01" + bytes(9) + b"\x02\x00\x3e\x00")
    write_file("m.js", "")
    arguments = ["--mapper", "./x86", "--reducer", "node m.js", "--instance-type", "m7g.xlarge"]
    message = launch_on_emr(*arguments, code=2).stderr
    assert "x86 is built for x86_64, and the nodes run Linux on aarch64" in message
    assert "names node, which EMR's nodes do not have" in message


@pytest.mark.slow
def test_launch_refuses_mrjob_import_without_pip(aws):
    source = "import hypothesis\nfrom mrjob.job import MRJob\nclass J(MRJob):\n"
    source += "    def mapper(self, _, line):\n        yield line, 1\n"
    write_file("job.py", source + "if __name__ == '__main__':\n    J.run()\n")
    assert "--pip hypothesis" in launch_on_emr("--mrjob", "job.py", code=2).stderr


def test_launch_refuses_unresolvable_requirement(aws):
    write_file("other.txt", "absent-package==1.0\n")
    write_file("requirements.txt", "-r other.txt\n")
    message = launch_on_emr("--mapper", "cat", "--requirements", "requirements.txt", code=2).stderr
    assert re.search("(?s)Python 3.15 on x86_64.*absent-package", message)
    assert not aws.sent("RunJobFlow")
