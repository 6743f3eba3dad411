"""Finds the Python interpreters that a step's commands start, and redirects `python3`."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from streamstep.model.errors import Refused
from streamstep.model.job import Step
from streamstep.runners.shipping import ShippedFile, ShippedStep, read_shebang
from streamstep.streaming.commands import find_program_index, find_script_index, split_command

DEFAULT_NAMES = frozenset({"python", "python3"})  # They mean the job's default interpreter.
_PYTHON = re.compile(r"(?<![\w./-])(?:[\w./-]*/)?(?:python|pypy)[\d.]*t?(?![\w./-])")
_SHELL = re.compile(r"(?:.*/)?(?:ba|da|k|z)?sh")


def find_shipped_file(argument: str, files: Sequence[ShippedFile]) -> ShippedFile | None:
    """Return the file of `files` that a command's `argument` names."""
    return next((file for file in files if file.name == os.path.normpath(argument)), None)


def find_interpreters(command: str, files: Sequence[ShippedFile]) -> set[str]:
    """Return the Python interpreters that `command`, its #! line or its shell script names."""
    argv = split_command(command)
    program = argv[find_program_index(argv)]
    script = find_shipped_file(argv[find_script_index(argv)], files)
    if (executable := find_shipped_file(program, files)) and (
        shebang := read_shebang(executable.path)
    ):
        program = shebang[find_program_index(shebang)]
    if not _SHELL.fullmatch(program):
        return {program} if _PYTHON.fullmatch(program) else set()
    source = os.fsdecode(script.path.read_bytes()) if script and script.path.is_file() else ""
    return set(_PYTHON.findall(re.sub(r"(?m)(^|\s)#.*", "", f"{command}\n{source}")))


def get_bundled_script_argv(command: str, files: Sequence[ShippedFile]) -> list[str]:
    """Return the script and its arguments, if `command` runs an unmodified mapper.py or reducer.py.

    Those need this package and none of the job's, so they always run on the default interpreter.
    """
    argv = split_command(command)
    argv = argv[1:] if argv[0] in DEFAULT_NAMES else argv
    script = find_shipped_file(argv[0], files) if argv else None
    return argv if script and script.is_bundled_script else []


def list_interpreters(shipped: ShippedStep) -> set[str]:
    """Return the Python interpreters that the user's own commands in `shipped` name."""
    if shipped.step.plan.runs_edited_scripts:
        return set()
    return {
        name
        for command in shipped.step.commands.values()
        if not get_bundled_script_argv(command, shipped.files)
        for name in find_interpreters(command, shipped.files)
    }


def runs_user_code_on_runtime(step: Step) -> bool:
    """Return whether `step` runs functions or edited scripts, which name no interpreter."""
    planner = step.plan.planner
    has_functions = planner and not planner.runs_commands and not planner.estimate_workload([])
    return bool(has_functions) or step.plan.runs_edited_scripts


def parse_version(interpreter: str) -> str | None:
    """Return the version in the file name of `interpreter`, such as 3.11 in python3.11."""
    match = re.fullmatch(r"python(\d\.\d+)", os.path.basename(interpreter))
    return match[1] if match else None


def check_python_option(python: str | None) -> None:
    """Raise Refused unless the value of --python is None or an absolute path."""
    if python is not None and not os.path.isabs(python):
        raise Refused(
            f"--python {python} is not an absolute path.",
            "Name the interpreter as the nodes see it, such as /usr/bin/python3.15.",
            code="invalid_python_option",
        )


def check_single_target(targets: Iterable[str]) -> None:
    """Raise Refused if `targets`, which describe the job's interpreters, are not all equal."""
    if len(distinct := sorted(set(targets))) > 1:
        raise Refused(
            f"The job's programs run on different interpreters ({', '.join(distinct)}), and "
            "--pip and --requirements install packages for one.",
            "Use the same Python in every command and #! line.",
            code="mixed_interpreters",
        )


def write_shell_scripts(directory: Path, scripts: Mapping[str, str]) -> Path:
    """Create `directory` with an executable shell script for each name in `scripts`."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, source in scripts.items():
        (directory / name).write_bytes(os.fsencode(f"#!/bin/sh\n{source}\n"))
        (directory / name).chmod(0o755)
    return directory


def format_shim(*argv: str) -> str:
    """Return a shell command that runs `argv` with the script's own arguments appended."""
    return f'exec {shlex.join(argv)} "$@"'
