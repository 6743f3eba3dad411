"""Installs the job's packages for the local processes of its task steps."""

from pathlib import Path

from streamstep.model.job import Job
from streamstep.storage.context import Context
lazy from streamstep.runners.runtime.launcher import install_local_packages


def install_task_packages(job: Job, scratch: Path, context: Context) -> list[str]:
    """Return the directories that go first on those processes' sys.path."""
    if not (job.pip or job.requirements) or all(step.is_command_step for step in job.steps):
        return []
    packages = install_local_packages(job, [], scratch / "task-packages", context.listener)
    return [str(packages.directory)] if packages else []
