"""Installs Python packages on this machine, for one of its interpreters or for the nodes'.

A wrong requirement then fails before anything is paid for, and the nodes need no package index.
uv does the work, because pip evaluates a package's markers for the Python that it runs on.
"""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

lazy from uv import find_uv_bin

from streamstep.model.errors import Refused
from streamstep.model.job import Job
from streamstep.model.listener import Listener
from streamstep.runners.runtime.cache import (
    compute_digest,
    create_once,
    get_cache_directory,
    write_archive,
)
from streamstep.runners.shipping import read_requirements

GLIBC_VERSION = "2.34"  # Amazon Linux 2023
_UV_VARIABLES = {"index-url": "UV_INDEX_URL", "extra-index-url": "UV_EXTRA_INDEX_URL"}
# A requirement that is a path, a URL or an option can change while its text stays the same.
_MUTABLE_REQUIREMENT = re.compile(r"\s*(?:[.$]|-(?!-hash)|[^#]*(?:[/@]|\.(?:whl|zip|tar)\b))")


class Target(NamedTuple):
    """The interpreter that packages are installed for."""

    description: str
    uv_options: Sequence[str]
    is_local: bool = False

    @classmethod
    def for_nodes(cls, version: str, processor: str) -> Target:
        """Return the target for Python `version`, such as 3.11, on x86_64 or aarch64 nodes."""
        options = [
            f"--python={sys.executable}",
            f"--python-version={version}",
            f"--python-platform={processor}-manylinux_{GLIBC_VERSION.replace('.', '_')}",
        ]
        return cls(f"the nodes' Python {version} on {processor}", options)

    @classmethod
    def for_executable(cls, executable: str) -> Target:
        """Return the target for an interpreter on this machine."""
        code = "import sysconfig as s; print(s.get_config_var('SOABI'), s.get_platform())"
        abi = subprocess.run([executable, "-c", code], capture_output=True, text=True).stdout
        return cls(abi.strip() or executable, [f"--python={executable}"], is_local=True)


class Packages(NamedTuple):
    """A directory of installed packages."""

    directory: Path

    @property
    def archive_name(self) -> str:
        """A file name that changes with the content of any installed file."""
        records = sorted(self.directory.glob("*.dist-info/RECORD"))
        return f"packages-{compute_digest(*map(Path.read_bytes, records))}.tar.gz"

    def pack(self) -> Path:
        """Return the path of an archive of the packages."""
        archive = self.directory.with_name(self.archive_name)
        return create_once(archive, partial(write_archive, self.directory))


def install_job_packages(job: Job, target: Target, scratch: Path, listener: Listener) -> Packages:
    """Install `job.pip` and `job.requirements` for `target`, or reuse a cached installation."""
    requirements = read_requirements(job)
    parent = scratch if any(map(_MUTABLE_REQUIREMENT.match, requirements)) else None
    key = compute_digest(requirements, target.description, _get_index_settings())
    arguments = [f"--requirements={job.requirements}"] if job.requirements else []

    def install(directory: Path) -> None:
        listener.note(f"Installing the job's Python packages for {target.description}")
        install_packages([*arguments, "--", *job.pip], target, directory)

    return Packages(create_once((parent or get_cache_directory()) / f"site-{key}", install))


def install_packages(arguments: Sequence[str], target: Target, directory: Path) -> None:
    """Run `uv pip install` with `arguments`, into `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    index_options, index_variables = _get_index_settings()
    command = [find_uv_bin(), "pip", "install", "--quiet", "--color=never", *index_options]
    process = subprocess.run(
        [*command, f"--target={directory}", *target.uv_options, *arguments],
        env={**index_variables, **os.environ},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )
    if process.returncode:
        raise Refused(
            f"Cannot install the packages for {target.description}:\n"
            f"{process.stderr.strip()[-800:]}",
            "Check the names and versions in --pip and --requirements, and that this machine "
            "reaches the package index.",
            code="package_install_failed",
        )
    # An extension that was compiled here from source may need libraries that the nodes lack.
    for wheel in () if target.is_local else directory.glob("*.dist-info/WHEEL"):
        if not re.search(r"(?m)^Tag: .*(-any|manylinux)", wheel.read_text(encoding="utf-8")):
            raise Refused(
                f"{wheel.parent.stem} has compiled code and no wheel for {target.description}.",
                "Choose a version that has one, or build it on the nodes with --bootstrap.",
                code="package_has_no_wheel",
            )


@cache
def _list_pip_config(environment: frozendict[str, str]) -> str:
    command = [sys.executable, "-m", "pip", "config", "list"]
    return subprocess.run(command, env=environment, capture_output=True, errors="replace").stdout


def _get_index_settings() -> tuple[list[str], dict[str, str]]:
    """Return pip's index settings as uv's options and variables.

    uv does not read them itself, and a private package must not come from a public index.
    """
    config = _list_pip_config(frozendict(os.environ))
    entries = re.findall(r"(?m)^(global|install|:env:)\.([\w-]+)='(.*)'$", config)
    entries.sort(key=lambda entry: ("global", "install", ":env:").index(entry[0]))
    settings = {name: value.replace("\\n", " ").strip() for _, name, value in entries}
    links = settings.get("find-links", "").split()
    options = [f"--find-links={link}" for link in links if "://" in link or os.path.isdir(link)]
    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        options.append("--no-index")
    # An index's URL may contain a password, so it stays off the command line.
    return options, {uv: settings[pip] for pip, uv in _UV_VARIABLES.items() if pip in settings}
