"""A job on a sample of its input, which runs on this machine as it would on a node."""

import itertools
import math
import resource
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from streamstep.model import settings
from streamstep.model.job import STEP_PREFIX, Job, Result, Step
from streamstep.model.listener import Silent
from streamstep.runners import pipeline
from streamstep.runners.local import Local
from streamstep.runners.local.options import ShuffleVariation
from streamstep.runners.temporary_input import write_samples
from streamstep.storage.context import Context
from streamstep.storage.inputs import Inputs

SAMPLE_FILES = 8
MAX_REDUCERS = 8
TIMEOUT_SECONDS = 30
_FAIL_FAST = {
    "mapreduce.map.maxattempts": "1",
    "mapreduce.reduce.maxattempts": "1",
    settings.TIMEOUT: str(TIMEOUT_SECONDS * 1000),
}
_DEFAULT_VARIATION = ShuffleVariation()


class Trial(NamedTuple):
    """The outcome of one run on a sample."""

    result: Result
    processor_seconds: float  # of the job's programs


class SampleRunner:
    """Runs `job` on samples of `inputs`, with the interpreters that `search_path` has."""

    def __init__(
        self, job: Job, inputs: Inputs, search_path: str, directory: Path, context: Context
    ) -> None:
        self.directory = directory
        self.originals: dict[str, str] = {}  # the URI that each sample file came from
        self.step_inputs = pipeline.list_step_inputs(job, inputs, context)
        self._context, self._numbers = Context(Silent(), context.aws), itertools.count()
        steps = [self._adapt_step(step, search_path) for step in job.steps]
        self._job = Job(
            job.inputs or "none", job.output, steps, job.name, job.pip, job.requirements
        )

    def _adapt_step(self, step: Step, search_path: str) -> Step:
        env = {"PATH": search_path, **step.env, "STREAMSTEP_REHEARSAL": "1"}
        return replace(
            step,
            env=env,
            settings={**step.settings, **_FAIL_FAST},
            libjars=(),
            reducers=step.reducers and min(step.reducers, MAX_REDUCERS),
        )

    def sample(self, size: int) -> Job:
        """Return the job with about `size` bytes from the start of a few files as its input."""
        steps = []
        for step, inputs in zip(self._job.steps, self.step_inputs, strict=True):
            files = inputs.files[:: math.ceil(len(inputs.files) / SAMPLE_FILES) or 1]
            directory = self.directory / f"sample-{next(self._numbers)}"
            copies = write_samples(files, size, directory, step, self._context)
            self.originals |= copies
            earlier = [name for name in step.inputs if name.startswith(STEP_PREFIX)]
            steps.append(replace(step, inputs=[*earlier, *copies]))
        return replace(self._job, inputs=(), steps=steps)

    def run(self, job: Job, variation: ShuffleVariation = _DEFAULT_VARIATION) -> Trial:
        """Run `job`, a result of `sample`, with the shuffle that `variation` describes."""
        job = replace(job, output=str(self.directory / f"output-{next(self._numbers)}"))
        before = _get_children_cpu_seconds()
        result = Local(variation=variation).run(job, self._context)
        return Trial(result, _get_children_cpu_seconds() - before)


def _get_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
