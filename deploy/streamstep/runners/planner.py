"""The interface between the runners and a step whose tasks read their own input."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

lazy from streamstep.model.capacity import Capacity, Workload
lazy from streamstep.model.job import Counters, Step
lazy from streamstep.readers import ReadOptions
lazy from streamstep.runners.local.scheduler import Scheduler
lazy from streamstep.storage import Entry
lazy from streamstep.storage.context import Context
lazy from streamstep.storage.inputs import Inputs
lazy from streamstep.storage.splits import Split


class Planner(Protocol):
    """A step that has a planner leaves its tasks to it. The runners only schedule them."""

    @property
    def runs_commands(self) -> bool:
        """Whether the step stays a command step, whose mapper is fed records."""

    @property
    def step_options(self) -> frozenset[str]:
        """The fields of Step that only this kind of task honours."""

    def prepare_step(self, step: Step) -> Step:
        """Return `step` ready to run, or raise Refused for an option that it would ignore."""

    def check_input(self, step: Step, inputs: Inputs, context: Context) -> None:
        """Raise Refused if the step cannot read `inputs`."""

    def check_counters(self, counters: Counters) -> None:
        """Raise JobFailed if the `counters` of the finished step show that its output is wrong."""

    def get_requirements(self) -> Sequence[str]:
        """Return the packages that the tasks need on a node, besides the runtime's."""

    def read_options(self) -> ReadOptions:
        """Return how the tasks read a file, so that a sample can be taken the same way."""

    def estimate_workload(self, files: Sequence[Entry]) -> Workload | None:
        """Return None if the step runs a user's code, which only a rehearsal can measure."""

    def plan_for_cluster(
        self,
        step: Step,
        files: Sequence[Entry],
        capacity: Capacity,
        context: Context,
        unlisted: Sequence[str],
    ) -> Step:
        """Return a command step that reads `files`, and what the patterns `unlisted` will match.

        If the returned step has a `manifest`, Hadoop gets that as its input.
        """

    def run_locally(
        self,
        step: Step,
        files: Sequence[Entry],
        parts: Path,
        scheduler: Scheduler,
        splits: Sequence[Split] = (),
    ) -> Counters:
        """Run the step's tasks through `scheduler`, and leave the output in `parts`.

        With `splits`, one map task reads those in place of `files`.
        """
