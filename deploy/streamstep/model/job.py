"""A job, its steps and its result. They say nothing about where the job runs."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from streamstep.model import settings as names
from streamstep.model.errors import Refused
from streamstep.model.options import declare_option
from streamstep.model.units import parse_size

if TYPE_CHECKING:
    from streamstep.runners.planner import Planner

Counters = dict[str, dict[str, int]]
PathLike = str | os.PathLike[str]
MAX_REDUCERS = 100_000
STDIN = "-"
STEP_PREFIX = "step:"


def as_tuple(paths: PathLike | Sequence[PathLike]) -> tuple[str, ...]:
    """Return one path or several as a tuple of strings."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    return tuple(os.fspath(path) for path in listed)


class StepPlan(NamedTuple):
    """What planning adds to the step that the user declared."""

    planner: Planner | None = None  # supplies the tasks of a task step
    generated_files: Mapping[str, str] = frozendict()  # text by name, for each task's directory
    # For mrjob's local runners, where a reducer's output counts even if the mappers print nothing.
    reduces_empty_input: bool = False
    lists_input: bool = False  # The step's input is a manifest with the URI of each input file.
    manifest: Sequence[str] = ()  # On a cluster, a file of these lines is the step's only input.
    mapper_wrapper: str = ""  # On a cluster, this command gets the mapper's as its arguments.
    sample_bytes: int | None = None  # the sample size, if the job reads only a sample
    # The word count with an edited script. Both scripts run on the job's default interpreter.
    runs_edited_scripts: bool = False


@dataclass(frozen=True)
class Step:
    """One map and reduce, by commands or by functions. Hadoop splits a command, with no shell."""

    mapper: str | Any = declare_option(
        "cat", "a command, a script, or FILE.py:FUNCTION", "COMMAND", "-mapper"
    )
    reducer: str | Any | None = declare_option(
        None, "the same, or sum, min, max, first, NONE", "COMMAND", "-reducer"
    )
    combiner: str | Any | None = declare_option(
        None, "the same; it may run any number of times", "COMMAND", "-combiner"
    )
    reducers: int | None = declare_option(
        None, "the number of reduce tasks, and so of part files", "N", "-numReduceTasks"
    )
    files: Sequence[str] = declare_option(
        (),
        "files or directories for each task, as PATH[#name]",
        "A,B",
        "-files",
        "-file",
        "-cacheFile",
    )
    archives: Sequence[str] = declare_option(
        (), "archives to unpack for each task", "A,B", "-archives", "-cacheArchive"
    )
    settings: Mapping[str, str] = declare_option(
        {}, "a Hadoop setting", "KEY=VALUE", "-D", "-jobconf", flag="conf"
    )
    env: Mapping[str, str] = declare_option({}, "a variable for the tasks", "KEY=VALUE", "-cmdenv")
    partitioner: str | None = declare_option(None, "a Java partitioner", "CLASS", "-partitioner")
    input_format: str | None = declare_option(
        None, "a format such as json or lines, or a Java class", "NAME", "-inputformat"
    )
    output_format: str | None = declare_option(
        None, "parquet, jsonl, csv or tsv, or a Java class", "NAME", "-outputformat"
    )
    libjars: Sequence[str] = declare_option((), "jars that hold those classes", "A,B", "-libjars")
    io: str | None = declare_option(None, "typedbytes or rawbytes, on a cluster", "NAME", "-io")
    input_reader: str | None = declare_option(None, "a Java record reader", "SPEC", "-inputreader")
    lazy_output: bool = declare_option(False, "write no empty part files", "", "-lazyOutput")
    key_fields: int | None = declare_option(
        None, "the first N fields of map output are the key", "N"
    )
    partition_by: Sequence[str] = declare_option(
        (), "key fields that pick the reducer, as 1,1", "SPEC"
    )
    sort_by: Sequence[str] = declare_option(
        (), "key fields to sort by, as for sort -k: 2,2nr", "SPEC"
    )
    fields: Sequence[str] = declare_option(
        (), "a field of each record for the mapper", "NAME", flag="field"
    )
    where: Sequence[str] = declare_option(
        (), "read only the records for which this is true", "EXPR"
    )
    add_field: Sequence[str] = declare_option((), "compute a field of each record", "NAME=EXPR")
    csv: Mapping[str, str] = declare_option(
        {}, "how CSV is read: delimiter, quote, escape, header, unnamed or null", "KEY=VALUE"
    )
    # How the records that hold those fields are read, as with --encoding and --errors.
    encoding: str = "utf-8"
    errors: str = "strict"
    # Paths, and `step:NAME` or `step:NUMBER` for an earlier step. The default is the step before.
    inputs: Sequence[str] = ()
    name: str | None = None
    plan = StepPlan()  # It is a field only in a PlannedStep.

    def __post_init__(self) -> None:
        for name in (
            "files",
            "archives",
            "libjars",
            "partition_by",
            "sort_by",
            "fields",
            "inputs",
            "where",
            "add_field",
        ):
            object.__setattr__(self, name, as_tuple(getattr(self, name)))
        settings = names.rename_deprecated_keys(self.settings)
        if names.REDUCES in settings and self.reducers is None:
            object.__setattr__(self, "reducers", names.get_int(settings, names.REDUCES, 1))
        settings.pop(names.REDUCES, None)
        object.__setattr__(self, "settings", settings)
        if self.reducer == "NONE" or self.reducers == 0:
            object.__setattr__(self, "reducers", 0)
            object.__setattr__(self, "reducer", None)
            object.__setattr__(self, "combiner", None)
        if not 0 <= (self.reducers or 0) <= MAX_REDUCERS:
            raise Refused(
                f"A step cannot have {self.reducers} reducers.",
                f"Give --reducers a number from 0 to {MAX_REDUCERS:,}.",
                code="invalid_value",
            )
        if self.has_custom_decoding:
            self._check_decoding()
        if self.name is not None and not re.fullmatch(r"[A-Za-z][\w-]{0,63}", self.name, re.ASCII):
            raise Refused(
                f"A step cannot be named {self.name!r}.",
                "Start with a letter, and use only letters, digits, - and _.",
                code="invalid_step_name",
            )
        for name, value in self.env.items():
            if " " in f"{name}{value}":
                raise Refused(
                    f"Hadoop cuts the variable {name} at its first space.",
                    f"Pass it as a setting instead, which tasks see as a variable: -D '{name}=...'",
                    code="invalid_value",
                )

    def _check_decoding(self) -> None:
        try:
            b"\xff\n".decode(self.encoding, "replace")
        except LookupError, ValueError:
            raise Refused(
                f"{self.encoding!r} is not an encoding for text files.",
                "Name one such as cp1252.",
                code="invalid_value",
            ) from None
        if self.errors not in ("strict", "replace"):
            raise Refused(
                f"--errors cannot be {self.errors!r}.",
                "Use strict or replace.",
                code="invalid_value",
            )

    @property
    def reduce_tasks(self) -> int:
        """The number of reduce tasks. Hadoop's default is one."""
        return 1 if self.reducers is None else self.reducers

    @property
    def has_custom_decoding(self) -> bool:
        """Whether `encoding` or `errors` differs from strict UTF-8."""
        return (self.encoding, self.errors) != ("utf-8", "strict")

    @property
    def is_command_step(self) -> bool:
        """Whether programs read and print its lines. Otherwise its planner runs its tasks."""
        return self.plan.planner is None or self.plan.planner.runs_commands

    @property
    def commands(self) -> dict[str, str]:
        """The step's programs, by role."""
        named = {"mapper": self.mapper, "combiner": self.combiner, "reducer": self.reducer}
        return {role: command for role, command in named.items() if command is not None}

    def replace_plan(self, **changes: Any) -> PlannedStep:
        """Return this step with `changes` applied to the fields of its StepPlan."""
        values: dict[str, Any] = {**vars(self), "plan": self.plan._replace(**changes)}
        return PlannedStep(**values)


@dataclass(frozen=True)
class PlannedStep(Step):
    """A step with its plan. Users never construct one."""

    plan: StepPlan = field(default=StepPlan(), repr=False)


@dataclass(frozen=True, init=False)
class Job:
    """Steps that run one after the other. With no steps, the job is the word count."""

    inputs: Sequence[str] = declare_option(
        (),
        "files, directories or globs, here or remote; - is stdin",
        "PATH",
        "-input",
        flag="input",
    )
    output: str = declare_option("", "a new directory: a path, s3:// or hdfs://", "PATH", "-output")
    steps: Sequence[Step] = ()
    name: str = declare_option("streamstep", "its name in EMR and Hadoop", "TEXT")
    pip: Sequence[str] = declare_option((), "a Python package for the tasks", "PACKAGE")
    requirements: str | None = declare_option(None, "a pip requirements file for the tasks", "FILE")
    python: str | None = declare_option(None, "the nodes' own Python, with nothing shipped", "PATH")
    input_list: str | None = declare_option(
        None, "a list of input paths, relative to any --input", "FILE"
    )
    sample: str | int | None = declare_option(
        None, "run on this much of the input, such as 10MB", "SIZE"
    )
    resume: bool = declare_option(False, "skip the steps that a failed run finished")
    overwrite: bool = declare_option(False, "replace an earlier job's output")

    def __init__(
        self,
        inputs: PathLike | Sequence[PathLike] = (),
        output: PathLike = "",
        steps: Step | Sequence[Step] = (),
        name: str = "streamstep",
        pip: Sequence[str] = (),
        requirements: str | None = None,
        *,
        python: str | None = None,
        input_list: PathLike | None = None,
        sample: str | int | None = None,
        resume: bool = False,
        overwrite: bool = False,
    ) -> None:
        steps = (steps,) if isinstance(steps, Step) else tuple(steps)
        if steps and steps[0].inputs:
            if inputs:
                raise Refused(
                    "Both the job and its first step name an input.",
                    "Keep only one.",
                    code="conflicting_options",
                )
            inputs, steps = steps[0].inputs, (replace(steps[0], inputs=()), *steps[1:])
        if not (inputs or input_list) or "" in as_tuple(inputs):
            raise Refused(
                "The job has no input.",
                "Name a file or directory with --input.",
                code="missing_input",
            )
        if not output:
            raise Refused(
                "The job has no output.",
                "Name a new directory with --output.",
                code="missing_output",
            )
        vars(self).update(
            inputs=as_tuple(inputs),
            output=os.fspath(output),
            steps=steps,
            name=name,
            pip=as_tuple(pip),
            requirements=requirements,
            python=python,
            input_list=input_list and os.fspath(input_list),
            sample=None if sample is None else parse_size(sample),
            resume=resume,
            overwrite=overwrite,
        )
        self._check_order_of_steps()

    def get_step_inputs(self, number: int) -> tuple[list[int], list[str]]:
        """Return the earlier steps and the paths that a step reads. Steps count from 1."""
        named = self.inputs if number == 1 else self.steps[number - 1].inputs
        if number > 1 and not named:
            return [number - 1], []
        earlier: dict[str, int] = {}
        for other, step in enumerate(self.steps[: number - 1], 1):
            earlier |= {f"{STEP_PREFIX}{name}": other for name in (other, step.name or other)}
        references = [text for text in named if text.startswith(STEP_PREFIX)]
        if unknown := [text for text in references if text not in earlier]:
            raise Refused(
                f"Step {number} reads {unknown[0]}, but no earlier step has that name or number.",
                f"It can read: {', '.join([*earlier, 'any file'])}.",
                code="unknown_step",
            )
        paths = [text for text in named if not text.startswith(STEP_PREFIX)]
        return [earlier[text] for text in references], paths

    def _check_order_of_steps(self) -> None:
        names = [step.name for step in self.steps if step.name]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise Refused(
                f"Two steps are named {repeated[0]}.",
                "Rename one of them.",
                code="invalid_step_name",
            )
        numbers = range(1, len(self.steps) + 1)
        read = {earlier for number in numbers for earlier in self.get_step_inputs(number)[0]}
        if unread := [number for number in numbers[:-1] if number not in read]:
            raise Refused(
                f"No step reads the output of step {unread[0]}, so it would be lost.",
                f'Add "{STEP_PREFIX}{unread[0]}" to the input of a later step.',
                code="unread_step",
            )
        if any(STDIN in step.inputs for step in self.steps):
            raise Refused(
                "Only the first step can read stdin.",
                "Save it to a file first.",
                code="conflicting_options",
            )


@dataclass(frozen=True)
class Result:
    """What a runner reports of a run. results.Result adds the ways to read the output."""

    output: str
    runner: str
    seconds: float
    input_bytes: int | None
    step_counters: Sequence[Counters]
    read_lines: Callable[[], Iterator[bytes]] = field(repr=False, compare=False)
    run_id: str | None = None
    cost: float | None = None  # in USD, if the prices are known
    finished: bool = True
    sample_bytes: int | None = None  # the size asked for, if the job read only a sample

    @property
    def counters(self) -> Counters:
        """Each group's counters, added up over the steps."""
        total: Counters = {}
        for counters in self.step_counters:
            add_counters(total, counters)
        return total


def add_counters(total: Counters, more: Counters) -> None:
    """Add the counters `more` to `total`."""
    for group, counters in more.items():
        sums = total.setdefault(group, {})
        for name, amount in counters.items():
            sums[name] = sums.get(name, 0) + amount
