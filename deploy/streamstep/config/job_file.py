"""Reads a job file: TOML with the names of the options, and a [[step]] table for each step."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
lazy import tomllib

from streamstep.config import declared
from streamstep.model.errors import Refused
from streamstep.model.job import STDIN, STEP_PREFIX
from streamstep.storage import get_scheme, globs
from streamstep.streaming.commands import find_script_index, join_command, split_command
lazy from streamstep.functions.loading import parse_reference
lazy from streamstep.runners.shipping import parse_file_spec

Values = dict[str, Any]
_KINDS = {bool: "true or false", int: "an integer", float: "a number", str: "a quoted string"}
_KINDS |= {list: "a string, or a list of strings", dict: "a table"}
_NOT_A_JOB_FILE = "An argument with no option is the job file. Name input with --input."
_PATHS = {"output", "mrjob", "bootstrap", "extra"}
_PATHS |= {option.name for option in declared.ALL.values() if option.metavar == "FILE"}
COMMA_LISTS = ("files", "archives", "libjars")
_COMMANDS = {"mapper", "reducer", "combiner"}
_PATHS |= {"phrases", "stopwords"}


def read_job_file(path: str) -> tuple[Values, list[Values]]:
    """Return the options of the job and of each step, with paths relative to the file."""
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Refused(
            f"Cannot read {path}: {error.strerror}.", "Check its path.", code="invalid_job_file"
        ) from None
    except ValueError as error:
        fix = "Fix it, and save it as UTF-8." if path.endswith(".toml") else _NOT_A_JOB_FILE
        raise Refused(f"{path} is not valid TOML: {error}.", fix, code="invalid_job_file") from None
    steps = table.pop("step", [])
    if not isinstance(steps, list) or not all(isinstance(step, dict) for step in steps):
        raise Refused(
            f"{path} has a `step` that is not a step.",
            "Start each step with [[step]].",
            code="invalid_job_file",
        )
    directory = os.path.dirname(path)
    for_job = {**declared.ALL, declared.MRJOB_ARGUMENTS.name: declared.MRJOB_ARGUMENTS}
    for_step = {option.name: option for option in (*declared.STEP, *declared.COUNT)}
    for_step |= {option.name: option for option in declared.SELECT}
    for_step |= {"input": declared.STEP_INPUT, "name": declared.STEP_NAME}
    job = _parse_table(table, for_job, f" in {path}", directory)
    steps = [
        _parse_table(s, for_step, f" in step {n} of {path}", directory)
        for n, s in enumerate(steps, 1)
    ]
    for values in (job, *steps) if directory else ():
        tables = (job, values)
        listed = [
            entry for t in tables for key in ("files", "archives") for entry in t.get(key, ())
        ]
        for key in _COMMANDS & values.keys():
            values[key] = _resolve_script(values[key], directory, listed)
    return job, steps


def _parse_table(
    table: Values, known: Mapping[str, declared.Option], where: str, directory: str
) -> Values:
    values = {}
    for key, value in table.items():
        if key in ("input", "output") and "${" in str(value):
            raise Refused(
                f"{key}{where} is {value!r}, and job files have no variables.",
                f"Pass the value with --{key}, or with Job.load(path, {key}=...).",
                code="variable_in_path",
            )
        if key not in known and key in declared.ALL:
            raise Refused(
                f"{key}{where} belongs to the job.",
                "Move it above the first [[step]].",
                code="invalid_job_file",
            )
        option = get_option(key, known, where)
        value = parse_value(option, value, f"{key}{where}")
        values[option.name] = _resolve_paths(key, value, directory)
    return values


def get_option(key: str, known: Mapping[str, declared.Option], where: str) -> declared.Option:
    """Return the option `key` of `known`, or raise Refused."""
    if key not in known:
        raise declared.build_unknown_name_error("key", key, [*known, "step"], where)
    return known[key]


def parse_value(option: declared.Option, value: Any, name: str) -> Any:
    """Return `value` as `option` takes it, or raise a Refused that calls the option `name`."""
    value = [value] if option.kind is list and isinstance(value, str) else value
    fits = type(value) is option.kind or (option.kind, type(value)) == (float, int)
    if not fits or (option.kind is list and not all(isinstance(item, str) for item in value)):
        raise Refused(f"{name} must be {_KINDS[option.kind]}, not {value!r}.", code="invalid_value")
    if option.choices and value not in option.choices:
        fix = f"Use {' or '.join(option.choices)}."
        raise Refused(f"{name} cannot be {value!r}.", fix, code="invalid_value")
    return value


def _flatten_table(table: Values, prefix: str = "") -> dict[str, str]:
    """TOML reads an unquoted mapreduce.task.timeout as tables within tables."""
    flat: dict[str, str] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _flatten_table(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = str(value).lower() if isinstance(value, bool) else str(value)
    return flat


def _resolve_paths(key: str, value: Any, directory: str) -> Any:
    """Return the value with its relative paths starting from `directory`."""
    if isinstance(value, dict):
        return _flatten_table(value)
    if key == "input":
        return [pattern for text in value for pattern in _resolve_input_patterns(text, directory)]
    if key in COMMA_LISTS:
        return [
            _resolve_path(path, directory) for text in value for path in split_list(text, directory)
        ]
    if key == "tokens" and ".py:" in value:
        return _resolve_path(value, directory)
    if isinstance(value, list):
        return [_resolve_paths(key, item, directory) for item in value]
    if key in _PATHS and not value.lstrip().startswith("{"):  # --extra may be JSON.
        return _resolve_path(value, directory)
    return value


def split_list(text: str, directory: str = "") -> list[str]:
    """Split at commas, unless the whole text is the name of a file."""
    is_one_file = os.path.exists(os.path.join(directory, text))
    return [text] if is_one_file else [item for item in text.split(",") if item]


def _resolve_path(path: str, directory: str) -> str:
    is_complete = path.startswith(("~", "file:/")) or get_scheme(path)
    return path if is_complete else os.path.join(directory, path)


def _resolve_input_patterns(text: str, directory: str) -> list[str]:
    if text in (STDIN, "") or text.startswith(STEP_PREFIX):
        return [text]
    if os.path.lexists(path := _resolve_path(text, directory)):
        return [path]
    directory = os.path.abspath(directory)
    return [globs.resolve_pattern(pattern, directory) for pattern in globs.split_commas(text)]


def _resolve_script(command: str, directory: str, listed: Sequence[str]) -> str:
    """Only the program or its script is looked for in `directory`. Arguments stay as they are."""
    if command.rpartition(":")[0].endswith(".py") and parse_reference(command):
        return _resolve_path(command, directory)
    argv = split_command(command)
    if not argv:
        return command
    index = find_script_index(argv)
    path = os.path.join(directory, argv[index])
    names_in_task = {parse_file_spec(entry)[1] for entry in listed}
    is_shipped = os.path.normpath(argv[index]).partition("/")[0] in names_in_task
    if is_shipped or argv[index].startswith("/") or not os.path.isfile(path):
        return command
    return join_command([*argv[:index], os.path.relpath(path), *argv[index + 1 :]])
