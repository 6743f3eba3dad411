"""The loop that runs in each worker process."""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any

from streamstep.model.errors import JobFailed
from streamstep.parallel import shared_arrays
from streamstep.parallel.pickling import pickle_by_value, pickle_error


def _build_error_response(error: BaseException) -> bytes:
    frames = "".join(traceback.format_tb(error.__traceback__)[1:])
    error.add_note(f"On the worker:\n{frames.rstrip()}")
    return pickle.dumps((False, pickle_error(error)))


def _exit_with_caller(caller_pid: int, array_prefix: str) -> None:
    """Exit when the caller does: if it was killed, it cannot stop workers or remove arrays."""
    while os.getppid() == caller_pid:
        time.sleep(0.1)
    shared_arrays.remove_array_files(array_prefix)
    os._exit(1)


def _handle_calls(connection: Connection[Any, Any]) -> None:
    """Respond to each call, and return when the caller sends None."""
    pickled_function, function = b"", None
    while (call := connection.recv()) is not None:
        new_function, item = call
        if new_function:
            pickled_function, function = new_function, None
        try:
            function = function or pickle.loads(pickled_function)
            response = pickle_by_value((True, function(pickle.loads(item))))
        except SystemExit as error:  # Raised as it is, this would end the caller too.
            cause = f"The function called sys.exit({error.code!r})."
            response = _build_error_response(JobFailed(cause, code="function_exited"))
        except Exception as error:
            response = _build_error_response(error)
        sys.stdout.flush()
        connection.send_bytes(response)


def serve(connection: Connection[Any, Any], caller_pid: int, array_prefix: str) -> None:
    """Handle the calls on `connection` until it closes or the process `caller_pid` exits."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The caller gets it too, and stops the workers.
    watcher = threading.Thread(
        target=_exit_with_caller, args=(caller_pid, array_prefix), daemon=True
    )
    watcher.start()
    try:
        _handle_calls(connection)
    except EOFError, ConnectionError:
        watcher.join()
