"""Runs a job on the user's own Hadoop. This module holds only the options."""

from dataclasses import dataclass
from typing import Any, ClassVar

from streamstep.model.errors import Refused
from streamstep.model.job import Job, Result
from streamstep.model.options import declare_option
from streamstep.storage.context import Context
lazy from streamstep.runners.hadoop.submit import describe_job, run_job


@dataclass(frozen=True)
class Hadoop:
    """The runner for the user's own Hadoop installation."""

    scheme: ClassVar[str] = "hdfs"

    map_slots: int = declare_option(8, "map tasks that the cluster runs at once", "N")

    def __post_init__(self) -> None:
        if self.map_slots < 1:
            raise Refused("--map-slots must be 1 or more.", code="invalid_option")

    def run(self, job: Job, context: Context) -> Result:
        """Run `job` to its end."""
        return run_job(job, context, self.map_slots)

    def describe(self, job: Job, context: Context) -> dict[str, Any]:
        """Return the commands that `run` would start."""
        return describe_job(job, context, self.map_slots)
