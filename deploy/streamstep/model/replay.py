"""The value of --replay, which names a failed task's input."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

OPTION = "--replay"
_RANGE = re.compile(r"(.+?):(\d{1,19})\+(\d{1,19})(?:,|$)", re.DOTALL)


class ByteRange(NamedTuple):
    uri: str
    start: int
    length: int


class Replay(NamedTuple):
    """[STEP:]map:FILE:LINE, [STEP:]map:FILE:START+LENGTH,... or [STEP:]reduce[:INPUT]."""

    step: int
    phase: str
    source: str = ""

    @classmethod
    def parse(cls, text: str) -> Replay | None:
        """Return None if `text` is not a valid value."""
        match = re.fullmatch(r"(?:([1-9]\d{0,8}):)?(map|reduce)(?::(.+))?", text, re.DOTALL)
        if not match:
            return None
        replay = cls(int(match[1] or 1), match[2], match[3] or "")
        return replay if replay.phase == "reduce" or replay.line or replay.ranges else None

    @classmethod
    def from_ranges(cls, step: int, ranges: Iterable[tuple[str, int, int]]) -> Replay:
        return cls(step, "map", ",".join(f"{uri}:{start}+{size}" for uri, start, size in ranges))

    @property
    def line(self) -> tuple[str, int] | None:
        match = re.fullmatch(r"(.+):([1-9]\d{0,18})", self.source, re.DOTALL)
        return (match[1], int(match[2])) if match else None

    @property
    def ranges(self) -> list[ByteRange]:
        return parse_byte_ranges(self.source)

    def __str__(self) -> str:
        step = str(self.step) if self.step > 1 else ""
        return ":".join(filter(None, (step, self.phase, self.source)))

    def assign_step(self, step: int, step_input: str) -> Replay | None:
        """Return this replay for step number `step`. A later step's reducers need `step_input`."""
        if self.phase == "map":
            return self._replace(step=step)
        return Replay(step, "reduce", step_input) if step == 1 or step_input else None

    def rename_paths(self, rename: Callable[[str], str]) -> Replay:
        """Return a copy with `rename` applied to each URI in `source`."""
        if self.phase == "reduce":
            return self._replace(source=rename(self.source))
        if self.line:
            return self._replace(source=f"{rename(self.line[0])}:{self.line[1]}")
        ranges = ((rename(uri), start, length) for uri, start, length in self.ranges)
        return Replay.from_ranges(self.step, ranges)


def parse_byte_ranges(text: str) -> list[ByteRange]:
    """Read splits as Hadoop logs them: FILE:START+LENGTH, separated by commas."""
    ranges, position = [], 0
    while match := _RANGE.match(text, position):
        ranges.append(ByteRange(match[1], int(match[2]), int(match[3])))
        position = match.end()
    return ranges if position == len(text) else []
