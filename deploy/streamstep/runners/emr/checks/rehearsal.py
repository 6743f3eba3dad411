"""Runs the real programs on a sample of the real input, before anything is paid for."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from streamstep.model import settings
from streamstep.model.errors import JobFailed, Refused, StreamstepError
from streamstep.model.job import Job
from streamstep.runners.emr.checks.diagnostics import Diagnostics
from streamstep.runners.emr.checks.measurement import estimate_planned_work, measure
from streamstep.runners.emr.checks.sample import TIMEOUT_SECONDS, SampleRunner, Trial
from streamstep.runners.emr.checks.scripts import Node
from streamstep.runners.emr.checks.simulated_python import build_search_path
from streamstep.runners.emr.sizing.estimate import StepWork
from streamstep.runners.local.failures import ProgramCrashed
from streamstep.runners.local.options import ShuffleVariation
from streamstep.runners.runtime.build import PYTHON_VERSION
from streamstep.runners.runtime.interpreters import list_interpreters
from streamstep.runners.shipping import ShippedStep
from streamstep.storage.context import Context
from streamstep.storage.inputs import Inputs

SAMPLE_BYTES = 512 << 10
# A quick program on large input is timed on a larger sample, because noise would be scaled up too.
LARGER_SAMPLE_BYTES, LARGE_INPUT_BYTES, QUICK_SECONDS = 8 << 20, 100 << 20, 1


def rehearse(
    job: Job,
    steps: Sequence[ShippedStep],
    inputs: Inputs,
    node: Node,
    directory: Path,
    context: Context,
    diagnostics: Diagnostics,
) -> list[StepWork] | None:
    """Run `job` on a sample, and return the work of each step, unless it cannot run here."""
    if job.steps[0].plan.lists_input and inputs.size > SAMPLE_BYTES:
        diagnostics.warn("Not rehearsed: the job reads whole files, so they cannot be sampled.")
        return None
    runner = None
    interpreters = {name for step in steps for name in list_interpreters(step)}
    try:
        search_path = build_search_path(interpreters, node.environment, directory, diagnostics.warn)
        runner = SampleRunner(job, inputs, search_path, directory, context)
        sample = runner.sample(SAMPLE_BYTES)
        trial = runner.run(sample)
        context.listener.note(f"Rehearsed on the start of {len(sample.inputs)} of the input files.")
        if any(step.is_command_step and step.reducers != 0 for step in job.steps):
            _check_shuffle_variations(runner, sample, trial, diagnostics)
        if planned := estimate_planned_work(job, inputs):
            return planned
        if inputs.size > LARGE_INPUT_BYTES and trial.processor_seconds < QUICK_SECONDS:
            sample = runner.sample(LARGER_SAMPLE_BYTES)
            trial = runner.run(sample)
        return measure(job, inputs, runner, sample, trial)
    except JobFailed as error:
        if reason := _explain_if_inconclusive(error, node, interpreters):
            diagnostics.warn(f"Not rehearsed: {reason}")
        else:
            note = _describe_node_versions(node, interpreters)
            diagnostics.errors.append(
                _convert_to_refusal(error, runner.originals if runner else {}, directory, note)
            )
    except StreamstepError as error:
        diagnostics.warn(f"Not rehearsed: {error.cause}")
    return None


def _read_sorted_output(trial: Trial) -> list[bytes]:
    """Return the sorted output lines, with long decimals rounded: float sums depend on order."""
    return sorted(
        re.sub(rb"\d+\.\d{9,}", lambda number: b"%.8g" % float(number[0]), line)
        for line in trial.result.read_lines()
    )


def _check_shuffle_variations(
    runner: SampleRunner, sample: Job, trial: Trial, diagnostics: Diagnostics
) -> None:
    expected = _read_sorted_output(trial)

    def is_result_changed(variation: ShuffleVariation) -> bool:
        return _read_sorted_output(runner.run(sample, variation)) != expected

    if is_result_changed(ShuffleVariation(reverse_values=True)):
        diagnostics.warn(
            "The result changed when each key's values came in another order, and Hadoop "
            "keeps no order. If the reducer groups on several fields, add --key-fields N. "
            "Otherwise sort the values in the reducer, or use --sort-by."
        )
    has_combiner = any(step.combiner for step in sample.steps)
    if has_combiner and any(is_result_changed(ShuffleVariation(runs)) for runs in (0, 2)):
        diagnostics.warn(
            "The result depends on how often the combiner runs, and Hadoop may run it any "
            "number of times. It must print the keys and the format that it reads."
        )
    if any(step.plan.runs_edited_scripts for step in sample.steps):
        more_splits = {settings.MAPS: str(2 * len(sample.inputs) + 1)}
        steps = [
            replace(step, settings={**step.settings, **more_splits})
            if step.plan.runs_edited_scripts
            else step
            for step in sample.steps
        ]
        if _read_sorted_output(runner.run(replace(sample, steps=steps))) != expected:
            diagnostics.warn(
                "The result changed when the input was split differently. The reducer's values "
                "are partial counts, so only a function such as a sum is independent of the splits."
            )


def _describe_node_versions(node: Node, interpreters: set[str]) -> str:
    """Return a line for each of `interpreters` that has another version than the launcher."""
    return "".join(
        f"\nOn the nodes, {name} is Python {version}."
        for name in sorted(interpreters)
        if (version := node.environment.get_version(name)) not in (None, PYTHON_VERSION)
    )


def _convert_to_refusal(
    error: JobFailed, originals: dict[str, str], directory: Path, note: str
) -> Refused:
    def restore_original_names(text: str) -> str:
        for path in sorted(originals, key=len, reverse=True):
            text = text.replace(path, originals[path])
        return text

    error = error.rename_paths(restore_original_names)
    return Refused.from_error(
        error,
        cause=f"The rehearsal on a sample failed. {error.cause}{note}",
        fix=f"{error.fix}\nIf only the sample is at fault, add --skip-checks.".strip(),
        # The rehearsal's files are removed, so nothing can be replayed or resumed from them.
        replay=None if error.replay and str(directory) in error.replay.source else error.replay,
        resume_hint="",
    )


def _explain_if_inconclusive(error: JobFailed, node: Node, interpreters: set[str]) -> str | None:
    """Return why `error` does not predict a failure on `node`, or None if it does."""
    if not isinstance(error, ProgramCrashed):
        return None
    failure = error.details
    program = f"`{failure.command}`"
    module = re.search(r"No module named '(\w+)", failure.stderr)
    if module and not node.has_known_modules(interpreters):
        return f"{program} imports {module[1]}. Unless the nodes have that, add --pip {module[1]}."
    misses_file = node.has_more_installed and "No such file" in failure.stderr
    if failure.exit_code in (126, 127) or misses_file:
        return f"{program} needs something that only the nodes may have."
    if failure.timed_out:
        return f"{program} was silent for {TIMEOUT_SECONDS} seconds."
    if failure.exit_code == 1 and not failure.stderr:
        return f"{program} ended with exit code 1 on the sample. {error.fix}"
    return None
