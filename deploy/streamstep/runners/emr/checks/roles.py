"""Chooses the service role and the nodes' role, and checks their permissions."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from streamstep.model.errors import Refused
from streamstep.runners.emr import policies
from streamstep.runners.emr.checks.buckets import Bucket
from streamstep.runners.emr.checks.diagnostics import Diagnostics
from streamstep.runners.emr.names import Json
from streamstep.runners.emr.options import EmrOptions
from streamstep.storage import get_basename
from streamstep.storage.aws import Aws, AwsError, call_or_none, translate_aws_errors

_RUN_SETUP = "Run `streamstep setup --bucket NAME` once"
# What each kind of IAM entity is called in messages, its option, and the names tried without it.
_ENTITIES = {
    "Role": ("service role", "--service-role", policies.SERVICE_ROLES),
    "InstanceProfile": ("instance profile", "--node-role", policies.NODE_ROLES),
}


class Roles(NamedTuple):
    """The service role and the instance profile, as RunJobFlow takes them."""

    service: str
    node: str
    needs_tags: bool = False  # The service role has the v2 policy.


def get_permissions_boundary(role: Json) -> str | None:
    """Return the ARN of the permissions boundary of `role`, if it has one."""
    return role.get("PermissionsBoundary", {}).get("PermissionsBoundaryArn")  # type: ignore[no-any-return]


def _read_managed_policy(iam: Any, arn: str) -> policies.Policy:
    version = iam.get_policy(PolicyArn=arn)["Policy"]["DefaultVersionId"]
    response = iam.get_policy_version(PolicyArn=arn, VersionId=version)
    return dict(response["PolicyVersion"]["Document"])


def _read_role_policies(iam: Any, role_name: str) -> dict[str, policies.Policy]:
    """Return the inline and attached policies of the role, by name."""
    return {
        name: iam.get_role_policy(RoleName=role_name, PolicyName=name)["PolicyDocument"]
        for name in iam.list_role_policies(RoleName=role_name)["PolicyNames"]
    } | {
        attached["PolicyName"]: _read_managed_policy(iam, attached["PolicyArn"])
        for attached in iam.list_attached_role_policies(RoleName=role_name)["AttachedPolicies"]
    }


def _find_entity(get_entity: Any, kind: str, name_or_arn: str | None) -> Json:
    """Return the role or instance profile `name_or_arn`, or else the first default that exists."""
    description, option, defaults = _ENTITIES[kind]
    names = [get_basename(name_or_arn)] if name_or_arn else defaults
    for name in names:
        if response := call_or_none({"NoSuchEntity"}, get_entity, **{f"{kind}Name": name}):
            return dict(response[kind])
    raise Refused(
        f"The account has no {description} named {' or '.join(names)}.",
        f"{_RUN_SETUP}, or name one with {option}.",
        code=f"no_{description.replace(' ', '_')}",
    )


def _find_instance_profile(iam: Any, name_or_arn: str | None) -> Json:
    profile = _find_entity(iam.get_instance_profile, "InstanceProfile", name_or_arn)
    if not profile["Roles"]:
        cause = f"The instance profile {profile['InstanceProfileName']} has no role."
        raise Refused(cause, f"{_RUN_SETUP}.", code="empty_instance_profile")
    return profile


def _format_for_emr(entity: Json) -> str:
    """Return the entity's name, or its ARN if it has a path, since EMR finds it only by that."""
    return str(entity["Arn"]) if entity["Path"] != "/" else get_basename(entity["Arn"])


def get_unchecked_roles(emr: EmrOptions) -> Roles:
    """Return the roles that the options name, or those of `setup`, without calling IAM."""
    node = emr.node_role or policies.NODE_ROLE
    # EMR takes an instance profile, which has the same name as its role.
    profile = get_basename(node) if ":role/" in node else node
    return Roles(emr.service_role or policies.SERVICE_ROLE, profile)


def choose_roles(
    emr: EmrOptions, buckets: Sequence[Bucket], aws: Aws, diagnostics: Diagnostics
) -> Roles:
    """Return the roles for a new cluster, and check that they suffice for `buckets`."""
    iam, roles, node_role = aws.client("iam"), get_unchecked_roles(emr), None
    with diagnostics.collect_errors("the nodes' role"):
        profile = _find_instance_profile(iam, emr.node_role)
        roles, node_role = roles._replace(node=_format_for_emr(profile)), profile["Roles"][0]
        _check_bucket_access(node_role, buckets, aws, diagnostics)
    with diagnostics.collect_errors("the service role"):
        role = _find_entity(iam.get_role, "Role", emr.service_role)
        roles = roles._replace(service=_format_for_emr(role))
        documents = _read_role_policies(iam, role["RoleName"])
        roles = roles._replace(needs_tags=policies.V2_POLICY in documents)
        if node_role:
            permission = "iam:PassRole", node_role["Arn"]
            if not policies.is_allowed(documents.values(), *permission):
                raise Refused(
                    f"The service role {role['RoleName']} may not pass the role "
                    f"{node_role['RoleName']} to the nodes.",
                    f"Allow it iam:PassRole on {node_role['Arn']}.",
                    code="cannot_pass_role",
                )
            _check_boundary(iam, role, [permission], diagnostics)
    return roles


def check_instance_profile(
    name: str, buckets: Sequence[Bucket], aws: Aws, diagnostics: Diagnostics
) -> None:
    """Check that the role of the instance profile `name` may use `buckets`."""
    with diagnostics.collect_errors("the nodes' role"):
        role = _find_instance_profile(aws.client("iam"), name)["Roles"][0]
        _check_bucket_access(role, buckets, aws, diagnostics)


def _list_permissions(bucket: Bucket, partition: str) -> Iterator[tuple[str, str]]:
    """Yield each action that the nodes need on `bucket`, with its resource."""
    uris = {"s3:GetObject": bucket.read, "s3:PutObject": bucket.written}
    if bucket.holds_output:  # Hadoop commits by listing, copying and deleting the tasks' files.
        uris |= {"s3:ListBucket": [bucket.name], "s3:DeleteObject": bucket.written[:1]}
    for action in uris:
        for uri in uris[action]:
            yield action, f"arn:{partition}:s3:::{uri.removeprefix('s3://')}"
    for key in bucket.kms_keys:
        for action in policies.list_key_actions(bool(bucket.written)):
            yield action, key


def _check_boundary(
    iam: Any, role: Json, permissions: Sequence[tuple[str, str]], diagnostics: Diagnostics
) -> None:
    if arn := get_permissions_boundary(role):
        boundary = [_read_managed_policy(iam, arn)]
        if missing := {pair[0] for pair in permissions if not policies.is_allowed(boundary, *pair)}:
            diagnostics.add_error(
                f"The permissions boundary of {role['RoleName']} does not allow "
                f"{' and '.join(sorted(missing))} where this job needs it.",
                f"Have an administrator add that to {arn}.",
                "permissions_boundary",
            )


def _check_bucket_access(
    role: Json, buckets: Sequence[Bucket], aws: Aws, diagnostics: Diagnostics
) -> None:
    iam, name = aws.client("iam"), role["RoleName"]
    documents = _read_role_policies(iam, name).values()
    required = [
        (bucket, action, resource)
        for bucket in buckets
        if not bucket.is_read_unsigned
        for action, resource in _list_permissions(bucket, role["Arn"].split(":")[1])
    ]
    missing = {
        (bucket.name, action, resource if action.startswith("kms:") else ""): bucket
        for bucket, action, resource in required
        if not policies.is_allowed(documents, action, resource)
    }
    for (_, action, key), bucket in missing.items():
        scope = f"on the KMS key {key} of" if key else "in"
        cause = f"The nodes' role {name} does not allow {action} {scope} the bucket {bucket.name}."
        fix = "Add that to the role's policy, or name another --node-role."
        if name == policies.NODE_ROLE:
            option = f"--{'bucket' if bucket.written else 'read-bucket'} {bucket.name}"
            fix = f"Run `streamstep setup {f'--kms-key {key}' if key else option}`."
            if not (key or bucket.written):
                fix += " If the bucket is public, add --no-sign-request instead."
        elif key or _may_have_policy(bucket.name, aws):
            owner = "key" if key else "bucket"
            diagnostics.warn(f"{cause} The job will fail unless the {owner}'s policy allows it.")
            continue
        diagnostics.add_error(cause, fix, "node_permission", key or f"s3://{bucket.name}")
    # An instance profile's description of its role omits the boundary.
    role = iam.get_role(RoleName=name)["Role"]
    _check_boundary(iam, role, [permission[1:] for permission in required], diagnostics)


def _may_have_policy(bucket: str, aws: Aws) -> bool:
    try:
        with translate_aws_errors("read the bucket's policy"):
            aws.client("s3").get_bucket_policy(Bucket=bucket)
    except AwsError as error:
        return error.code != "NoSuchBucketPolicy"
    return True
