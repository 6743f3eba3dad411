"""Recognises the steps of a job that run functions, and gives them their tasks."""

import os
from dataclasses import replace
from typing import Any

from streamstep.functions.loading import (
    parse_reference,
    read_script_requirements,
    resolve_function,
)
from streamstep.functions.reducers import COMBINERS
from streamstep.model import settings
from streamstep.model.errors import Refused
from streamstep.model.job import Job, Step
lazy from streamstep import readers
lazy from streamstep.functions.task import FunctionTask
lazy from streamstep.functions.write_task import WriteTask
lazy from streamstep.tasks.planner import TaskPlanner

_OUTPUT_SETTINGS = (settings.COMPRESS, settings.CODEC, settings.OUTPUT_SEPARATOR)


def plan_function_steps(job: Job) -> Job:
    """Return `job` with a planner for each step of functions, and their packages in `pip`."""
    steps, requirements = list(job.steps), list(job.pip)
    for number, step in enumerate(job.steps, 1):
        if step.plan.planner or not _has_functions(step):
            continue
        consumers = [
            later
            for index, later in enumerate(job.steps[number:], number + 1)
            if number in job.get_step_inputs(index)[0]
        ]
        writes_text = any(
            not (s.plan.planner or s.fields or s.where or _has_functions(s)) for s in consumers
        )
        steps[number - 1] = _plan_step(step, writes_text)
        for reference in filter(None, map(parse_reference, map(str, step.commands.values()))):
            if os.path.isfile(reference[0]):
                requirements += read_script_requirements(reference[0])
        if not consumers:
            steps.append(_plan_write_step(step))
        elif step.output_format:
            raise Refused(
                f"--output-format is for the last step, and step {number} is read by a later one.",
                "Move it to the last step.",
                code="unsupported_option",
                step=number,
            )
    return replace(job, steps=steps, pip=list(dict.fromkeys(requirements)))


def _get_built_in(program: Any) -> str | None:
    name = program.__name__ if any(program is function for function in (sum, min, max)) else program
    return name if isinstance(name, str) and name in COMBINERS else None


def _has_functions(step: Step) -> bool:
    """Return whether `step` runs functions. Raise Refused if it mixes them with commands."""
    is_function = {
        role: bool(
            callable(program)
            or parse_reference(program)
            or (role != "mapper" and _get_built_in(program))
        )
        for role, program in step.commands.items()
    }
    if any(is_function.values()) and not all(is_function.values()):
        roles = {value: role for role, value in is_function.items()}
        raise Refused(
            f"The {roles[True]} is a function, but the {roles[False]} is the command "
            f"`{step.commands[roles[False]]}`.",
            f"After a function, name FILE.py:FUNCTION or one of {', '.join(COMBINERS)}. After a "
            "command, --reducer reducer.py adds up integers. Or use two steps.",
            code="mixed_step",
        )
    return is_function["mapper"]


def _plan_step(step: Step, writes_text: bool) -> Step:
    if not step.reducer and (step.combiner or step.reducers or step.key_fields):
        raise Refused(
            "--combiner, --reducers and --key-fields need a --reducer after a function.",
            f"Name a function, or one of {', '.join(COMBINERS)}.",
            code="unsupported_option",
        )
    functions: dict[str, Any] = {}
    files = list(step.files)
    for role, program in step.commands.items():
        functions[role] = role != "mapper" and _get_built_in(program)
        if not functions[role]:
            functions[role], sources = resolve_function(program, role)
            files += sources
    options = readers.ReadOptions(tuple(step.fields), whole_records=not step.fields)
    task = FunctionTask(options, **functions, key_count=step.key_fields, writes_text=writes_text)
    return replace(
        step,
        mapper="cat",
        reducer=None,
        combiner=None,
        reducers=step.reducers if step.reducer else 0,
        key_fields=None,
        output_format=None,
        files=files,
        settings={name: v for name, v in step.settings.items() if name not in _OUTPUT_SETTINGS},
    ).replace_plan(planner=TaskPlanner(task))


def _plan_write_step(step: Step) -> Step:
    task = WriteTask(readers.ReadOptions(input_format="arrow", whole_records=True))
    inherited = {name: value for name, value in step.settings.items() if name != settings.MAPS}
    write_step = Step(reducers=0, settings=inherited, output_format=step.output_format)
    return write_step.replace_plan(planner=TaskPlanner(task))
