"""Builds a Job and a runner from the options and the job file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from streamstep.config import declared
from streamstep.config.job_file import COMMA_LISTS, Values, read_job_file
from streamstep.model.errors import Refused
from streamstep.model.job import Job, Step
from streamstep.runners import RUNNERS, Runner, select_runner_class
lazy from streamstep.count.step import word_count
lazy from streamstep.select.step import select_records

_OWN_JOB = {"mrjob", "mapper", "reducer"}  # With none of these, a step is the word count.
_FOR_RECORDS = ("field", "encoding", "errors")  # The count shares these with a user's mapper.
_FOR_INPUT = ("where", "add-field", "csv", "input-format")


class Assembly(NamedTuple):
    """Everything that the options say about one run."""

    job: Job
    runner: Runner
    aws: dict[str, Any]
    mrjob_script: str | None
    mrjob_arguments: Sequence[str]
    has_count: bool


def _merge_layers(*layers: Values) -> Values:
    """Later layers win. Their settings and files add to the earlier ones."""
    values: Values = {}
    for name, value in (pair for layer in layers for pair in layer.items()):
        if isinstance(value, dict):
            value = {**values.get(name, {}), **value}
        values[name] = [*values.get(name, ()), *value] if name in COMMA_LISTS else value
    return values


def _select_attributes(values: Values, options: Sequence[declared.Option]) -> dict[str, Any]:
    return {option.attribute: values[option.name] for option in options if option.name in values}


def _refuse_any(values: Values, options: Sequence[declared.Option], why: str, fix: str) -> None:
    if names := [f"--{option.name}" for option in options if option.name in values]:
        raise Refused(f"{', '.join(names)} {why}.", fix, code="conflicting_options")


def _refuse_programs(values: Values) -> None:
    fixed = [option for option in declared.STEP if option.name in ("mapper", "reducer", "combiner")]
    _refuse_any(values, fixed, "does not go with this job", "Name your own --mapper and --reducer.")


def _extend_step(step: Step, values: Values) -> Step:
    """Return the built-in `step`, with the user's step options on top of its own."""
    _refuse_programs(values)
    step_values = {option.name: getattr(step, option.attribute) for option in declared.STEP}
    return replace(step, **_select_attributes(_merge_layers(step_values, values), declared.STEP))


def _is_count(values: Values) -> bool:
    return not (values.keys() & _OWN_JOB or values.get("select"))


def _build_step(values: Values) -> Step:
    identity = _select_attributes(values, [declared.STEP_INPUT, declared.STEP_NAME])
    if values.get("select"):
        _refuse_any(values, [declared.MRJOB], "does not go with select", "Remove it.")
        step = select_records(**_select_attributes(values, [*declared.COUNT, *declared.SELECT[1:]]))
        return replace(_extend_step(step, values), **identity)
    fix = "Use `streamstep select`, or set select = true in a step."
    _refuse_any(values, declared.SELECT[1:], "belongs to select", fix)
    if _is_count(values):
        return replace(
            _extend_step(word_count(**_select_attributes(values, declared.COUNT)), values),
            **identity,
        )
    if "mrjob" in values:
        _refuse_programs(values)  # This step only carries options for the script's own steps.
    decoding = {name: values[name] for name in ("encoding", "errors") if name in values}
    fields = values.get("field", ())
    return Step(**_select_attributes(values, declared.STEP), **identity, **decoding, fields=fields)


def _resolve_step_values(
    stored: Values, stored_steps: Sequence[Values], overrides: Values
) -> list[Values]:
    """The options of each step. Options of the word count go only to the steps that count."""
    tables = stored_steps or [{}]
    steps = [_merge_layers(stored, step_values, overrides) for step_values in tables]
    has_a_count = any(map(_is_count, steps))
    for number, (step_values, values) in enumerate(zip(tables, steps, strict=True)):
        # What describes the job's input goes to its first step, and its output's to the last.
        for name in _FOR_INPUT * bool(number) + ("output-format",) * (number < len(steps) - 1):
            if name not in step_values and not str(values.get(name)).endswith("putFormat"):
                values.pop(name, None)
        if values.get("select") and has_a_count:
            for name in {option.name for option in declared.COUNT} - step_values.keys():
                values.pop(name, None)
        elif values.keys() & _OWN_JOB and not values.get("select"):
            count_only = [option for option in declared.COUNT if option.name not in _FOR_RECORDS]
            _refuse_any(
                step_values if has_a_count else values,
                count_only,
                "belongs to the word count",
                "Put such options in your own command.",
            )
            # The job's --field goes to its counts, or if it has none, to its first mapper.
            for name in set(_FOR_RECORDS) - step_values.keys() if number or has_a_count else ():
                values.pop(name, None)
    return steps


def assemble(job_file: str | None, overrides: Values) -> Assembly:
    """Return the job and the runner that `job_file` describes, with `overrides` on top."""
    stored, stored_steps = read_job_file(job_file) if job_file else ({}, [])
    values = _merge_layers(stored, overrides)
    if "mrjob-args" in values and "mrjob" not in values:
        raise Refused(
            "The arguments after `--` are for an MRJob.",
            "Name its script with --mrjob.",
            code="conflicting_options",
        )
    if "mrjob" in values and stored_steps:
        raise Refused(
            "An MRJob defines its own steps.",
            "Leave out mrjob, or the [[step]] tables.",
            code="conflicting_options",
        )
    if values.get("select") and len(stored_steps) > 1:
        fix = "Use `streamstep run`, and set select = true in the steps that select."
        raise Refused(
            "select is one step, but the job has several.", fix, code="conflicting_options"
        )
    if "input" in overrides and stored_steps:
        stored_steps[0].pop(declared.STEP_INPUT.name, None)
    tables = _resolve_step_values(stored, stored_steps, overrides)
    steps = list(map(_build_step, tables))
    job = Job(**_select_attributes(values, declared.list_options(Job)), steps=steps)
    runner_class = (
        RUNNERS[values["runner"]] if "runner" in values else select_runner_class(job.output)
    )
    for name, other in RUNNERS.items():
        # A job file may describe a cluster and still be tried here, and so may --runner.
        if other is not runner_class and "runner" not in overrides:
            fix = f"Leave that out, or add --runner {name}."
            _refuse_any(overrides, declared.BY_RUNNER[name], f"is for --runner {name}", fix)
    runner = runner_class(**_select_attributes(values, declared.list_options(runner_class)))
    aws = _select_attributes(values, declared.AWS)
    has_count = any(map(_is_count, tables))
    return Assembly(job, runner, aws, values.get("mrjob"), values.get("mrjob-args", ()), has_count)
