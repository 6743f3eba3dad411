"""python3 -m streamstep_mrjob --step-num=N --mapper|--combiner|--reducer"""

import gc
import io
import json
import os
import re
import runpy
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import reduce
from importlib import import_module
from typing import Any

from mrjob.job import MRJob

from . import SPEC_FILE, fast_json, fast_tasks, raw_input

# Only inline tasks import these. They run on the launcher's Python, where streamstep is importable.
_INLINE_MODULE, _PICKLING_MODULE = "streamstep.mrjob_compat.inline", "streamstep.parallel.pickling"


def _load_job_class(spec: dict[str, Any]) -> Any:
    if spec["pickled_class"]:
        return import_module(_INLINE_MODULE).deserialize_job_class(spec["pickled_class"])
    if spec["module"]:
        namespace = vars(import_module(spec["module"]))
    else:
        name = os.path.splitext(os.path.basename(spec["script"]))[0]
        sys.path.insert(0, os.path.dirname(os.path.abspath(spec["script"])))
        namespace = vars(import_module(name))
    outermost, *nested = spec["class_name"].split(".")
    job_class = reduce(getattr, nested, namespace[outermost])
    if spec["attributes"]:
        import_module(_INLINE_MODULE).restore_attributes(job_class, spec["attributes"])
    return job_class


def _hide_streams() -> Callable[[], None]:
    """Replace stdin and stdout with buffers. Return a function that restores them."""
    streams = sys.stdin, sys.stdout
    sys.stdin, sys.stdout = (io.TextIOWrapper(io.BytesIO()) for _ in streams)

    def restore() -> None:
        sys.stdin, sys.stdout = streams

    return restore


def _discard_script_output() -> None:
    """Keep what the script prints around `execute()` out of the task's output, and then exit."""
    execute, restore_streams = MRJob.execute, _hide_streams()

    def execute_and_exit(job: Any) -> None:
        restore_streams()
        execute(job)
        sys.stdout.flush()
        _hide_streams()
        sys.exit(0)

    MRJob.execute = execute_and_exit


def _chdir_until_defined(directory: str, class_name: str) -> None:
    """Work in `directory` until the class `class_name` is defined.

    mrjob loads an inline job in the user's directory, and a script may open files there. The rest
    of the script runs in the task's directory, as it could overwrite the user's files.
    """
    task_directory = os.getcwd()

    def return_when_defined(job_class: type) -> None:
        if job_class.__qualname__ == class_name:
            os.chdir(task_directory)

    MRJob.__init_subclass__ = classmethod(return_when_defined)
    os.chdir(directory)


def _run_job(spec: dict[str, Any]) -> None:
    if spec["defined_in"] and not spec["pickled_class"]:
        _chdir_until_defined(*spec["defined_in"])
    if spec["class_name"]:
        restore_streams = _hide_streams()
        job_class = _load_job_class(spec)
        restore_streams()
        job_class(sys.argv[1:]).execute()
        return
    if spec["is_inline"]:
        _discard_script_output()
    if spec["module"]:
        runpy.run_module(spec["module"], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(spec["script"], run_name="__main__")


def _set_mrjob_variables(input_names: dict[str, str]) -> None:
    os.environ.update(mapreduce_job_local_dir=os.getcwd(), job_local_dir=os.getcwd())
    for name in os.environ.keys() & {"mapreduce_map_input_file", "map_input_file"}:
        path = re.sub("^file:/+", "/", os.environ[name])
        os.environ[name] = f"file://{input_names.get(path, path)}"


def _print_error(error_class: type[BaseException], error: BaseException, frames: Any) -> None:
    """Start the traceback in the job's own code, below this package's frames."""
    first = frames
    while frames.tb_next:
        if frames.tb_frame.f_globals.get("__package__") == __package__:
            first = frames.tb_next
        frames = frames.tb_next
    traceback.print_exception(error_class, error, first)


def main() -> None:
    """Run the task that the arguments and SPEC_FILE describe."""
    sys.excepthook = _print_error
    with open(SPEC_FILE, encoding="utf-8") as file:
        spec = json.load(file)
    # A directory of the launching machine is missing on a cluster's nodes.
    sys.path[1:1] = filter(os.path.exists, spec["python_path"])
    if spec["module"] and not any(map(os.path.exists, spec["module_files"])):
        spec["module"] = None
    if spec["simulates_mrjob"]:
        _set_mrjob_variables(spec["input_names"])
    # Grouping makes many lists, and the collector would search them again and again.
    gc.set_threshold(50_000)
    fast_json.install()
    sys.argv = [spec["script"], *sys.argv[1:], *spec["arguments"]]
    with ExitStack() as cleanup:
        cleanup.enter_context(fast_tasks.patch_mrjob(spec, sys.argv[1:]))
        if spec["reads_files"] and sys.argv[2] == "--mapper":
            sys.argv += cleanup.enter_context(raw_input.fetch_input_file(not spec["is_inline"]))
        try:
            _run_job(spec)
        except Exception as error:
            if spec["error_file"]:
                # The first task to fail creates the file.
                with suppress(Exception), open(spec["error_file"], "xb") as error_file:
                    error_file.write(import_module(_PICKLING_MODULE).pickle_error(error))
            raise


if __name__ == "__main__":
    main()
