"""Reads the command line."""

import argparse
import os
import textwrap
from collections.abc import Sequence
from typing import Any, NoReturn

from streamstep.cli import commands, hadoop_line
from streamstep.cli.run_command import run
from streamstep.config import declared
from streamstep.config.declared import build_unknown_name_error
from streamstep.count.options import StoreOnce
from streamstep.model.errors import Refused
from streamstep.model.version import __version__

_EXAMPLES = """examples:
  streamstep --input books/ --output counts/
  streamstep --input s3://b/in/ --output s3://b/out/ --instances 5 --spot
  streamstep --input in/ --output out/ --mapper 'ruby m.rb' --reducer r.py"""
_MORE_EXAMPLES = """
  streamstep -D k=v -files m.py -mapper m.py -input in -output out
  streamstep --mrjob my_job.py --input in/ --output out/ -- --its-option
  streamstep run job.toml --resume"""
_SELECT_EXAMPLE = """examples:
  streamstep select --input web/ --output clean/ --without-phrases exam.txt
  streamstep select --input web/ --output en.parquet --where 'lang == "en"'
  streamstep select --input web/ --output distinct/ --unique text"""
_HELP_ALL = "--help-all"
_HIDDEN = {"help": argparse.SUPPRESS}


class _Help(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=26)

    def _format_action_invocation(self, action: argparse.Action) -> str:
        """Show each option once. Hadoop's names for it are in the docs."""
        if not action.option_strings or action.dest not in declared.ALL:
            return super()._format_action_invocation(action)
        value = self._format_args(action, action.dest.upper()) if action.nargs != 0 else ""
        short = "-D, " * ("-D" in action.option_strings)
        return f"{short}{action.option_strings[0]} {value}".rstrip().replace(" [PATH ...]", "...")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        help = _HELP_ALL if _HELP_ALL in self._option_string_actions else "--help"
        raise Refused(
            message[0].upper() + message[1:], f"See `{self.prog} {help}`.", code="invalid_option"
        )

    def _get_option_tuples(self, option_string: str) -> list[Any]:
        """Accept -n1, but do not take -inp for -input, or -inputx for -input with a value."""
        found = super()._get_option_tuples(option_string)
        return [match for match in found if match[1] == option_string[:2] and match[0].nargs != 0]


def _add_option(group: Any, option: declared.Option, is_shown: bool = True) -> None:
    keywords: dict[str, Any] = {"action": "store_true"}
    if option.kind is not bool:
        keywords = {"metavar": option.metavar or None, "choices": option.choices}
        keywords |= {"action": "append"} if option.kind in (list, dict) else {"type": option.kind}
    if option.name == "input":  # The shell expands --input *.txt to several arguments.
        keywords |= {"action": "append", "nargs": "+"}
    if option.name in ("phrases", "stopwords", "without-phrases", "unique"):
        keywords["action"] = StoreOnce
    names = (f"--{option.name}", *option.aliases)
    text = option.help if is_shown else argparse.SUPPRESS
    group.add_argument(*names, dest=option.name, default=None, help=text, **keywords)


def _parse_run(parser: _Parser, argv: list[str], is_select: bool) -> argparse.Namespace:
    parser.usage = "streamstep [run] [JOB.toml] --input PATH... --output PATH [options]"
    parser.description = (
        f"{commands.ABOUT}\nA pasted Hadoop Streaming line works too.\n\n"
        + textwrap.fill(f"commands (each has --help): {' '.join(commands.COMMANDS)}", 80)
    )
    shows_all = _HELP_ALL in argv
    parser.epilog = _EXAMPLES + _MORE_EXAMPLES * shows_all
    if is_select:
        parser.usage = "streamstep select --input PATH... --output PATH [options]"
        parser.description = "Filter, decontaminate and deduplicate whole records."
        parser.epilog, argv = _SELECT_EXAMPLE, ["--select", *argv]
    parser.set_defaults(function=run, argv=argv)
    add = parser.add_argument
    add_rare = add if shows_all else lambda *names, **keywords: add(*names, **keywords | _HIDDEN)
    add("job_file", nargs="?", metavar="JOB.toml", help="a job file; options override it")
    add(_HELP_ALL, action="help", help="show every option, not only the common ones")
    add_rare("--version", action="version", version=__version__)
    add("--dry-run", action="store_true", help="check the job and print its plan as JSON")
    add_rare("--replay", metavar="TASK", help="run a failed task's input here; write no output")
    add_rare("--json", action="store_true", help="print the summary as JSON")
    common = declared.COMMON_FOR_SELECT if is_select else dict.fromkeys(declared.COMMON, "")
    for title, declarations in declared.GROUPS.items():
        group = parser if is_select and not shows_all else parser.add_argument_group(title)
        for option in declarations:
            if is_select:
                option = option._replace(help=common.get(option.name) or option.help)
            _add_option(group, option, shows_all or option.name in common)
    separator_index = argv.index("--") if "--" in argv else len(argv)
    flags_with_value = [flag for flag, a in parser._option_string_actions.items() if a.nargs != 0]
    translated, default_fs = hadoop_line.translate_hadoop_options(
        argv[:separator_index], flags_with_value
    )
    options, unknown = parser.parse_known_args(translated)
    vars(options)["mrjob-args"] = argv[separator_index + 1 :] or None
    first = options.job_file
    if first and first == argv[0] and not first.endswith(".toml") and not os.path.isfile(first):
        raise build_unknown_name_error("command", first, list(commands.COMMANDS), help="--help")
    _refuse_unknown(unknown, [*parser._option_string_actions, *hadoop_line.HADOOP_OPTIONS])
    if options.input:
        paths = _flatten_input_paths(options.input, options.job_file)
        options.input = [hadoop_line.resolve_on_file_system(path, default_fs) for path in paths]
    options.output = options.output and hadoop_line.resolve_on_file_system(
        options.output, default_fs
    )
    return options


def _flatten_input_paths(groups: Sequence[Sequence[str]], job_file: str | None) -> list[str]:
    for *others, last in groups:
        if others and not job_file and last.endswith(".toml") and not others[0].endswith(".toml"):
            raise Refused(
                f"{last} could be the job file or an input.",
                f"Put a job file first: `streamstep {last} ...`. Give an input its own --input.",
                code="ambiguous_argument",
            )
    return [path for group in groups for path in group]


def _parse_other(command: str, parser: _Parser, argv: list[str]) -> argparse.Namespace:
    declaration = commands.load_command(command)
    declaration.add_arguments(parser)
    parser.set_defaults(function=declaration.run)
    group = parser.add_argument_group("AWS")
    for option in declared.AWS if declaration.reads_data else declared.AWS_ACCOUNT:
        _add_option(group, option)
    about = commands.COMMANDS[command][1]
    parser.description = f"{about[0].upper()}{about[1:]}."
    parser.epilog = f"example:\n  streamstep {command} {declaration.example}".rstrip()
    options, unknown = parser.parse_known_args(argv)
    _refuse_unknown(unknown, list(parser._option_string_actions), f"{command} --help")
    return options


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Return the options in `arguments`. Their `function` runs the command."""
    argv = list(arguments)
    command = argv.pop(0) if argv[0] in commands.COMMANDS else "run"
    prog = "streamstep" if command == "run" else f"streamstep {command}"
    parser = _Parser(prog, formatter_class=_Help, allow_abbrev=False)
    if command in ("run", "select"):
        return _parse_run(parser, argv, is_select=command == "select")
    return _parse_other(command, parser, argv)


def _refuse_unknown(argv: Sequence[str], known: Sequence[str], help: str = _HELP_ALL) -> None:
    if flags := [argument.partition("=")[0] for argument in argv if argument.startswith("-")]:
        raise build_unknown_name_error("option", flags[0], known, help=help)
    if argv:
        raise Refused(
            f"The argument {argv[0]} belongs to no option.",
            "Put quotes around a command that has spaces, and commas between --files.",
            code="unexpected_argument",
        )
