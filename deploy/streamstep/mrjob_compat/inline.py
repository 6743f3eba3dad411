"""Sends a driver's state to `-r inline` tasks, which mrjob runs in the driver's own process.

Inline tasks run on the launcher's Python, so they can import this module.
"""

import base64
import datetime
import pickle
import re
import sys
from collections import deque
from contextlib import suppress
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import FunctionType, NoneType
from typing import Any

from streamstep.parallel.pickling import pickle_by_value

# Other objects are not sent: copies of a random generator would give each task the same numbers.
_SENT_TYPES = (
    NoneType, Number, str, bytes, bytearray, range, tuple, list, deque, dict, frozendict, set,
    frozenset, datetime.date, datetime.time, datetime.timedelta, PurePath, re.Pattern, Enum,
    FunctionType,
)  # fmt: skip


def serialize_job_class(job_class: type) -> str:
    """Pickle a class that a task cannot import, with the classes that `__main__` defines.

    PickleProtocol looks up a value's class by name, so the task's `__main__` needs them too.
    """
    main_classes = {
        name: value
        for name, value in vars(sys.modules["__main__"]).items()
        if isinstance(value, type) and value.__module__ == "__main__"
    }
    return base64.b64encode(pickle_by_value((job_class, main_classes))).decode()


def deserialize_job_class(serialized: str) -> Any:
    """Return the class from serialize_job_class(), and add the other classes to `__main__`."""
    job_class, main_classes = pickle.loads(base64.b64decode(serialized))
    vars(sys.modules["__main__"]).update(main_classes)
    return job_class


def serialize_attributes(job_class: type) -> str:
    """Pickle the data, arrays and functions of `job_class` and its module, for `Job.x = ...`."""
    attributes = []
    for index, owner in enumerate((sys.modules[job_class.__module__], job_class)):
        for name, value in list(vars(owner).items()):
            is_sent = isinstance(value, _SENT_TYPES) or hasattr(type(value), "__array__")
            if is_sent and not name.startswith("__"):
                with suppress(Exception):  # It cannot be pickled.
                    pickled = pickle_by_value(value)
                    attributes.append((index, name, _get_function_name(value), pickled))
    return base64.b64encode(pickle.dumps(attributes)).decode()


def restore_attributes(job_class: type, serialized: str) -> None:
    """Set the attributes that differ from the imported ones, which other code may share."""
    for index, name, function_name, pickled in pickle.loads(base64.b64decode(serialized)):
        owner = (sys.modules[job_class.__module__], job_class)[index]
        imported = vars(owner).get(name, NotImplemented)
        if function_name and function_name == _get_function_name(imported):
            continue
        if not _are_equal(value := pickle.loads(pickled), imported):
            setattr(owner, name, value)


def _get_function_name(value: Any) -> tuple[str, str] | None:
    return (value.__module__, value.__qualname__) if isinstance(value, FunctionType) else None


def _are_equal(first: Any, second: Any) -> bool:
    """Compare pickles first, which also works for arrays and for objects without __eq__."""
    with suppress(Exception):
        return pickle.dumps(first) == pickle.dumps(second) or (
            type(first) is type(second) and bool(first == second)
        )
    return False
