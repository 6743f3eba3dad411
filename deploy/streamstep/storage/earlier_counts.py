"""Finds the results of earlier counts and selections in a job's input, by `_streamstep.json`."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import accumulate
lazy import json

from streamstep.model.errors import Refused, StreamstepError
from streamstep.storage import Entry, Store, get_parent_uri, get_scheme
from streamstep.streaming.task_reports import METADATA_FILE

_PART = re.compile(r"/part-\d{5}(\.(jsonl|parquet|csv))?(\.(gz|bz2|zst|deflate))?$")
_MAX_CHECKED_SIBLINGS = 8


def find_result_directories(
    files: Iterable[Entry], get_store: Callable[[str], Store], of_records: bool = False
) -> list[str]:
    """Return the directories that hold a count's result, and of which `files` has a part file.

    With `of_records`, return instead those that hold whole records, as `select` writes them.
    """
    matches = (_PART.search(file.uri) for file in files if "/part-" in file.uri)
    parts = (match.string for match in matches if match and bool(match[1]) == of_records)
    siblings: dict[str, list[str]] = {}
    for directory in dict.fromkeys(map(get_parent_uri, parts)):
        siblings.setdefault(re.sub(r"\d+", "", directory), []).append(directory)

    def select_results(directories: list[str]) -> list[str]:
        return [uri for uri in directories if _is_result(uri, get_store(uri), of_records)]

    results = []
    for directories in siblings.values():
        # Of thousands of remote partitions, such as day=1, the first and the last are checked.
        is_table = len(directories) > _MAX_CHECKED_SIBLINGS and get_scheme(directories[0])
        if not is_table or select_results([directories[0], directories[-1]]):
            results += select_results(directories)
    return results


def _is_result(directory: str, store: Store, of_records: bool) -> bool:
    # A directory that cannot be read is reported by the task that reads it.
    with suppress(StreamstepError, OSError, ValueError, TypeError, KeyError):
        if metadata := store.stat(f"{directory}/{METADATA_FILE}"):
            with store.open(metadata) as stream:
                stored = json.load(stream)
            return stored["kind"] == "records" if of_records else "words" in stored
    return False


def find_nested_selections(
    files: Sequence[Entry], roots: set[str], get_store: Callable[[str], Store]
) -> set[str]:
    """Return the results of `select` that lie below one of `roots`, beside other `files` of it.

    A root that holds nothing but such results, such as one for each day, is a data set to read.
    """
    nested = (file for file in files if get_parent_uri(file.uri) not in roots)
    if not (results := set(find_result_directories(nested, get_store, of_records=True))):
        return results
    others = {get_parent_uri(file.uri) for file in files} - results
    mixed_roots = {root for uri in others for root in roots.intersection(_list_ancestors(uri))}
    return {uri for uri in results if not mixed_roots.isdisjoint(_list_ancestors(uri))}


def _list_ancestors(directory: str) -> Iterable[str]:
    return accumulate(directory.split("/"), "{}/{}".format)


def build_refusal(directory: str) -> Refused:
    """Return the error for a count whose input is the result in `directory`."""
    return Refused(
        f"{directory} is the result of an earlier count, whose numbers would be counted as words.",
        "Count the new text by itself, then add the two results with "
        "`streamstep merge RESULT RESULT --output DIRECTORY`. To count it as text, add --raw.",
        code="input_is_result",
        path=directory,
    )
