"""The retry policy of every AWS client.

botocore's retry loop rewinds, signs and resends a request. This policy replaces its built-in ones,
which count attempts and not time, stop once many requests have failed, do not cover a response's
body, and wait silently.
"""

import io
import random
import sys
import threading
import time
from typing import Any

lazy from botocore import exceptions

from streamstep.model.listener import Listener

# In seconds from a request's first failure.
S3_TIMEOUT = 15 * 60  # Public buckets such as Common Crawl's answer 503 for minutes at a time.
DEFAULT_TIMEOUT = 60
UNREACHABLE_TIMEOUT = 3  # for an endpoint that has never answered
REPORT_AFTER = 2
FIRST_DELAY, MAX_DELAY, POLL_INTERVAL = 0.1, 20.0, 0.2

THROTTLED = {"Throttling", "ThrottlingException", "RequestLimitExceeded"}
THROTTLED |= {"SlowDown", "TooManyRequestsException"}


def is_transient(response: dict[str, Any], error: BaseException | None) -> bool:
    """Return whether a request may succeed later, given its parsed `response` or its `error`."""
    network = exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError
    return (
        isinstance(error, network)
        or response.get("Error", {}).get("Code") in {*THROTTLED, "RequestTimeout"}
        or response.get("ResponseMetadata", {}).get("HTTPStatusCode") in (429, 500, 502, 503, 504)
    )


def is_throttled(response: dict[str, Any]) -> bool:
    """Return whether `response` asks for fewer requests. A HEAD response has only its status."""
    return response.get("Error", {}).get("Code") in {*THROTTLED, "429", "503"}


def _is_interrupted() -> bool:
    """Return whether the main thread is unwinding from Ctrl-C, or from SIGTERM's SystemExit."""
    error = sys._current_exceptions().get(threading.main_thread().ident or 0)
    while error and not isinstance(error, KeyboardInterrupt | SystemExit):
        error = error.__context__
    return error is not None


class RetryPolicy:
    """Retries the transient failures of one service, with exponential backoff and jitter."""

    def __init__(self, service_name: str, listener: Listener) -> None:
        self._service_name, self._listener = service_name, listener
        self._has_answered = False
        self._warning_lock = threading.Lock()  # The thread that acquires it warns, and keeps it.

    def handle_attempt(
        self,
        response: tuple[Any, dict[str, Any]] | None,
        caught_exception: BaseException | None,
        attempts: int,
        request_dict: dict[str, Any],
        **_: Any,
    ) -> int | None:
        """Handle botocore's `needs-retry` event: wait and return 0 to retry, or return None.

        A streamed body is read into memory here, so that a truncated one is retried too.
        """
        parsed, error = response[1] if response else {}, caught_exception
        self._has_answered |= bool(response)
        # botocore's own limit of one attempt would add "reached max retries: 0" to every error.
        parsed.get("ResponseMetadata", {}).pop("MaxAttemptsReached", None)
        if "Body" in parsed:
            try:
                parsed["Body"] = io.BytesIO(parsed["Body"].read())
            except exceptions.BotoCoreError as body_error:
                error = body_error
        if is_transient(parsed, error):
            failed_at = request_dict["context"].setdefault("first_failure_time", time.monotonic())
            delay = min(FIRST_DELAY * 2 ** (attempts - 1), MAX_DELAY) * random.uniform(0.5, 1)
            if self._wait(delay, failed_at, is_throttled(parsed)):
                return 0
        if error:
            raise error
        return None

    def _wait(self, delay: float, failed_at: float, throttled: bool) -> bool:
        """Sleep for `delay` seconds and report heartbeats. Return whether to try again."""
        is_s3 = self._service_name == "S3"
        timeout = S3_TIMEOUT if is_s3 else DEFAULT_TIMEOUT
        timeout = timeout if self._has_answered else UNREACHABLE_TIMEOUT
        retry_at = min(time.monotonic() + delay, failed_at + timeout)
        should_retry = False
        while (now := time.monotonic()) < retry_at:
            # Neither a transfer's threads nor the removal of uploads may delay Ctrl-C. Other
            # services keep their retries, because their requests may be terminating a cluster.
            if is_s3 and now - failed_at >= POLL_INTERVAL and _is_interrupted():
                return False
            if self._has_answered and now - failed_at >= REPORT_AFTER:
                self._report_wait(throttled, now - failed_at, timeout)
            time.sleep(min(retry_at - now, POLL_INTERVAL))
            should_retry = True
        return should_retry

    def _report_wait(self, throttled: bool, elapsed: float, timeout: float) -> None:
        if self._warning_lock.acquire(blocking=False):
            state = "is throttling requests" if throttled else "is unavailable"
            self._listener.warn(
                f"{self._service_name} {state}. Retrying each for up to {timeout / 60:g} min."
            )
        self._listener.progress(f"{self._service_name} retry timeout elapsed:", elapsed / timeout)
