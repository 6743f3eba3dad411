"""Parses the `-k` options of Hadoop's key-field partitioner and comparator."""

import re
from typing import NamedTuple

from streamstep.model.errors import Refused

_POSITION = r"0*([1-9]\d{0,8})(?:\.(\d{1,9}))?([nr]*)"
_KEY = re.compile(rf"-k{_POSITION}(?:,{_POSITION})?", re.ASCII)


class KeySpec(NamedTuple):
    """One -k option, in the kernel's field order. A last field or character of 0 means the end."""

    first_field: int = 1
    first_char: int = 1
    last_field: int = 0
    last_char: int = 0
    numeric: bool = False
    reverse: bool = False


def parse_key_specs(options: str) -> list[KeySpec]:
    """Return one KeySpec for each -k in `options`."""
    arguments = re.sub(r"-k\s+", "-k", options).split()
    if not arguments:
        return []
    global_flags = "".join(argument for argument in arguments if argument in ("-n", "-r", "-nr"))
    specs = []
    for argument in [argument for argument in arguments if argument.startswith("-k")] or ["-k1"]:
        match = _KEY.fullmatch(argument)
        if not match or int(match[2] or 1) < 1:
            raise Refused(
                f"{argument!r} is not a key specification.",
                "Write -kFIELD[.CHAR][,FIELD[.CHAR]][n][r], such as -k2,2nr. Both count from 1.",
                code="invalid_key_spec",
            )
        first, first_char, flags, last, last_char, more_flags = match.groups("")
        flags = flags + more_flags or global_flags
        positions = int(first), int(first_char or 1), int(last or 0), int(last_char or 0)
        specs.append(KeySpec(*positions, numeric="n" in flags, reverse="r" in flags))
    return specs
