"""Plans a task step for this machine, and runs its attempts through the local scheduler."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path

from streamstep.model import settings
from streamstep.model.job import Counters, Step
from streamstep.runners.local.scheduler import Attempt, Scheduler
from streamstep.runners.machine import get_usable_memory
from streamstep.runners.output import get_part_suffix
from streamstep.storage import Entry, get_parent_uri, get_scheme
from streamstep.storage.splits import Split
from streamstep.streaming.task_reports import COUNTER_GROUP
from streamstep.tasks import attempt as names
from streamstep.tasks import shares
from streamstep.tasks.local.phases import Outcome, Phase, run_map, run_reduce
from streamstep.tasks.protocol import Task
lazy from streamstep.runners import shipping
lazy from streamstep.tasks.local.worker import run_in_process

# A share costs a few reads of its file's head and edges, and those are slow on S3.
LOCAL_SHARE_BYTES, REMOTE_SHARE_BYTES = 16 << 20, 128 << 20
SHARES_PER_WORKER = 8
# Parts of every task hold the GIL. Above this much work, processes gain more than they cost.
MAX_WORK_IN_THREADS = 128 << 20
MIN_MEMORY, MAX_MEMORY = 96 << 20, 2 << 30


def run_step(
    task: Task,
    step: Step,
    files: Sequence[Entry],
    parts: Path,
    scheduler: Scheduler,
    splits: Sequence[Split],
) -> Counters:
    """Run `task` on `files`, or else on `splits`, and write the part files to `parts`."""
    workers, aws = scheduler.workers, scheduler.context.aws
    work = sum(map(shares.estimate_work, files))
    reducer_count = step.reducers
    if reducer_count is None:  # Threads share one partition by ranges of keys. Processes cannot.
        busy_workers = min(workers, math.ceil(work / task.get_sizes().min_map_bytes))
        reducer_count = 1 if task.releases_gil else max(busy_workers, 1)
    memory = min(get_usable_memory() // (2 * workers), MAX_MEMORY)
    is_small = work * (5 if task.read_options.fields else 1) <= MAX_WORK_IN_THREADS
    # Only users' code opens shipped files by name. It holds the GIL, so it always gets a process.
    working_directory = Path() if task.releases_gil else _link_files(step, parts, scheduler)
    phase = Phase(
        task,
        reducer_count,
        memory=max(scheduler.sort_mb << 20 if scheduler.sort_mb else memory, MIN_MEMORY),
        separator=step.settings.get(settings.OUTPUT_SEPARATOR, "\t"),
        codec_suffix=get_part_suffix(step),
        input_directory=get_parent_uri(files[0].uri) if files else "",
        aws={field.name: getattr(aws, field.name) for field in fields(aws) if field.metadata},
    )

    def run_phase(
        name: str, functions: Sequence[Callable[..., Outcome]], size: int, in_threads: bool
    ) -> list[Outcome]:
        def run_attempt(function: Callable[..., Outcome], attempt: Attempt) -> Outcome:
            if in_threads:
                return function(attempt.task, attempt.directory, scheduler.context, attempt.advance)
            return run_in_process(phase, name, function, attempt, scheduler, working_directory)

        outcomes = scheduler.run_phase(name, [partial(run_attempt, f) for f in functions], size)
        for outcome in outcomes:
            counters.update(outcome.counters)
            for part in outcome.parts:
                part.rename(parts / part.name)
            for file_name, data in outcome.side_files.items():
                (parts / file_name).write_bytes(data)
        return outcomes

    counters: Counter[str] = Counter()
    planned = [list(splits)] if splits else _plan_shares(task, step, files, work, workers)
    (claims := parts.with_name("claims")).mkdir()
    # One task for each worker, because each task emits all of its distinct keys.
    maps = [partial(run_map, phase, planned, claims)] * max(min(workers, len(planned)), 1)
    outcomes = run_phase("map", maps, sum(f.size for f in files), task.releases_gil and is_small)
    names.check_fields(task.read_options, counters)
    phase = phase._replace(map_counters=dict(counters))
    if reducer_count:
        partitions = [
            [block for outcome in outcomes for block in outcome.blocks.get(partition, ())]
            for partition in range(reducer_count)
        ]
        thread_count = max(workers // reducer_count, 1) if task.releases_gil else 1
        reduces = [partial(run_reduce, phase, blocks, thread_count) for blocks in partitions]
        size = sum(block.size for blocks in partitions for block in blocks)
        run_phase("reduce", reduces, size, task.releases_gil)
        counters[names.REDUCE_INPUT] = counters[names.MAP_OUTPUT]
    return {
        COUNTER_GROUP: names.select_public_counters(counters),
        settings.FRAMEWORK_COUNTERS: {
            n: counters[n] for n in names.RECORD_COUNTERS if n in counters
        },
    }


def _link_files(step: Step, parts: Path, scheduler: Scheduler) -> Path:
    """Return a directory that holds the files and archives of `step`, as on Hadoop."""
    (directory := parts.with_name("work")).mkdir()
    only_files = Step(files=step.files, archives=step.archives)
    for file in shipping.gather_files(
        only_files, parts.with_name("files"), scheduler.context
    ).files:
        if file.is_archive:
            shipping.unpack(file.path, directory / file.name)
        else:
            (directory / file.name).symlink_to(file.path)
    return directory


def _plan_shares(
    task: Task, step: Step, files: Sequence[Entry], work: int, workers: int
) -> list[list[Split]]:
    """Return the shares that the map tasks claim. With no reducers, each becomes a part file."""
    if step.reducers == 0:
        share_count = shares.count_map_tasks(step, task.get_sizes(), work, workers)
        return shares.plan_shares(files, share_count, task.is_splittable) or [[]]
    max_bytes = REMOTE_SHARE_BYTES if any(get_scheme(f.uri) for f in files) else LOCAL_SHARE_BYTES
    share_bytes = max(min(work // (workers * SHARES_PER_WORKER), max_bytes), shares.MIN_SPLIT_BYTES)
    planned = shares.plan_shares(files, max(work // share_bytes, 1), task.is_splittable)
    # Large files that cannot be split go first, so that no worker starts one near the end.
    return sorted(planned, key=lambda share: -(sum(s.length for s in share) // (2 * share_bytes)))
