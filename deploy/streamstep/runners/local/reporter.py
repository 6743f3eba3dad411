"""Reads a program's standard error: counters and status lines, and the rest for the logs."""

import re

from streamstep.model.job import Counters, add_counters

HEAD_BYTES, TAIL_BYTES = 32 << 10, 64 << 10
MAX_GROUP_NAME, MAX_COUNTER_NAME = 128, 64
_COUNTER = re.compile(r"reporter:counter:\s*([^,]*),([^,]*),([-+]?[0-9]{1,19}),*\s*")
_REPORT = re.compile(rb"^reporter:.*\n", re.MULTILINE)


class Reporter:
    """Parses a program's stderr into counters and a bounded log."""

    def __init__(self) -> None:
        self.counters: Counters = {}
        self._partial_line = self._head = self._tail = b""
        self._dropped = 0

    def feed(self, data: bytes) -> None:
        """Take the next bytes of stderr."""
        lines, newline, rest = (self._partial_line + data.replace(b"\r", b"\n")).rpartition(b"\n")
        self._partial_line = rest[-TAIL_BYTES:]
        text, head_capacity = (
            _REPORT.sub(self._report, lines + newline),
            HEAD_BYTES - len(self._head),
        )
        self._head += text[:head_capacity]
        tail = self._tail + text[head_capacity:]
        self._tail = tail[-TAIL_BYTES:]
        self._dropped += len(tail) - len(self._tail) + len(rest) - len(self._partial_line)

    def _report(self, match: re.Match[bytes]) -> bytes:
        line = match[0].decode(errors="replace")
        if counter := _COUNTER.fullmatch(line):
            group, name = counter[1][:MAX_GROUP_NAME], counter[2][:MAX_COUNTER_NAME]
            add_counters(self.counters, {group: {name: int(counter[3])}})
        return b""  # A status line only shows that the program is alive.

    def finish(self) -> str:
        """Return the start and the end of what the program wrote besides its reports."""
        if self._partial_line:
            self.feed(b"\n")
        gap = f"\n[{self._dropped:,} bytes omitted]\n".encode() if self._dropped else b""
        return (self._head + gap + self._tail).decode(errors="backslashreplace").strip()
