"""Decides what is uploaded where, and what the cluster is told to run. Uploads nothing itself."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

from streamstep.model.capacity import Capacity
from streamstep.model.errors import Refused
from streamstep.model.job import Job, Step
from streamstep.runners import shipping
from streamstep.runners.cluster import Cluster, Submission, plan_submission
from streamstep.runners.emr.launch.locations import Locations
from streamstep.runners.emr.launch.steps import build_final_commands
from streamstep.runners.emr.names import STREAMING, format_step_name
from streamstep.runners.emr.options import EmrOptions
from streamstep.runners.emr.sizing.containers import Containers
from streamstep.runners.runtime.build import Runtime
from streamstep.runners.runtime.nodes import RUNTIME_PYTHON, NodeEnvironment
from streamstep.runners.runtime.packages import Packages
from streamstep.storage import bundle, get_basename
from streamstep.storage.context import Context
from streamstep.storage.inputs import Inputs

NODE_HOME = "/opt/streamstep"  # where bootstrap/install.sh installs
# EMR's own committer may drop the files that a task writes beside its part, such as the metadata.
_COMMITTER = {"mapred.output.committer.class": "org.apache.hadoop.mapred.FileOutputCommitter"}


@dataclass
class Staging:
    """The uploads, bootstrap actions and step commands of a run."""

    locations: Locations
    submission: Submission
    packages: dict[str, Runtime | Packages]  # by URI. Each is uploaded only if it is not there yet.
    commands: list[tuple[str, list[str]]] = field(default_factory=list)
    bootstrap: list[list[str]] = field(default_factory=list)

    def add(self, name: str, path: Path) -> str:
        """Plan the upload of `path` as the bootstrap file `name`, and return its URI."""
        return self.submission.upload(f"{self.locations.uploads}/bootstrap/{name}", path)

    def add_our_script(self, name: str, scratch: Path) -> str:
        """Plan the upload of the script `name` in bootstrap/, and return its URI."""
        # A checkout on Windows may have given the script CRLF line ends.
        return self.add(
            name, shipping.normalize_script(bundle.BOOTSTRAP.with_name(name), scratch / name)
        )


def gather_bootstrap(
    emr: EmrOptions, scratch: Path, context: Context
) -> list[tuple[Path, list[str]]]:
    """Return a local copy of each --bootstrap script, with its arguments."""
    scripts = []
    for number, script in enumerate(emr.bootstrap, 1):
        try:
            source, *arguments = [script] if Path(script).is_file() else shlex.split(script)
        except ValueError as error:
            raise Refused(
                f"Cannot read --bootstrap {script!r}: {error}.", code="invalid_bootstrap"
            ) from None
        name, directory = (
            f"{number}-{shipping.sanitize_name(get_basename(source))}",
            scratch / f"bootstrap-{number}",
        )
        (file,) = shipping.gather_files(Step(files=[f"{source}#{name}"]), directory, context).files
        if file.path.is_dir():
            raise Refused(
                f"--bootstrap {source} is a directory.", "Name a script.", code="invalid_bootstrap"
            )
        scripts.append((shipping.normalize_script(file.path, directory / name), arguments))
    return scripts


def stage(
    job: Job,
    emr: EmrOptions,
    inputs: Inputs,
    locations: Locations,
    containers: Containers,
    environment: NodeEnvironment,
    scratch: Path,
    context: Context,
) -> Staging:
    """Return the uploads, bootstrap actions and step commands of `job`."""
    archives = environment.archives
    uris = {name: f"{locations.packages}/{item.archive_name}" for name, item in archives.items()}
    cluster = Cluster(
        Capacity(containers.slots, direct_schemes=["s3"], container_mb=containers.task_mb),
        programs=locations.uploads,
        data=locations.uploads,
        output=locations.output,
        environment=environment,
        # On a running cluster no bootstrap action runs, so YARN unpacks the archives.
        archive_uris=uris if emr.cluster_id else {},
        env={"STREAMSTEP_CACHE": f"{NODE_HOME}/cache"},
        settings=_COMMITTER | containers.settings(max(step.reduce_tasks for step in job.steps)),
    )
    submission = plan_submission(job, inputs, cluster, scratch, context)
    staging = Staging(locations, submission, {uris[name]: archives[name] for name in archives})
    for number, arguments in zip(submission.numbers, submission.arguments, strict=True):
        command = [STREAMING, *arguments]
        staging.commands.append((format_step_name(number, len(job.steps)), command))
    staging.commands += build_final_commands(job, locations)
    if not emr.cluster_id:
        _add_install_action(staging, uris, environment, scratch)
    return staging


def _add_install_action(
    staging: Staging, uris: dict[str, str], environment: NodeEnvironment, scratch: Path
) -> None:
    arguments = [argument for name, uri in uris.items() for argument in ("--unpack", name, uri)]
    if environment.runtime:
        kernel = shipping.pack_directory(shipping.ShippedFile("kernel", bundle.KERNEL), scratch)
        arguments += ["--kernel", RUNTIME_PYTHON, staging.add("kernel.zip", kernel.path)]
    if arguments:
        staging.bootstrap.append([staging.add_our_script("install.sh", scratch), *arguments])
