"""Amazon S3, through boto3. storage/retries.py retries each request."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, cast

from streamstep.model.errors import Refused
from streamstep.storage import (
    Entry,
    Store,
    build_file_changed_error,
    build_missing_file_error,
    get_basename,
    is_hidden,
    is_hidden_below,
)
from streamstep.storage.aws import DENIED, Aws, AwsError, translate_aws_errors
from streamstep.storage.ranges import RangeReader

_VERSION_MISMATCH = {"PreconditionFailed", "412", "InvalidRange", "NoSuchKey"}
_ARCHIVE_CLASSES = {"GLACIER", "DEEP_ARCHIVE"}
DIRECTORY_MARKER = "_$folder$"  # EMRFS's empty directory; S3A's is a key that ends in /


def split_s3_uri(uri: str) -> tuple[str, str]:
    """Return the bucket and the key of a normalized `uri`."""
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return bucket, key


def check_bucket_name(name: str) -> None:
    """Raise Refused unless `name` is a bucket name that Hadoop can parse as a host name."""
    is_valid = re.fullmatch(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", name)
    if not is_valid or re.search(r"\.\d[^.]*$", name):
        raise Refused(
            f"Hadoop cannot use a bucket named {name!r}, as that is not a host name.",
            "Use a name of 3 to 63 lowercase letters, digits and hyphens.",
            code="invalid_bucket_name",
        )


def _is_archived(item: dict[str, Any]) -> bool:
    """Return whether an item of a listing, or a HeadObject response, has no readable copy."""
    is_restored = "RestoreExpiryDate" in item.get("RestoreStatus", ())
    is_restored |= "expiry-date" in item.get("Restore", "")
    is_in_archive = item.get("StorageClass") in _ARCHIVE_CLASSES or "ArchiveStatus" in item
    return is_in_archive and not is_restored


def _build_entry(uri: str, item: dict[str, Any]) -> Entry:
    size = item["Size" if "Size" in item else "ContentLength"]
    return Entry(uri, size, version=item["ETag"], is_archived=_is_archived(item))


class S3Store(Store):
    """A file's version is its ETag, which every read checks."""

    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._payer = {"RequestPayer": "requester"} if aws.requester_pays else {}
        self._private_buckets: set[str] = set()

    def _request(self, action: str, method: str, **request: Any) -> Any:
        """Send a read-only request, unsigned if --no-sign-request applies to its bucket."""
        bucket = request["Bucket"]
        signed = not self._aws.no_sign_request or bucket in self._private_buckets
        client = self._aws.client("s3", signed=signed)
        try:
            with translate_aws_errors(action):
                return getattr(client, method)(**request, **self._payer)
        except AwsError as error:
            if signed or error.code not in DENIED or not self._aws.has_credentials():
                raise self._add_hint(error) from error.__cause__
        # --no-sign-request is for public input. The user's own buckets still need credentials.
        self._private_buckets.add(bucket)
        return self._request(action, method, **request)

    def _add_hint(self, error: AwsError) -> AwsError:
        hint = ""
        if error.code in DENIED and not self._payer:
            hint = " If the bucket is requester-pays, add --requester-pays."
        elif error.code == "NoCredentialsError":
            hint = " To read a public bucket without credentials, add --no-sign-request."
        return error.replace(fix=error.fix + hint)

    def _list_pages(self, uri: str, **options: Any) -> Iterator[dict[str, Any]]:
        bucket, prefix = split_s3_uri(uri)
        send = partial(self._request, f"list {uri}", "list_objects_v2", Bucket=bucket)
        while True:
            page = send(Prefix=prefix, **options)
            # Directory buckets reject this option, so it is sent only where it is needed.
            if any(map(_is_archived, page.get("Contents", ()))):
                options["OptionalObjectAttributes"] = ["RestoreStatus"]
                page = send(Prefix=prefix, **options)
            yield page
            if not page.get("IsTruncated"):
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def _find_first_object(self, prefix: str) -> dict[str, Any]:
        """Return the first object under `prefix`, or {}. A page may be empty and truncated."""
        pages = self._list_pages(prefix, MaxKeys=1)
        return next((item for page in pages for item in page.get("Contents", ())), {})

    def stat(self, uri: str) -> Entry | None:
        key = split_s3_uri(uri)[1]
        # A listing distinguishes "missing" from "forbidden", which a HEAD request does not.
        if key and (first := self._find_first_object(uri)).get("Key") == key:
            return _build_entry(uri, first)
        has_children = self._find_first_object(f"{uri}/")
        if has_children or not key or self._find_first_object(uri + DIRECTORY_MARKER):
            return Entry(uri, is_directory=True)
        return None

    def pin(self, file: Entry) -> Entry:
        if file.version:
            return file
        # Not a listing: public buckets such as Common Crawl's may allow only reads.
        bucket, key = split_s3_uri(file.uri)
        try:
            response = self._request(f"read {file.uri}", "head_object", Bucket=bucket, Key=key)
        except AwsError as error:
            if error.code == "404":
                raise build_missing_file_error(file) from error
            raise
        if not file.estimated and response["ContentLength"] != file.size:
            raise build_file_changed_error(file)
        return _build_entry(file.uri, response)

    def _list_entries(self, prefix: str, **options: Any) -> list[Entry]:
        root = f"s3://{split_s3_uri(prefix)[0]}/"
        entries = []
        for page in self._list_pages(prefix, **options):
            for directory in page.get("CommonPrefixes", ()):
                entries.append(Entry(root + directory["Prefix"][:-1], is_directory=True))
            for item in page.get("Contents", ()):
                if not item["Key"].endswith(("/", DIRECTORY_MARKER)):
                    entries.append(_build_entry(root + item["Key"], item))
        return sorted(entry for entry in entries if not entry.uri.endswith("/"))

    def list_children(self, directory: str) -> list[Entry]:
        return self._list_entries(f"{directory}/", Delimiter="/")

    def list_matching(
        self, directory: str, prefix: str, predicate: Callable[[str], bool]
    ) -> list[Entry]:
        entries = self._list_entries(f"{directory}/{prefix}", Delimiter="/")
        return [entry for entry in entries if predicate(get_basename(entry.uri))]

    def list_visible_files(
        self, directory: str, is_excluded: Callable[[str], bool] = is_hidden
    ) -> Iterator[Entry]:
        for entry in self._list_entries(f"{directory}/"):
            if not is_hidden_below(directory, entry.uri, is_excluded):
                yield entry

    def open(self, file: Entry, start: int = 0, end: int | None = None) -> BinaryIO:
        file = self.pin(file)
        reader = RangeReader(partial(self._read_range, file), file.size, start, end)
        return cast(BinaryIO, reader)

    def _read_range(self, file: Entry, start: int, end: int) -> bytes:
        bucket, key = split_s3_uri(file.uri)
        request = {"Range": f"bytes={start}-{end - 1}", "IfMatch": file.version}
        try:
            response = self._request(
                f"read {file.uri}", "get_object", Bucket=bucket, Key=key, **request
            )
        except AwsError as error:
            if error.code in _VERSION_MISMATCH:
                raise build_file_changed_error(file) from error
            raise
        data: bytes = response["Body"].read()
        if len(data) != end - start:
            raise build_file_changed_error(file)
        return data

    def put(self, path: Path, uri: str) -> None:
        with translate_aws_errors(f"upload to {uri}"):
            self._aws.client("s3").upload_file(str(path), *split_s3_uri(uri))

    def remove(self, directory: str) -> None:
        bucket, key = split_s3_uri(directory)
        for page in self._list_pages(f"{directory}/"):
            self._delete_objects(bucket, [item["Key"] for item in page.get("Contents", ())])
        marker = key + DIRECTORY_MARKER
        if self._find_first_object(directory + DIRECTORY_MARKER).get("Key") == marker:
            self._delete_objects(bucket, [marker])

    def _delete_objects(self, bucket: str, keys: list[str]) -> None:
        if not keys:
            return
        with translate_aws_errors(f"remove s3://{bucket}/{keys[0]}"):
            objects = {"Objects": [{"Key": key} for key in keys]}
            response = self._aws.client("s3").delete_objects(Bucket=bucket, Delete=objects)
        for error in response.get("Errors", ()):
            raise AwsError(
                f"Could not remove s3://{bucket}/{error['Key']}: {error.get('Message')}",
                "Check that you may delete it, and that it is not locked.",
                code=error.get("Code", ""),
                path=f"s3://{bucket}/{error['Key']}",
            )
