"""Entry points: run a script, patch the current program, or extract a job's steps."""

import logging
import os
import pickle
import runpy
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, NoReturn

from streamstep.model.errors import Refused
from streamstep.model.job import PathLike, Step
from streamstep.mrjob_compat.patching import RunnerPatch
from streamstep.mrjob_compat.runners import Hooks
from streamstep.streaming.diagnosis import get_stderr_tail


def replace_mrjob_runners() -> None:
    """Make `make_runner()` and `run()` of every MRJob in this program use streamstep."""
    RunnerPatch(Hooks())


def run_script(script: str, arguments: Sequence[str], is_module: bool, hooks: Hooks) -> None:
    """Do what `python SCRIPT` or `python -m MODULE` does, with our runners in place of mrjob's."""
    if not is_module and not os.path.exists(script):
        raise Refused(
            f"{script} does not exist.",
            "Give the path of an MRJob script.",
            code="script_not_found",
            path=script,
        )
    previous = sys.argv, list(sys.path)
    with RunnerPatch(hooks):
        sys.argv = [script, *arguments]
        sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(script)))
        try:
            if is_module:
                _check_module(script)
                runpy.run_module(script, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(os.path.abspath(script), run_name="__main__")
        finally:
            sys.argv, sys.path[:] = previous


def _check_module(name: str) -> None:
    try:
        if find_spec(name):
            return
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
    raise Refused(
        f"There is no module {name}.",
        "Run this in its directory, or set PYTHONPATH.",
        code="script_not_found",
    )


class _StepsExtracted(BaseException):
    """Stops a job before it runs. A script's `except Exception` must not catch it."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps


def _stop_with_steps(job: Any, steps: list[Step]) -> NoReturn:
    if job.options.args or job.options.output_dir:
        raise Refused(
            "The job's arguments name an input or an output.",
            "Give those to the Job. To run a driver script, use `streamstep mrjob SCRIPT`.",
            code="driver_script",
        )
    raise _StepsExtracted(steps)


@contextmanager
def _suppress_mrjob_warnings() -> Iterator[None]:
    """Hide warnings about mrjob.conf and mrjob's local runner, since neither is used."""
    logger = logging.getLogger("mrjob")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def mrjob_steps(script: PathLike | type, arguments: Sequence[str] = ()) -> list[Step]:
    """Return the steps of an MRJob class or script, given the job's `arguments`."""
    arguments = ["--no-conf", "--runner=local", *arguments]
    if isinstance(script, type):
        with RunnerPatch(Hooks(take_steps=_stop_with_steps)), _suppress_mrjob_warnings():
            try:
                script(arguments).make_runner().run()
            except _StepsExtracted as extracted:
                return extracted.steps
    # A script runs in a process of its own, so that it cannot change the caller's.
    command = [sys.executable, "-m", __name__, os.fspath(script), *arguments]  # type: ignore[arg-type]
    process = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    if process.returncode or not process.stdout:
        reason = get_stderr_tail(process.stderr.decode(errors="replace")) or "It never calls run()."
        raise Refused(
            f"Cannot load the job in {script}:\n{reason}",
            "Fix that and retry.",
            code="script_failed",
        )
    response: list[Step] | Refused = pickle.loads(process.stdout)
    if isinstance(response, Refused):
        raise response
    return response


def _print_steps(script: str, *arguments: str) -> None:
    with open(os.dup(1), "wb") as response_file:
        os.dup2(2, 1)  # What the script prints must not mix with the response.
        try:
            run_script(script, arguments, is_module=False, hooks=Hooks(take_steps=_stop_with_steps))
        except _StepsExtracted as extracted:
            pickle.dump(extracted.steps, response_file)
        except Refused as error:
            pickle.dump(error, response_file)


if __name__ == "__main__":
    _print_steps(*sys.argv[1:])
