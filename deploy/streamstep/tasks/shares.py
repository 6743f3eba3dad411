"""The split planner: divides input files into even shares, from their names and sizes alone."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from streamstep.model import settings
from streamstep.model.job import Step
from streamstep.readers import estimate_expansion
from streamstep.storage import Entry, get_scheme
from streamstep.storage.splits import Split
from streamstep.tasks.protocol import TaskSizes

# Opening a file takes about as long as reading this much text.
LOCAL_FILE_BYTES, REMOTE_FILE_BYTES = 32 << 10, 512 << 10
MIN_SPLIT_BYTES = 1 << 20


def estimate_work(file: Entry) -> int:
    """Return the cost of reading `file`, in bytes of plain text."""
    opening = REMOTE_FILE_BYTES if get_scheme(file.uri) else LOCAL_FILE_BYTES
    return opening + file.size * estimate_expansion(file)


def count_map_tasks(step: Step, sizes: TaskSizes, work: int, slot_count: int) -> int:
    """Return a number of tasks that fills whole waves of `slot_count`. Hadoop's settings win."""
    wave_count = max(math.ceil(work / (slot_count * sizes.max_map_bytes)), 1)
    task_count = min(slot_count * wave_count, work // sizes.min_map_bytes)
    task_count = settings.get_int(step.settings, settings.MAPS, task_count)
    if (max_bytes := settings.get_int(step.settings, settings.MAX_SPLIT, 0)) > 0:
        task_count = max(task_count, math.ceil(work / max_bytes))
    if (min_bytes := settings.get_int(step.settings, settings.MIN_SPLIT, 0)) > 0:
        task_count = min(task_count, work // min_bytes)
    return max(min(task_count, work >> 10), 1)


def plan_shares(
    files: Sequence[Entry], share_count: int, is_splittable: Callable[[Entry], bool]
) -> list[list[Split]]:
    """Return up to `share_count` shares of about equal work, which keep the order of `files`.

    The files lie end to end on one axis of work. A splittable file is cut where a share ends, and
    each split goes to the share that holds its midpoint.
    """
    works = list(map(estimate_work, files))
    share_work, offset = sum(works) / share_count, 0
    shares: list[list[Split]] = [[] for _ in range(share_count)]
    for file, work in zip(files, works, strict=True):
        work_per_byte, starts = work / max(file.size, 1), [0]
        if file.size > 2 * MIN_SPLIT_BYTES and is_splittable(file):
            for index in range(int(offset / share_work), math.ceil((offset + work) / share_work)):
                start = int((index * share_work - offset) / work_per_byte)
                if starts[-1] + MIN_SPLIT_BYTES <= start <= file.size - MIN_SPLIT_BYTES:
                    starts.append(start)
        for start, end in pairwise([*starts, file.size]):
            midpoint = offset + (start + end) / 2 * work_per_byte
            shares[int(midpoint / share_work)].append(Split(file, start, end - start))
        offset += work
    return [share for share in shares if share]
