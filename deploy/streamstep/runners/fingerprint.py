"""A digest of all that decides a step's output, so that --resume skips only unchanged steps."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path

from streamstep.model.job import Job, Step
from streamstep.model.temporary_names import get_original_uri
from streamstep.model.version import __version__
from streamstep.runners import shipping
from streamstep.runners.pipeline import is_fully_listed
from streamstep.storage import normalize_uri
from streamstep.storage.context import Context
from streamstep.storage.inputs import Inputs
from streamstep.streaming.commands import split_command

# These hold paths, which may differ between runs. The files' contents are hashed instead.
_PATH_FIELDS = ("files", "archives", "libjars", "inputs")


def compute_fingerprint(
    job: Job, step: Step, inputs: Inputs, earlier: Sequence[str], runs_here: bool, context: Context
) -> str:
    """`earlier` names the output of the steps that this one reads, with their fingerprints."""
    with tempfile.TemporaryDirectory(prefix="streamstep-") as scratch:
        step, files = shipping.gather_files(step, Path(scratch, "files"), context)
        shipped = [(file.name, file.is_archive, _hash_contents(file.path)) for file in files]
    components = [
        __version__,
        [(f.name, getattr(step, f.name)) for f in fields(step) if f.name not in _PATH_FIELDS],
        shipped,
        job.python,
        shipping.read_requirements(job),
        [context.get_store(jar).stat(jar) for jar in map(normalize_uri, step.libjars)],
        list(_stat_installed_programs(step)) if runs_here else [],
        list(_get_input_versions(inputs)),
        earlier,
    ]
    return hashlib.sha256(ascii(components).encode()).hexdigest()[:16]


def _hash_contents(path: Path) -> object:
    if path.is_dir():
        children = (child for child in path.iterdir() if child.name not in ("__pycache__", ".git"))
        return [(child.name, _hash_contents(child)) for child in sorted(children)]
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _stat_installed_programs(step: Step) -> Iterator[object]:
    """The programs and files that a command uses in place, without shipping them."""
    for command in step.commands.values():
        program, *arguments = split_command(command)
        # A path may also be part of an argument, as in `--list=/a` or `sh -c 'sort | /b'`.
        inner = re.findall(r"""/[^\s'";,|&<>()]+""", " ".join(arguments))
        for path in (shutil.which(program), *arguments, *inner):
            # /dev/stderr may lead to a log file, which changes in every run.
            if path and re.match("/(?!dev/)", path) and os.path.isfile(path):
                status = os.stat(path)
                yield path, status.st_size, status.st_mtime_ns


def _get_input_versions(inputs: Inputs) -> Iterator[object]:
    """Input whose version is not known gets a random one, because it may have changed."""
    for file in inputs.files:
        if (
            name := get_original_uri(file.uri)
        ) != file.uri:  # a sample or stdin, written for this run
            yield name, _hash_contents(Path(file.uri))
        else:
            yield file.uri, file.size, file.version or os.urandom(8)
    if not is_fully_listed(inputs):
        yield os.urandom(8)
