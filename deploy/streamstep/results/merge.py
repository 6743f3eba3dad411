"""Sums the results of several counts, without their input."""

import math
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from streamstep.count.metadata import FILE_NAME, FILE_OPTIONS, ResultMetadata
from streamstep.count.summing import CountReducer
from streamstep.model.errors import Refused
from streamstep.results.atomic import create_atomically
from streamstep.results.stored import StoredResult
from streamstep.runners.machine import count_usable_cores
from streamstep.storage import Entry, get_scheme, normalize_uri
from streamstep.storage.context import Context
from streamstep.storage.results import SUCCESS

MAX_THREADS = 8  # Each may hold a few blocks of 48 parts.
_RECOUNT = "Count one of them again with the options of the other."
_RESTORE = "A part was changed, renamed, added or removed. Restore it, or count that input again."


class MergeSummary(NamedTuple):
    """The numbers of parts and of distinct keys in a merged result, and the sum of its counts."""

    parts: int
    distinct: int
    total: int


def merge_results(uris: Sequence[str], output: str, context: Context) -> MergeSummary:
    """Write to `output` what one count of all input would, in as many parts as any of `uris`."""
    results, output = [StoredResult(uri, context) for uri in uris], normalize_uri(output)
    _check_compatibility(results)
    metadata = _combine_metadata(results, context)
    with _create_output(output, context) as (directory, publish):
        summary = _Merger(results, directory, publish, context).run()
        if metadata and summary.total != metadata.total:
            cause = f"The parts add up to {summary.total:,}, but {FILE_NAME} to {metadata.total:,}."
            raise Refused(cause, _RESTORE, code="incomplete_result")
        if metadata:
            (directory / FILE_NAME).write_bytes(metadata._replace(parts=summary.parts).to_bytes())
            publish(FILE_NAME)
        (directory / SUCCESS).touch()
        publish(SUCCESS)
    return summary


@contextmanager
def _create_output(output: str, context: Context) -> Iterator[tuple[Path, Callable[[str], None]]]:
    """Yield a local directory for the files of `output`, and a function to call with each name.

    It uploads a finished file and frees its disk space. After an error, `output` is absent.
    """
    store = context.get_store(output)
    if store.stat(output) or os.path.lexists(output):
        fix = "Choose another --output, or remove that directory."
        raise Refused(f"{output} already exists.", fix, code="output_exists", path=output)
    if not get_scheme(output):
        with create_atomically(Path(output)) as staged:
            staged.mkdir()
            yield staged, lambda name: None
        return
    uploads: list[str] = []

    def upload(name: str) -> None:
        uploads.append(name)
        store.put(Path(directory, name), f"{output}/{name}")
        Path(directory, name).unlink()

    with tempfile.TemporaryDirectory(prefix="streamstep-") as directory, ExitStack() as rollback:
        rollback.callback(lambda: uploads and store.remove(output))
        yield Path(directory), upload
        rollback.pop_all()


def _check_compatibility(results: Sequence[StoredResult]) -> None:
    """Raise Refused unless the sum of `results` is a true count."""
    if typed := next((result.output for result in results if result.typed), None):
        raise Refused(
            f"{typed} is the output of a function or of select, and merge sums only counts.",
            "Name the results as the --input of another job.",
            code="not_counts",
            path=typed,
        )
    paths = [os.path.realpath(result.output) for result in results]
    if duplicates := [r.output for r, p in zip(results, paths, strict=True) if paths.count(p) > 1]:
        cause = f"{duplicates[0]} is named twice."
        raise Refused(cause, "Name each result once.", code="duplicate_result")
    # An empty result without metadata could have any columns.
    outputs = {tuple(r.key_columns): r.output for r in results if r.metadata or r.first_line}
    if len(outputs) > 1:
        keys = " and ".join(f"{output} by {', '.join(key)}" for key, output in outputs.items())
        cause = f"The results have different keys, from --by, --by-file or --field: {keys}."
        raise Refused(cause, _RECOUNT, code="incompatible_results")
    described = [(result.output, result.metadata) for result in results if result.metadata]
    for output, metadata in described:
        # --min-count 1 omits only the phrases that never occur.
        if metadata.is_sample or metadata.min_count > (0 if metadata.options.get("phrases") else 1):
            option = "--sample" if metadata.is_sample else f"--min-count {metadata.min_count}"
            raise Refused(
                f"{output} was counted with {option}, so it lacks keys or counts.",
                f"Count it again without {option}.",
                code="partial_result",
                path=output,
            )
        first_output, first = described[0]
        for name in sorted({*first.options, *metadata.options}):
            if (expected := first.options.get(name)) != (actual := metadata.options.get(name)):
                raise Refused(
                    f"{first_output} was counted {_describe_option(name, expected)}, "
                    f"and {output} {_describe_option(name, actual)}.",
                    _RECOUNT,
                    code="incompatible_results",
                    path=output,
                )


def _describe_option(name: str, value: object) -> str:
    flag = f"--{name.replace('_', '-')}"
    if not value:
        return f"without {flag}"
    if name in FILE_OPTIONS:
        return f"with a {flag} file whose digest is {str(value)[:15]}"
    return f"with {flag}" if value is True else f"with {flag} {value}"


def _combine_metadata(results: Sequence[StoredResult], context: Context) -> ResultMetadata | None:
    """Return the metadata of the sum of `results`, or None if any of them has none."""
    if missing := ", ".join(result.output for result in results if not result.metadata):
        context.listener.note(f"Without {FILE_NAME}, the options of {missing} cannot be checked.")
        return None
    inputs = [result.metadata for result in results if result.metadata]
    versions = sorted({v for metadata in inputs for v in metadata.unicode_version.split(", ")})
    if len(versions) > 1:
        context.listener.note(
            f"The results used Unicode {' and '.join(versions)}. "
            "Words with characters that only the newer version has may differ."
        )
    return inputs[0]._replace(
        min_count=0,
        documents=sum(metadata.documents for metadata in inputs),
        words=sum(metadata.words for metadata in inputs),
        total=sum(metadata.total for metadata in inputs),
        unicode_version=", ".join(versions),
    )


class _Merger:
    """Divides the parts into slices that share no key, and merges several slices at once.

    A key's part is its hash modulo the number of parts. If the number of slices divides every
    result's number of parts, all parts that can hold a key have the same index modulo that number.
    """

    def __init__(
        self,
        results: Sequence[StoredResult],
        directory: Path,
        publish: Callable[[str], None],
        context: Context,
    ) -> None:
        self._results, self._directory, self._publish = results, directory, publish
        self._context = context
        self._part_count = max(1, *(len(result.parts) for result in results))
        self._slice_count = math.gcd(
            self._part_count, *(len(result.parts) if result.metadata else 1 for result in results)
        )
        self._total_bytes = max(sum(part.size for result in results for part in result.parts), 1)
        self._bytes_read = 0
        self._stopped = threading.Event()

    def run(self) -> MergeSummary:
        """Write and publish all parts."""
        with (
            tempfile.TemporaryDirectory(prefix="streamstep-") as self._spill_directory,
            ThreadPoolExecutor(min(count_usable_cores(), MAX_THREADS)) as pool,
        ):
            try:
                sums = list(pool.map(self._merge_slice, range(self._slice_count)))
            finally:
                self._stopped.set()
        return MergeSummary(self._part_count, *map(sum, zip(*sums, strict=True)))

    def _merge_slice(self, slice_index: int) -> tuple[int, int]:
        # An empty result without metadata does not know its columns.
        reducer = max(self._results, key=lambda result: len(result.key_columns)).create_reducer()
        runs = [
            self._read_part(result, part, reducer)
            for result in self._results
            for part in result.parts[slice_index :: self._slice_count]
        ]
        indexes = range(slice_index, self._part_count, self._slice_count)
        paths = {index: self._directory / f"part-{index:05}" for index in indexes}
        distinct = total = 0
        blocks = reducer.merge_in_passes(runs, lambda: self._spill_directory)
        for index, block in reducer.partition(blocks, self._part_count):
            if index not in paths:
                raise Refused("A key is in the wrong part.", _RESTORE, code="incomplete_result")
            _, key_count, block_total = reducer.filter_min_count(block, 0)
            distinct, total = distinct + key_count, total + block_total
            with paths[index].open("ab") as file:  # Reopened, to stay below `ulimit -n`.
                file.write(block)
        for path in paths.values():
            self._check_running()
            path.touch()
            self._publish(path.name)
        return distinct, total

    def _read_part(
        self, result: StoredResult, part: Entry, reducer: CountReducer
    ) -> Iterator[bytes]:
        for block in result.read_counts(part, reducer):
            self._check_running()
            self._bytes_read += len(block)
            self._context.listener.progress("merge", min(self._bytes_read / self._total_bytes, 1))
            yield block

    def _check_running(self) -> None:
        if self._stopped.is_set():
            raise InterruptedError
