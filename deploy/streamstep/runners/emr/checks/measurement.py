"""Finds the work of each step: from its planner, or by scaling up a run on a sample."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from streamstep.model import settings
from streamstep.model.errors import JobFailed
from streamstep.model.job import Job, Step
from streamstep.runners.emr.checks.sample import SampleRunner, Trial
from streamstep.runners.emr.sizing.estimate import StepWork
from streamstep.storage import Entry, compression
from streamstep.storage.inputs import Inputs

S3_BLOCK_BYTES = 64 << 20
TYPICAL_RECORD_BYTES = 30
TINY_SAMPLE_BYTES = 8000  # the least that still gives each sampled file a task
# Processor seconds that Hadoop's JVMs add to those of the job's programs.
TASK_SECONDS = 3.0
SECONDS_PER_BYTE = 6e-9
SECONDS_PER_PIPED_RECORD = 0.25e-6
SECONDS_PER_SORTED_RECORD = 1e-6


def is_built_in(step: Step) -> bool:
    """Return whether `step` runs only our own code, which runs on any processor."""
    return bool(step.plan.planner and step.plan.planner.estimate_workload([]))


def estimate_map_task_count(step: Step, files: Sequence[Entry]) -> int:
    """Estimate the number of map tasks that Hadoop's input formats make for `files`."""
    size = sum(file.size for file in files)
    unsplittable = {file for file in files if not compression.is_splittable_by_hadoop(file.uri)}
    if step.input_format == settings.COMBINE_FORMAT:
        split = settings.get_int(step.settings, settings.MAX_SPLIT, size) or 1
        return max(
            round((size - sum(max(file.size - split, 0) for file in unsplittable)) / split), 1
        )
    split = max(settings.get_int(step.settings, settings.MIN_SPLIT, 1), S3_BLOCK_BYTES)
    return sum(
        1 if file in unsplittable else max(math.ceil(file.size / split), 1) for file in files
    )


def _estimate_first_step(job: Job, inputs: Inputs) -> StepWork | None:
    step = job.steps[0]
    workload = step.plan.planner and step.plan.planner.estimate_workload(inputs.files)
    return StepWork.from_workload(workload, inputs.size, step.reducers) if workload else None


def estimate_planned_work(job: Job, inputs: Inputs) -> list[StepWork] | None:
    """Return the work of `job` if its planner knows it, so that it needs no measurement."""
    work = _estimate_first_step(job, inputs) if len(job.steps) == 1 else None
    return [work] if work else None


class _Records(NamedTuple):
    map_input: float
    map_output: float
    reduce_input: float
    output: float

    @classmethod
    def from_trial(cls, trial: Trial, step_index: int) -> _Records:
        counters = trial.result.step_counters[step_index].get(settings.FRAMEWORK_COUNTERS, {})
        names = ("Map input", "Map output", "Reduce input")
        map_input, map_output, reduce_input = (counters.get(f"{n} records", 0) for n in names)
        return cls(
            map_input, map_output, reduce_input, counters.get("Reduce output records", map_output)
        )

    def multiply(self, factor: float) -> _Records:
        return _Records(*(count * factor for count in self))


def _subtract_startup_time(runner: SampleRunner, trial: Trial, tiny: Job) -> float:
    """Return the CPU seconds of `trial` less those of `tiny`, the same job on a few records."""
    try:
        return max(trial.processor_seconds - runner.run(tiny).processor_seconds, 0)
    except JobFailed:  # A program may need more input than that.
        return trial.processor_seconds


def _isolate_first_mapper(job: Job) -> Job:
    step = job.steps[0]
    plain = {name: value for name, value in step.settings.items() if name != settings.COMPRESS}
    return replace(job, steps=[replace(step, reducers=0, settings=plain)])


def measure(
    job: Job, inputs: Inputs, runner: SampleRunner, sample: Job, trial: Trial
) -> list[StepWork]:
    """Scale `trial`, a run of `sample`, up to the whole input."""
    scale = inputs.size / max(sum(map(os.path.getsize, sample.inputs)), 1)
    records = [_Records.from_trial(trial, index) for index in range(len(job.steps))]
    planned = _estimate_first_step(job, inputs)
    record_bytes, mapper_seconds, other_seconds = float(TYPICAL_RECORD_BYTES), 0.0, 0.0
    if scale > 2:  # Otherwise the programs' time is small beside the start of a step.
        tiny = runner.sample(TINY_SAMPLE_BYTES)
        other_seconds = _subtract_startup_time(runner, trial, tiny)
        if not planned:
            mapped = runner.run(_isolate_first_mapper(sample))
            mapper_seconds = _subtract_startup_time(runner, mapped, _isolate_first_mapper(tiny))
            other_seconds = max(other_seconds - mapper_seconds, 0)
            output_bytes = sum(len(line) + 1 for line in mapped.result.read_lines())
            record_bytes = output_bytes / max(records[0].map_output, 1)
    # The other programs share their time by the records that each reads.
    read = sum(step.map_input + step.reduce_input for step in records) - records[0].map_input
    per_record = other_seconds / max(read, 1)
    work = []
    for index, step in enumerate(job.steps):
        if index == 0 and planned:
            work.append(planned)
            scale = planned.output_bytes / record_bytes / max(records[0].output, 1)
            continue
        files, scaled = runner.step_inputs[index].files, records[index].multiply(scale)
        earlier_bytes = sum(
            work[number - 1].output_bytes for number in job.get_step_inputs(index + 1)[0]
        )
        seconds = mapper_seconds * scale if index == 0 else scaled.map_input * per_record
        work.append(
            _estimate_step_work(
                step, files, earlier_bytes, scaled, record_bytes, seconds, per_record
            )
        )
    return work


def _estimate_step_work(
    step: Step,
    files: Sequence[Entry],
    earlier_bytes: float,
    records: _Records,
    record_bytes: float,
    mapper_seconds: float,
    reducer_seconds_per_record: float,
) -> StepWork:
    input_bytes = sum(file.size for file in files) + earlier_bytes
    tasks = estimate_map_task_count(step, files) + math.ceil(earlier_bytes / S3_BLOCK_BYTES)
    shuffle_bytes, output_bytes = records.reduce_input * record_bytes, records.output * record_bytes
    map_seconds = (
        mapper_seconds
        + tasks * TASK_SECONDS
        + (input_bytes + records.map_output * record_bytes) * SECONDS_PER_BYTE
        + (records.map_input + records.map_output) * SECONDS_PER_PIPED_RECORD
        + records.map_output * SECONDS_PER_SORTED_RECORD * (step.reducers != 0)
    )
    reduce_seconds = (
        records.reduce_input * reducer_seconds_per_record
        + step.reduce_tasks * TASK_SECONDS
        + (shuffle_bytes + output_bytes) * SECONDS_PER_BYTE
        + (records.reduce_input + records.output) * SECONDS_PER_PIPED_RECORD
    )
    reducers = step.reduce_tasks if step.is_command_step else step.reducers
    return StepWork(
        input_bytes, map_seconds, shuffle_bytes, reduce_seconds, output_bytes, tasks, reducers
    )
