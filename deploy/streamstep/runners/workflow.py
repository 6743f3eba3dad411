"""The steps of one run: what each reads, where its output is kept, and which can be skipped.

Every step but the last writes to `<steps directory>/<number>-<fingerprint>/<name>`. The directory
outlives a failed run. A step that finds its `_SUCCESS` there has run with the same input and code.
"""

import os
import re
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
lazy import json

from streamstep.model.errors import JobFailed, StreamstepError
from streamstep.model.job import Job, Step
from streamstep.runners.pipeline import list_step_inputs, refuse_on_error
from streamstep.runners.workspace import remove_tree
from streamstep.storage import Entry, escape_pattern, get_basename, get_parent_uri, get_scheme
from streamstep.storage.context import Context
from streamstep.storage.inputs import Inputs
from streamstep.storage.results import SUCCESS
from streamstep.streaming.task_reports import METADATA_FILE
lazy from streamstep.runners.fingerprint import compute_fingerprint


class StepRun(NamedTuple):
    """One step of a run: what it reads, and where it writes."""

    number: int
    inputs: Inputs  # files that exist before the job starts
    earlier: Sequence[str]  # the output directories of the earlier steps that it reads
    output: str | None  # None for the last step, which writes the job's output
    is_finished: bool

    @property
    def replay_input(self) -> str:
        """All of a later step's input as one --input value, for a replay of its reducers."""
        if self.number == 1:
            return ""
        patterns = [f"{escape_pattern(directory)}/part-*" for directory in self.earlier]
        patterns += (escape_pattern(file.uri) for file in self.inputs.files)
        return ",".join(pattern.replace(",", "\\,") for pattern in patterns)


def get_steps_directory(output: str) -> str:
    """Return a hidden directory beside the output, with a name that Hadoop takes literally."""
    name = re.sub(r"[^\w-]", "_", get_basename(output)[:40], flags=re.ASCII)
    return (
        f"{get_parent_uri(output)}/.streamstep-steps-{name}-{zlib.crc32(os.fsencode(output)):08x}"
    )


def get_local_steps_directory(output: str) -> str:
    """Return where the local runner keeps finished steps, which is always on this machine."""
    if not get_scheme(output):
        return get_steps_directory(output)
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.abspath(f"{cache}/streamstep/{get_basename(get_steps_directory(output))}")


class Workflow:
    """The steps of a run. Creating one changes nothing, so that a dry run can use it."""

    def __init__(self, job: Job, inputs: Inputs, directory: str, context: Context) -> None:
        self.directory = directory
        self.steps: list[StepRun] = []
        self._job, self._context = job, context
        with refuse_on_error():
            for number, step_inputs in enumerate(list_step_inputs(job, inputs, context), 1):
                self.steps.append(self._plan_step(number, step_inputs))

    def _plan_step(self, number: int, inputs: Inputs) -> StepRun:
        job, step = self._job, self._job.steps[number - 1]
        sources = [self.steps[earlier - 1] for earlier in job.get_step_inputs(number)[0]]
        earlier = [source.output for source in sources if source.output]
        if number == len(job.steps):
            return StepRun(number, inputs, earlier, None, False)
        runs_here = not get_scheme(self.directory)
        digest = compute_fingerprint(job, step, inputs, earlier, runs_here, self._context)
        output = f"{self.directory}/{number}-{digest}/{step.name or f'step-{number}'}"
        may_skip = job.resume and all(source.is_finished for source in sources)
        return StepRun(number, inputs, earlier, output, may_skip and self._is_intact(step, output))

    def _is_intact(self, step: Step, output: str) -> bool:
        """Return whether the step finished, and has lost no part file since."""
        store = self._context.get_store(output)
        files = {get_basename(file.uri): file for file in store.list_children(output)}
        if SUCCESS not in files:
            return False
        parts = {name: file.size for name, file in files.items() if name.startswith("part-")}
        if files[SUCCESS].size and not get_scheme(output):
            is_intact = Path(output, SUCCESS).read_bytes() == _format_listing(parts)
        else:  # Hadoop's marker lists nothing, but its parts are numbered from 0.
            numbers = {int(number) for name in parts for number in re.findall(r"\d{5,}", name)}
            expected = max(len(numbers), step.reduce_tasks, 1)
            if metadata := files.get(METADATA_FILE):
                with store.open(metadata) as stream:
                    expected = json.load(stream)["parts"]
            is_intact = numbers == set(range(expected))
        if not is_intact:
            self._context.listener.warn(
                f"Part files in {output} were removed or changed, so that step will run again."
            )
        return is_intact

    @property
    def pending(self) -> list[StepRun]:
        """The steps that have to run."""
        return [step for step in self.steps if not step.is_finished]

    def prepare(self) -> None:
        """Remove the kept steps that this run cannot use. Call it just before the first step."""
        skipped = [step for step in self.steps if step.is_finished]
        if skipped:
            self._context.listener.note(
                f"Resuming: skipping {_format_step_numbers([step.number for step in skipped])}."
            )
        elif self._job.resume:
            self._context.listener.note(
                "All steps will run: no step was kept with the same input, programs and options."
            )
        if len(self.steps) == 1:
            # Each call to HDFS starts a JVM, and the directory is removed at the end in any case.
            if get_scheme(self.directory) != "hdfs":
                self._remove_directory()
            return
        needed = {get_parent_uri(step.output or "") for step in skipped}
        with refuse_on_error():
            for child in self._context.get_store(self.directory).list_children(self.directory):
                if child.uri not in needed:
                    self._remove(child.uri)
            if not get_scheme(self.directory):
                os.makedirs(self.directory, exist_ok=True)

    @contextmanager
    def keep_steps_on_failure(self) -> Iterator[None]:
        """Wrap the steps and the publishing of the output. No error in here is a refusal."""
        try:
            yield
        except JobFailed as failure:
            failure.resume_hint = self._keep_finished()
            raise
        except (StreamstepError, OSError) as error:
            raise JobFailed.from_error(error, resume_hint=self._keep_finished()) from error
        except BaseException:
            if hint := self._keep_finished():
                self._context.listener.note(hint)
            raise
        self._remove_directory()

    def _keep_finished(self) -> str:
        """Return where the finished steps are. If there are none, nothing is left behind."""
        with suppress(StreamstepError, OSError):
            if (
                hint := _format_resume_hint(self.directory, self._context)
                if len(self.steps) > 1
                else ""
            ):
                return hint
            self._remove_directory()
        return ""

    def _remove_directory(self) -> None:
        try:
            self._remove(self.directory)
        except (StreamstepError, OSError) as error:
            if len(self.steps) > 1:  # A job of one step needs no permission beside its output.
                self._context.listener.warn(f"Could not remove {self.directory}. {error}")

    def _remove(self, directory: str) -> None:
        """Remove `directory`, markers first, so that a half-removed step never looks finished."""
        if get_scheme(
            directory
        ):  # HDFS removes a directory at once, and S3 in the order of the names.
            self._context.get_store(directory).remove(directory)
        elif os.path.lexists(directory):
            for marker in list(Path(directory).rglob(SUCCESS)):
                marker.unlink()
            remove_tree(Path(directory))

    def list_step_files(self, step: StepRun) -> list[Entry]:
        """Return all files that a step reads, once the steps before it have run."""
        store = self._context.get_store(self.directory)
        written = [file for directory in step.earlier for file in store.list_children(directory)]
        if gone := [
            directory for directory in step.earlier if not store.stat(f"{directory}/{SUCCESS}")
        ]:
            raise JobFailed(
                f"{gone[0]} was removed while the job ran.",
                "Run the job again.",
                code="file_changed",
            )
        parts = (file for file in written if get_basename(file.uri).startswith("part-"))
        return [*parts, *step.inputs.files]


def keep_parts(parts: Path, output: str) -> None:
    """Move a step's local part files to its output directory, and mark them as finished."""
    os.makedirs(get_parent_uri(output), exist_ok=True)
    shutil.move(parts, output)
    sizes = {part.name: part.stat().st_size for part in Path(output).glob("part-*")}
    Path(output, SUCCESS).write_bytes(_format_listing(sizes))


def _format_listing(sizes: Mapping[str, int]) -> bytes:
    return ascii(sorted(sizes.items())).encode()


def add_kept_steps(failure: JobFailed, output: str, context: Context) -> JobFailed:
    """Add which steps are kept to the failure of a job that a cluster ran on its own."""
    with suppress(StreamstepError):
        hint = _format_resume_hint(get_steps_directory(output), context)
        return failure.replace(resume_hint=hint)
    return failure


def _format_resume_hint(directory: str, context: Context) -> str:
    store = context.get_store(directory)
    numbers = sorted(
        int(match[1])
        for child in store.list_children(directory)
        if (match := re.match(r"(\d+)-", get_basename(child.uri)))
        and any(store.stat(f"{step.uri}/{SUCCESS}") for step in store.list_children(child.uri))
    )
    if not numbers:
        return ""
    return (
        f"The output of {_format_step_numbers(numbers)} is kept in {directory}\n"
        "To go on from there, run the job again with --resume."
    )


def _format_step_numbers(numbers: Sequence[int]) -> str:
    *first, last = map(str, numbers)
    return f"steps {', '.join(first)} and {last}" if first else f"step {last}"
