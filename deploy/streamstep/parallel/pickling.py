"""Pickles users' callables and exceptions for another process."""

import io
import pickle
import re
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from types import LazyImportType, ModuleType
from typing import Any

import cloudpickle


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Adds `lazy import` to cloudpickle, which pickles a script's functions with their globals."""

    def reducer_override(self, obj: Any) -> Any:
        """Reduce a lazy import to its target, and a package to its name and its submodules."""
        if type(obj) is LazyImportType:
            return _return_value, (obj.resolve(),)
        is_package = type(obj) is ModuleType and "__path__" in vars(obj)
        if is_package and obj.__name__ not in cloudpickle.list_registry_pickle_by_value():
            # After `lazy import a.b`, the global is the package `a`, which may not have loaded `b`.
            names = sorted({*sys.modules, *sys.lazy_modules})
            submodules = [name for name in names if name.startswith(f"{obj.__name__}.")]
            return _import_package, (obj.__name__, submodules)
        return super().reducer_override(obj)


def _return_value(value: Any) -> Any:
    return value


def _import_package(name: str, submodules: list[str]) -> ModuleType:
    """Import the package `name`. Each of `submodules` is imported when it is first used."""
    for submodule in submodules:
        exec("__lazy_import__(name)", {"name": submodule})  # It needs a module-level frame.
    return import_module(name)


def pickle_by_value(value: object) -> bytes:
    """Pickle `value`, with the code of lambdas, closures and whatever `__main__` defines.

    `pickle.loads` reads the result, in the same Python version with streamstep importable.
    """
    stream = io.BytesIO()
    Pickler(stream).dump(value)
    return stream.getvalue()


class _ErrorWithoutInit:
    """Unpickles as `error` without a call to __init__, which may not accept the error's `args`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> Any:
        return _create_error, (type(self._error), self._error.args), vars(self._error)


def _create_error(error_class: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    error = error_class.__new__(error_class)
    error.args = arguments
    return error


def pickle_error(error: BaseException) -> bytes:
    """Pickle `error` with its class and message, or else a RuntimeError with the same text."""
    for candidate in (error, _ErrorWithoutInit(error)):
        with suppress(Exception):
            pickled = pickle_by_value(candidate)
            if _format_error(pickle.loads(pickled)) == _format_error(error):
                return pickled
    return pickle.dumps(RuntimeError(_format_error(error).strip()))


def _format_error(error: BaseException) -> str:
    """Return the text of `error` without memory addresses, which differ in a copy."""
    return re.sub(r" at 0x\w+", "", "".join(traceback.format_exception_only(error)))
