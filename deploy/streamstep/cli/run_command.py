"""The default command, `run`."""

import json
import sys
from argparse import Namespace
from dataclasses import replace
lazy import shutil

from streamstep.cli.display import Display
from streamstep.config import declared
from streamstep.config.assembly import Assembly, assemble
from streamstep.config.job_file import COMMA_LISTS, Values, split_list
from streamstep.model.errors import Refused, StreamstepError
from streamstep.model.job import Job, Result
from streamstep.runners import Runner
from streamstep.storage.aws import Aws
from streamstep.storage.context import Context
lazy from streamstep import api
lazy from streamstep.cli.mrjob_command import run_option
lazy from streamstep.cli.replay_command import add_replay_command
lazy from streamstep.cli.summary import show_summary
lazy from streamstep.count.step import describe_scripts


def run(options: Namespace, display: Display) -> None:
    """Run, describe or replay the job that `options` name."""
    assembly = assemble(options.job_file, _collect_values(options))
    try:
        _start(assembly, options, display)
    except StreamstepError as error:
        is_checkout = sys.argv[0].endswith("launch.py")
        command = [*(["python", sys.argv[0]] if is_checkout else ["streamstep"]), *options.argv]
        raise add_replay_command(error, command) from None


def _collect_values(options: Namespace) -> Values:
    values = {name: value for name, value in vars(options).items() if value is not None}
    for name in values.keys() & declared.ALL.keys():
        if declared.ALL[name].kind is dict:
            if malformed := [pair for pair in values[name] if "=" not in pair]:
                raise Refused(
                    f"{malformed[0]!r} has no value.", "Write KEY=VALUE.", code="invalid_value"
                )
            values[name] = dict(pair.split("=", 1) for pair in values[name])
        elif name in COMMA_LISTS:
            values[name] = [item for text in values[name] for item in split_list(text)]
    return values


def _use_node_python(job: Job, runner: Runner, display: Display) -> Job:
    """Return `job` on Python 3.9 if its commands ran on EMR's own, after a bootstrap action."""
    if job.python or not getattr(runner, "bootstrap", None):
        return job
    if not (python := shutil.which("python3.9")):
        display.warn("The replay runs python3 as Python 3.15, and on the nodes it is Python 3.9.")
    return replace(job, python=python)


def _start(assembly: Assembly, options: Namespace, display: Display) -> None:
    job, runner, aws, script, script_arguments, _ = assembly

    if assembly.has_count and (note := describe_scripts()):
        display.note(note)

    def launch(job: Job) -> Result:
        context = Context(display, Aws(**aws))
        if options.dry_run:
            print(json.dumps(api.describe_run(job, runner, context), indent=2))
        elif options.replay:
            api.replay(_use_node_python(job, runner, display), options.replay, context)
        else:
            result = api.run(job, runner, listener=display, **aws)
            show_summary(result, display, options.json)
            return result
        raise SystemExit(0)  # There is no output that an mrjob script could go on to read.

    if script:
        run_option(script, script_arguments, job, runner, launch, display)
    else:
        launch(job)
