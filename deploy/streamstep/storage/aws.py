"""Creates boto3 clients when they are first needed, and converts boto3's errors to AwsError."""

import os
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

lazy import boto3
lazy from botocore import UNSIGNED, exceptions
lazy from botocore.config import Config

from streamstep.model.errors import Refused, StreamstepError
from streamstep.model.listener import Listener
from streamstep.model.options import declare_option
lazy from streamstep.storage.retries import RetryPolicy, is_throttled, is_transient

DENIED = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation", "403"}
EXPIRED = {"ExpiredToken", "ExpiredTokenException", "RequestExpired"}
BAD_KEYS = {"InvalidClientTokenId", "InvalidAccessKeyId", "UnrecognizedClientException"}
BAD_KEYS |= {"SignatureDoesNotMatch", "AuthFailure"}
SIGN_IN = "Sign in with `aws configure` or `aws sso login`, or name a profile with --profile."


class AwsError(StreamstepError):
    """`code` is AWS's error code, or the name of botocore's exception if AWS did not answer."""

    is_transient = False


@dataclass
class Aws:
    """The AWS options, and a cache of the clients that use them."""

    region: str | None = declare_option(None, "default: as boto3 finds it", "NAME")
    profile: str | None = declare_option(None, "a profile of the AWS command line", "NAME")
    requester_pays: bool = declare_option(False, "accept the charges of a requester-pays bucket")
    no_sign_request: bool = declare_option(False, "read public S3 input without credentials")
    listener: Listener | None = field(default=None, init=False, repr=False)  # told about retries
    _clients: dict[object, Any] = field(default_factory=dict, init=False, repr=False)
    _lock: Any = field(default_factory=threading.RLock, init=False, repr=False)

    @cached_property
    def session(self) -> Any:
        """The boto3 session."""
        # botocore asks the instance metadata service for credentials once, for 1 s, which fails on
        # a node that starts many tasks at once. Outside a task, that keeps a missing login quick.
        if "mapreduce_task_id" in os.environ:
            os.environ.setdefault("AWS_METADATA_SERVICE_NUM_ATTEMPTS", "10")
            os.environ.setdefault("AWS_METADATA_SERVICE_TIMEOUT", "5")
        with translate_aws_errors("read the AWS settings"):
            return boto3.Session(region_name=self.region, profile_name=self.profile)

    def client(
        self, service: str, *, attempts: int = 0, region: str | None = None, signed: bool = True
    ) -> Any:
        """Return a client that retries by RetryPolicy, or makes only `attempts` if that is set."""
        key = (service, attempts, region, signed)
        with self._lock, translate_aws_errors(f"reach {service}"):
            if key not in self._clients:
                config = Config(
                    retries={"mode": "standard", "total_max_attempts": attempts or 1},
                    max_pool_connections=64,
                    connect_timeout=10,
                    signature_version=None if signed else UNSIGNED,
                )
                client = self._clients[key] = self.session.client(service, region, config=config)
                if not attempts:
                    name = client.meta.service_model.service_id
                    policy = RetryPolicy(name, self.listener or Listener())
                    client.meta.events.register("needs-retry", policy.handle_attempt)
            return self._clients[key]

    def has_credentials(self) -> bool:
        """Return whether boto3 finds credentials. They are not validated."""
        with translate_aws_errors("read the AWS credentials"):
            return self.session.get_credentials() is not None

    def reload(self) -> None:
        """Discard the session and its clients, so that renewed credentials are read."""
        with self._lock:
            vars(self).pop("session", None)
            self._clients.clear()


@contextmanager
def convert_to_refusal() -> Iterator[None]:
    """Convert an AwsError to Refused. Use it only where nothing has been started yet."""
    try:
        yield
    except AwsError as error:
        raise Refused.from_error(error) from error


@contextmanager
def translate_aws_errors(action: str) -> Iterator[None]:
    """Convert what boto3 raises to an AwsError that says "Could not <action>"."""
    try:
        yield
    except (
        exceptions.BotoCoreError,
        exceptions.ClientError,
        boto3.exceptions.Boto3Error,
    ) as error:
        # An upload wraps AWS's response in an error of its own.
        response = getattr(error, "response", None) or getattr(error.__context__, "response", None)
        response = response if isinstance(response, dict) else {}
        code = response.get("Error", {}).get("Code") or type(error).__name__
        converted = AwsError(f"Could not {action}: {error}", _suggest_fix(code), code=code)
        if is_transient(response, error):
            fix = "Check the network, and try again."
            if is_throttled(response):
                fix = "AWS kept throttling the request. Try again later, or with fewer tasks."
            converted = converted.replace(fix=fix, is_transient=True)
        raise converted from error


def call_or_none(codes: Collection[str], method: Callable[..., Any], **request: Any) -> Any:
    """Return the response of a client's `method`, or None if it fails with one of `codes`."""
    try:
        with translate_aws_errors(method.__name__.replace("_", " ")):
            return method(**request)
    except AwsError as error:
        if error.code not in codes:
            raise
        return None


def _suggest_fix(code: str) -> str:
    if code in EXPIRED | BAD_KEYS or any(w in code for w in ("Credential", "Token", "Profile")):
        return SIGN_IN
    if code in DENIED:
        return "Ask for that permission. docs/emr-accounts.md has the policy that streamstep needs."
    if code in ("NoRegionError", "InvalidRegionError"):
        return "Name a region with --region, or set AWS_DEFAULT_REGION."
    if code == "NoSuchBucket":
        return "Check the bucket's name, or create it with `streamstep setup --bucket NAME`."
    return "Restore the archived object first." if code == "InvalidObjectState" else ""
