"""Calls users' functions, and turns what they raise into a failure that names the input."""

import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from streamstep.functions.keys import ShuffleTypeError
from streamstep.model.errors import JobFailed, StreamstepError
from streamstep.streaming.diagnosis import diagnose_program

_PACKAGE = str(Path(__file__).parents[1])


def as_generator(function: Callable[..., Any]) -> Callable[..., Iterable[Any]]:
    """Return `function` so that a returned pair or dict is one item, and None is no item."""
    if inspect.isgeneratorfunction(function):
        return function

    def call(*arguments: Any) -> Iterable[Any]:
        result = function(*arguments)
        if isinstance(result, list | Iterator):
            return result
        return () if result is None else (result,)

    return call


@contextmanager
def translate_errors(
    subject: str, locate: Callable[[JobFailed], JobFailed] = lambda failure: failure
) -> Iterator[None]:
    """Raise JobFailed for an error of the function `subject`. `locate` adds its input to that."""
    try:
        yield
    except StreamstepError:
        raise
    except ShuffleTypeError as error:
        fix = "Change what the function yields."
        raise locate(JobFailed(f"{subject} gave {error}.", fix, code="unsupported_type")) from None
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        frames = [f for f in report.stack if not f.filename.startswith((_PACKAGE, "<frozen"))]
        frames = [frame for frame in frames if not frame.filename.endswith("/contextlib.py")]
        if isinstance(error, OSError) and not frames:
            raise  # Our own I/O failed.
        report.stack = traceback.StackSummary.from_list(frames[-10:])
        text = "".join(report.format()).replace(f'File "{Path.cwd()}/', 'File "').rstrip()[-4000:]
        fix = diagnose_program("", None, text, "").fix
        raise locate(JobFailed(f"{subject} failed.\n{text}", fix, code="function_failed")) from None
