"""What the runners call for a task step. It hands the step to one of the two transports."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from streamstep.model import settings
from streamstep.model.capacity import Capacity, Workload
from streamstep.model.errors import Refused
from streamstep.model.job import Counters, Step
from streamstep.storage import Entry
from streamstep.storage.context import Context
from streamstep.storage.splits import Split
from streamstep.streaming.task_reports import COUNTER_GROUP
from streamstep.tasks.attempt import check_fields
from streamstep.tasks.protocol import Task
lazy from streamstep import readers
lazy from streamstep.runners.local.scheduler import Scheduler
lazy from streamstep.storage.inputs import Inputs
lazy from streamstep.tasks.hadoop.planning import plan_streaming_step
lazy from streamstep.tasks.local.scheduling import run_step

_COMMON_OPTIONS = {"reducers", "files", "archives", "libjars", "settings", "env"}
_COMMON_OPTIONS |= {"csv", "where", "add_field"}
# Our tasks read, partition and sort by themselves, so these could not take effect.
_IGNORED_SETTINGS = re.compile(
    r"stream\..*|textinputformat\..*|io\.compression\.codecs|mapred\.input\.dir"
    r"|(mapred|mapreduce)\..*\.class|mapreduce\.(partition|input\.(line|keyvalue)\w*)\..*"
    r"|mapreduce\.(map|reduce)\.(failures\.maxpercent|skip\..*)|num\.key\.fields\.for\.partition"
    r"|mapreduce\.input\.fileinputformat\.inputdir|mapreduce\.map\.output\.key\.field\.separator"
)


@dataclass(frozen=True)
class TaskPlanner:
    """Implements runners.planner.Planner for any Task."""

    task: Task
    runs_commands = False

    @property
    def step_options(self) -> frozenset[str]:
        """The task's own options among those of a Step."""
        return self.task.step_options

    def prepare_step(self, step: Step) -> Step:
        """Move the step's reader options into the task, and refuse what would be ignored."""
        options = self.task.read_options
        if step.input_format in readers.INPUT_FORMATS:
            options = options._replace(input_format=step.input_format)
            step = replace(step, input_format=None)
        if step.has_custom_decoding:
            options = options._replace(encoding=step.encoding, errors=step.errors)
        options = options._replace(
            csv=frozendict({**options.csv, **step.csv}),
            where=(*options.where, *step.where),
            add_fields=(*options.add_fields, *step.add_field),
        )
        step = replace(step, settings={settings.RECURSIVE: "true", **step.settings})
        self._check_options(step)
        task = replace(self.task, read_options=options).configure(step)
        if (
            not self.runs_commands
            and task.writes_file()
            and (
                settings.OUTPUT_SEPARATOR in step.settings
                or (
                    step.output_format == "parquet"
                    and settings.get_bool(step.settings, settings.COMPRESS)
                )
            )
        ):
            raise Refused(
                f"The {task.name} cannot honour {settings.OUTPUT_SEPARATOR}, nor compress Parquet "
                "a second time.",
                "Remove that setting.",
                code="unsupported_option",
            )
        return step.replace_plan(planner=replace(self, task=task))

    def _check_options(self, step: Step) -> None:
        honoured, default = _COMMON_OPTIONS | self.task.step_options, Step()
        ignored = [
            f"--{field.metadata['flag'] or field.name.replace('_', '-')}"
            for field in fields(default)
            if field.metadata
            and field.name not in honoured
            and (getattr(step, field.name) or None) != (getattr(default, field.name) or None)
        ]
        if ignored := [*ignored, *filter(_IGNORED_SETTINGS.fullmatch, step.settings)]:
            raise Refused(
                f"The {self.task.name} cannot honour {', '.join(ignored)}.",
                "Remove that, or use commands, as in --mapper mapper.py --reducer reducer.py. "
                f"Here --input-format takes {', '.join(readers.INPUT_FORMATS)}.",
                code="unsupported_option",
            )
        if step.settings.get(settings.OUTPUT_SEPARATOR) == "":
            raise Refused(
                f"{settings.OUTPUT_SEPARATOR} is empty.",
                "Set it to a character.",
                code="invalid_setting",
            )

    def check_input(self, step: Step, inputs: Inputs, context: Context) -> None:
        """Raise Refused if a sample of `inputs` cannot be read."""
        readers.check_sample(
            inputs.files, context.get_store, self.task.read_options, self.task.reads
        )
        self.task.bind_input(inputs.files, context)

    def check_counters(self, counters: Counters) -> None:
        """Raise JobFailed if the finished step's `counters` show that a named field is absent."""
        check_fields(self.task.read_options, counters.get(COUNTER_GROUP, {}))

    def get_requirements(self) -> Sequence[str]:
        """Return the task's own requirements."""
        return self.task.get_requirements()

    def read_options(self) -> readers.ReadOptions:
        """Return how the tasks read a file."""
        return self.task.read_options

    def estimate_workload(self, files: Sequence[Entry]) -> Workload | None:
        """Return the task's own estimate."""
        return self.task.estimate_workload(files)

    def plan_for_cluster(
        self,
        step: Step,
        files: Sequence[Entry],
        capacity: Capacity,
        context: Context,
        unlisted: Sequence[str],
    ) -> Step:
        """Return the streaming step that runs the task on Hadoop."""
        task = self.task.bind_input(files, context)
        return plan_streaming_step(task, step, files, unlisted, capacity, context)

    def run_locally(
        self,
        step: Step,
        files: Sequence[Entry],
        parts: Path,
        scheduler: Scheduler,
        splits: Sequence[Split] = (),
    ) -> Counters:
        """Run the task on this machine, and write its output to the directory `parts`."""
        task = self.task.bind_input(files, scheduler.context)
        return run_step(task, step, files, parts, scheduler, splits)
