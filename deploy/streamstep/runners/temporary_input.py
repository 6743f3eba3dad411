"""Saves stdin, or a sample of the input, in files that every runner can read."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
lazy import random
lazy import tempfile
lazy from concurrent.futures import ThreadPoolExecutor

from streamstep.model.errors import Refused, StreamstepError
from streamstep.model.job import STDIN, Job, Step
from streamstep.model.temporary_names import (
    DIRECTORY_PREFIX,
    STDIN_URI,
    build_copy_name,
    get_original_uri,
)
from streamstep.model.units import format_bytes, format_count, parse_size
from streamstep.runners import pipeline
from streamstep.storage import Entry, compression
from streamstep.storage.context import Context
lazy from streamstep import readers

MIN_SAMPLED_FILES = 100  # if the input has that many
MIN_SHARE_BYTES = 100
READER_THREADS = 8


@contextmanager
def materialize_input(job: Job, context: Context) -> Iterator[Job]:
    """Yield the job with ordinary files for input. Errors name the files that the user gave."""
    if STDIN not in job.inputs and job.sample is None:
        yield job
        return
    with tempfile.TemporaryDirectory(prefix=DIRECTORY_PREFIX) as directory:
        try:
            if STDIN in job.inputs:
                job = _save_stdin(job, f"{directory}/stdin/{build_copy_name(STDIN_URI)}")
            if job.sample is not None:
                job = _save_sample(job, parse_size(job.sample), Path(directory), context)
            yield job
        except StreamstepError as error:
            raise _restore_original_paths(error, directory) from error.__cause__


def _restore_original_paths(error: StreamstepError, directory: str) -> StreamstepError:
    if os.path.exists(f"{directory}/stdin"):  # It is gone, so no command can repeat the failure.
        error.replay = None
    start_of_copy = re.compile(rf"{re.escape(directory)}/\w+/\w+=[^/]*/")
    return error.rename_paths(partial(start_of_copy.sub, lambda match: get_original_uri(match[0])))


def _save_stdin(job: Job, path: str) -> Job:
    if job.inputs.count(STDIN) > 1 or job.input_list:
        raise Refused(
            "stdin can be read only once, and not with --input-list.",
            "Name it once.",
            code="invalid_stdin",
        )
    if not sys.stdin or sys.stdin.isatty():
        raise Refused(
            "`--input -` reads stdin, but nothing is piped in.",
            "Pipe the input in.",
            code="invalid_stdin",
        )
    try:
        os.makedirs(os.path.dirname(path))
        with open(path, "wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file, 1 << 20)
    except OSError as error:
        raise Refused(
            f"Cannot save stdin in a temporary file: {error.strerror}.",
            "Set TMPDIR to a directory with more free space.",
            code="write_error",
        ) from error
    return replace(job, inputs=[path if text == STDIN else text for text in job.inputs])


def _save_sample(job: Job, size: int, directory: Path, context: Context) -> Job:
    step = job.steps[0]
    if step.plan.lists_input:
        raise Refused(
            "--sample cannot truncate the files of a job that reads whole files.",
            "Name a few small files with --input instead.",
            code="sample_unsupported",
        )
    is_lines = re.search("Text|NLine", step.input_format or "Text") and not step.input_reader
    if not is_lines or "SequenceFile" in (step.input_format or ""):
        raise Refused(
            f"--sample cannot truncate input that {step.input_reader or step.input_format} reads.",
            "Name a few small files with --input instead.",
            code="sample_unsupported",
        )
    with pipeline.refuse_on_error():
        files = pipeline.list_input(job, context).files
        copies = write_samples(files, size, directory, step, context)
    context.listener.note(
        f"Sampling about {format_bytes(size)} "
        f"from {len(copies):,} of {format_count(len(files), 'file')}."
    )
    steps = [each.replace_plan(sample_bytes=size) for each in job.steps]
    return replace(job, inputs=list(copies), input_list=None, steps=steps)


def write_samples(
    files: Sequence[Entry], size: int, directory: Path, step: Step, context: Context
) -> dict[str, str]:
    """Copy the first records of files from all over the input, about `size` bytes in all.

    Returns the original's URI for the path of each copy, which ends with the original's path.
    """
    options = (
        step.plan.planner.read_options() if step.plan.planner else readers.ReadOptions(raw=True)
    )

    def write_copy(file: Entry, share: int) -> tuple[str, str]:
        target = directory / "sample" / build_copy_name(get_original_uri(file.uri))
        target.parent.mkdir(parents=True, exist_ok=True)
        readers.write_sample(file, share, target, context.get_store(file.uri), options)
        return str(target), file.uri

    shares = _allocate_sample_bytes(files, size)
    with ThreadPoolExecutor(READER_THREADS) as pool:
        return dict(sorted(pool.map(write_copy, shares, shares.values())))


def _allocate_sample_bytes(files: Sequence[Entry], size: int) -> dict[Entry, int]:
    """Pick files in a random but repeatable way, and divide `size` evenly among them."""
    min_file_count = min(MIN_SAMPLED_FILES, max(size // MIN_SHARE_BYTES, 1))
    candidates = list(dict.fromkeys(files))
    random.Random(0).shuffle(candidates)
    picked, picked_bytes = [], 0
    for file in candidates:
        picked.append(file)
        picked_bytes += file.size
        if len(picked) >= min_file_count and picked_bytes >= size:
            break
    shares = {}
    for index, file in enumerate(sorted(picked, key=lambda file: file.size)):
        shares[file] = share = max(size // (len(picked) - index), 1)
        # What a small file leaves of its share goes to the larger ones.
        size -= share if compression.get_codec_suffix(file.uri) else min(share, file.size)
    return shares
