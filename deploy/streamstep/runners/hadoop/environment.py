"""Chooses the Python of a job on the user's own Hadoop, and makes its archives available there."""

import getpass
import os
import platform
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from streamstep.model.errors import Refused
from streamstep.model.job import Job
from streamstep.runners import shipping
from streamstep.runners.runtime import launcher
from streamstep.runners.runtime.build import Runtime
from streamstep.runners.runtime.interpreters import check_python_option
from streamstep.runners.runtime.nodes import NodeEnvironment
from streamstep.runners.runtime.packages import Packages
from streamstep.storage import get_scheme
from streamstep.storage.context import Context


def plan_environment(job: Job, scratch: Path, context: Context) -> NodeEnvironment:
    """Return the environment of the tasks. With local output, they run on this machine."""
    steps = [
        shipping.gather_files(step, scratch / f"checked-{number}", context)
        for number, step in enumerate(job.steps, 1)
        if step.is_command_step
    ]
    check_python_option(job.python)
    # The client is assumed to be a gateway host, with the processor of the cluster's nodes.
    processor = (
        "aarch64" if (sys.platform, platform.machine()) == ("linux", "aarch64") else "x86_64"
    )
    environment, listener = NodeEnvironment(job.python), context.listener
    if get_scheme(job.output):
        environment = environment.add_packages(job, steps, processor, scratch, listener)
    else:
        environment = replace(
            environment,
            python=launcher.get_default_python(job),
            packages=launcher.install_local_packages(job, steps, scratch, listener),
            has_foreign_packages=launcher.has_foreign_packages(job, steps),
        )
    return environment.add_runtime(job, steps, processor, listener)


def get_archive_directory(output: str) -> str | None:
    """Return where the archives of jobs that write to `output` are kept, if that is on HDFS."""
    if not output.startswith("hdfs://"):
        return None
    user = os.environ.get("HADOOP_USER_NAME") or getpass.getuser()
    return f"hdfs://{output.split('/')[2]}/user/{user}/.streamstep"


def upload_once(archive: Runtime | Packages, uri: str, context: Context) -> None:
    """Upload `archive` to `uri`, unless it is there. Concurrent launches may both upload it."""
    store = context.get_store(uri)
    if not get_scheme(uri):
        store.put(archive.pack(), uri)
    if store.stat(uri):
        return
    path, temporary_uri = archive.pack(), f"{uri}.{os.urandom(4).hex()}"
    context.listener.note(f"Uploading {uri}. That happens once.")
    try:
        store.put(path, temporary_uri)
        store.move(temporary_uri, uri)
    except Refused as error:
        with suppress(Refused):
            store.remove(temporary_uri)
        if not store.stat(uri):
            fix = f"Ask for a writable {uri.rpartition('/')[0]}, or use --python PATH."
            raise error.replace(fix=fix, code="archive_upload_failed", path=uri) from error
