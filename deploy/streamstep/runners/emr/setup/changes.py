"""Prepares an account for a first launch. Nothing else in streamstep creates IAM resources."""

import json
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from streamstep.model.errors import JobFailed, Refused, StreamstepError
from streamstep.runners.emr import policies
from streamstep.runners.emr.checks import account, buckets, network
from streamstep.runners.emr.checks.diagnostics import Diagnostics
from streamstep.runners.emr.checks.roles import get_permissions_boundary
from streamstep.runners.emr.names import Json
from streamstep.runners.emr.policies import CREATED_BY_TAG, NODE_ROLE, SERVICE_ROLE, V2_TAG
from streamstep.storage.aws import (
    DENIED,
    Aws,
    AwsError,
    call_or_none,
    convert_to_refusal,
    translate_aws_errors,
)
from streamstep.storage.context import Context
from streamstep.storage.s3 import check_bucket_name

RETENTION_DAYS = 30
_INLINE_POLICIES = {
    NODE_ROLE: ("buckets", "let the nodes use the buckets and their keys"),
    SERVICE_ROLE: ("pass-node-role", "let EMR pass the nodes' role and describe the keys"),
}
_LINKED_ROLES = {
    "AWSServiceRoleForEMRCleanup": "elasticmapreduce.amazonaws.com",
    "AWSServiceRoleForEC2Spot": "spot.amazonaws.com",
}
_get_entity = partial(call_or_none, {"NoSuchEntity"})


class Change(NamedTuple):
    """One AWS request, with the `aws` command that reverts it."""

    what: str
    apply: Callable[[], object]
    undo: str


class SetupOptions(NamedTuple):
    """The options of `streamstep setup`."""

    buckets: Sequence[str]
    read_buckets: Sequence[str]
    kms_keys: Sequence[str]
    subnet: str | None
    permissions_boundary: str | None


def plan_changes(
    options: SetupOptions, context: Context
) -> tuple[list[Change], list[StreamstepError]]:
    """Return the changes to make, and the errors that `setup` cannot fix. Nothing is changed."""
    aws, diagnostics = context.aws, Diagnostics(context.listener)
    boundary = options.permissions_boundary
    for bucket in (*options.buckets, *options.read_buckets):
        check_bucket_name(bucket)
    for arn in filter(None, [*options.kms_keys, boundary]):
        if not re.fullmatch(r"arn:[^:]+:(kms:[^:]+:\d+:key|iam::\w+:policy)/.+", arn):
            cause = f"{arn} is not the ARN of a KMS key or a policy."
            diagnostics.add_error(cause, "Give its full ARN.", "invalid_arn")
    account.check_credentials(aws, diagnostics)
    diagnostics.refuse_if_any()
    with convert_to_refusal(), translate_aws_errors("read the account"):
        iam, caller = aws.client("iam"), aws.client("sts").get_caller_identity()
        partition, account_id = caller["Arn"].split(":")[1], caller["Account"]
        node_access, keys = _list_node_access(options, partition, context)
        service_access = policies.build_service_access(partition, account_id, keys)
        service_trust = policies.build_service_trust(partition, account_id)
        changes = [
            *(change for bucket in options.buckets for change in _plan_bucket(bucket, context)),
            *_plan_role(iam, NODE_ROLE, policies.NODE_TRUST, boundary),
            *_plan_inline_policy(iam, NODE_ROLE, node_access),
            *_plan_instance_profile(iam),
            *_plan_role(iam, SERVICE_ROLE, service_trust, boundary),
            *_plan_v2_policy(iam, partition),
            *_plan_inline_policy(iam, SERVICE_ROLE, service_access),
            *_plan_linked_roles(iam),
            *_plan_network_tags(options.subnet, aws, diagnostics),
        ]
    return changes, diagnostics.errors


def apply_changes(changes: Sequence[Change], context: Context) -> None:
    """Apply `changes` in order, and report how to undo those that were applied."""
    undo_commands: list[str] = []
    try:
        for change in changes:
            with translate_aws_errors(change.what):
                change.apply()
            undo_commands.insert(0, change.undo)
            context.listener.note(f"Done: {change.what}")
    except AwsError as error:
        fix = "Run `streamstep setup` again, as an administrator if necessary. It resumes here."
        raise JobFailed.from_error(error, fix=fix) from error
    finally:
        if undo_commands:
            context.listener.note("\n  ".join(["To undo this:", *undo_commands]))


def _format_command(*argv: str) -> str:
    return shlex.join(["aws", *argv])


def _list_node_access(
    options: SetupOptions, partition: str, context: Context
) -> tuple[list[Json], list[str]]:
    """Return the statements of the nodes' policy, and the KMS keys that they may encrypt with."""
    statements, keys = [], dict.fromkeys(options.kms_keys, True)
    for name in dict.fromkeys((*options.buckets, *options.read_buckets)):
        may_write = name in options.buckets
        statements += policies.build_bucket_access(partition, name, may_write)
        try:
            if key := buckets.get_default_kms_key(name, context.aws):
                keys.setdefault(key, may_write)
        except AwsError as error:
            if error.code not in DENIED:
                raise
            context.listener.warn(
                f"Could not read how {name} is encrypted. If it uses a customer managed KMS "
                "key, run `setup` again with --kms-key ARN."
            )
    statements += [item for key in keys for item in policies.build_key_access(key, keys[key])]
    return statements, [key for key in keys if keys[key]]


def _plan_bucket(name: str, context: Context) -> Iterator[Change]:
    s3, region = context.aws.client("s3"), context.aws.session.region_name
    try:
        exists = call_or_none({"404", "NoSuchBucket"}, s3.head_bucket, Bucket=name)
    except AwsError as error:
        if error.code != "403":
            raise
        cause = f"The bucket {name} belongs to another account."
        raise Refused(cause, "Choose another name.", code="bucket_not_owned") from error
    if not exists:
        # us-east-1 is the one region that must not be named.
        location = {"CreateBucketConfiguration": {"LocationConstraint": region}}
        yield Change(
            f"create the bucket {name}",
            partial(s3.create_bucket, Bucket=name, **({} if region == "us-east-1" else location)),
            _format_command("s3", "rb", f"s3://{name}") + "  # once it is empty",
        )
    elif _may_have_lifecycle_rules(s3, name):
        return
    elif s3.list_objects_v2(Bucket=name, MaxKeys=1).keys() & {"Contents", "NextContinuationToken"}:
        # An empty bucket may come from an interrupted `setup`. One with data is left unchanged.
        context.listener.warn(
            f"{name} holds data, so `setup` adds no lifecycle rule to it. Uploads and logs stay "
            f"in s3://{name}/{policies.HOME_PREFIX}/ until you delete them."
        )
        return
    rules = [
        {"Filter": {"Prefix": f"{policies.HOME_PREFIX}/"}, "Expiration": {"Days": RETENTION_DAYS}},
        {"Filter": {"Prefix": ""}, "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 7}},
    ]
    lifecycle = {"Rules": [{"Status": "Enabled", **rule} for rule in rules]}
    yield Change(
        f"expire uploads and logs in {name} after {RETENTION_DAYS} days",
        partial(
            s3.put_bucket_lifecycle_configuration, Bucket=name, LifecycleConfiguration=lifecycle
        ),
        _format_command("s3api", "delete-bucket-lifecycle", "--bucket", name),
    )


def _may_have_lifecycle_rules(s3: Any, name: str) -> bool:
    try:
        absent = {"NoSuchLifecycleConfiguration"}
        return bool(call_or_none(absent, s3.get_bucket_lifecycle_configuration, Bucket=name))
    except AwsError as error:
        if error.code not in DENIED:
            raise
        return True


def _plan_role(iam: Any, name: str, trust: Json, boundary: str | None) -> Iterator[Change]:
    existing = _get_entity(iam.get_role, RoleName=name)
    if not existing:
        request: Json = {"AssumeRolePolicyDocument": json.dumps(trust), "Tags": [CREATED_BY_TAG]}
        request |= {"PermissionsBoundary": boundary} if boundary else {}
        yield Change(
            f"create the role {name}",
            partial(iam.create_role, RoleName=name, **request),
            _format_command("iam", "delete-role", "--role-name", name),
        )
    elif CREATED_BY_TAG not in existing["Role"].get("Tags", ()):
        raise Refused(
            f"The role {name} exists, and `setup` did not create it, so it is not changed.",
            "Remove it, or launch with --service-role and --node-role of your own.",
            code="unmanaged_role",
        )
    elif boundary and boundary != (previous := get_permissions_boundary(existing["Role"])):
        undo = ["delete-role-permissions-boundary"]
        if previous:
            undo = ["put-role-permissions-boundary", "--permissions-boundary", previous]
        yield Change(
            f"set the permissions boundary of {name}",
            partial(iam.put_role_permissions_boundary, RoleName=name, PermissionsBoundary=boundary),
            _format_command("iam", *undo, "--role-name", name),
        )


def _plan_inline_policy(iam: Any, role: str, required: list[Json]) -> Iterator[Change]:
    """Yield the change that adds the `required` statements to the policy of `role`."""
    name, description = _INLINE_POLICIES[role]
    existing = _get_entity(iam.get_role_policy, RoleName=role, PolicyName=name)
    current = existing["PolicyDocument"]["Statement"] if existing else []
    if missing := [statement for statement in required if statement not in current]:
        document = json.dumps(policies.build_policy(*current, *missing))
        undo = ["delete-role-policy"]
        if existing:
            undo = ["put-role-policy", "--policy-document", json.dumps(existing["PolicyDocument"])]
        yield Change(
            description,
            partial(iam.put_role_policy, RoleName=role, PolicyName=name, PolicyDocument=document),
            _format_command("iam", *undo, "--role-name", role, "--policy-name", name),
        )


def _plan_instance_profile(iam: Any) -> Iterator[Change]:
    existing = _get_entity(iam.get_instance_profile, InstanceProfileName=NODE_ROLE)
    option = ("--instance-profile-name", NODE_ROLE)
    if not existing:
        yield Change(
            f"create the instance profile {NODE_ROLE}",
            partial(iam.create_instance_profile, InstanceProfileName=NODE_ROLE),
            _format_command("iam", "delete-instance-profile", *option),
        )
    if not existing or not existing["InstanceProfile"]["Roles"]:
        yield Change(
            "add the role to the instance profile",
            partial(
                iam.add_role_to_instance_profile, InstanceProfileName=NODE_ROLE, RoleName=NODE_ROLE
            ),
            _format_command(
                "iam", "remove-role-from-instance-profile", *option, "--role-name", NODE_ROLE
            ),
        )


def _plan_v2_policy(iam: Any, partition: str) -> Iterator[Change]:
    arn = f"arn:{partition}:iam::aws:policy/service-role/{policies.V2_POLICY}"
    attached = _get_entity(iam.list_attached_role_policies, RoleName=SERVICE_ROLE) or {}
    if arn not in [policy["PolicyArn"] for policy in attached.get("AttachedPolicies", ())]:
        yield Change(
            f"attach {policies.V2_POLICY}",
            partial(iam.attach_role_policy, RoleName=SERVICE_ROLE, PolicyArn=arn),
            _format_command(
                "iam", "detach-role-policy", "--role-name", SERVICE_ROLE, "--policy-arn", arn
            ),
        )


def _plan_linked_roles(iam: Any) -> Iterator[Change]:
    pages = iam.get_paginator("list_roles").paginate(PathPrefix="/aws-service-role/")
    paths = set(pages.search("Roles[].Path"))
    for name, service in _LINKED_ROLES.items():
        if f"/aws-service-role/{service}/" not in paths:
            yield Change(
                f"create the service-linked role {name}",
                partial(iam.create_service_linked_role, AWSServiceName=service),
                _format_command("iam", "delete-service-linked-role", "--role-name", name),
            )


def _plan_network_tags(subnet: str | None, aws: Aws, diagnostics: Diagnostics) -> Iterator[Change]:
    """Yield the change that tags the subnets for the v2 policy, and check their VPCs."""
    ec2 = aws.client("ec2")
    if not (subnets := network.find_candidate_subnets(ec2, subnet)):
        diagnostics.errors.append(network.build_no_default_vpc_error())
        return
    for vpc_id in sorted({item["VpcId"] for item in subnets}):
        network.check_dns(ec2, vpc_id, diagnostics)
    if untagged := network.find_untagged_resources(ec2, subnets):
        options = ("--region", aws.session.region_name, "--resources", *untagged)
        yield Change(
            f"tag {', '.join(untagged)} for EMR",
            partial(ec2.create_tags, Resources=untagged, Tags=[V2_TAG]),
            _format_command("ec2", "delete-tags", *options, "--tags", f"Key={V2_TAG['Key']}"),
        )
