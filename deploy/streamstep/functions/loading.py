"""References to users' functions: `FILE.py:NAME`, `MODULE:NAME`, or a pickled callable."""

import importlib.util
import inspect
import os
import pickle
import re
import sys
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple
lazy import sysconfig
lazy import tomllib

lazy import cloudpickle

from streamstep.model.errors import JobFailed, Refused
lazy from streamstep.parallel.pickling import pickle_by_value
lazy from streamstep.runners.shipping import sanitize_name

_REFERENCE = re.compile(r"(?P<source>\S+\.py|[^\W\d][\w.]*):(?P<name>[^\W\d][\w.]*)")
_SCRIPT_METADATA = re.compile(r"(?m)^# /// script$\s((?:^#(?: .*)?$\s)+?)^# ///$")


class Function(NamedTuple):
    """A function as a task finds it."""

    name: str
    module: str = ""  # a module's name, or a file's name in the task's directory
    pickled: bytes = b""

    def __str__(self) -> str:
        return f"{self.module}:{self.name}" if self.module else self.name


def parse_reference(text: str) -> tuple[str, str] | None:
    """Return the file or module and the function that `text` names, or None for a command."""
    path, _, name = text.rpartition(":")
    if path.endswith(".py") and name.isidentifier() and os.path.isfile(path):
        return path, name  # The path may have spaces.
    match = _REFERENCE.fullmatch(text)
    return (match["source"], match["name"]) if match else None


def resolve_function(program: str | Callable[..., Any], role: str) -> tuple[Function, list[str]]:
    """Return the reference to `program`, and the entries for --files that ship its source."""
    if not isinstance(program, str):
        return _pickle_function(program, role), []
    source, name = parse_reference(program) or ("", "")
    if source.endswith(".py"):
        shipped_name = sanitize_name(source.rpartition("/")[2])
        return Function(name, shipped_name), [f"{source}#{shipped_name}"]
    package = source.partition(".")[0]
    return Function(name, source), list(filter(os.path.exists, [f"{package}.py", package]))[:1]


def _pickle_function(function: Callable[..., Any], role: str) -> Function:
    """Pickle `function`, with the code of its module unless that is an installed one."""
    target = function.func if isinstance(function, partial) else function
    name, module = getattr(target, "__name__", type(target).__name__), inspect.getmodule(target)
    path = getattr(module, "__file__", None)
    installed = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
    if is_local := path and not path.startswith(installed):
        cloudpickle.register_pickle_by_value(module)
    try:
        return Function(name, pickled=pickle_by_value(function))
    except Exception as error:
        raise Refused(
            f"The {role} {name} cannot be pickled for the tasks: {error}.",
            "Create such objects inside the function, or name it as 'FILE.py:FUNCTION'.",
            code="unpicklable_function",
        ) from error
    finally:
        if is_local:
            cloudpickle.unregister_pickle_by_value(module)


def load_function(function: Function) -> Callable[..., Any]:
    """Import `function`. Whatever its module raises is passed on."""
    if function.pickled:
        return pickle.loads(function.pickled)  # type: ignore[no-any-return]
    if function.module.endswith(".py"):
        # The file's own name could be that of a module that is already imported, such as csv.py.
        name = f"streamstep_job_{Path(function.module).stem}"
        if name not in sys.modules:
            spec = importlib.util.spec_from_file_location(name, function.module)
            assert spec and spec.loader
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
    module: Any = importlib.import_module(
        name if function.module.endswith(".py") else function.module
    )
    try:
        return reduce(getattr, function.name.split("."), module)  # type: ignore[no-any-return]
    except AttributeError:
        defined = [name for name, value in vars(module).items() if inspect.isfunction(value)]
        raise JobFailed(
            f"{function.module} has no function {function.name}.",
            f"It has: {', '.join(defined) or 'none'}.",
            code="function_not_found",
        ) from None


def read_script_requirements(path: str) -> list[str]:
    """Return the dependencies in the PEP 723 header of the file `path`, if it has one."""
    match = _SCRIPT_METADATA.search(Path(path).read_text("utf-8-sig", errors="replace"))
    try:
        metadata = tomllib.loads(re.sub("(?m)^# ?", "", match[1]) if match else "")
    except ValueError as error:
        raise Refused(
            f"The `# /// script` header of {path} is not valid TOML: {error}.",
            'Write it as: # dependencies = ["name"]',
            code="invalid_script_metadata",
            path=path,
        ) from None
    return list(metadata.get("dependencies", ()))
