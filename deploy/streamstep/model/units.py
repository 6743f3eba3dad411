"""Numbers as people read and write them."""

import re

from streamstep.model.errors import Refused


def parse_size(size: str | int) -> int:
    """Read a size such as 10MB or 1.5GiB as a number of bytes."""
    pattern = r"(\d{1,18}(?:\.\d+)?) *(?:([kmgt])(i?))?b?"
    if match := re.fullmatch(pattern, str(size).strip().lower()):
        base = 1024 if match[3] else 1000
        if number := int(float(match[1]) * base ** " kmgt".index(match[2] or " ")):
            return number
    raise Refused(
        f"{size!r} is not a size.",
        "Write a number above 0 and a unit, such as 10MB.",
        code="invalid_size",
    )


def format_bytes(size: float) -> str:
    """Return `size` in decimal units, to three significant digits."""
    for unit in ("B", "KB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.2f} PB"


def format_duration(seconds: float) -> str:
    """Return `seconds` as [H:]MM:SS."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def format_count(number: int, noun: str) -> str:
    """Return `number` and `noun`, in the plural unless `number` is 1."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
