"""Reads progress, ids and counters from what Hadoop's client prints."""

import re
from collections.abc import Sequence

from streamstep.model.job import Counters

_PROGRESS = re.compile(r" map (\d{1,3})% reduce (\d{1,3})%")
_SPLITS = re.compile(r"number of splits:([1-9]\d{0,8})")
_SLOTS = re.compile(r"streamstep\.map\.slots=(\d{1,9})")
_COUNTERS = re.compile(r"Counters: \d+\r?\n((?:\t.*\n?)*)")
_COUNTER = re.compile(r"\t\t(.*)=(-?\d{1,19})\s*")


def parse_progress(log: str, arguments: Sequence[str] = ()) -> dict[str, float]:
    """Return the fraction done of each phase, given the log so far and the step's `arguments`."""
    if not (found := _PROGRESS.findall(log)):
        return {}
    mapped, reduced = (int(percent) / 100 for percent in found[-1])
    slots = next(filter(None, map(_SLOTS.fullmatch, arguments)), None)
    if slots and (splits := _SPLITS.search(log)):
        mapped = _estimate_finished_fraction(mapped, int(splits[1]), int(slots[1]))
    return {"map": mapped, "reduce": reduced}


def _estimate_finished_fraction(reported: float, tasks: int, slots: int) -> float:
    """A map task that reads a manifest counts as two thirds done for as long as it runs."""
    running = min(slots, tasks)
    finished = reported * tasks - 2 / 3 * running
    if finished > tasks - running:  # In the last wave, each task that is not finished is running.
        finished = 3 * reported * tasks - 2 * tasks
    return min(max(finished / tasks, 0), 1)


def parse_job_id(log: str) -> str | None:
    """Return the MapReduce job id, once the job has been submitted."""
    match = re.search(r"(?:Submitting tokens for job|Running job): (job_\w+)", log)
    return match[1] if match else None


def parse_application_id(log: str) -> str | None:
    """Return the YARN application id. Hadoop's local mode has none."""
    match = re.search(r"Submitted application (application_\w+)", log)
    return match[1] if match else None


def parse_counters(log: str) -> Counters:
    """Return the last table of counters in `log`."""
    counters: Counters = {}
    group = ""
    for line in "".join(_COUNTERS.findall(log)[-1:]).split("\n"):
        if counter := _COUNTER.fullmatch(line):
            counters.setdefault(group, {})[counter[1]] = int(counter[2])
        else:
            group = line.strip()
    return counters
