"""Runs any job on this machine's cores. A command step gives Hadoop's exact output."""

from dataclasses import dataclass
from typing import Any, ClassVar

from streamstep.model.job import Job, Result
from streamstep.runners.local.options import LocalOptions
from streamstep.storage.context import Context
lazy from streamstep.runners.local.engine import describe_job, run_job


@dataclass(frozen=True)
class Local(LocalOptions):
    """The local runner. Its fields are those of LocalOptions."""

    scheme: ClassVar[str] = ""

    def run(self, job: Job, context: Context) -> Result:
        """Run `job` to its end."""
        return run_job(job, self, context)

    def describe(self, job: Job, context: Context) -> dict[str, Any]:
        """Return the input, the steps and the files that `run` would use."""
        return describe_job(job, self, context)
