"""Divides a step's input files among its map tasks, as Hadoop's input formats do."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from streamstep.model import settings
from streamstep.model.errors import Refused
from streamstep.model.job import Step
from streamstep.runners.local.semantics import Semantics
from streamstep.storage import Entry, compression
from streamstep.storage.context import Context
from streamstep.storage.splits import Split, read_split
from streamstep.streaming.lines import split_lines
lazy from streamstep import readers

MIN_SPLIT, MAX_SPLIT = 1 << 20, 128 << 20
SLOP = 1.1  # Hadoop lets a file's last split be this much larger than the others.
TASKS_PER_WORKER = 2


def _is_splittable(file: Entry, options: readers.ReadOptions | None) -> bool:
    if not options:
        return not compression.get_codec_suffix(file.uri)
    return readers.may_split(file, options)


def _split_files(
    files: Sequence[Entry], size: int, options: readers.ReadOptions | None
) -> Iterator[Split]:
    for file in files:
        start, is_splittable = 0, _is_splittable(file, options)
        while is_splittable and (file.size - start) / size > SLOP:
            yield Split(file, start, size)
            start += size
        yield Split(file, start, file.size - start)


def _split_by_lines(file: Entry, count: int, context: Context) -> Iterator[Split]:
    if compression.get_codec_suffix(file.uri):
        raise Refused(
            f"NLineInputFormat cannot divide the compressed file {file.uri}.",
            "Decompress it.",
            code="unsupported_input",
        )
    _, blocks = read_split(Split.from_file(file), context.get_store(file.uri))
    lines, start = chain.from_iterable(split_lines(blocks)), 0
    while length := sum(map(len, islice(lines, count))):
        # A split leaves out the line that holds its first byte, so it starts one byte early.
        yield Split(file, start - 1, length) if start else Split(file, 0, length - 1)
        start += length


def _assign_largest_first(splits: Iterable[Split]) -> list[list[Split]]:
    return [[split] for split in sorted(splits, key=lambda split: -split.length)]


def plan_map_tasks(
    files: Sequence[Entry], step: Step, semantics: Semantics, workers: int, context: Context
) -> Sequence[Sequence[Split]]:
    """Return the splits of each map task."""
    if semantics.input_kind == "lines":
        count = settings.get_int(step.settings, settings.LINES_PER_MAP, 1)
        return _assign_largest_first(
            split
            for file in files
            for split in _split_by_lines(file, count if count > 0 else file.size, context)
        )
    total = sum(file.size for file in files)
    wave_count = max(math.ceil(total / (workers * MAX_SPLIT)), TASKS_PER_WORKER)
    size = max(math.ceil(total / (workers * wave_count)), MIN_SPLIT)
    if step.settings.get(settings.MAPS):
        size = min(total // max(settings.get_int(step.settings, settings.MAPS, 1), 1), MAX_SPLIT)
    size = max(size, settings.get_int(step.settings, settings.MIN_SPLIT, 1), 1)
    if semantics.input_kind != "combine":
        return _assign_largest_first(_split_files(files, size, semantics.read_options))
    size = settings.get_int(step.settings, settings.MAX_SPLIT, 0) or size
    groups: list[list[Split]] = []
    capacity = 0
    for split in _split_files(files, size, semantics.read_options):
        if capacity <= 0:
            groups.append([])
            capacity = size
        groups[-1].append(split)
        capacity -= split.length
    return groups
