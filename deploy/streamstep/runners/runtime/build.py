"""Builds the runtime: conda-forge's Python, with the packages that our tasks import."""

import re
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
lazy import asyncio
lazy from importlib import metadata

lazy import rattler

from streamstep.model.errors import Refused
from streamstep.model.listener import Listener
from streamstep.runners.runtime.cache import (
    compute_digest,
    create_once,
    get_cache_directory,
    write_archive,
)
from streamstep.runners.runtime.packages import GLIBC_VERSION, Target, install_packages
from streamstep.runners.workspace import remove_tree
from streamstep.storage import bundle

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
TASK_PACKAGES = ("boto3", "cloudpickle", "fastwarc", "isal", "msgspec", "numba", "pyarrow")
_CONDA_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
_LIBRARY = f"lib/python{PYTHON_VERSION}"
_SITE = f"{_LIBRARY}/site-packages"
_UNUSED_FILES = (
    *("conda-meta", "include", "*-conda-linux-gnu", "share/terminfo", "share/man", "lib/terminfo"),
    *("lib/*.a", "lib/*tcl*", "lib/*tk*", "lib/tdbc*", "lib/libpython*", "lib/**/__pycache__"),
    *(f"{_LIBRARY}/{name}" for name in ("config-*", "ensurepip", "idlelib", "test", "tkinter")),
    *(f"{_SITE}/{name}" for name in ("bin", "*/**/tests", "pyarrow/include")),
    *(f"{_SITE}/pyarrow/*{name}*.so*" for name in ("flight", "azure", "gcs")),
)
# conda-forge's builds look for these under the prefix that they were installed in.
_SITECUSTOMIZE = """import os, sys
os.environ.setdefault("SSL_CERT_FILE", f"{sys.prefix}/ssl/cacert.pem")
os.environ.setdefault("PYTHONTZPATH", f"{sys.prefix}/share/zoneinfo")
"""


@cache
def find_task_distributions() -> dict[str, metadata.Distribution]:
    """Return the launcher's own distributions of TASK_PACKAGES and their dependencies, by name."""
    distributions = {}
    names = list(TASK_PACKAGES)
    for name in names:  # The list grows as dependencies are found.
        with suppress(metadata.PackageNotFoundError):  # a dependency for another platform
            distributions[name] = metadata.distribution(name)
            required = (text for text in distributions[name].requires or () if "extra" not in text)
            names += {re.split(r"[^\w.-]", text)[0].lower() for text in required} - set(names)
    return distributions


def list_runtime_modules() -> set[Path]:
    """Return the launcher's copy of each top-level package that tasks on the runtime can import."""
    installed = {
        Path(str(distribution.locate_file(file.parts[0])))
        for distribution in find_task_distributions().values()
        for file in distribution.files or ()
        if file.parts[0] not in ("..", "__pycache__")
    }
    return {*installed, bundle.PACKAGE, bundle.KERNEL}


def _list_pinned_versions() -> list[str]:
    return sorted(f"{name}=={item.version}" for name, item in find_task_distributions().items())


class Runtime(NamedTuple):
    """The launcher's Python minor version and package versions, for x86_64 or aarch64 nodes."""

    processor: str
    listener: Listener

    @property
    def archive_name(self) -> str:
        """A file name with the hash of the build's inputs, so it is known without a build."""
        digest = compute_digest(
            GLIBC_VERSION, _list_pinned_versions(), _UNUSED_FILES, _SITECUSTOMIZE
        )
        return f"python{PYTHON_VERSION}-{self.processor}-{digest}.tar.gz"

    def pack(self) -> Path:
        """Return the path of the runtime's archive in the cache. Build it if it is missing."""
        return create_once(get_cache_directory() / self.archive_name, self._build)

    def _build(self, archive: Path) -> None:
        self.listener.note(f"Building Python {PYTHON_VERSION} for the nodes. That happens once.")
        prefix = archive.with_name("prefix")
        try:
            asyncio.run(_install_interpreter(self.processor, prefix))
            install_packages(
                ["--only-binary=:all:", *_list_pinned_versions()],
                Target.for_nodes(PYTHON_VERSION, self.processor),
                prefix / _SITE,
            )
        except Exception as error:  # rattler's exceptions have no common base class.
            raise Refused(
                f"Cannot build the Python {PYTHON_VERSION} runtime for {self.processor} nodes. "
                f"{error.cause if isinstance(error, Refused) else error}",
                "Check that this machine reaches conda-forge and the package index, or name a "
                f"Python {PYTHON_VERSION} that the nodes have with --python PATH.",
                code="runtime_build_failed",
            ) from error
        _prepare_prefix(prefix)
        write_archive(prefix, archive)


async def _install_interpreter(processor: str, prefix: Path) -> None:
    platform = rattler.Subdir(_CONDA_PLATFORMS[processor])
    glibc = rattler.GenericVirtualPackage(
        rattler.PackageName("__glibc"), rattler.Version(GLIBC_VERSION), rattler.BuildString("0")
    )
    unix = rattler.GenericVirtualPackage(
        rattler.PackageName("__unix"), rattler.Version("0"), rattler.BuildString("0")
    )
    records = await rattler.solve(
        ["conda-forge"],
        [f"python {PYTHON_VERSION}.* *_cp{PYTHON_VERSION.replace('.', '')}", "libstdcxx"],
        platforms=[platform, "noarch"],
        virtual_packages=[glibc, unix],
    )
    await rattler.install(
        records,
        prefix,
        platform=platform,
        show_progress=False,
        alternative_target_prefix="/opt/streamstep/runtime",
    )


def _prepare_prefix(prefix: Path) -> None:
    """Remove the files that tasks do not use, and make the installation relocatable."""
    for pattern in _UNUSED_FILES:
        for path in list(prefix.glob(pattern)):
            remove_tree(path)
    (prefix / "bin/ld").symlink_to(next(prefix.glob("bin/*-ld")).name)  # It links the kernel.
    (prefix / _SITE / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    # Tasks cannot write bytecode into the runtime. numba is imported only once on each node.
    compile_all = [sys.executable, "-m", "compileall", "-qq", "-j0", "-x", "site-packages/numba/"]
    options = ["--invalidation-mode=unchecked-hash", "-s", str(prefix)]
    subprocess.run([*compile_all, *options, prefix / _LIBRARY], stdout=subprocess.DEVNULL)
