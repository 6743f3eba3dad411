"""The runtimes that tests ship: stubs by default, or the real ones of `make runtimes`."""

import os
import shlex
import sys
import zipfile
from base64 import urlsafe_b64encode
from hashlib import sha256
from pathlib import Path

from rig.hadoops import TOOLS
from streamstep.model.listener import Silent
from streamstep.runners.runtime.build import Runtime
from streamstep.runners.runtime.cache import get_cache_directory, write_archive
from streamstep.runners.runtime.interpreters import format_shim, write_shell_scripts

BUILT = TOOLS / "runtimes"


def get_built_archive(processor):
    return BUILT / Runtime(processor, Silent()).archive_name


def write_wheel(name, source, tag="py3-none-any", version="1"):
    """Write a wheel of the module `name` to wheels/, and return that directory."""
    directory, info = Path("wheels").absolute(), f"{name}-{version}.dist-info"
    directory.mkdir(exist_ok=True)
    with zipfile.ZipFile(directory / f"{name}-{version}-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", source)
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
        digest = urlsafe_b64encode(sha256(source.encode()).digest()).rstrip(b"=").decode()
        wheel.writestr(
            f"{info}/RECORD", f"{name}.py,sha256={digest},{len(source)}\n{info}/RECORD,,\n"
        )
    return directory


def write_stubs(directory):
    """Cache runtimes whose python3 starts the tests' interpreter, with its compiled kernel."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    source = f"export XDG_CACHE_HOME={shlex.quote(user_cache)}\n{format_shim(sys.executable)}"
    write_shell_scripts(directory / "bin", {"python3": source})
    for processor in ("x86_64", "aarch64"):
        write_archive(directory, get_cache_directory() / Runtime(processor, Silent()).archive_name)
