"""The command line. Only this package prints, and only this module picks exit codes."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence

from streamstep.cli import commands
from streamstep.model.errors import JobFailed, Refused, StreamstepError
lazy from streamstep.cli.display import Display
lazy from streamstep.cli.mrjob_command import run as run_mrjob
lazy from streamstep.cli.parser import parse

DONE, FAILED, REFUSED, INTERRUPTED, PIPE_CLOSED = 0, 1, 2, 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, or else in sys.argv, and return its exit code."""
    # Garbage collection during the imports, and again at exit, would take 15 ms.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    argv = list(sys.argv[1:] if arguments is None else arguments)
    if argv[:1] == ["help"]:
        argv = [*argv[1:2], "--help"]
    if argv[:1] in (["mapper"], ["reducer"]):
        commands.run_script(argv[0], argv[1:])
        return DONE
    # SystemExit ends local tasks and removes scratch files. A job on EMR goes on.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    display = Display()
    try:
        with display:
            _run_command(argv, display)
            sys.stdout.flush()
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            sys.stdout.flush()
            return stop.code or DONE
        display.note(str(stop.code))
        return FAILED
    except StreamstepError as error:
        display.error(error)
        return REFUSED if isinstance(error, Refused) else FAILED
    except ModuleNotFoundError as error:
        fix = "In a checkout, run `make install` and then `. .venv/bin/activate`."
        display.error(
            Refused(f"This Python lacks the package {error.name}.", fix, code="missing_package")
        )
        return REFUSED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except OSError as error:
        display.error(JobFailed.from_error(error))
        return FAILED
    except KeyboardInterrupt:
        display.note("Interrupted.")
        return INTERRUPTED
    return DONE


def _run_command(argv: list[str], display: Display) -> None:
    if not argv:
        print(commands.format_overview())
    elif argv[0] == "mrjob":  # The arguments that follow are the script's own.
        run_mrjob(argv[1:], display)
    else:
        options = parse(argv)
        options.function(options, display)
