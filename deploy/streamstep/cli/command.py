"""What every command has in common."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import NamedTuple

from streamstep.cli.display import Display
from streamstep.config import declared
from streamstep.storage.aws import Aws
from streamstep.storage.context import Context


class Command(NamedTuple):
    """The parser adds the AWS options to those that `add_arguments` declares."""

    run: Callable[[Namespace, Display], None]
    add_arguments: Callable[[ArgumentParser], object]
    example: str  # the arguments that follow the command's name
    reads_data: bool = False  # It then takes --requester-pays and --no-sign-request.


def build_context(options: Namespace, display: Display) -> Context:
    """Return a Context with the AWS options in `options`."""
    values = {option.attribute: vars(options).get(option.name) for option in declared.AWS}
    return Context(display, Aws(**{name: value for name, value in values.items() if value}))
