"""Hands a job to the `hadoop` command, with the arguments that EMR would get."""

import os
import re
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from streamstep.model.capacity import Capacity
from streamstep.model.errors import JobFailed, StreamstepError
from streamstep.model.job import Counters, Job, Result
from streamstep.runners import output, pipeline
from streamstep.runners.cluster import Cluster, Submission, plan_submission
from streamstep.runners.hadoop.client import get_overridden_locale, run_step
from streamstep.runners.hadoop.environment import (
    get_archive_directory,
    plan_environment,
    upload_once,
)
from streamstep.runners.workflow import get_steps_directory
from streamstep.runners.workspace import create_workspace
from streamstep.storage import get_scheme, is_within, to_s3a_uri
from streamstep.storage.context import Context


def describe_job(job: Job, context: Context, map_slots: int) -> dict[str, Any]:
    """Return the commands that `run_job` would run. The runtime is not built."""
    context.hadoop.find_streaming_jar()
    pipeline.check_output(job, context)
    inputs = pipeline.check_input(job, context)
    with tempfile.TemporaryDirectory(prefix="streamstep-") as name:
        cluster = _build_cluster(job, map_slots, Path(name), context)
        submission = plan_submission(job, inputs, cluster, Path(name), context)
        return {"commands": _build_commands(submission, context)}


def run_job(job: Job, context: Context, map_slots: int) -> Result:
    """Upload the files of `job`, run its steps, and publish its output."""
    started = time.monotonic()
    context.hadoop.find_streaming_jar()
    output_exists = pipeline.check_output(job, context)
    inputs = pipeline.check_input(job, context)
    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="streamstep-")))
        cluster = _build_cluster(job, map_slots, scratch, context)
        if not get_scheme(job.output):
            # Hadoop cannot take every path that a user can, so it works through plain links.
            Path(cluster.data).symlink_to(cleanup.enter_context(create_workspace(job.output)))
            (scratch / "steps").symlink_to(get_steps_directory(job.output))
        submission = plan_submission(job, inputs, cluster, scratch, context)
        submission.workflow.prepare()
        try:
            with pipeline.refuse_on_error():
                if output_exists and cluster.output == job.output:
                    output.clear_empty_output(job.output, context)
                for name, archive in cluster.environment.archives.items():
                    upload_once(archive, cluster.archive_uris[name], context)
                _upload(submission.uploads, scratch, cluster.data, context)
            with submission.workflow.keep_steps_on_failure():
                counters = _run_steps(job, submission, scratch, context)
                _publish(job, cluster, context)
        except BaseException:
            if get_scheme(cluster.data):
                with suppress(StreamstepError):
                    context.get_store(cluster.data).remove(cluster.data)
            raise
    return pipeline.build_result(job, "hadoop", started, inputs, counters, context)


@pipeline.refuse_on_error()
def _build_cluster(job: Job, map_slots: int, scratch: Path, context: Context) -> Cluster:
    is_remote = bool(get_scheme(job.output))
    steps_directory = get_steps_directory(job.output)
    data = f"{steps_directory}/run-{os.urandom(4).hex()}" if is_remote else str(scratch / "shared")
    task_locale = None if is_remote else get_overridden_locale()
    environment = plan_environment(job, scratch, context)
    # Hadoop's client copies a local archive to the cluster for each step.
    archive_directory = get_archive_directory(job.output) or scratch / "archives"
    return Cluster(
        # With local output, the tasks share this machine's files.
        Capacity(map_slots, direct_schemes=[] if is_remote else [""]),
        programs=str(scratch / "programs"),
        data=data,
        output=output.get_write_uri(job.output, job.overwrite, data),
        hadoop_uri=partial(_to_hadoop_uri, steps_directory, scratch / "steps"),
        # Local tasks would inherit the client's locale in place of the user's.
        env={"LC_ALL": task_locale} if task_locale else {},
        environment=environment,
        archive_uris={
            name: f"{archive_directory}/{archive.archive_name}"
            for name, archive in environment.archives.items()
        },
    )


def _to_hadoop_uri(steps_directory: str, steps_link: Path, uri: str) -> str:
    if get_scheme(uri):
        return to_s3a_uri(uri)
    return (
        f"file://{steps_link}{uri[len(steps_directory) :]}"
        if is_within(uri, steps_directory)
        else f"file://{uri}"
    )


def _build_commands(submission: Submission, context: Context) -> list[list[str]]:
    start = [context.hadoop.find_program("hadoop"), "jar", context.hadoop.find_streaming_jar()]
    return [[*start, *arguments] for arguments in submission.arguments]


def _upload(uploads: Mapping[str, Path], scratch: Path, data: str, context: Context) -> None:
    """Files for HDFS are first linked into one directory, because each `hadoop fs` starts a JVM."""
    batch = scratch / "for-hdfs"
    for uri, path in uploads.items():
        if get_scheme(uri) == "hdfs":
            uri = f"{batch}{uri.removeprefix(data)}"
        context.get_store(uri).put(path, uri)
    if batch.exists():
        context.listener.note("Copying local files to the cluster")
        context.get_store(data).put(batch, data)


def _run_steps(job: Job, submission: Submission, scratch: Path, context: Context) -> list[Counters]:
    counters: list[Counters] = [{} for _ in job.steps]
    workflow = submission.workflow
    for run, command in zip(workflow.pending, _build_commands(submission, context), strict=True):
        label = f"step {run.number} " if len(job.steps) > 1 else ""
        try:
            counters[run.number - 1] = run_step(command, run, scratch, label, context)
            if planner := job.steps[run.number - 1].plan.planner:
                planner.check_counters(counters[run.number - 1])
        except JobFailed as failure:
            if label:
                failure.cause = f"Step {run.number} failed. {failure.cause}"
            failure = failure.rename_paths(
                partial(_replace_link, scratch / "steps", workflow.directory)
            )
            raise submission.restore_original_names(failure) from None
    return counters


def _replace_link(link: Path, directory: str, text: str) -> str:
    return re.sub(f"(file:/*)?{re.escape(str(link))}", lambda _: directory, text)


def _publish(job: Job, cluster: Cluster, context: Context) -> None:
    if not get_scheme(job.output):
        parts = Path(cluster.output).resolve()
        for checksum in parts.glob(".*.crc"):
            checksum.unlink()
        output.publish(parts, job.output, context, job.overwrite)
    elif cluster.output != job.output:
        output.replace_output(cluster.output, job.output, job.overwrite, context)
