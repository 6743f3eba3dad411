"""Gathers what a step's tasks need in their working directory."""

import os
import re
import shutil
from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
lazy import tarfile
lazy import zipfile

from streamstep.model.errors import Refused
from streamstep.model.job import Job, Step
from streamstep.model.scripts import is_unmodified
from streamstep.storage import bundle, get_basename, get_scheme, is_within, normalize_uri
from streamstep.storage.context import Context
from streamstep.streaming.commands import (
    find_program_index,
    find_script_index,
    is_java_class,
    join_command,
    split_command,
)

INTERPRETERS = {".py": "python3", ".sh": "sh", ".rb": "ruby", ".pl": "perl", ".js": "node"}
SCRIPT_SUFFIXES = (*INTERPRETERS, ".awk", ".R", ".php", ".bash")
PROGRAM_SUFFIXES = (*SCRIPT_SUFFIXES, ".exe", ".dll", ".jar")
ARCHIVE_SUFFIXES = (".zip", ".jar", ".tar", ".tar.gz", ".tgz")
# YARN writes these names into a shell script, unescaped.
_UNSAFE_CHARACTER = re.compile(r"[^\w.=+@-]", re.ASCII)


class ShippedFile(NamedTuple):
    """One name in a task's directory, and the local file, directory or archive behind it."""

    name: str
    path: Path
    is_archive: bool = False
    is_bundled_script: bool = False  # an unmodified mapper.py or reducer.py

    @property
    def file_name(self) -> str:
        """The name to store it under. Hadoop unpacks an archive by the suffix of that name."""
        suffixes = (end for end in ARCHIVE_SUFFIXES if self.path.name.endswith(end))
        return self.name + (next(suffixes) if self.is_archive else "")


class ShippedStep(NamedTuple):
    """A step with the files that its tasks need."""

    step: Step  # Its commands name each script as a task's directory does.
    files: Sequence[ShippedFile]


def gather_files(step: Step, directory: Path, context: Context) -> ShippedStep:
    """Return the files that `step` names, and the step with commands that use their short names.

    Copies of remote files and of normalized scripts go into `directory`, which is created.
    """
    directory.mkdir(parents=True)
    sources: dict[str, tuple[str, bool]] = {}

    def add(source: str, name: str, is_archive: bool = False) -> str:
        if _UNSAFE_CHARACTER.search(name) or not name.strip("."):
            raise Refused(
                f"Hadoop cannot give a task a file named {name!r}.",
                f"Give it a plain name there: '{source}#name'.",
                code="invalid_file_name",
                path=source,
            )
        if sources.setdefault(name, (source, is_archive)) != (source, is_archive):
            raise Refused(
                f"{sources[name][0]} and {source} would both be shipped as {name}.",
                "Rename one of them: PATH#name.",
                code="duplicate_file_name",
                path=source,
            )
        return name

    for entries, is_archive in ((step.files, False), (step.archives, True)):
        for entry in entries:
            add(*parse_file_spec(entry), is_archive)
    listed = {*sources, *step.plan.generated_files}
    words = {role: split_command(command) for role, command in step.commands.items()}
    for role, command in words.items():
        if not command:
            raise Refused(
                f"The {role} is empty.", f"Give --{role} a command.", code="empty_command"
            )
        index = find_script_index(command)
        word = command[index]
        if os.path.normpath(word).partition("/")[0] in listed:
            continue
        if source := _locate_script(word, role, index == find_program_index(command)):
            name = add(source, sanitize_name(get_basename(word)))
            if os.path.normpath(word) != name:
                command[index] = f"./{name}" if 0 < index == find_program_index(command) else name
    files = [_fetch_file(name, *source, directory, context) for name, source in sources.items()]
    for name, text in step.plan.generated_files.items():
        (directory / name).write_text(text, encoding="utf-8")
        files.append(ShippedFile(name, directory / name))
    commands = {role: _add_interpreter(command, files) for role, command in words.items()}
    return ShippedStep(replace(step, **commands), files)  # type: ignore[arg-type]


def sanitize_name(name: str) -> str:
    """Return `name` with an underscore for each character that YARN cannot take in a file name."""
    return _UNSAFE_CHARACTER.sub("_", name)


def parse_file_spec(entry: str) -> tuple[str, str]:
    """Return the URI and the name in a task's directory of `entry`, which is PATH[#name]."""
    if "#" in entry and not os.path.exists(entry):
        source, _, name = entry.rpartition("#")
        return normalize_uri(source), name
    return normalize_uri(entry), get_basename(normalize_uri(entry))


def _locate_script(word: str, role: str, is_program: bool) -> str | None:
    """Return where a command's script or program comes from, unless the nodes have it."""
    if re.match(r"(s3[an]?|hdfs)://", word):
        return normalize_uri(word)
    if os.path.isfile(word):
        system = ("/bin", "/sbin", "/usr", "/opt", *os.get_exec_path())
        is_installed = os.path.isabs(word) and any(is_within(word, top) for top in system if top)
        # A data file that happens to be named `env` or `sort` is not the program of that name.
        shadows_executable = (
            is_program and "/" not in word and shutil.which(word) and _is_data(Path(word))
        )
        return None if is_installed or shadows_executable else normalize_uri(word)
    if os.path.normpath(word) in bundle.SCRIPT_NAMES:
        return str(bundle.ROOT / os.path.normpath(word))
    may_be_installed = os.path.isabs(word) or (is_program and shutil.which(word))
    if word.endswith(PROGRAM_SUFFIXES) and not may_be_installed:
        raise Refused(
            f"The {role} names {word}, and there is no such file.",
            "Check its path. If it is installed where the tasks run, give its absolute path there.",
            code="program_not_found",
            path=word,
        )
    return None


def _fetch_file(
    name: str, source: str, is_archive: bool, directory: Path, context: Context
) -> ShippedFile:
    store = context.get_store(source)
    if not (entry := store.stat(source)):
        raise Refused(
            f"{source} does not exist.",
            "Check the path in --files or in the command.",
            code="file_not_found",
            path=source,
        )
    if is_archive and not entry.is_directory and not source.endswith(ARCHIVE_SUFFIXES):
        raise Refused(
            f"Hadoop cannot unpack {source}.",
            f"Use {', '.join(ARCHIVE_SUFFIXES)}.",
            code="unsupported_archive",
            path=source,
        )
    path = Path(source)
    if get_scheme(source):
        path = directory / f"{name}-{get_basename(source)}"
        store.download(entry, path)
    if not entry.is_directory and not is_archive:
        path = normalize_script(path, directory / name)
    return ShippedFile(name, path, is_archive and not entry.is_directory, is_unmodified(path))


def _read_prefix(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024).removeprefix(BOM_UTF8)


def _is_data(path: Path) -> bool:
    has_executable_header = _read_prefix(path).startswith((b"#!", b"\x7fELF"))
    return not (has_executable_header or path.name.endswith(PROGRAM_SUFFIXES))


def normalize_script(path: Path, copy: Path) -> Path:
    """Return `copy`, with LF line ends, no BOM and an execute bit, or `path` if it is data."""
    start = _read_prefix(path)
    if start.startswith(b"#!") or copy.name.endswith(SCRIPT_SUFFIXES):
        data = path.read_bytes()
        # A NUL marks a payload behind the script, as in a Python zip application.
        copy.write_bytes(
            data if b"\0" in data else data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")
        )
    elif start.startswith(b"\x7fELF"):
        shutil.copyfile(path, copy)
    else:
        return path
    copy.chmod(0o755)
    return copy


def read_shebang(path: Path) -> list[str]:
    """Return the arguments on the #! line of `path`, or an empty list if it has none."""
    start = _read_prefix(path) if path.is_file() else b""
    return os.fsdecode(start[2:].partition(b"\n")[0]).split() if start.startswith(b"#!") else []


def _add_interpreter(words: list[str], files: Sequence[ShippedFile]) -> str:
    if is_java_class(words[0]):
        return words[0]
    script = next((item for item in files if item.name == os.path.normpath(words[0])), None)
    if script and not read_shebang(script.path) and Path(script.name).suffix in INTERPRETERS:
        words = [INTERPRETERS[Path(script.name).suffix], *words]
    return join_command(words)


def pack_directory(item: ShippedFile, directory: Path) -> ShippedFile:
    """Return `item`, or a zip file of it in `directory` if it is a directory.

    YARN refuses a directory on S3, whose timestamp keeps changing.
    """
    if not item.path.is_dir():
        return item
    archive = directory / f"{item.name}.zip"
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as zipped:
        for parent, directories, files in os.walk(item.path, followlinks=True):
            directories[:] = sorted(set(directories) - {"__pycache__", ".git"})
            for path in (Path(parent, name) for name in sorted(files)):
                zipped.write(path, path.relative_to(item.path))
    return ShippedFile(item.name, archive, is_archive=True)


def unpack(archive: Path, directory: Path) -> None:
    """Extract `archive` into `directory` as YARN does."""
    try:
        if archive.name.endswith((".zip", ".jar")):
            shutil.unpack_archive(archive, directory, "zip")
        else:
            shutil.unpack_archive(archive, directory, "tar", filter=_filter_member)
    except (shutil.ReadError, tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise Refused(
            f"Cannot unpack {archive}: {error}.",
            "Pack it again.",
            code="corrupt_archive",
            path=str(archive),
        ) from error
    for path in directory.rglob("*"):
        if not path.is_symlink():
            path.chmod(0o755)  # as YARN does


def _filter_member(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo:
    """Allow a symbolic link to any path, as a virtual environment has. Nothing is written there."""
    return (tarfile.tar_filter if member.issym() else tarfile.data_filter)(member, destination)


def read_requirements(job: Job) -> list[str]:
    """Return the values of --pip and the lines of --requirements."""
    if not job.requirements:
        return list(job.pip)
    try:
        return [*job.pip, *Path(job.requirements).read_text(encoding="utf-8-sig").splitlines()]
    except (OSError, UnicodeError) as error:
        raise Refused(
            f"Cannot read {job.requirements}: {error}.",
            "Give --requirements a UTF-8 text file.",
            code="unreadable_requirements",
            path=job.requirements,
        ) from error


def build_task_environment(step: Step, *package_directories: str) -> dict[str, str]:
    """Return the variables of `step`, with `package_directories` added to PYTHONPATH."""
    # Shipped files are links into separate directories, so imports between them need ".".
    directories = [step.env.get("PYTHONPATH"), ".", *package_directories]
    return {**step.env, "PYTHONPATH": ":".join(filter(None, directories))}
