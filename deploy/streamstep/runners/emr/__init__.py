"""Runs a job on Amazon EMR. The implementation is imported at the first launch."""

from dataclasses import dataclass
from typing import Any, ClassVar

from streamstep.model.job import Job, Result
from streamstep.runners.emr.options import EmrOptions
from streamstep.storage.context import Context
lazy from streamstep.runners.emr.launch.start import describe_job, launch_job


@dataclass(frozen=True)
class Emr(EmrOptions):
    """The EMR runner. Its fields are those of EmrOptions."""

    scheme: ClassVar[str] = "s3"

    def run(self, job: Job, context: Context) -> Result:
        """Launch `job`, or attach to the run that is already writing its output."""
        return launch_job(job, self, context)

    def describe(self, job: Job, context: Context) -> dict[str, Any]:
        """Return the request that `run` would send."""
        return describe_job(job, self, context)
