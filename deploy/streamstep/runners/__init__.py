"""Each runner takes a Job and returns a Result. Its fields are its options."""

from typing import Any, ClassVar, Protocol

from streamstep.model.job import Job, Result
from streamstep.runners.emr import Emr
from streamstep.runners.hadoop import Hadoop
from streamstep.runners.local import Local
from streamstep.storage import get_scheme
from streamstep.storage.context import Context

__all__ = ["RUNNERS", "Emr", "Hadoop", "Local", "Runner", "runner_class_for"]


class Runner(Protocol):
    scheme: ClassVar[str]  # It is the default for output of this scheme.

    def run(self, job: Job, context: Context) -> Result: ...

    def describe(self, job: Job, context: Context) -> dict[str, Any]:
        """What `run` would start, for --dry-run."""


RUNNERS: dict[str, type[Runner]] = {"local": Local, "hadoop": Hadoop, "emr": Emr}


def select_runner_class(output: str) -> type[Runner]:
    return next(runner for runner in RUNNERS.values() if runner.scheme == get_scheme(output))
