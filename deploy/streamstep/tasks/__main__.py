"""The entry point of every task's process: python -m streamstep.tasks MODE [ARGUMENT...]

MODE is `worker` for the local transport. Hadoop runs `map`, `reduce`, or `pipe COMMAND...`.
"""

import gc
import os
import sys

lazy from streamstep.tasks.hadoop.node import run_on_node
lazy from streamstep.tasks.local.worker import run_worker


def main(mode: str, *arguments: str) -> int:
    """Run one attempt, and return the exit code."""
    gc.set_threshold(100_000)
    with open(os.dup(1), "wb") as stdout:
        os.dup2(2, 1)  # What a library or a user's function prints goes to the log, not the data.
        if mode == "worker":
            return run_worker(arguments[0], stdout)
        return run_on_node(mode, arguments, stdout)


if __name__ == "__main__":
    exit_code = main(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(exit_code)  # Freeing large tables object by object would only take time.
