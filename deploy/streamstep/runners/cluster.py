"""Turns a job into hadoop-streaming arguments and uploads, for both Hadoop and EMR."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from streamstep.model import settings
from streamstep.model.capacity import Capacity
from streamstep.model.errors import JobFailed, Refused
from streamstep.model.job import Job, Step
from streamstep.runners import pipeline, shipping
from streamstep.runners.runtime.nodes import NodeEnvironment
from streamstep.runners.shipping import ShippedFile, ShippedStep
from streamstep.runners.workflow import StepRun, Workflow, get_steps_directory
from streamstep.storage import escape_pattern, get_basename, get_scheme, normalize_uri
from streamstep.storage.context import Context
from streamstep.storage.inputs import Inputs
from streamstep.streaming.arguments import build_streaming_arguments

# Version 1 moves the parts into place only when the whole step has succeeded.
_COMMIT_AT_END = {"mapreduce.fileoutputcommitter.algorithm.version": "1"}
_ANONYMOUS = "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider"


@dataclass(frozen=True)
class Cluster:
    """Where a job's files go on one cluster, and what its tasks find there."""

    capacity: Capacity
    programs: str  # a directory that Hadoop's client can read
    data: str  # a directory that the tasks can read, for copies of local input and for manifests
    output: str  # where the last step writes
    hadoop_uri: Callable[[str], str] = str  # how this Hadoop spells one of our URIs
    environment: NodeEnvironment = NodeEnvironment()
    archive_uris: Mapping[str, str] = field(default_factory=dict)  # for -archives, by name
    env: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)  # A step's own settings win.


@dataclass
class Submission:
    """What must be copied where, and what Hadoop is then told to run.

    The lists have one item for each step that will run, so none for a step that --resume skips.
    """

    workflow: Workflow
    uploads: dict[str, Path] = field(default_factory=dict)
    numbers: list[int] = field(default_factory=list)
    shipped_steps: list[ShippedStep] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    arguments: list[list[str]] = field(default_factory=list)
    # What --replay can read after the uploads are gone, by the -input values of a later step.
    replay_inputs: dict[str, str] = field(default_factory=dict)

    def upload(self, uri: str, path: Path) -> str:
        """Plan the upload of `path` to `uri`, and return `uri`."""
        self.uploads[uri] = path
        return uri

    def restore_original_names(self, failure: JobFailed) -> JobFailed:
        """Return `failure` with the paths of local input files in place of their copies' URIs."""

        def rename(text: str) -> str:
            if original := self.replay_inputs.get(text):
                return original
            for step in self.workflow.pending:
                text = step.inputs.restore_original_names(text)
            return text

        return failure.rename_paths(rename)


@pipeline.refuse_on_error()
def plan_submission(
    job: Job, inputs: Inputs, cluster: Cluster, scratch: Path, context: Context
) -> Submission:
    """Return the uploads and arguments of `job`. Nothing is uploaded, so a dry run can call it."""
    submission = Submission(Workflow(job, inputs, get_steps_directory(job.output), context))
    for run in submission.workflow.pending:
        step = _plan_step(job.steps[run.number - 1], run, cluster, context)
        shipped_step = cluster.environment.bind_step(
            shipping.gather_files(step, scratch / f"files-{run.number}", context),
            bool(job.steps[run.number - 1].plan.planner),
            scratch / f"code-{run.number}",
        )
        defaults = {settings.JOB_NAME: job.name, **_build_s3_settings(job, run.inputs, context)}
        step = _configure_step(shipped_step.step, run, defaults, cluster, submission)
        submission.numbers.append(run.number)
        submission.shipped_steps.append(shipped_step)
        submission.steps.append(step)
        staged = _stage_input(step, run, cluster, scratch, submission)
        if _list_copies(run, cluster):
            submission.replay_inputs[",".join(staged)] = run.replay_input
        submission.arguments.append(
            build_streaming_arguments(
                step,
                staged,
                cluster.hadoop_uri(run.output or cluster.output),
                *_stage_programs(shipped_step.files, run.number, cluster, scratch, submission),
            )
        )
    return submission


def _get_copies_directory(run: StepRun, cluster: Cluster) -> str:
    return f"{cluster.data}/input/step-{run.number}/input"


def _list_copies(run: StepRun, cluster: Cluster) -> dict[str, str]:
    """Return the path of each local input file, by the URI of its copy."""
    directory = _get_copies_directory(run, cluster)
    return {f"{directory}/{name}": file.uri for name, file in run.inputs.name_local_copies()}


def _plan_step(step: Step, run: StepRun, cluster: Cluster, context: Context) -> Step:
    if not step.plan.planner:
        run.inputs.check_names_survive()
        if not step.plan.lists_input:
            return step
    copies = {}
    if "" not in cluster.capacity.direct_schemes:
        copies = {path: uri for uri, path in _list_copies(run, cluster).items()}
    if step.plan.planner:
        # The tasks list what the launcher cannot.
        listed = {get_scheme(file.uri) for file in run.inputs.files}
        unlisted = [f"{escape_pattern(directory)}/part-*" for directory in run.earlier]
        unlisted += [p for p in run.inputs.remote_patterns if get_scheme(p) not in listed]
        capacity = cluster.capacity._replace(copies=copies, python=cluster.environment.task_argv)
        return step.plan.planner.plan_for_cluster(
            step, run.inputs.files, capacity, context, unlisted
        )
    files = run.inputs.files if not run.earlier and pipeline.is_fully_listed(run.inputs) else None
    if files is None or any("\n" in file.uri or "\r" in file.uri for file in files):
        raise Refused(
            "This job needs a list of its input files, one on each line, before it starts.",
            "Name input that can be listed from this machine, with no line end in a file's name.",
            code="input_not_listable",
        )
    return step.replace_plan(manifest=[cluster.hadoop_uri(copies.get(f.uri, f.uri)) for f in files])


def _stage_input(
    step: Step, run: StepRun, cluster: Cluster, scratch: Path, submission: Submission
) -> list[str]:
    """Plan the uploads that a step's input needs, and return the values of its -input."""
    if not (step.plan.manifest and "" in cluster.capacity.direct_schemes):
        for uri, path in _list_copies(run, cluster).items():
            submission.upload(uri, Path(path))
    if step.plan.manifest:
        manifest = scratch / f"manifest-{run.number}.txt"
        manifest.write_bytes(os.fsencode("\n".join([*step.plan.manifest, ""])))
        return [
            _escape_path(submission.upload(f"{cluster.data}/{manifest.name}", manifest), cluster)
        ]
    return [
        # With a pattern, a step fails after a failed one. With the directory it would read nothing.
        *(f"{_escape_path(directory, cluster)}/part-*" for directory in run.earlier),
        *map(cluster.hadoop_uri, run.inputs.remote_patterns),
        *run.inputs.build_copy_patterns(_escape_path(_get_copies_directory(run, cluster), cluster)),
    ]


def _escape_path(uri: str, cluster: Cluster) -> str:
    """Return a pattern that matches only `uri`. Hadoop splits -input at commas outside braces."""
    return escape_pattern(cluster.hadoop_uri(uri)).replace(",", "{\\,}")


def _stage_programs(
    files: Sequence[ShippedFile],
    number: int,
    cluster: Cluster,
    scratch: Path,
    submission: Submission,
) -> tuple[list[str], list[str]]:
    """Plan the uploads of a step's files, and return the values of -files and of -archives."""
    plain: list[str] = []
    archives = [f"{cluster.hadoop_uri(uri)}#{name}" for name, uri in cluster.archive_uris.items()]
    for item in files:
        item = shipping.pack_directory(item, scratch / f"files-{number}")
        uri = submission.upload(f"{cluster.programs}/step-{number}/{item.file_name}", item.path)
        (archives if item.is_archive else plain).append(f"{cluster.hadoop_uri(uri)}#{item.name}")
    return plain, archives


def _build_s3_settings(job: Job, inputs: Inputs, context: Context) -> dict[str, str]:
    """Return the settings that pass --requester-pays and --no-sign-request to Hadoop."""
    s3_settings = {}
    if context.aws.requester_pays:  # for S3A, and for EMRFS, which EMR used before 7.10
        s3_settings = {
            "fs.s3a.requester.pays.enabled": "true",
            "fs.s3.useRequesterPaysHeader": "true",
        }
    if context.aws.no_sign_request:
        buckets = {uri.split("/")[2] for uri in inputs.remote_patterns if get_scheme(uri) == "s3"}
        for bucket in sorted(buckets):
            if not job.output.startswith(f"s3://{bucket}/"):
                s3_settings[f"fs.s3a.bucket.{bucket}.aws.credentials.provider"] = _ANONYMOUS
    return s3_settings


def _configure_step(
    step: Step, run: StepRun, defaults: Mapping[str, str], cluster: Cluster, submission: Submission
) -> Step:
    jars = [
        jar
        if get_scheme(jar)
        else submission.upload(f"{cluster.programs}/jars/{get_basename(jar)}", Path(jar))
        for jar in map(normalize_uri, step.libjars)
    ]
    python_path = cluster.environment.python_path
    commit = _COMMIT_AT_END if run.output else {}
    return replace(
        step,
        env={**cluster.env, **shipping.build_task_environment(step, *python_path)},
        settings={**defaults, **commit, **cluster.settings, **step.settings},
        libjars=[cluster.hadoop_uri(jar) for jar in jars],
    )
