"""Checks a step's programs against what EMR's nodes have."""

import ast
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from streamstep.model.errors import Refused
from streamstep.runners.emr.sizing.instance_types import ARM, X86
from streamstep.runners.runtime.build import PYTHON_VERSION, list_runtime_modules
from streamstep.runners.runtime.interpreters import list_interpreters, runs_user_code_on_runtime
from streamstep.runners.runtime.nodes import NodeEnvironment
from streamstep.runners.shipping import ShippedStep, read_shebang
from streamstep.streaming.commands import find_program_index, split_command

SYSTEM_PYTHON = "3.9"  # the version of python3 on EMR 7
_NODE_DIRECTORIES = ("/bin", "/usr/bin")
_NOT_INSTALLED = re.compile(
    r"python(2[\d.]*|3\.(?!9$|11$)\d+)?|pypy\d?|node(js)?|deno|bun|php|mono|dotnet|julia|luajit|go"
)
_ELF_MACHINES = {0x3E: X86, 0xB7: ARM}
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


class Node(NamedTuple):
    """What is known about the nodes that will run a job."""

    processor: str
    has_more_installed: bool  # A bootstrap action or another image may have added anything.
    environment: NodeEnvironment

    def has_known_modules(self, interpreters: Iterable[str]) -> bool:
        """Return whether all that `interpreters` can import on the nodes is known here."""
        environment = self.environment
        is_runtime = all(map(environment.is_default, interpreters))
        return not environment.python and (is_runtime or not self.has_more_installed)


def find_interpreter_errors(
    argv: list[str], location: str, has_more_installed: bool
) -> Iterator[Refused]:
    """Yield an error if the nodes lack the program that `argv`, written at `location`, starts."""
    if not argv:
        return
    program = Path(argv[find_program_index(argv)])
    is_nonstandard_path = program.is_absolute() and str(program.parent) not in _NODE_DIRECTORIES
    is_launcher_path = (
        str(program).startswith(("/Users/", "/root/", "/opt/homebrew/")) or ".venv" in program.parts
    )
    is_missing = _NOT_INSTALLED.fullmatch(program.name)
    if is_launcher_path or (not has_more_installed and (is_nonstandard_path or is_missing)):
        name = "python3" if program.name.startswith("python") else program.name
        fix = f"Use {name} (in a #! line: /usr/bin/env {name}), or install it with --bootstrap."
        yield Refused(
            f"{location} names {program}, which EMR's nodes do not have.",
            "Install it with --bootstrap." if is_missing and name != "python3" else fix,
            code="interpreter_not_found",
        )


def _list_programs(shipped: ShippedStep) -> Iterator[tuple[list[str], str, Path | None]]:
    """Yield the argv that starts each command, where it is written, and any shipped program."""
    paths = {file.name: file.path for file in shipped.files}
    for role, command in shipped.step.commands.items():
        argv = split_command(command)
        name = argv[find_program_index(argv)].removeprefix("./")
        if name in paths:
            yield read_shebang(paths[name]), f"The #! line of {name}", paths[name]
        else:
            yield argv, f"The {role}", None


def find_step_errors(shipped: ShippedStep, node: Node) -> Iterator[Refused]:
    """Yield an error for each program of `shipped` that could not start on `node`."""
    for argv, location, path in _list_programs(shipped):
        if argv and not node.environment.is_default(argv[find_program_index(argv)]):
            yield from find_interpreter_errors(argv, location, node.has_more_installed)
        if path and path.is_file():
            yield from _find_binary_errors(path, node.processor)
    versions = set(map(node.environment.get_version, list_interpreters(shipped)))
    versions = {PYTHON_VERSION} if runs_user_code_on_runtime(shipped.step) else versions
    # With several interpreters, it is not known which of them reads a shipped module.
    if len(versions) == 1 and (version := versions.pop()) and version.startswith("3."):
        yield from _find_python_errors(shipped, version, node)


def _find_binary_errors(path: Path, processor: str) -> Iterator[Refused]:
    with path.open("rb") as file:
        header = file.read(20)
    built_for = "macOS" if header.startswith(_MACH_O) else processor
    if header.startswith(b"\x7fELF"):
        built_for = _ELF_MACHINES.get(int.from_bytes(header[18:], "little"), "another processor")
    if built_for != processor:
        yield Refused(
            f"{path.name} is built for {built_for}, and the nodes run Linux on {processor}.",
            "Build it for the nodes, or choose an --instance-type with a matching processor.",
            code="wrong_processor",
        )


def _find_python_errors(shipped: ShippedStep, version: str, node: Node) -> Iterator[Refused]:
    trees = {}
    for name, path in ((file.name, file.path) for file in shipped.files):
        if path.is_file() and (name.endswith(".py") or "python3" in " ".join(read_shebang(path))):
            try:
                with warnings.catch_warnings(action="ignore"):
                    features = (3, int(version.partition(".")[2]))
                    trees[name] = ast.parse(path.read_bytes(), name, feature_version=features)
            except (SyntaxError, ValueError) as error:
                yield Refused(
                    f"{name} does not run on the nodes' Python {version}: {error}.",
                    f"Rewrite that line for Python {version}.",
                    code="syntax_error",
                    path=name,
                )
    step = shipped.step
    if (
        version != PYTHON_VERSION  # Only this version's standard library is known.
        or not node.has_known_modules(list_interpreters(shipped))
        or "PYTHONPATH" in step.env
        or any(f.is_archive for f in shipped.files)
    ):
        return
    available = _list_importable_modules(shipped, node)
    # Functions are rehearsed with all of this machine's packages, so only this check finds theirs.
    is_task = runs_user_code_on_runtime(step)
    texts = [*step.commands.values(), *step.plan.generated_files.values()]
    for name, module in _list_required_imports(trees, list(trees) if is_task else texts, is_task):
        if module not in available:
            is_beside = Path(f"{module}.py").exists() or Path(module).is_dir()
            yield Refused(
                f"{name} imports {module}, which the job does not give to the nodes.",
                f"Ship {module}{'' if Path(module).is_dir() else '.py'} with --files."
                if is_beside
                else f"Add --pip {module}, or --pip with the name of the package that has it.",
                code="module_not_shipped",
                path=name,
            )


def _list_importable_modules(shipped: ShippedStep, node: Node) -> set[str]:
    """Return the top-level modules, including those in shipped directories."""
    directories = [file.path for file in shipped.files if file.path.is_dir()]
    directories += [node.environment.packages.directory] if node.environment.packages else []
    paths = [
        *list_runtime_modules(),
        *(path for directory in directories for path in directory.iterdir()),
    ]
    names = [*(file.name for file in shipped.files), *(path.name for path in paths)]
    return {name.partition(".")[0] for name in names} | sys.stdlib_module_names


def _list_required_imports(
    trees: dict[str, ast.Module], texts: list[str], in_functions: bool
) -> Iterator[tuple[str, str]]:
    """Yield the unconditional imports of the scripts that `texts` name, and of their modules."""
    names = [name for name in trees if any(name in text for text in texts)]
    for name in names:  # The list grows as imports are found.
        body = trees[name].body
        functions = (node for node in body if isinstance(node, ast.FunctionDef) and in_functions)
        for statement in [*body, *(inner for function in functions for inner in function.body)]:
            modules = []
            if isinstance(statement, ast.Import):
                modules = [alias.name for alias in statement.names]
            elif isinstance(statement, ast.ImportFrom) and not statement.level:
                modules = [statement.module or ""]
            for module in (dotted.partition(".")[0] for dotted in modules):
                yield name, module
                if f"{module}.py" in trees and f"{module}.py" not in names:
                    names.append(f"{module}.py")
