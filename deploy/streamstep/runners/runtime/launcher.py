"""The Python interpreter and packages of tasks that run on this machine."""

import os
import shutil
import sys
from collections.abc import Collection
from pathlib import Path

from streamstep.model.errors import Refused
from streamstep.model.job import Job
from streamstep.model.listener import Listener
from streamstep.runners.runtime import interpreters
from streamstep.runners.runtime.interpreters import DEFAULT_NAMES
from streamstep.runners.shipping import ShippedStep
lazy from streamstep.runners.runtime.packages import Packages, Target, install_job_packages


def get_default_python(job: Job) -> str:
    """Return the interpreter that `python3` means for `job` on this machine."""
    interpreters.check_python_option(job.python)
    if job.python and not shutil.which(job.python):
        raise Refused(
            f"--python {job.python} does not exist on this machine, where the tasks would run.",
            f"Leave out --python to run them on {sys.executable}.",
            code="invalid_python_option",
        )
    return job.python or sys.executable


def build_search_path(job: Job, scratch: Path) -> str:
    """Return a PATH on which `python` and `python3` are the default interpreter of `job`."""
    shim = interpreters.format_shim(get_default_python(job))
    shims = interpreters.write_shell_scripts(scratch / "bin", dict.fromkeys(DEFAULT_NAMES, shim))
    return os.pathsep.join([str(shims), *os.get_exec_path()])


def has_foreign_packages(job: Job, steps: Collection[ShippedStep]) -> bool:
    """Return whether the packages of `job` are for another interpreter than the default one."""
    names = {name for step in steps for name in interpreters.list_interpreters(step)}
    return bool((job.pip or job.requirements) and names - DEFAULT_NAMES)


def install_local_packages(
    job: Job, steps: Collection[ShippedStep], scratch: Path, listener: Listener
) -> Packages | None:
    """Install the packages of `job` for the interpreter that runs the programs of `steps` here."""
    if not (job.pip or job.requirements):
        return None
    default_path, executables = build_search_path(job, scratch), set()
    for shipped in steps:
        for name in interpreters.list_interpreters(shipped):
            if not (path := shutil.which(name, path=shipped.step.env.get("PATH", default_path))):
                raise Refused(
                    f"--pip and --requirements install for {name}, which this machine lacks.",
                    "Install it, or use python3 in the commands and #! lines.",
                    code="program_not_found",
                )
            executables.add(path)
    targets = [Target.for_executable(path) for path in executables or [get_default_python(job)]]
    interpreters.check_single_target(target.description for target in targets)
    return install_job_packages(job, targets[0], scratch, listener)
