"""The table of commands."""

import sys
from collections.abc import Sequence
from importlib import import_module
lazy import runpy

lazy from streamstep.cli.command import Command
lazy from streamstep.storage.bundle import ROOT

ABOUT = "Run a Hadoop Streaming job on this machine, on Hadoop or on Amazon EMR."
# Each command's module is imported only when the command is used.
COMMANDS = {
    "run": ("", "run a job (the default command)"),
    "select": ("", "filter, decontaminate and deduplicate records"),
    "mrjob": ("mrjob_command", "run an mrjob script, in place of `python SCRIPT`"),
    "top": ("result_commands", "show the most frequent keys of a job's output"),
    "fetch": ("result_commands", "download a job's output"),
    "merge": ("result_commands", "add up the results of several counts"),
    "logs": ("emr_commands", "print a run's logs"),
    "mapper": ("", "the word count's mapper, for a pipe"),
    "reducer": ("", "the word count's reducer, for a pipe"),
    "setup": ("emr_commands", "prepare an AWS account for a first launch"),
    "list": ("emr_commands", "list recent clusters, with their age and cost"),
    "status": ("emr_commands", "print the state of a run on EMR"),
    "watch": ("emr_commands", "follow a run on EMR to its end"),
    "stop": ("emr_commands", "stop a run on EMR"),
}
_OVERVIEW = """{about}

  streamstep --input books/ --output counts/              count words here
  streamstep --input s3://b/in/ --output s3://b/out/      count words on EMR
  streamstep --input in/ --output out/ --mapper m.py:mapper --reducer sum

commands:
{commands}

`streamstep --help` lists a job's common options. Each command has --help too."""


def format_overview() -> str:
    """Return what a bare `streamstep` prints. It fits a screen of 24 lines."""
    listed = "\n".join(f"  {name:9}{about}" for name, (_, about) in COMMANDS.items())
    return _OVERVIEW.format(about=ABOUT, commands=listed)


def load_command(name: str) -> Command:
    """Import the module of the command `name`, and return the command."""
    command: Command = import_module(f"streamstep.cli.{COMMANDS[name][0]}").COMMANDS[name]
    return command


def run_script(name: str, arguments: Sequence[str]) -> None:
    """Run mapper.py or reducer.py as Python would. The script picks its own exit code."""
    sys.argv[1:] = arguments
    runpy.run_path(str(ROOT / f"{name}.py"), run_name="__main__")
