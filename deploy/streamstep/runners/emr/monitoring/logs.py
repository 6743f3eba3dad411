"""Reads a cluster's logs from S3, where EMR puts them every five minutes and when it ends."""

import gzip
import io
import re
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress

from streamstep.runners.emr.names import Json, get_watchdog_report_uri
from streamstep.storage import Entry, get_basename, normalize_uri
from streamstep.storage.aws import AwsError, translate_aws_errors
from streamstep.storage.context import Context
from streamstep.storage.s3 import split_s3_uri
from streamstep.streaming import client_log

KEPT_BLOCKS, BLOCK_BYTES = 128, 64 << 10
MAX_TASKS, MAX_TASK_LINES, MAX_LINE_LENGTH = 20, 50, 400
_JVM_LINE = re.compile(r"log4j:|SLF4J:|WARNING: |reporter:|\s*$")


class ClusterLogs:
    """Return the logs of one cluster. `directory` is empty if it keeps none."""

    def __init__(self, cluster: Json, context: Context) -> None:
        self._log_uri = normalize_uri(cluster["LogUri"]) if cluster.get("LogUri") else ""
        self.directory = self._log_uri and f"{self._log_uri}/{cluster['Id']}"
        self._context = context

    def _list_files(self, path: str) -> list[Entry]:
        if not self.directory:
            return []
        return list(
            self._context.get_store(self.directory).list_visible_files(f"{self.directory}/{path}")
        )

    def _read_tail(self, uri: str) -> str:
        """Return the end of a log, which may be gzipped whatever its name.

        EMR replaces a log as it grows, so it is read in one request, whatever size was listed.
        """
        bucket, key = split_s3_uri(uri)
        blocks: deque[bytes] = deque(maxlen=KEPT_BLOCKS)
        try:
            with translate_aws_errors(f"read {uri}"):
                body = self._context.aws.client("s3").get_object(Bucket=bucket, Key=key)["Body"]
                with closing(body), suppress(EOFError, gzip.BadGzipFile, zlib.error):
                    stream = io.BufferedReader(body)
                    source = gzip.open(stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream  # noqa: SIM115
                    blocks.extend(iter(lambda: source.read1(BLOCK_BYTES), b""))
        except AwsError as error:
            if error.code != "NoSuchKey":
                raise
        return b"".join(blocks).decode(errors="replace")

    def read(self, path: str, *kinds: str) -> str:
        """Return the logs in `path`, in the order of `kinds`. Earlier hours have dated names."""
        files = self._list_files(path)
        chosen = [f for kind in kinds for f in files if get_basename(f.uri).startswith(kind)]
        return "\n".join(self._read_tail(file.uri) for file in chosen)

    def read_step_log(self, step: Json) -> str:
        """Return what the step's process, usually Hadoop's client, has written."""
        return self.read(f"steps/{step['Id']}", "syslog", "stderr")

    def read_watchdog_report(self, run_id: str) -> str:
        """Return the report of a stalled job on the cluster that `run_id` started, if any."""
        return (
            self._read_tail(get_watchdog_report_uri(self._log_uri, run_id)) if self._log_uri else ""
        )

    def _list_container_files(self, step_log: str) -> list[Entry]:
        application = client_log.parse_application_id(step_log)
        return self._list_files(f"containers/{application}") if application else []

    def list_containers(self, step_log: str) -> dict[str, str]:
        """Return the path of each container of the step's application."""
        paths = sorted({self._get_directory(file) for file in self._list_container_files(step_log)})
        return {get_basename(path): path for path in paths}

    def read_task_stderr(self, step_log: str) -> Iterator[str]:
        """Yield the last lines that tasks wrote to stderr, for the tasks that wrote the most."""
        files = [
            file
            for file in self._list_container_files(step_log)
            if get_basename(file.uri).startswith("stderr") and "_000001/" not in file.uri
        ]
        files.sort(key=lambda file: -file.size)
        for file in sorted(files[:MAX_TASKS]):
            lines = [
                line for line in self._read_tail(file.uri).splitlines() if not _JVM_LINE.match(line)
            ]
            if tail := [line[:MAX_LINE_LENGTH] for line in lines[-MAX_TASK_LINES:]]:
                yield "\n".join([f"-- stderr of {get_basename(self._get_directory(file))}", *tail])
        if more := len(files[MAX_TASKS:]):
            yield f"-- {more:,} more tasks are in {self.directory}/containers/"

    def list_bootstrap_actions(self, reason: str) -> list[str]:
        """Return the directory of the action that `reason` names, or else of every action."""
        # For workers it reads "On 2 slave instances (including i-1 and i-2), bootstrap action 1".
        if named := re.search(r"\b(i-[0-9a-f]+).*bootstrap action (\d+)", reason):
            return [f"node/{named[1]}/bootstrap-actions/{named[2]}"]
        directories = map(self._get_directory, self._list_files("node"))
        return sorted(
            {directory for directory in directories if "/bootstrap-actions/" in directory}
        )

    def _get_directory(self, file: Entry) -> str:
        return file.uri[len(self.directory) + 1 :].rpartition("/")[0]
