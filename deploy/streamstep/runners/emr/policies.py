"""The names and IAM policies of the two roles, and what a policy allows."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

Policy = dict[str, Any]
SERVICE_ROLE, NODE_ROLE = "streamstep-service", "streamstep-node"
# Tried in this order when none is named.
SERVICE_ROLES = (SERVICE_ROLE, "EMR_DefaultRole_V2", "EMR_DefaultRole")
NODE_ROLES = (NODE_ROLE, "EMR_EC2_DefaultRole")
V2_POLICY = "AmazonEMRServicePolicy_v2"
# The v2 policy may use only clusters, subnets, VPCs and security groups that have this tag.
V2_TAG = {"Key": "for-use-with-amazon-emr-managed-policies", "Value": "true"}
CREATED_BY_TAG = {"Key": "created-by", "Value": "streamstep"}
HOME_PREFIX = "_streamstep"  # Hidden, so that a job which reads the whole bucket skips it.
RUNS_PREFIX, LOGS_PREFIX = f"{HOME_PREFIX}/runs", f"{HOME_PREFIX}/logs"


def _allow(**fields: Any) -> Policy:
    return {"Effect": "Allow", **fields}


def build_policy(*statements: Policy) -> Policy:
    """Return the policy document of `statements`."""
    return {"Version": "2012-10-17", "Statement": list(statements)}


NODE_TRUST = build_policy(
    _allow(Principal={"Service": "ec2.amazonaws.com"}, Action="sts:AssumeRole")
)


def build_service_trust(partition: str, account_id: str) -> Policy:
    """Return the policy that lets EMR assume a role, only for the clusters of `account_id`."""
    condition = {
        "StringEquals": {"aws:SourceAccount": account_id},
        "ArnLike": {"aws:SourceArn": f"arn:{partition}:elasticmapreduce:*:{account_id}:*"},
    }
    principal = {"Service": "elasticmapreduce.amazonaws.com"}
    return build_policy(_allow(Principal=principal, Action="sts:AssumeRole", Condition=condition))


def build_service_access(partition: str, account_id: str, log_keys: Iterable[str]) -> list[Policy]:
    """Return the statements that the v2 policy lacks: it passes only EMR_EC2_DefaultRole."""
    return [
        _allow(
            Action="iam:PassRole",
            Resource=f"arn:{partition}:iam::{account_id}:role/{NODE_ROLE}",
            Condition={"StringLike": {"iam:PassedToService": "ec2.amazonaws.com*"}},
        ),
        *(_allow(Action="kms:DescribeKey", Resource=key) for key in log_keys),
    ]


def build_bucket_access(partition: str, bucket: str, may_write: bool) -> list[Policy]:
    """Return the statements that let the nodes read `bucket`, and write it if `may_write`."""
    arn = f"arn:{partition}:s3:::{bucket}"
    listing, objects = ["s3:ListBucket", "s3:GetBucketLocation"], ["s3:GetObject"]
    if may_write:
        listing += ["s3:ListBucketMultipartUploads"]
        objects += ["s3:PutObject", "s3:DeleteObject"]
        objects += ["s3:AbortMultipartUpload", "s3:ListMultipartUploadParts"]
    return [_allow(Action=listing, Resource=arn), _allow(Action=objects, Resource=f"{arn}/*")]


def list_key_actions(may_write: bool) -> list[str]:
    """Return the KMS actions for a bucket's key. A multipart upload needs kms:Decrypt too."""
    return ["kms:Decrypt", "kms:GenerateDataKey"] if may_write else ["kms:Decrypt"]


def build_key_access(key_arn: str, may_write: bool) -> list[Policy]:
    """Return the statements for a key. Only S3 may decrypt, but EMR's log uploader may encrypt."""
    through_s3 = {"StringLike": {"kms:ViaService": "s3.*"}}
    decrypt = _allow(Action=["kms:Decrypt"], Resource=key_arn, Condition=through_s3)
    encrypt = _allow(Action=["kms:GenerateDataKey"], Resource=key_arn)
    return [decrypt, encrypt] if may_write else [decrypt]


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def is_allowed(policies: Iterable[Policy], action: str, resource: str) -> bool:
    """Return whether a statement may allow `action`. Conditions and denials are left to AWS."""

    def matches(patterns: Sequence[str], text: str) -> bool:
        return any("${" in pattern or fnmatchcase(text, pattern) for pattern in patterns)

    return any(
        statement["Effect"] == "Allow"
        and matches(
            [name.lower() for name in _to_list(statement.get("Action", "*"))], action.lower()
        )
        and matches(_to_list(statement.get("Resource", "*")), resource)
        for policy in policies
        for statement in _to_list(policy["Statement"])
    )
