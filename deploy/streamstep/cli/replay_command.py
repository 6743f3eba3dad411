"""Formats the command that repeats a failed task."""

import shlex
from collections.abc import Sequence

from streamstep.model.errors import StreamstepError
from streamstep.model.replay import OPTION

MAX_SOURCE_LENGTH = 20_000  # A longer list of files is impractical to paste.


def add_replay_command[Error: StreamstepError](error: Error, argv: Sequence[str]) -> Error:
    """Return `error` with its `replay` written into `fix`, as the command `argv` plus --replay."""
    if not error.replay or len(error.replay.source) > MAX_SOURCE_LENGTH:
        return error.replace(replay=None)
    end = argv.index("--") if "--" in argv else len(argv)  # An MRJob's own arguments follow.
    kept = [
        argument
        for previous, argument in zip(["", *argv], argv[:end], strict=False)
        if OPTION not in (previous, argument.partition("=")[0])
    ]
    command = shlex.join([*kept, OPTION, str(error.replay), *argv[end:]])
    fix = f"{error.fix}\nTo repeat the failure on this machine:\n    {command}".strip()
    return error.replace(fix=fix, replay=None)
