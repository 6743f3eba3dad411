"""Checks, before a job starts, that this machine can start each of a step's programs."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from streamstep.model.errors import Refused
from streamstep.runners.shipping import read_shebang
from streamstep.streaming.commands import find_program_index, find_script_index


def check_program(
    role: str, argv: Sequence[str], links: Mapping[str, Path], search_path: str
) -> None:
    """Raise Refused if `argv` cannot start with the files in `links` and PATH=`search_path`."""

    def find_executable(word: str) -> Path | None:
        name, _, rest = os.path.normpath(word).partition("/")
        if name in links and (links[name] / rest).is_file():
            return links[name] / rest
        if "/" in word and not os.path.isabs(word):
            return None
        directories = (
            str(links[top.parts[0]].joinpath(*top.parts[1:])) for top in shipped_directories
        )
        path = shutil.which(word, path=os.pathsep.join([*directories, search_path]))
        return Path(path) if path else None

    relative = (Path(directory) for directory in search_path.split(os.pathsep))
    shipped_directories = [
        directory for directory in relative if directory.parts and directory.parts[0] in links
    ]
    word, script = argv[0], argv[find_script_index(argv)]
    if not (program := find_executable(word)):
        raise Refused(
            f"The {role} needs the program {word}, which was not found.",
            "Check its name, and that it is installed and on PATH. "
            "If it is a file of yours, give its path or ship it with --files.",
            code="program_not_found",
            path=word,
        )
    if os.path.isabs(script) and not os.path.exists(script):
        raise Refused(
            f"The {role} names {script}, and there is no such file.",
            "Check its path.",
            code="program_not_found",
            path=script,
        )
    shebang = read_shebang(program) if os.access(program, os.R_OK) else []
    for interpreter in (shebang[0], shebang[find_program_index(shebang)]) if shebang else ():
        if not find_executable(interpreter):
            name = os.path.basename(interpreter)
            name = "python3" if name.startswith("python") else name
            line = f"#!/usr/bin/env {name}"
            raise Refused(
                f"The #! line of {word} names {interpreter}, which this machine does not have.",
                f"Change that line to `{line}`." if find_executable(name) else f"Install {name}.",
                code="interpreter_not_found",
                path=interpreter,
            )
