"""The summary that every runner ends with."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import fields

from streamstep.cli.display import Display
from streamstep.model import settings
from streamstep.model.job import Counters, Result
from streamstep.model.units import format_bytes, format_duration
from streamstep.runners.local import task_logs
from streamstep.storage import get_scheme
from streamstep.streaming.task_reports import COUNTER_GROUP

_HIDDEN = ("Records with the ", "Records with field", "Splits with")  # Only --json shows these.
_WITH_GROUP = "Records with the group field"
_FIRST = ("Documents", "Words", "Distinct")
_SHOWN_FRAMEWORK_COUNTERS = ("Map input records", "Map output records", "Reduce output records")
_HADOOP_GROUPS = (
    settings.FRAMEWORK_COUNTERS,
    "File System Counters",
    "Job Counters",
    "Shuffle Errors",
    "File Input Format Counters",
    "File Output Format Counters",
)


def show_summary(result: Result, display: Display, as_json: bool) -> None:
    """Print the time, the counters and the output of `result`."""
    display.end_progress()
    if as_json:
        plain = {f.name: getattr(result, f.name) for f in fields(result) if f.repr}
        print(json.dumps({**plain, "counters": result.counters}, indent=2))
    elif not result.finished:
        print(result.run_id)
    if not result.finished:
        return
    duration = f"{result.seconds:.2f} s" if result.seconds < 60 else format_duration(result.seconds)
    headline = f"Done in {duration} ({result.runner})"
    if result.input_bytes and result.seconds:
        rate = format_bytes(result.input_bytes / result.seconds)
        headline += f": {format_bytes(result.input_bytes)} at {rate}/s"
    if result.sample_bytes:
        headline += (
            f"\nThis is the result for a sample of about {format_bytes(result.sample_bytes)}."
        )
    rows = _format_counter_rows(result)
    if result.runner == "emr":
        rows.append(("Cost", "unknown" if result.cost is None else f"about ${result.cost:,.2f}"))
    width = max((len(name) for name, _ in rows), default=0)
    lines = [headline, *(f"  {name:{width}}  {value:>13}" for name, value in rows)]
    lines.append(f"Output: {result.output}")
    if get_scheme(result.output):
        lines.append(f"Fetch it: streamstep fetch {shlex.quote(result.output)} results")
    if result.runner == "local" and task_logs.has_logs(result.output):
        command = f"streamstep logs {shlex.quote(result.output)}"
        lines.append(f"The tasks wrote to stderr. Read it: {command}")
    display.note("\n".join(lines))


def _format_counter_rows(result: Result) -> list[tuple[str, str]]:
    rows = []
    for number, counters in enumerate(result.step_counters, 1):
        step = f"Step {number}: " if len(result.step_counters) > 1 else ""
        rows += [(step + name, f"{amount:,}") for name, amount in _select_shown_counters(counters)]
    return rows


def _select_shown_counters(counters: Counters) -> Iterator[tuple[str, int]]:
    task_counters = counters.get(COUNTER_GROUP, {})
    if "Records written" in task_counters:  # select. Hadoop's record counters would repeat these.
        shown = [name for name in task_counters if not name.startswith((*_HIDDEN, "Documents"))]
        yield from ((name, task_counters[name]) for name in sorted(shown))
        return
    is_count = "Words" in task_counters
    for name in sorted(
        task_counters, key=lambda name: [*map(name.startswith, _FIRST), True].index(True)
    ):
        if not name.startswith(_HIDDEN):
            yield name, task_counters[name]
    if _WITH_GROUP in task_counters and (
        ungrouped := task_counters["Documents"] - task_counters[_WITH_GROUP]
    ):
        yield "Documents without the --by field", ungrouped
    records = counters.get(settings.FRAMEWORK_COUNTERS, {})
    if not is_count:
        yield from ((name, records[name]) for name in _SHOWN_FRAMEWORK_COUNTERS if name in records)
    elif (written := records.get("Reduce output records")) is not None and written < sum(
        amount for name, amount in task_counters.items() if name.startswith("Distinct")
    ):
        yield "Kept by --min-count", written
    for group, amounts in counters.items():
        if group not in (*_HADOOP_GROUPS, COUNTER_GROUP):
            yield from ((f"{group}: {name}", amount) for name, amount in amounts.items())
