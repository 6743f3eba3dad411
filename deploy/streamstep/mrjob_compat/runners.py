"""Subclasses of mrjob's runners that hand the job to streamstep.

mrjob's own code still reads mrjob.conf, combines the options, and provides `fs`, `cat_output()`
and `cleanup()`. Only the running of the steps is replaced.
"""

import copy
import logging
import os
import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mrjob.hadoop import HadoopJobRunner
from mrjob.inline import InlineMRJobRunner
from mrjob.local import LocalMRJobRunner
from mrjob.logs.counters import _format_counters
from mrjob.options import _RUNNER_OPTS
from mrjob.step import StepFailedException

from streamstep import api
from streamstep.model import settings
from streamstep.model.errors import JobFailed, Refused
from streamstep.model.job import Counters, Job, Result, Step
from streamstep.model.listener import Listener
from streamstep.mrjob_compat import options
from streamstep.mrjob_compat.steps import StepBuilder, check_step_type, runs_from_command_line
from streamstep.runners import Hadoop, Local, Runner
from streamstep.runners.machine import count_usable_cores
from streamstep.storage import get_scheme, normalize_uri

# Below this, starting several reducers takes longer than it saves.
MULTIPLE_REDUCERS_MIN_BYTES = 4 << 20
SPLIT_BYTES = 32 << 20
_OPTION_NAMES_HINT = "For the option names that an mrjob script takes, see `streamstep mrjob -h`."
log = logging.getLogger("mrjob.streamstep")  # mrjob's -q and -v apply to it.


class LogListener(Listener):
    """Sends messages to mrjob's log."""

    def note(self, message: str) -> None:
        """Log `message` at level INFO."""
        log.info(message)

    def warn(self, message: str) -> None:
        """Log `message` at level WARNING."""
        log.warning(message)


def _run_with_logging(job: Job, runner: Runner, region: str | None, quiet: bool) -> Result:
    return api.run(job, runner, listener=LogListener(), region=region)


@dataclass(frozen=True)
class Hooks:
    """Overrides for a runner. Child processes get a pickled copy, so `run` must be picklable."""

    run: Callable[[Job, Runner, str | None, bool], Result] = _run_with_logging
    job_fields: Mapping[str, Any] = field(default_factory=dict)
    emr_fields: Mapping[str, Any] = field(default_factory=dict)
    # For `--mrjob` and mrjob_steps(), which take only the steps and decide the rest themselves.
    take_steps: Callable[[Any, list[Step]], Result] | None = None


class StepFailed(JobFailed, StepFailedException):  # type: ignore[misc]
    """A failed job, which a driver can catch as mrjob's exception or as ours."""


@contextmanager
def set_environment(variables: Mapping[str, str | None]) -> Iterator[None]:
    """Set `variables` within a `with` block. A value of None removes its variable."""

    def update(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})

    previous = {name: os.environ.get(name) for name in variables}
    update(variables)
    try:
        yield
    finally:
        update(previous)


class RunnerMixin:
    """Replaces `run()` of one of mrjob's runners. A subclass defines `_run_steps()`."""

    job: Any
    hooks = Hooks()
    error_file: str | None = None  # where a failing task leaves its pickled exception
    _opts: dict[str, Any]

    def __init__(self: Any, **arguments: Any) -> None:
        if self.hooks.take_steps:
            arguments["output_dir"] = None
        super().__init__(**arguments)
        options.check_options(self._opts, self._default_opts())
        self._step_counters: list[Counters] = []

    def _check_step(self: Any, step: dict[str, Any], step_num: int) -> None:
        check_step_type(step, step_num)

    def _dir_archive_path(self, dir_path: str) -> str:
        """Return `dir_path` unchanged: streamstep ships directories without archiving them."""
        return dir_path

    def counters(self: Any) -> list[Counters]:
        """Return each finished step's counters."""
        return copy.deepcopy(list(self._step_counters))

    def run(self: Any) -> None:
        """Run the job, or pass its steps to `hooks.take_steps`."""
        if self._ran_job:
            raise ValueError("This runner has already run its job.")
        if not self._num_steps():
            raise Refused(
                "The job has no steps.", "Give it a mapper, a reducer or steps().", code="no_steps"
            )
        if self.hooks.take_steps:
            self._check_options_for_steps_only()
            steps = StepBuilder(self.job, self, simulates_mrjob=False).build_steps()
            result = self.hooks.take_steps(self.job, steps)
            self._output_dir, self._step_counters = result.output, result.step_counters
        else:
            self._run_steps()
            for counters in filter(None, self._step_counters):
                log.info(_format_counters(counters))
            log.info("The job's output is in %s", self._output_dir)
        self._ran_job = True

    def _check_options_for_steps_only(self: Any) -> None:
        names = [name for name in _RUNNER_OPTS if getattr(self.job.options, name, None)]
        if cluster_options := sorted(set(names) & options.TASK_OPTIONS - self.OPT_NAMES):
            raise options.build_option_error(
                ", ".join(cluster_options), "It is for a cluster. Use -D or -cmdenv."
            )
        names += ["step_output_dir"] if self._step_output_dir else []
        names += ["conf_paths (-c)"] if self.job.options.conf_paths else []
        options.check_task_options(names)

    def _launch(
        self: Any,
        inputs: Sequence[str],
        output: str,
        steps: Sequence[Step],
        runner: Runner,
        region: str | None = None,
    ) -> Result:
        job = Job(inputs, output, steps, self._job_key, **self.hooks.job_fields)
        try:
            result: Result = self.hooks.run(job, runner, region, bool(self.job.options.quiet))
        except Refused as error:
            raise error.replace(fix=f"{error.fix}\n{_OPTION_NAMES_HINT}".strip()) from None
        except JobFailed as error:
            step_num = len(self._step_counters) + (error.step or 1) - 1
            raise StepFailed.from_error(
                error,
                replay=None,
                reason=error.cause,
                step_num=step_num if error.step or len(steps) == 1 else None,
                num_steps=self._num_steps(),
            ) from None
        self._step_counters += result.step_counters
        return result

    def _launch_keeping_step_output(
        self: Any, inputs: Sequence[str], output: str, steps: Sequence[Step], runner: Runner
    ) -> None:
        """Run `steps`. With --step-output-dir each is a job of its own, so its output is kept."""
        if self._step_output_dir:
            for step_num, step in enumerate(steps[:-1]):
                step_output = self._intermediate_output_dir(step_num)
                inputs = [self._launch(inputs, step_output, [step], runner).output]
            steps = steps[-1:]
        self._launch(inputs, output, steps, runner)


def apply_default_reducers(steps: Sequence[Step], reducers: int) -> list[Step]:
    """Return `steps`, with `reducers` for each step that sets no number."""
    return [replace(step, reducers=reducers) if step.reducers is None else step for step in steps]


class _LocalRunnerMixin(RunnerMixin):
    def _run_steps(self: Any) -> None:
        self._output_dir = self._output_dir or os.path.join(self._get_local_tmp_dir(), "output")
        input_names, workers = (
            self._list_input_files(),
            self._opts["num_cores"] or count_usable_cores(),
        )
        files = [os.path.abspath(name) for name in input_names]
        names = {path: name for path, name in zip(files, input_names, strict=True) if path != name}
        steps = StepBuilder(self.job, self, simulates_mrjob=True, input_names=names).build_steps()
        if (size := sum(map(os.path.getsize, files))) >= MULTIPLE_REDUCERS_MIN_BYTES:
            steps = apply_default_reducers(steps, workers)
            if settings.MAPS not in steps[0].settings:
                # Each map task sends all of its keys again, so fewer tasks mean less work.
                split = {settings.MIN_SPLIT: str(min(size // workers + 1, SPLIT_BYTES))}
                steps[0] = replace(steps[0], settings={**split, **steps[0].settings})
        with _stage_output(self._output_dir) as output:
            self._launch_keeping_step_output(files, output, steps, Local(workers=workers))
        for counters in self._step_counters:
            counters.pop(settings.FRAMEWORK_COUNTERS, None)

    def _list_input_files(self: Any) -> list[str]:
        """List the input as mrjob does: recursively, and with hidden files."""
        files = []
        for path in self._get_input_paths():
            if get_scheme(path):
                raise Refused(
                    f"-r {self.alias} cannot read {path}.",
                    "Use -r emr or -r hadoop.",
                    code="remote_input",
                    path=path,
                )
            if not self.fs.exists(path):
                raise MissingInput(
                    f"The input {path} does not exist.",
                    "Check the path.",
                    code="input_not_found",
                    path=path,
                )
            files += sorted(self.fs.ls(path.removeprefix("file://")))
        files = [path for path in files if os.path.basename(path) != "_SUCCESS"] or [os.devnull]
        return [path if os.path.isfile(path) else self._spool_pipe(path) for path in files]

    def _spool_pipe(self: Any, pipe: str) -> str:
        descriptor, path = tempfile.mkstemp(prefix="input-", dir=self._get_local_tmp_dir())
        with open(descriptor, "wb") as file, open(pipe, "rb") as source:
            shutil.copyfileobj(source, file)
        return path


class MissingInput(Refused, OSError):  # noqa: N818
    """An input path does not exist. mrjob raises OSError for this."""


@contextmanager
def _stage_output(output: str) -> Iterator[str]:
    """Yield the job's output path. As in mrjob, `output` may exist if it has no part files."""
    output = normalize_uri(output)
    if not os.path.isdir(output) or any(name.startswith("part-") for name in os.listdir(output)):
        yield output
        return
    staging = os.path.join(output, ".new-output")
    yield staging
    for name in sorted(os.listdir(staging), reverse=True):  # _SUCCESS comes after the parts.
        os.replace(os.path.join(staging, name), os.path.join(output, name))
    os.rmdir(staging)


class InlineRunner(_LocalRunnerMixin, InlineMRJobRunner):  # type: ignore[misc]
    """`-r inline`."""

    def run(self) -> None:
        """Run the job. As in mrjob, a driver or a test gets the exception that a task raised."""
        if not runs_from_command_line(self.job):
            self.error_file = os.path.join(self._get_local_tmp_dir(), "error.pickle")
        try:
            super().run()
        except StepFailed as failure:
            raise self._load_task_error(failure) from None

    def _load_task_error(self, failure: StepFailed) -> Exception:
        try:
            error: Exception = pickle.loads(Path(self.error_file or os.devnull).read_bytes())
        except Exception:  # The task crashed, or its exception cannot be rebuilt.
            return failure
        error.add_note(str(failure))
        return error


class LocalRunner(_LocalRunnerMixin, LocalMRJobRunner):  # type: ignore[misc]
    """`-r local`."""


class HadoopRunner(RunnerMixin, HadoopJobRunner):  # type: ignore[misc]
    """`-r hadoop`."""

    def _run_steps(self) -> None:
        steps = StepBuilder(self.job, self, simulates_mrjob=False).build_steps()
        with set_environment(self._get_hadoop_variables()):
            inputs = self._get_input_paths()
            self._launch_keeping_step_output(inputs, self._output_dir, steps, Hadoop())

    def _get_hadoop_variables(self) -> dict[str, str]:
        variables = {}
        if command := self._opts["hadoop_bin"]:
            executable = shutil.which(command[0]) or ""
            if len(command) > 1 or not executable.endswith("/bin/hadoop"):
                raise options.build_option_error(
                    f"hadoop_bin = {' '.join(command)}",
                    "Give the path of an installed bin/hadoop, with no arguments. "
                    "In place of --config, set HADOOP_CONF_DIR.",
                )
            variables["HADOOP_HOME"] = os.path.abspath(executable.removesuffix("/bin/hadoop"))
        if jar := self._opts["hadoop_streaming_jar"]:
            variables["HADOOP_STREAMING_JAR"] = jar
        return variables

    def _cleanup_hadoop_tmp(self) -> None:
        """Clean up only if the default output is there, since each `hadoop fs` takes seconds."""
        if self._ran_job and self._output_dir.startswith(self._hadoop_tmp_dir):
            super()._cleanup_hadoop_tmp()
