"""An option is declared once, as a dataclass field. The command line and job files read that."""

from dataclasses import field
from typing import Any


def declare_option[Value](
    default: Value, help: str, metavar: str = "", *aliases: str, flag: str = ""
) -> Value:
    """Return a dataclass field that is also the option `--<flag>`, or else `--<field name>`.

    Its kind follows the field's type: a switch, a number, a text, a list, or KEY=VALUE pairs.
    """
    metadata = {"help": help, "metavar": metavar, "aliases": aliases, "flag": flag}
    declaration: Any
    if isinstance(default, dict):
        declaration = field(default_factory=dict, metadata=metadata)
    else:
        declaration = field(default=default, metadata=metadata)
    return declaration  # type: ignore[no-any-return]
