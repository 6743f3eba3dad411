"""Gives the rehearsal the Python interpreters that are most like the nodes'."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection
from pathlib import Path

from streamstep.runners.runtime.build import list_runtime_modules
from streamstep.runners.runtime.interpreters import DEFAULT_NAMES, format_shim, write_shell_scripts
from streamstep.runners.runtime.nodes import NodeEnvironment


def build_search_path(
    interpreters: Collection[str],
    environment: NodeEnvironment,
    directory: Path,
    warn: Callable[[str], None],
) -> str:
    """Return a PATH on which each name in `interpreters` has the nodes' version and modules.

    `warn` is called for each one whose version this machine does not have.
    """
    site = directory / "site-packages"
    site.mkdir(parents=True)
    for path in list_runtime_modules():
        (site / path.name).symlink_to(path)
    # -S hides the other packages that are installed on this machine.
    runtime = f'export PYTHONPATH="$PYTHONPATH":{shlex.quote(str(site))}\n'
    shims = dict.fromkeys(DEFAULT_NAMES, runtime + format_shim(sys.executable, "-S"))
    for name in sorted(interpreters):
        is_default, version = environment.is_default(name), environment.get_version(name)
        if is_default and not environment.python:
            continue
        if "/" in name:  # A path cannot be redirected.
            executable = shutil.which(name)
        elif is_default and (executable := shutil.which(environment.python or "")):
            shims[name] = format_shim(executable)
        else:
            executable = shutil.which(f"python{version}")
            if not executable or not _read_version(executable):  # An inactive pyenv shim fails.
                executable = sys.executable
            shims[name] = format_shim(executable, "-S")
        if executable and (actual := _read_version(executable)) != version:
            warn(
                f"The rehearsal runs {name} as Python {actual}, and on the nodes it is "
                f"{f'Python {version}' if version else 'of an unknown version'}."
            )
    directories = [str(write_shell_scripts(directory / "bin", shims)), *os.get_exec_path()]
    return os.pathsep.join(path for path in directories if " " not in path)


def _read_version(executable: str) -> str:
    command = [executable, "-c", "import sys; print('%d.%d' % sys.version_info[:2])"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()
