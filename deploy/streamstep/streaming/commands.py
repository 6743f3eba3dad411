"""Hadoop's way to split a command into arguments, which is not the shell's."""

import re
from collections.abc import Iterable, Sequence

from streamstep.model.errors import Refused

# Only a space separates. A quote groups, and also ends the argument before it. Nothing escapes.
_ARGUMENT = re.compile(r"""'([^']*)'?|"([^"]*)"?|([^ '"]+)""")

# Programs that run the script that their first argument names, and their options that take a value.
_INTERPRETERS = {
    "python|pypy": ("-W", "-X"),
    "sh|bash|dash|ksh|zsh": ("-o", "-O", "-eo", "-euo"),
    "ruby|perl|node|nodejs": ("-I", "-r", "--require"),
    "php": ("-d",),
    "Rscript|lua|luajit|julia|tclsh|groovy|scala|dotnet|mono|pwsh|bun": (),
    "java": ("-cp", "-classpath"),
}
# Programs whose script follows the option -f.
_TAKES_SCRIPT_OPTION = re.compile(r"[gmn]?awk|g?sed|jq")
# Programs that start the command that follows their own options, numbers and variables.
_WRAPPERS = ("env", "nice", "nohup", "stdbuf", "time", "timeout")
_WRAPPER_ARGUMENT = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?")


def split_command(command: str) -> list[str]:
    """Return the arguments of `command`."""
    return [argument for match in _ARGUMENT.findall(command) if (argument := "".join(match))]


def join_command(argv: Iterable[str]) -> str:
    """Return the command that `split_command` splits into `argv`."""
    return " ".join(map(_quote_argument, argv))


def _quote_argument(argument: str) -> str:
    if not argument or ("'" in argument and '"' in argument):
        raise Refused(
            f"Hadoop cannot pass {argument!r}: it is empty or has both kinds of quotes.",
            "Put it in a script or a file.",
            code="unsupported_argument",
        )
    if not re.search("[ '\"]", argument):
        return argument
    return f'"{argument}"' if "'" in argument else f"'{argument}'"


def find_program_index(argv: Sequence[str]) -> int:
    """Return the index of the program, which may follow a wrapper such as `env A=1`."""
    index = 0
    while argv[index].rpartition("/")[2] in _WRAPPERS:
        rest = range(index + 1, len(argv))
        following = next((n for n in rest if not _WRAPPER_ARGUMENT.fullmatch(argv[n])), None)
        if following is None:
            break
        index = following
    return index


def find_script_index(argv: Sequence[str]) -> int:
    """Return the index of the interpreter's script, or else of the program.

    This is the only argument of a command that may be taken for a file to ship.
    """
    program = find_program_index(argv)
    name = argv[program].rpartition("/")[2].rstrip("0123456789.")
    arguments = range(program + 1, len(argv))
    if _TAKES_SCRIPT_OPTION.fullmatch(name):
        return next((n for n in arguments if re.fullmatch("-[nrEc]*f", argv[n - 1])), program)
    for names, options_with_value in _INTERPRETERS.items():
        for index in arguments if re.fullmatch(names, name) else ():
            if _gives_inline_code(name, argv[index]):
                break
            if not argv[index].startswith("-") and (argv[index - 1] not in options_with_value):
                return index
    return program


def _gives_inline_code(interpreter: str, argument: str) -> bool:
    letters = {"python": "cm", "pypy": "cm", "perl": "eE", "ruby": "e", "node": "ep", "php": "r"}
    last = "c" if interpreter.endswith("sh") else letters.get(interpreter, "e")
    return bool(re.fullmatch(f"-[a-zBEIOS]*[{last}]|--eval", argument))


def is_java_class(command: str) -> bool:
    """Return whether `command` is a qualified Java class name."""
    return bool(re.fullmatch(r"([a-z_]\w*\.){2,}[A-Z][\w$]*", command))
