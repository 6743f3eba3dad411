"""Gives one run at a time the right to write an output on S3, through conditional writes.

A claim is a small object beside the output. The launcher renews it as a lease. Once EMR has the
run, the claim holds for as long as EMR reports that run as active, and remains as its record.
"""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from secrets import token_hex
from typing import Any, NamedTuple

from streamstep.model.errors import Refused
from streamstep.runners.emr.monitoring.runs import Run, find_cluster_ids
from streamstep.storage import get_basename, get_parent_uri
from streamstep.storage.aws import AwsError, convert_to_refusal, translate_aws_errors
from streamstep.storage.context import Context
from streamstep.storage.s3 import split_s3_uri

LEASE_SECONDS = 60.0
_CONDITION_FAILED = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


class Claim(NamedTuple):
    """Identifies the run that writes an output, or that wrote it last."""

    run_id: str
    fingerprint: str = ""
    region: str = ""  # empty if the run is not on EMR
    cluster_id: str = ""  # empty until RunJobFlow has returned
    renewed_at: float = 0

    def find_run(self, context: Context) -> Run | None:
        """Return the claim's run, or None if EMR has no such run."""
        if not self.region:
            return None
        aws = Context(context.listener, replace(context.aws, region=self.region)).aws
        cluster_ids = [self.cluster_id]
        if not self.cluster_id:  # The launcher may have died before it could record the id.
            cluster_ids = find_cluster_ids(self.run_id, None, self.renewed_at, aws)
        with suppress(Refused):
            return Run.find(f"{cluster_ids[0]}/{self.run_id}", aws) if cluster_ids else None
        return None


def build_in_use_error(output: str, run: Run | None) -> Refused:
    """Return the refusal of a job whose `output` is being written by `run`, or by a launcher."""
    stop = f", stop it with `streamstep stop {run.name}`" if run else ""
    return Refused(
        f"Another run is writing {output}.",
        f"Wait for it{stop}, or choose another --output.",
        code="output_in_use",
        path=output,
    )


class ClaimFile:
    """The object that stores the claim on `output`."""

    def __init__(self, output: str, context: Context) -> None:
        self._output, self._context = output, context
        self._uri = f"{get_parent_uri(output)}/.streamstep-claim-{get_basename(output)}"

    def _request(self, method: str, **parameters: Any) -> Any:
        """Return the response, or None if the object is missing or a condition failed."""
        bucket, key = split_s3_uri(self._uri)
        try:
            with translate_aws_errors(f"access {self._uri}, the lock on the output"):
                send = getattr(self._context.aws.client("s3"), method)
                response = send(Bucket=bucket, Key=key, **parameters)
                return response | {"Body": response["Body"].read() if "Body" in response else b""}
        except AwsError as error:
            if error.code not in _CONDITION_FAILED:
                raise
            return None

    def read(self) -> tuple[Claim | None, str]:
        """Return the claim and its ETag, or (None, "")."""
        if not (response := self._request("get_object")):
            return None, ""
        try:
            fields = json.loads(response["Body"])
            return Claim(*(fields[name] for name in Claim._fields)), response["ETag"]
        except ValueError, LookupError, TypeError:
            raise Refused(
                f"{self._uri} is corrupt.", "Delete it.", code="corrupt_claim", path=self._uri
            ) from None

    def _write(self, claim: Claim | None, etag: str) -> bool:
        """Replace the version `etag` with `claim`, or delete it. Return whether that was done."""
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        if not claim:
            return bool(self._request("delete_object", **condition))
        return bool(self._request("put_object", Body=json.dumps(claim._asdict()), **condition))

    def update(self, run_id: str, claim: Claim | None) -> bool:
        """Replace the claim of `run_id` with `claim`. Return False if it has lost the claim."""
        while True:
            current, etag = self.read()
            if not current or current.run_id != run_id:
                return False
            if self._write(claim, etag):
                return True

    def _acquire(self, claim: Claim) -> Claim | None:
        """Store `claim` and return the one that it replaced, or refuse if a run is active."""
        started, previous = time.time(), None
        while True:
            # A write is confirmed by this read, because a resent one fails its own condition.
            current, etag = self.read()
            if current and current.run_id == claim.run_id:
                return previous
            previous, run = current, current.find_run(self._context) if current else None
            is_leased = current and not run and time.time() < current.renewed_at + LEASE_SECONDS
            is_renewed = current and not current.region and current.renewed_at > started
            if (run and run.is_active) or (is_leased and is_renewed):
                raise build_in_use_error(self._output, run)
            if is_leased:
                self._context.listener.progress(
                    "lease of another launch elapsed:",
                    min((time.time() - started) / LEASE_SECONDS, 1),
                )
                time.sleep(LEASE_SECONDS / 20)
            else:
                self._write(claim._replace(renewed_at=time.time()), etag)

    @contextmanager
    def hold(self, claim: Claim) -> Iterator[None]:
        """Acquire `claim`, and renew it during the block. A refusal restores the earlier claim."""
        with convert_to_refusal():
            previous = self._acquire(claim)
        finished = threading.Event()

        def renew() -> None:
            while not finished.wait(LEASE_SECONDS / 4):
                with suppress(AwsError):
                    self.update(claim.run_id, claim._replace(renewed_at=time.time()))

        thread = threading.Thread(target=renew, daemon=True)
        thread.start()
        try:
            try:
                yield
            finally:
                finished.set()
                thread.join()
        except Refused:
            with suppress(AwsError):  # The lease expires anyway.
                self.update(claim.run_id, previous)
            raise


@contextmanager
def lock_output(output: str, context: Context) -> Iterator[None]:
    """Hold the claim on `output` for a local or Hadoop run, and then delete it."""
    claim_file, claim = ClaimFile(output, context), Claim(token_hex(4))
    try:
        with claim_file.hold(claim):
            yield
    finally:
        with suppress(AwsError):
            claim_file.update(claim.run_id, None)
