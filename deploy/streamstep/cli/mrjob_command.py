"""`streamstep mrjob SCRIPT ARGUMENTS...`, and the option `--mrjob` of `run`."""

import argparse
import json
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from streamstep import api
from streamstep.cli.display import Display
from streamstep.cli.replay_command import add_replay_command
from streamstep.model import settings
from streamstep.model.errors import JobFailed, Refused, StreamstepError
from streamstep.model.job import Job, Result, Step
from streamstep.model.listener import Silent
from streamstep.mrjob_compat.runners import Hooks
from streamstep.mrjob_compat.script import run_script
from streamstep.runners import RUNNERS, Runner
from streamstep.runners.runtime.launcher import install_local_packages
from streamstep.storage.aws import Aws
from streamstep.storage.context import Context

_USAGE = "streamstep mrjob [OPTIONS] (SCRIPT | -m MODULE) [ARGUMENTS...]"
_ABOUT = (
    "Run an mrjob script as `python SCRIPT` would, on streamstep's runners.\n"
    "The options below go before the script. For mrjob's own, put --help after it."
)
_EPILOG = """example:
  streamstep mrjob mr_count.py -r emr s3://my-jobs/in/ -o s3://my-jobs/out/

Where a message names an option of streamstep, put mrjob's after the script:
  --output        --output-dir             --release       --release-label
  --instances     --num-core-instances     --primary-type  --master-instance-type
  --staging       --cloud-tmp-dir          --log-uri       --cloud-log-dir
  --node-role     --iam-instance-profile   --service-role  --iam-service-role
  --key-name      --ec2-key-pair"""
_FIRST_STEP_FIELDS = ("input_format", "input_reader", "fields", "csv", "encoding", "errors")
_LAST_STEP_FIELDS = ("output_format", "lazy_output")


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "streamstep mrjob",
        _USAGE,
        _ABOUT,
        _EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--dry-run", action="store_true", help="show what the first job would start, and stop")
    add("--pip", action="append", metavar="PACKAGE", help="a package for the script and its tasks")
    add("--requirements", metavar="FILE", help="a pip requirements file of such packages")
    add("--max-hours", type=float, metavar="HOURS", help="the time limit of each step on EMR")
    add("--skip-checks", action="store_true", help="launch on EMR without the preflight checks")
    add("--resume", action="store_true", help="skip the steps that a failed run finished")
    add("--overwrite", action="store_true", help="replace an earlier result")
    add("--replay", metavar="TASK", help="run a failed task's input here; write no output")
    add("-m", dest="is_module", action="store_true", help="the script is the name of a module")
    add("script", nargs=argparse.PARSER, metavar="SCRIPT", help="a job or a driver")
    return parser


@dataclass
class _Launcher:
    """Runs each job of a script. `command` is the command line, for a --replay hint."""

    options: argparse.Namespace
    command: list[str]
    display: Display = field(default_factory=Display)
    results: list[Result] = field(default_factory=list)
    has_failed_quietly: bool = False

    def __reduce__(self) -> Any:
        return _Launcher, (self.options, self.command)  # A child process needs its own Display.

    def __call__(self, job: Job, runner: Runner, region: str | None, quiet: bool) -> Result:
        listener = Silent() if quiet and runner.scheme != "s3" else self.display
        if self.options.dry_run:
            plan = api.describe_run(job, runner, Context(listener, Aws(region)))
            print(json.dumps(plan, indent=2))
            raise SystemExit(0)
        if self.options.replay:
            api.replay(job, self.options.replay, Context(self.display, Aws(region)))
            raise SystemExit(0)
        try:
            self.results.append(api.run(job, runner, listener=listener, region=region))
        except JobFailed as error:
            self.has_failed_quietly |= quiet
            if self.results:  # A replay would start with the driver's first job.
                raise
            raise add_replay_command(error, self.command) from None
        finally:
            self.display.end_progress()
        return self.results[-1]


def run(argv: Sequence[str], display: Display) -> None:
    """Run `streamstep mrjob` with the arguments `argv`."""
    options = _build_parser().parse_args(argv or ["--help"])
    script, *arguments = options.script[options.script[0] == "--" :]
    command = ["streamstep", "mrjob", *argv[: -len(options.script)], "--", script, *arguments]
    launcher = _Launcher(options, command, display)

    def select_options(*names: str) -> dict[str, Any]:
        values = {name: getattr(options, name) for name in names}
        return {name: v for name, v in values.items() if v is not None and v is not False}

    packages = select_options("pip", "requirements")
    job_fields = packages | select_options("resume", "overwrite")
    hooks = Hooks(launcher, job_fields, select_options("max_hours", "skip_checks"))
    with (
        _add_packages_to_path(Job("-", "-", **packages), display),
        _convert_script_errors(launcher.results),
    ):
        try:
            run_script(script, arguments, options.is_module, hooks)
        except SystemExit as stop:
            # MRJob.run() logs the cause and exits, and -q turns that log off.
            cause = stop.__context__
            if launcher.has_failed_quietly and stop.code == 1 and isinstance(cause, JobFailed):
                raise cause from None
            raise


def run_option(
    script: str,
    arguments: Sequence[str],
    job: Job,
    runner: Runner,
    launch: Callable[[Job], Result],
    display: Display,
) -> None:
    """Run the script, and give `launch` the job with the script's steps.

    The one step of `job` holds the step options of the command line.
    """
    (step_options,), results = job.steps, []
    alias = next(name for name, runner_class in RUNNERS.items() if isinstance(runner, runner_class))
    inputs = [os.path.join(".", path) if path[0] == "-" != path else path for path in job.inputs]
    # mrjob puts these above the job's JOBCONF, and below a step's own jobconf.
    reducers = {} if step_options.reducers is None else {settings.REDUCES: step_options.reducers}
    jobconf = [
        f"--jobconf={name}={value}" for name, value in {**step_options.settings, **reducers}.items()
    ]
    mrjob_argv = [*inputs, "--no-conf", f"--runner={alias}", f"--output-dir={job.output}", *jobconf]
    if not {"-v", "--verbose"} & {*arguments}:
        mrjob_argv.append("--quiet")

    def take_steps(mr_job: Any, steps: list[Step]) -> Result:
        job_options = mr_job.options
        if (job_options.args, job_options.output_dir, job_options.runner) != (
            inputs,
            job.output,
            alias,
        ):
            raise Refused(
                f"{script} or its arguments choose their own input, output or runner.",
                "Use --input, --output and --runner before the `--`. To run a driver or a whole "
                f"mrjob command line, use `streamstep mrjob {script} ARGUMENTS...`.",
                code="driver_script",
            )
        results.append(launch(replace(job, steps=_apply_step_options(steps, step_options))))
        return results[-1]

    with (
        _add_packages_to_path(job, display),
        _convert_script_errors(results, refuses_before_a_job=True),
    ):
        run_script(
            script, [*mrjob_argv, *arguments], is_module=False, hooks=Hooks(take_steps=take_steps)
        )
    if not results:
        raise Refused(f"{script} never runs a job.", "End it with: MyJob.run()", code="no_job")


def _apply_step_options(steps: list[Step], step_options: Step) -> list[Step]:
    default = Step()
    changed = {
        step_field.name: getattr(step_options, step_field.name)
        for step_field in fields(Step)
        if getattr(step_options, step_field.name) != getattr(default, step_field.name)
        and step_field.name not in ("settings", "reducers")
    }

    def apply_to_step(step: Step) -> Step:
        skipped = () if step is steps[0] else _FIRST_STEP_FIELDS
        values = {
            name: value
            for name, value in changed.items()
            if name not in skipped and (step is steps[-1] or name not in _LAST_STEP_FIELDS)
        }
        for name in values.keys() & {"files", "archives", "libjars"}:
            values[name] = [*getattr(step, name), *values[name]]
        values["env"] = {**step.env, **step_options.env}
        return replace(step, **values)

    return list(map(apply_to_step, steps))


@contextmanager
def _add_packages_to_path(job: Job, display: Display) -> Iterator[None]:
    """Install the packages of `job` for this process, since the script may import them."""
    with tempfile.TemporaryDirectory(prefix="streamstep-") as directory:
        packages = install_local_packages(job, [], Path(directory), display)
        previous_path = list(sys.path)
        # Last, so that they cannot replace a package that streamstep itself uses.
        sys.path += [str(packages.directory)] if packages else []
        try:
            yield
        finally:
            sys.path[:] = previous_path


@contextmanager
def _convert_script_errors(
    results: list[Result], refuses_before_a_job: bool = False
) -> Iterator[None]:
    """Convert the script's exceptions, with their traceback. Refused means no `results` yet."""
    try:
        yield
    except Refused as error:
        raise JobFailed.from_error(error) if results else error from None
    except StreamstepError, BrokenPipeError:
        raise
    except Exception as error:
        frames = error.__traceback__
        while frames and _is_launcher(frames.tb_frame.f_globals.get("__name__", "")):
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        is_import_error = isinstance(error, ModuleNotFoundError)
        fix = "Install that package, or name it with --pip." if is_import_error else ""
        error_class = Refused if refuses_before_a_job and not results else JobFailed
        raise error_class(f"The script failed.\n{text}", fix, code="script_failed") from None


def _is_launcher(module: str) -> bool:
    return module.partition(".")[0] in ("streamstep", "runpy", "contextlib", "pkgutil")
