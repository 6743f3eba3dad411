"""Turns a task step into a streaming step: its manifest, its containers and its shuffle."""

import math
import pickle
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import PurePosixPath

from streamstep import readers
from streamstep.model import settings
from streamstep.model.capacity import Capacity
from streamstep.model.job import Step
from streamstep.runners.machine import count_usable_cores
from streamstep.runners.output import get_part_suffix
from streamstep.storage import Entry, compression, get_parent_uri, get_scheme
from streamstep.storage.context import Context
from streamstep.storage.globs import unescape_pattern
from streamstep.tasks import task_code
from streamstep.tasks.hadoop.manifest import format_share, format_unlisted_share
from streamstep.tasks.protocol import Task
from streamstep.tasks.shares import count_map_tasks, estimate_work, plan_shares

ENTRY_POINT = "streamstep.tasks"
MIN_STDIN_FILE_BYTES, MAX_STDIN_SPLIT_BYTES = 256 << 20, 1 << 30
CONTAINER_MB, MAP_HEAP_MB, REDUCE_HEAP_MB = 2048, 400, 600
_PARTITIONER = "org.apache.hadoop.mapred.lib.BinaryPartitioner"
_BLOCK_SHUFFLE = {
    "stream.map.output": "rawbytes",
    "stream.reduce.input": "rawbytes",
    "stream.reduce.output": "typedbytes",
    "mapreduce.partition.binarypartitioner.left.offset": "0",
    "mapreduce.partition.binarypartitioner.right.offset": "3",
}


def plan_streaming_step(
    task: Task,
    step: Step,
    files: Sequence[Entry],
    unlisted: Sequence[str],
    capacity: Capacity,
    context: Context,
) -> Step:
    """Return the step that runs `task` on `files`, and on what the patterns `unlisted` match."""
    work = sum(map(estimate_work, files))
    if not unlisted and _should_feed_lines(task, files, capacity, context):
        split_bytes = min(math.ceil(work / capacity.map_slots), MAX_STDIN_SPLIT_BYTES)
        step = replace(step, settings={settings.MIN_SPLIT: str(split_bytes), **step.settings})
    else:
        step = add_manifest(task, step, files, unlisted, capacity)
    reducer_count = step.reducers
    if reducer_count is None:
        reducer_count = max(math.ceil(work / task.get_sizes().reducer_bytes), 1)
    shuffle = _BLOCK_SHUFFLE if reducer_count else {"stream.map.output": "typedbytes"}
    step = replace(
        step,
        mapper=task_code.build_python_command(capacity, ENTRY_POINT, "map"),
        reducer=task_code.build_python_command(capacity, ENTRY_POINT, "reduce"),
        combiner=None,
        reducers=reducer_count,
        partitioner=_PARTITIONER,
        output_format=None,
        lazy_output=task.writes_file(),  # Such a task writes its part file itself.
        settings={**_size_containers(capacity), **step.settings, **shuffle},
    )
    return add_task(task, step, unlisted, capacity, context)


def add_manifest(
    task: Task, step: Step, files: Sequence[Entry], unlisted: Sequence[str], capacity: Capacity
) -> Step:
    """Return `step` with a manifest as its input, from which each map task gets one line."""
    work, slots = sum(map(estimate_work, files)), capacity.map_slots
    shares = plan_shares(
        files,
        count_map_tasks(step, task.get_sizes(), work, slots),
        lambda file: _is_readable_without_hadoop(file, capacity) and task.is_splittable(file),
    )
    manifest = [format_share(share, capacity.copies) for share in shares]
    if unlisted:
        share_count = max(settings.get_int(step.settings, settings.MAPS, slots), 1)
        manifest += (format_unlisted_share(unlisted, n, share_count) for n in range(share_count))
    if step.reducers == 0:
        # Hadoop numbers tasks, and so parts, by falling split length. The first is a byte short.
        widths = list(accumulate(map(len, reversed(manifest)), max))
        manifest = [line.ljust(widths.pop() + (n == 0)) for n, line in enumerate(manifest)]
    fixed = {settings.IGNORE_KEY: "true", settings.LINES_PER_MAP: "1"}
    fixed["streamstep.map.slots"] = str(slots)  # for client_log.parse_progress
    return replace(
        step.replace_plan(manifest=manifest),
        input_format=settings.NLINE_FORMAT,
        # Hadoop sees no progress within a task, and would take long ones for slow ones.
        settings={"mapreduce.map.speculative": "false", **step.settings, **fixed},
    )


def add_task(
    task: Task, step: Step, unlisted: Sequence[str], capacity: Capacity, context: Context
) -> Step:
    """Return `step` with the files from which our entry point loads `task`."""
    configuration = {
        "task": pickle.dumps(task.relocate_files()).hex(),
        "has_manifest": bool(step.plan.manifest),
        "input_directory": unescape_pattern(get_parent_uri(unlisted[0])) if unlisted else "",
        "codec": get_part_suffix(step) if step.lazy_output and task.writes_file() else "",
    }
    return task_code.add_task_code(step, configuration, capacity, context)


def _is_readable_without_hadoop(file: Entry, capacity: Capacity) -> bool:
    return get_scheme(capacity.copies.get(file.uri, file.uri)) in capacity.direct_schemes


def _should_feed_lines(
    task: Task, files: Sequence[Entry], capacity: Capacity, context: Context
) -> bool:
    """Return whether Hadoop must split a huge text file, since `hadoop fs` cannot read a range."""
    indirect = [file for file in files if not _is_readable_without_hadoop(file, capacity)]
    if not indirect or not task.accepts_lines():
        return False
    largest = max(indirect, key=estimate_work)
    even_share = sum(map(estimate_work, files)) / capacity.map_slots
    return (
        estimate_work(largest) > max(2 * even_share, MIN_STDIN_FILE_BYTES)
        and compression.is_splittable_by_hadoop(largest.uri)
        and len({PurePosixPath(file.uri).suffix for file in files}) == 1
        and readers.is_line_based(largest, context.get_store(largest.uri), task.read_options)
    )


def _size_containers(capacity: Capacity) -> dict[str, str]:
    """Return settings that leave most of each container to Python. The JVM only passes blocks."""
    container_mb = str(capacity.container_mb or CONTAINER_MB)
    resources = {
        "mapreduce.map.memory.mb": container_mb,
        "mapreduce.reduce.memory.mb": container_mb,
        "mapreduce.map.java.opts": f"-Xmx{MAP_HEAP_MB}m",
        "mapreduce.reduce.java.opts": f"-Xmx{REDUCE_HEAP_MB}m",
        "mapreduce.task.io.sort.mb": "100",
        "mapreduce.task.io.sort.factor": "100",
    }
    if "" in capacity.direct_schemes:
        # By default Hadoop's local mode runs one task at a time, and polls it once a second.
        concurrency = str(min(capacity.map_slots, count_usable_cores()))
        for phase in ("map", "reduce"):
            resources[f"mapreduce.local.{phase}.tasks.maximum"] = concurrency
        for monitor in ("progressmonitor", "completion"):
            resources[f"mapreduce.client.{monitor}.pollinterval"] = "50"
    return resources
