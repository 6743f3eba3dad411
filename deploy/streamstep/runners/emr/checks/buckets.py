"""Finds what the nodes need in order to use each of a job's buckets."""

from collections.abc import Sequence
from typing import NamedTuple

from streamstep.runners.emr.checks.diagnostics import Diagnostics
from streamstep.storage import Entry, get_parent_uri, get_scheme
from streamstep.storage.aws import DENIED, Aws, call_or_none
from streamstep.storage.s3 import split_s3_uri

MAX_CHECKED_DIRECTORIES = 1000


class Bucket(NamedTuple):
    """How a job uses one bucket."""

    name: str
    read: Sequence[str]  # a sample of the URIs that the nodes read
    written: Sequence[str]  # If `holds_output`, the first is in the output.
    input_bytes: int = 0
    region: str | None = None
    kms_keys: Sequence[str] = ()  # the ARNs of customer managed keys
    is_read_unsigned: bool = False
    holds_output: bool = False
    default_kms_key: str | None = None  # only if the bucket is written

    def is_outside(self, region: str) -> bool:
        """Return whether the bucket is known to be in another region than `region`."""
        return self.region not in (None, region)


def _get_region(name: str, aws: Aws) -> str | None:
    """Return the bucket's region, which S3 names even when it denies the request."""
    client = aws.client("s3")
    try:
        response = client.head_bucket(Bucket=name)
    except client.exceptions.ClientError as error:
        response = error.response
    return response["ResponseMetadata"].get("HTTPHeaders", {}).get("x-amz-bucket-region")  # type: ignore[no-any-return]


def _resolve_customer_key(key_id: str | None, aws: Aws) -> str | None:
    """Return the key's ARN, or None if AWS manages the key, which then needs no permission."""
    if not key_id:
        return None
    kms = aws.client("kms", region=key_id.split(":")[3] if key_id.startswith("arn:") else None)
    # Every principal may describe the account's AWS managed keys, so a denied key is a customer's.
    response = call_or_none(DENIED if ":key/" in key_id else (), kms.describe_key, KeyId=key_id)
    key = response["KeyMetadata"] if response else {"Arn": key_id, "KeyManager": "CUSTOMER"}
    return str(key["Arn"]) if key["KeyManager"] == "CUSTOMER" else None


def get_default_kms_key(name: str, aws: Aws) -> str | None:
    """Return the customer managed KMS key that encrypts new objects in the bucket, if any."""
    absent = {"NoSuchBucket", "ServerSideEncryptionConfigurationNotFoundError"}
    response = call_or_none(absent, aws.client("s3").get_bucket_encryption, Bucket=name)
    for rule in response["ServerSideEncryptionConfiguration"]["Rules"] if response else ():
        if key_id := rule.get("ApplyServerSideEncryptionByDefault", {}).get("KMSMasterKeyID"):
            return _resolve_customer_key(key_id, aws)
    return None


def _inspect_bucket(bucket: Bucket, has_input: bool, aws: Aws, diagnostics: Diagnostics) -> Bucket:
    """Return `bucket` with its region and keys. If `has_input`, its first object is examined."""
    name, region, input_key, default_key = bucket.name, None, None, None
    with diagnostics.collect_errors(f"the region of {name}"):
        region = _get_region(name, aws)
    with diagnostics.collect_errors(f"the encryption of {name}"):
        if has_input:
            head_object = aws.client("s3", signed=not bucket.is_read_unsigned).head_object
            request = {"Bucket": name, "Key": split_s3_uri(bucket.read[0])[1]}
            request |= {"RequestPayer": "requester"} if aws.requester_pays else {}
            if not bucket.is_read_unsigned:
                input_key = _resolve_customer_key(head_object(**request).get("SSEKMSKeyId"), aws)
            elif not call_or_none(DENIED, head_object, **request):
                # The launcher falls back on its credentials, but Hadoop on the nodes would not.
                diagnostics.add_error(
                    f"With --no-sign-request the nodes read {name} without credentials, "
                    "and it is not public.",
                    "Remove --no-sign-request, and allow each input bucket with "
                    "`streamstep setup --read-bucket NAME`.",
                    "bucket_not_public",
                )
        default_key = get_default_kms_key(name, aws) if bucket.written else None
    keys = sorted(filter(None, {input_key, default_key}))
    return bucket._replace(region=region, kms_keys=keys, default_kms_key=default_key)


def describe_buckets(
    files: Sequence[Entry],
    read: Sequence[str],
    written: Sequence[str],
    aws: Aws,
    diagnostics: Diagnostics | None,
) -> list[Bucket]:
    """Return the buckets of the input `files`, and of the other URIs that are `read` or `written`.

    `read` starts with the staging directory, to which local input is copied, and `written` with
    the output. Without `diagnostics`, AWS is not called.
    """
    by_bucket: dict[str, list[Entry]] = {split_s3_uri(uri)[0]: [] for uri in (*read, *written)}
    for file in files:
        if get_scheme(file.uri) == "s3":
            by_bucket.setdefault(split_s3_uri(file.uri)[0], []).append(file)
    buckets, local_bytes = [], sum(file.size for file in files if not get_scheme(file.uri))
    for name, inputs in by_bucket.items():
        per_directory = list({get_parent_uri(file.uri): file.uri for file in inputs}.values())
        reads, writes = (
            [uri for uri in uris if split_s3_uri(uri)[0] == name] for uris in (read, written)
        )
        bucket = Bucket(
            name,
            [*per_directory[:MAX_CHECKED_DIRECTORIES], *reads],
            writes,
            sum(file.size for file in inputs) + (local_bytes if read[0] in reads else 0),
            is_read_unsigned=aws.no_sign_request and not writes and not reads,
            holds_output=written[0] in writes,
        )
        buckets.append(
            _inspect_bucket(bucket, bool(inputs), aws, diagnostics) if diagnostics else bucket
        )
    return buckets
