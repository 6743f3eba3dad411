"""The shell code around a task, and the bootstrap script, for mrjob's `setup` and `bootstrap`."""

import base64
import io
import os
import re
import shlex
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from streamstep.model.errors import Refused
from streamstep.mrjob_compat.task import SPEC_FILE

# The rehearsal takes exit code 127 to mean that only the nodes can run a task.
SKIP_REHEARSAL = '[ -z "$STREAMSTEP_REHEARSAL" ] || exit 127'


def build_tab_filter(key_fields: int) -> str:
    """Return a command that removes the tab that Hadoop adds to a line that is all key."""
    key = f"[^\t]*\\(\t[^\t]*\\)\\{{0,{key_fields - 1}\\}}"
    return f"LC_ALL=C sed 's/^\\({key}\\)\t$/\\1/'"


def build_map_and_combine_script(mapper: str, combiner: str, sorts_values: bool) -> str:
    """Return a script that runs `combiner` once on the sorted map output, as mrjob does locally."""
    order = "" if sorts_values else "-s -t '\t' -k1,1"
    lines = '"$TMPDIR/mapped"'
    return f"{mapper} >{lines}\nLC_ALL=C sort {order} -o {lines} {lines}\n{combiner} <{lines}\n"


def format_command(tokens: Sequence[Any], files: Any) -> str:
    """Join the `tokens` of a command that mrjob has parsed. A dict names one of `files`."""
    return "".join(
        token
        if isinstance(token, str)
        else f'"$start_directory"/{shlex.quote(files.name(**token))}'
        for token in tokens
    )


def format_export(name: str, value: str, prepends: bool) -> str:
    """Return a command that exports `value`, or with `prepends` puts it before the old value."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise Refused(
            f"cmdenv cannot set a variable named {name!r}.",
            "Use letters, digits and _.",
            code="invalid_option",
        )
    return f"export {name}={shlex.quote(value)}" + (f'"${{{name}:+:${name}}}"' if prepends else "")


def is_plain_export(command: str) -> bool:
    """Return whether `command` only exports variables, without running a program."""
    return bool(re.fullmatch(r"\s*export [^;&|`(<>\n]*", command))


def build_setup_lines(commands: Sequence[str], python: Sequence[str]) -> list[str]:
    """Return script lines that run `commands` with no stdin or stdout, under a per-node lock."""
    lines = ["start_directory=$PWD", "{", *commands, "} </dev/null >&2", 'cd "$start_directory"']
    if all(map(is_plain_export, commands)):
        return lines
    lock = shlex.join([*python, "-c", "import fcntl; fcntl.flock(9, fcntl.LOCK_EX)"])
    return [f"exec 9<{SPEC_FILE}", lock, *lines, "exec 9<&-"]


def build_bootstrap_script(
    commands: Sequence[Sequence[Any]], files: Any, shell: Sequence[str]
) -> str:
    """Return a self-contained script that runs `commands`, with their local `files` embedded."""
    program = shell if os.path.isabs(shell[0]) else ["/usr/bin/env", "-S", *shell]
    lines = [
        f"#!{' '.join(program)}",
        "set -e",
        "start_directory=$(mktemp -d)",
        'cd "$start_directory"',
    ]
    for name, path in sorted(files.name_to_path("file").items()):
        lines += [*_build_file_commands(name, path), f"chmod u+rx ./{shlex.quote(name)}"]
    for name, path in sorted(files.name_to_path("archive").items()):
        target = shlex.quote(f"./{name}")
        if path.endswith(".zip"):
            lines += [*_build_file_commands(".archive", path), f"unzip -q .archive -d {target}"]
        elif "://" in path and not re.search(r"\.(tar|tgz|gz|bz2)$", path):
            lines.append(f"aws s3 cp --only-show-errors --recursive {shlex.quote(path)} {target}")
        else:
            lines += [
                *_build_file_commands(".archive", path),
                f"mkdir {target}",
                f"tar xf .archive -C {target}",
            ]
        lines.append(f"chmod -R u+rx {target}")
    return "\n".join([*lines, "{", *(format_command(c, files) for c in commands), "} >&2", ""])


def _build_file_commands(name: str, source: str) -> list[str]:
    target = shlex.quote(f"./{name}")
    if "://" in source:
        return [f"aws s3 cp --only-show-errors {shlex.quote(source)} {target}"]
    try:
        data = _create_tar(source) if os.path.isdir(source) else Path(source).read_bytes()
    except OSError as error:
        raise Refused(
            f"Cannot read {source}: {error.strerror}.",
            "Check `bootstrap`.",
            code="unreadable_file",
            path=source,
        ) from None
    return [
        f"base64 -d >{target} <<'END_OF_FILE'",
        f"{base64.encodebytes(data).decode()}END_OF_FILE",
    ]


def _create_tar(directory: str) -> bytes:
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", dereference=True) as tar:
        tar.add(directory, ".")
    return data.getvalue()
