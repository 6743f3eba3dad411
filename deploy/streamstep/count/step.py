"""Builds the word count's Step: compiled tasks, or the scripts themselves if either was edited."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from streamstep.count.options import CountOptions, format_arguments, parse_count_options
from streamstep.count.task import MAPPER, REDUCER, create_count_planner
from streamstep.count.word_lists import read_entries, resolve_word_lists
from streamstep.model.errors import Refused
from streamstep.model.job import Step
from streamstep.model.scripts import DIGESTS, compute_digest, is_unmodified
from streamstep.storage import bundle
lazy from streamstep.count.script_task import ScriptTask
lazy from streamstep.streaming.commands import join_command
lazy from streamstep.tasks.field_task import FieldPlanner

type OptionValue = str | int | os.PathLike[str] | Sequence[str]


def word_count(
    *,
    reducers: int | None = None,
    fields: str | Sequence[str] = (),
    where: str | Sequence[str] = (),
    add_field: str | Sequence[str] = (),
    input_format: str | None = None,
    csv: Mapping[str, str] = frozendict(),
    **options: OptionValue,
) -> Step:
    """Return the word count as a step. `options` are the command line's, with `_` for `-`."""
    if fields:
        options["field"] = fields
    parsed = parse_count_options(options)
    step = Step(
        MAPPER,
        REDUCER,
        reducers=reducers,
        where=where,
        add_field=add_field,
        input_format=input_format,
        csv=csv,
    )
    if _find_edited_scripts():
        return _plan_edited_scripts(step, parsed)
    return step.replace_plan(planner=create_count_planner(resolve_word_lists(parsed)))


def describe_scripts() -> str | None:
    """Return a note on which scripts the word count runs, if an edited one is in play."""
    if edited := _find_edited_scripts():
        return f"Running the edited {' and '.join(map(str, edited))}, not the compiled count."
    for name, digest in DIGESTS.items():
        if os.path.isfile(name) and compute_digest(name) != digest:
            return (
                f"Running the word count in {bundle.ROOT}, not ./{name}. "
                "To run your scripts, add --mapper mapper.py --reducer reducer.py."
            )
    return None


def _find_edited_scripts() -> list[Path]:
    paths = [bundle.ROOT / name for name in DIGESTS]
    return [path for path in paths if compute_digest(path) != DIGESTS[path.name]]


def _plan_edited_scripts(step: Step, options: CountOptions) -> Step:
    """Return `step` with both scripts as ordinary programs, which get the non-default `options`."""
    defaults = vars(parse_count_options({}))
    values = {name: value for name, value in vars(options).items() if value != defaults.get(name)}
    # The readers apply these. Only in JSON can the mapper still find an unpaired surrogate.
    for name in ("raw", "encoding") if options.field else ("raw", "encoding", "errors"):
        values.pop(name, None)
    generated_files = {}
    if (stopwords := values.get("stopwords")) is not None:
        generated_files["stopwords.txt"] = "\n".join(read_entries(stopwords, "stopwords"))
        values["stopwords"] = "stopwords.txt"
    if values.get("tokens", "whitespace") != "whitespace":
        raise Refused(
            f"--tokens {values['tokens']} needs the compiled count, and a script was edited.",
            "Remove --tokens, or restore the script.",
            code="unsupported_option",
        )
    reducer_values = {"min_count": values.pop("min_count", None)}
    reducer_values["sorted"] = _declares_option("reducer.py", "--sorted")
    delegates = is_unmodified(bundle.ROOT / "mapper.py")
    return replace(
        step,
        mapper=_build_command("mapper.py", values) + " --prechecked" * delegates,
        reducer=_build_command("reducer.py", reducer_values),
        files=[str(bundle.ROOT / name) for name in DIGESTS],
    ).replace_plan(
        planner=FieldPlanner(ScriptTask(options.get_read_options())),
        generated_files=generated_files,
        runs_edited_scripts=True,
    )


def _build_command(script: str, values: Mapping[str, object]) -> str:
    """Return the command for `script`. Raise Refused for an option that it does not declare."""
    arguments = format_arguments(values)
    for flag in (argument.partition("=")[0] for argument in arguments):
        if not _declares_option(script, flag):
            raise Refused(
                f"{_find_edited_scripts()[0]} was edited, so both scripts run as ordinary "
                f"programs, and {script} has no option {flag}.",
                f"Remove {flag}, or restore the script.",
                code="unsupported_option",
                path=str(bundle.ROOT / script),
            )
    return join_command(["python3", script, *arguments])


def _declares_option(script: str, flag: str) -> bool:
    """Return whether `flag` is a string literal in `script`, which must not be imported."""
    return f'"{flag}"'.encode() in (bundle.ROOT / script).read_bytes().replace(b"'", b'"')
