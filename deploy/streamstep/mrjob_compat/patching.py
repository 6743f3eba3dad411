"""Patches MRJob so that `make_runner()` returns one of our runners."""

from multiprocessing import current_process
from typing import Any, NoReturn, Self

from mrjob.job import MRJob

from streamstep.model.errors import Refused
from streamstep.mrjob_compat import runners
from streamstep.mrjob_compat.runners import Hooks, RunnerMixin
lazy from streamstep.mrjob_compat import emr

_make_mrjob_runner = MRJob.make_runner


class RunnerPatch:
    """Applies the patch, in multiprocessing's child processes too. A `with` block reverts it."""

    def __init__(self, hooks: Hooks) -> None:
        self._previous = MRJob._runner_class, MRJob.make_runner, RunnerMixin.hooks
        self._hooks = RunnerMixin.hooks = hooks
        MRJob._runner_class, MRJob.make_runner = _get_runner_class, _make_runner
        # multiprocessing pickles this dict for each child that it starts without a fork.
        self._process_config: dict[str, Any] = current_process()._config  # type: ignore[attr-defined]
        self._previous_patch = self._process_config.get(__name__)
        self._process_config[__name__] = self

    def __reduce__(self) -> Any:
        hooks = Hooks(take_steps=_refuse_child_process) if self._hooks.take_steps else self._hooks
        return RunnerPatch, (hooks,)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        MRJob._runner_class, MRJob.make_runner, RunnerMixin.hooks = self._previous
        self._process_config[__name__] = self._previous_patch


def _get_runner_class(job: Any) -> Any:
    match job.options.runner or "inline":
        case "inline":
            return runners.InlineRunner
        case "local":
            return runners.LocalRunner
        case "hadoop":
            return runners.HadoopRunner
        case "emr":
            return emr.EmrRunner
    raise Refused(
        f"streamstep has no {job.options.runner} runner.",
        "Use -r inline, local, hadoop or emr.",
        code="unsupported_runner",
    )


def _make_runner(job: Any) -> Any:
    runner = _make_mrjob_runner(job)
    runner.job = job
    return runner


def _refuse_child_process(*_: object) -> NoReturn:
    raise Refused(
        "--mrjob and mrjob_steps() cannot run a job that a child process starts.",
        "Run a driver with `streamstep mrjob SCRIPT`.",
        code="driver_script",
    )
