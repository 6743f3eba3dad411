"""Listings, versions and errors of the local, S3 and Hadoop stores."""

import os
import time
from pathlib import Path

import pytest
from werkzeug.wrappers import Response

from streamstep.model.errors import JobFailed, Refused
from streamstep.storage import Entry
from streamstep.storage.context import Context
from streamstep.storage.hdfs import HdfsStore
from streamstep.storage.installation import Installation
from streamstep.storage.local import LocalStore
from support import launch_on_emr, write_file


def test_hdfs_store_reports_cause_without_stack_trace():
    trace = "RuntimeException: core-site.xml not found\n" + "\tat a.B.c(B.java:1)\n" * 50
    write_file("bin/hadoop", f"#!/bin/sh\necho '{trace}' >&2; exit 1\n")
    Path("bin/hadoop").chmod(0o755)
    store = HdfsStore(Installation(Path.cwd()))

    with pytest.raises(Refused, match="xml not found"):
        store.stat("hdfs:///a")
    with pytest.raises(OSError, match="xml not found$"), store.open(Entry("hdfs:///a")) as stream:
        stream.read()


def test_hdfs_store_reads_s3_through_s3a():
    row = "-rw-rw-rw-   1 user user          3 2027-01-05 10:00 s3a://b/out/part-00000"
    write_file("bin/hadoop", f'#!/bin/sh\necho "$@" >>calls; echo "{row}"\n').chmod(0o755)
    store = HdfsStore(Installation(Path.cwd()))

    (entry,) = store.list_children("s3://b/out")
    with store.open(entry) as stream:
        stream.read()

    assert (entry.uri, entry.size) == ("s3://b/out/part-00000", 3)
    assert Path("calls").read_text() == "fs -ls s3a://b/out/\nfs -cat s3a://b/out/part-00000\n"


def test_local_version_changes_when_size_and_mtime_do_not():
    path, store = write_file("a.txt", "fox").absolute(), LocalStore()
    entry, status = store.stat(str(path)), path.stat()
    time.sleep(0.02)  # ctime advances with the kernel's tick.

    path.write_text("hen")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    assert store.stat(str(path)).version != entry.version


def test_local_read_tolerates_chmod_and_hard_link_but_not_a_write():
    path, store = write_file("a.txt", "fox").absolute(), LocalStore()
    entry = store.stat(str(path))
    time.sleep(0.02)

    path.chmod(0o600)
    os.link(path, "b.txt")

    with store.open(entry) as stream:
        assert stream.read() == b"fox"
    store.check_unchanged(entry)
    path.write_text("hen")
    with pytest.raises(JobFailed) as error:
        store.check_unchanged(entry)
    assert (error.value.code, error.value.path) == ("file_changed", str(path))


@pytest.mark.parametrize(("uri", "is_directory"), [("in", True), ("in/a.txt", False)])
def test_s3_stat_reads_past_an_empty_truncated_page(s3, uri, is_directory):
    def send_empty_first_page(call):
        if "continuation-token" in call.request.args:
            environ = call.request.environ
            environ["QUERY_STRING"] = environ["QUERY_STRING"].replace("continuation-token", "x")
            return None
        token = "<NextContinuationToken>next</NextContinuationToken>"
        return Response(f"<Result><IsTruncated>true</IsTruncated>{token}</Result>")

    s3.put("s3://jobs/in/a.txt", "fox")
    s3.on("ListBucket", send_empty_first_page)

    assert Context().s3.stat(f"s3://jobs/{uri}").is_directory == is_directory


@pytest.mark.parametrize("storage_class", ["GLACIER", "DEEP_ARCHIVE"])
def test_launch_refuses_archived_input(aws, storage_class):
    aws.client("s3").put_object(Bucket="jobs", Key="in/b", Body=b"x", StorageClass=storage_class)

    error = launch_on_emr("--skip-checks", code=2).error

    assert (error.code, error.path) == ("archived_object", "s3://jobs/in/b")
    assert not aws.sent("RunJobFlow")


def test_s3_store_distinguishes_restored_objects(s3):
    def add_restore_status(call):  # moto omits it from listings.
        if call.request.headers.get("x-amz-optional-object-attributes") == "RestoreStatus":
            expiry = b"<RestoreExpiryDate>2030-01-01T00:00:00Z</RestoreExpiryDate>"
            status = b"restored</Key><RestoreStatus>%s</RestoreStatus>" % expiry
            return Response(call.forward().data.replace(b"restored</Key>", status))

    client, store = s3.client("s3"), Context().s3
    for key, name in {"cold": "GLACIER", "instant": "GLACIER_IR", "restored": "GLACIER"}.items():
        client.put_object(Bucket="jobs", Key=key, Body=b"x", StorageClass=name)
    client.restore_object(Bucket="jobs", Key="restored", RestoreRequest={"Days": 1})
    s3.on("ListBucket", add_restore_status)

    entries = store.list_children("s3://jobs")

    assert [entry.is_archived for entry in entries] == [True, False, False]
    assert [store.pin(Entry(entry.uri, estimated=True)) for entry in entries] == entries
