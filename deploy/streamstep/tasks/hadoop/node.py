"""One attempt at a task, as a streaming program on a node."""

import fcntl
import json
import os
import pickle
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import methodcaller
from pathlib import Path
from typing import Any, BinaryIO

from streamstep import readers
from streamstep.model import settings
from streamstep.model.errors import JobFailed, StreamstepError, convert_task_error
from streamstep.storage import Entry, compression, get_scheme, normalize_uri
from streamstep.streaming.lines import replace_separator
from streamstep.streaming.task_reports import METADATA_FILE, format_task_error
from streamstep.tasks import attempt as names
from streamstep.tasks.attempt import TaskAttempt, TaskCounters, TaskInput
from streamstep.tasks.configuration import load_configuration
from streamstep.tasks.hadoop import spooling, wire
from streamstep.tasks.hadoop.manifest import parse_share
from streamstep.tasks.hadoop.reporting import (
    StatusListener,
    get_setting,
    report_counters,
    write_log,
)
from streamstep.tasks.protocol import Block, Task
lazy from streamstep.storage.ranges import run_in_background

# The JVM beyond its heap, the interpreter, and the readers' buffers.
OVERHEAD_MB, MIN_MEMORY_MB = 500, 128
PIPE_BYTES = 1 << 20


def run_on_node(mode: str, arguments: Sequence[str], stdout: BinaryIO) -> int:
    """Run the `map`, `reduce` or `pipe` task that Hadoop has started, and return the exit code."""
    for pipe in (sys.stdin, stdout):
        with suppress(AttributeError, OSError):  # Only Linux has this, and only up to a quota.
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    try:
        node = _Node("reduce" if mode == "reduce" else "map", stdout)
        {"map": node.run_map, "reduce": node.run_reduce, "pipe": node.run_pipe}[mode](*arguments)
    except BrokenPipeError:
        os._exit(1)  # Hadoop has failed, and its own log has the cause.
    except (StreamstepError, OSError) as error:
        write_log(format_task_error(convert_task_error(error, "A task", tempfile.gettempdir())))
        return 1
    return 0


def _get_memory_budget(phase: str) -> int:
    """Return the bytes of the container that the JVM leaves to Python."""
    container_mb = int(get_setting(f"mapreduce.{phase}.memory.mb", "0"))
    heap_mb = 0.8 * container_mb
    if heaps := re.findall(r"-Xmx(\d+)([mMgG])", get_setting(f"mapreduce.{phase}.java.opts")):
        heap_mb = int(heaps[-1][0]) * (1024 if heaps[-1][1] in "gG" else 1)
    return int(max(container_mb - heap_mb - OVERHEAD_MB, MIN_MEMORY_MB)) << 20


class _Node:
    def __init__(self, phase: str, stdout: BinaryIO) -> None:
        self._configuration, context = load_configuration()
        self._task: Task = pickle.loads(bytes.fromhex(self._configuration["task"]))
        self._task.prepare_process()
        self._stdout, self._index = stdout, int(get_setting("mapreduce.task.partition"))
        listener = StatusListener()
        self._attempt = TaskAttempt(
            spooling.NodeContext(listener, context.aws, self._configuration["direct_schemes"]),
            self._task.read_options,
            int(get_setting(settings.REDUCES)),
            _get_memory_budget(phase),
            tempfile.gettempdir(),
            listener.advance,
            self._read_manifest() if self._configuration["has_manifest"] else self._spool_stdin(),
            self._configuration["input_directory"],
        )
        self._task = self._task.start(self._attempt)
        # What Hadoop has added to its own counters. It takes a manifest's line for a record.
        self._counted: Counter[str] = Counter()
        if phase == "map" and self._configuration["has_manifest"]:
            self._counted[names.MAP_INPUT] = 1

    def _read_manifest(self) -> Iterator[TaskInput]:
        context, schemes = self._attempt.context, self._configuration["direct_schemes"]
        for line in sys.stdin.buffer:
            share = parse_share(line, self._task, context, schemes)
            yield from spooling.spool_indirect_files(share, schemes, context, self._attempt.advance)

    def _spool_stdin(self) -> Iterator[TaskInput]:
        """Yield the lines that Hadoop feeds the task from one split, already decompressed."""
        uri = get_setting("mapreduce.map.input.file")
        file = Entry(uri.removesuffix(compression.get_codec_suffix(uri)), estimated=True)
        is_continuation = get_setting("mapreduce.map.input.start", "0") != "0"
        for spooled in spooling.spool_stream(sys.stdin.buffer, file, self._attempt.advance):
            copy, options = spooled.copies[file.uri], self._task.read_options
            store = self._attempt.get_store(spooled.copies, file.uri)
            if not is_continuation and not readers.is_line_based(
                copy._replace(uri=file.uri), store, options
            ):
                raise JobFailed(
                    f"Hadoop feeds this step lines, and {uri} is neither text nor JSON Lines.",
                    "Read that file in a job of its own.",
                    code="not_line_based",
                    path=uri,
                )
            yield spooled._replace(fragment="rest" if is_continuation else "start")

    def run_pipe(self, *argv: str) -> None:
        """Pass the output of the command `argv` to Hadoop as lines."""
        task: Any = self._task
        self._stdout.writelines(replace(task, argv=argv).transform(self._attempt))
        self._report_counters()

    def run_map(self) -> None:
        task, attempt = self._task, self._attempt
        if not attempt.reducer_count:
            self._write_output(task.transform(attempt), names.MAP_OUTPUT)
            self._write_metadata(attempt.counters, int(get_setting(settings.MAPS)))
            return self._report_counters()

        def write_record(partition: int, key: bytes, value: bytes) -> None:
            prefix = wire.build_partition_prefix(partition, attempt.reducer_count)
            wire.write_record(self._stdout, prefix + key, value)
            self._counted[names.MAP_OUTPUT] += 1
            attempt.advance(0)

        def write_block(block: Block) -> None:
            write_record(block.partition, wire.BLOCK_KIND + block.first_key, block.data)

        task.map(attempt, write_block)
        # Every reducer needs a record, or Hadoop drops its counters. And each must fail on a field
        # that no record has, or Hadoop could commit its part.
        is_broadcast = self._index == 0 or task.read_options.all_fields or task.writes_file()
        for partition in range(attempt.reducer_count if is_broadcast else 1):
            write_record(partition, wire.COUNTERS_KIND, json.dumps(attempt.counters).encode())
        self._report_counters()

    def run_reduce(self) -> None:
        attempt, map_counters = self._attempt, self._attempt.map_counters

        def read_blocks() -> Iterator[bytes]:
            for kind, value in wire.read_records(sys.stdin.buffer):
                self._counted[names.REDUCE_INPUT] += 1
                attempt.advance(len(value))
                if kind == wire.COUNTERS_KIND:
                    map_counters.update(json.loads(value))
                else:
                    yield value

        blocks = read_blocks()
        first_block = next(blocks, None)  # All counters precede it.
        names.check_fields(attempt.read_options, map_counters)
        output = self._task.reduce(attempt, chain(filter(None, [first_block]), blocks))
        self._write_output(output, names.REDUCE_OUTPUT)
        self._write_metadata(map_counters, attempt.reducer_count)
        if self._index == 0:  # for all reducers
            attempt.counters[names.REDUCE_INPUT] = map_counters[names.MAP_OUTPUT]
        self._report_counters()

    def _write_output(self, output: Iterable[Any], record_counter: str) -> None:
        self._counted[record_counter] = 0
        if self._task.writes_file():
            name = (
                f"part-{self._index:05}{self._task.get_part_suffix()}{self._configuration['codec']}"
            )
            return self._write_side_file(name, partial(self._task.write, output))
        separator = get_setting(settings.OUTPUT_SEPARATOR, "\t")
        for block in replace_separator(filter(None, output), separator):
            wire.write_lines(self._stdout, block, os.fsencode(separator))
            self._counted[record_counter] += 1

    def _write_metadata(self, counters: TaskCounters, part_count: int) -> None:
        """Write the attempt's side files, and in the first task the step's metadata."""
        if self._index == 0 and (metadata := self._task.build_metadata(counters, part_count)):
            self._attempt.side_files[METADATA_FILE] = metadata
        for name, data in self._attempt.side_files.items():
            self._write_side_file(name, methodcaller("write", data))

    def _write_side_file(self, name: str, write: Callable[[BinaryIO], object]) -> None:
        """Create `name` in the attempt's output directory, which Hadoop commits as a whole."""
        uri, context = f"{get_setting(settings.TASK_OUTPUT_DIR)}/{name}", self._attempt.context
        is_local = not get_scheme(normalize_uri(uri))
        path = Path(normalize_uri(uri) if is_local else f"{tempfile.mkdtemp()}/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        with compression.create(str(path)) as file:
            write(file)
        if is_local:
            return
        upload = run_in_background(context.get_store(uri).put, path, normalize_uri(uri))
        while wait([upload], 1).not_done:
            self._attempt.advance(0)
        upload.result()
        path.unlink()

    def _report_counters(self) -> None:
        self._stdout.flush()
        report_counters(self._attempt.counters, self._counted)
