"""Turns what the user named as input into files, by the same rules for every runner."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from streamstep.model import settings
from streamstep.model.errors import Refused, StreamstepError
from streamstep.model.job import Step
from streamstep.storage import (
    Entry,
    Store,
    check_not_archived,
    compression,
    earlier_counts,
    escape_pattern,
    get_basename,
    get_parent_uri,
    get_scheme,
    globs,
    is_hidden,
    metadata_files,
    normalize_uri,
)
from streamstep.storage.aws import AwsError
from streamstep.storage.context import Context
lazy from streamstep.storage.input_lists import read_input_list

LARGE_UNSPLITTABLE_BYTES = 1 << 30
MAX_NAMED = 5
_MARKER = re.compile(r"_SUCCESS|_streamstep\.json|\..*\.crc")  # Skipped without a note.
_NEVER_SPLIT = re.compile(r"\.(xz|zip|wet|wat|warc|arrow|tar(\.bz2)?|t[gx]z)$")
# Hadoop cannot list a name with a colon, skips hidden files, and needs names to be valid text.
_UNREADABLE_BY_HADOOP = re.compile(r"[:\x00-\x1f\ud800-\udfff]|(?<=/)[._](?=[^/]*$)")


class Inputs(NamedTuple):
    """The files that a step reads."""

    files: Sequence[Entry]
    remote_patterns: Sequence[str]  # These find exactly the files that are not local.

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def name_local_copies(self) -> Iterator[tuple[str, Entry]]:
        """Return a name for the copy of each local file: `DEPTH-REPEAT/` and then its whole path.

        One pattern then finds all files of one depth, and a file that is named twice is read twice.
        """
        seen: Counter[str] = Counter()
        for file in self.files:
            if not get_scheme(file.uri):
                path = _UNREADABLE_BY_HADOOP.sub("-", file.uri)
                seen[path] += 1
                yield f"{path.count('/')}-{seen[path]}{path}", file

    def build_copy_patterns(self, directory: str) -> list[str]:
        """Return the patterns that find the copies, once they are in `directory`."""
        tops = sorted({name.partition("/")[0] for name, _ in self.name_local_copies()})
        return [f"{directory}/{top}" + "/*" * int(top.partition("-")[0]) for top in tops]

    def check_names_survive(self) -> None:
        """Refuse a name that a user's mapper would see changed on a cluster."""
        paths = [file.uri for file in self.files if not get_scheme(file.uri)]
        shared = get_parent_uri(
            os.path.commonpath(list(map(get_parent_uri, paths)) or ["/"]) or "/"
        )
        for path in paths:
            if _UNREADABLE_BY_HADOOP.search(path, len(shared)):
                raise Refused(
                    f"Hadoop cannot read a file under the name {path!r}.",
                    "Rename it: it must not start with _ or a dot, and no part of its path "
                    "may hold a colon or a control character.",
                    code="unreadable_file_name",
                    path=path,
                )

    def restore_original_names(self, text: str) -> str:
        """Hadoop knows local files only by their copies, so put the user's paths back."""
        originals = {name: file.uri for name, file in self.name_local_copies()}
        for name in sorted((name for name in originals if name in text), key=len, reverse=True):
            before, *rest = text.split(f"/input/{name}")
            for after in rest:
                before = re.sub(r"[^\s'\"(]*\Z", "", before, count=1) + originals[name] + after
            text = before
        return text


def find_inputs(
    named: Sequence[str], step: Step, context: Context, input_list: str | None = None
) -> Inputs:
    """List the input files of `step`.

    With `input_list`, `named` holds at most the directory at which its relative paths start.
    """
    try:
        if input_list:
            inputs = _list_from_file(named, input_list, context)
        else:
            inputs = _list_patterns(named, step, context)
    except AwsError as error:
        raise Refused.from_error(error) from error
    except OSError as error:
        raise Refused(
            f"Cannot read the input: {error}.",
            "Check its permissions.",
            code="read_error",
            path=error.filename,
        ) from error
    if not inputs.files:
        raise Refused(
            f"There are no files in {input_list or ', '.join(named)}.",
            "Check --input. Hidden files, markers and metadata are skipped.",
            code="no_input_files",
        )
    check_not_archived(inputs.files)
    if step.plan.lists_input:
        return inputs
    if not step.plan.planner and not getattr(step, "fields", ()):
        _check_hadoop_reads_text(inputs.files)
    large = max(LARGE_UNSPLITTABLE_BYTES, inputs.size // 10)
    for file in inputs.files:
        if file.size > large and (
            not compression.is_splittable_by_hadoop(file.uri) or _NEVER_SPLIT.search(file.uri)
        ):
            context.listener.warn(
                f"Only one task can read {file.uri}, while the others wait. "
                "Split it into several compressed files to use them all."
            )
    return inputs


def _check_hadoop_reads_text(files: Sequence[Entry]) -> None:
    errors = []
    for file in files:
        try:
            compression.check_name(file.uri)
        except Refused as error:
            errors.append(error)
    if errors:
        raise Refused.combine(errors[:MAX_NAMED])


def _list_from_file(named: Sequence[str], input_list: str, context: Context) -> Inputs:
    if len(named) > 1:
        raise Refused(
            "With --input-list, --input is the one directory at which the listed paths start.",
            "Give --input once, or omit it.",
            code="invalid_input_list",
        )
    return _build_exact_inputs(read_input_list(input_list, named[0] if named else None, context))


def _build_exact_inputs(files: Sequence[Entry]) -> Inputs:
    remote = "\0".join(file.uri for file in files if not file.uri.startswith("/"))
    patterns = _escape_commas(escape_pattern(remote).replace(",", "\\,"))
    return Inputs(files, patterns.split("\0") if remote else [])


def _escape_commas(pattern: str) -> str:
    """Hadoop splits a list of inputs at each comma that is not between braces."""
    return pattern.replace("\\,", "{\\,}")


def _is_local_path(text: str) -> bool:
    """A local name means itself if it exists, however much it looks like a pattern."""
    return bool(text) and not get_scheme(text) and os.path.lexists(normalize_uri(text))


def _list_patterns(named: Sequence[str], step: Step, context: Context) -> Inputs:
    """List `named`. A task step skips only markers and metadata; Hadoop skips all hidden names."""
    planner = step.plan.planner
    has_fields = bool(planner and planner.read_options().fields)
    skipped: dict[str, None] = {}

    def is_excluded(name: str) -> bool:
        if not planner:
            return is_hidden(name)
        metadata_files.refuse_table(name, text)
        if is_metadata := metadata_files.is_metadata(name, has_fields):
            skipped[name] = None
        return is_metadata

    files: list[Entry] = []
    matches: list[Entry] = []
    remote: list[str] = []
    errors: list[StreamstepError] = []
    for value in named:
        for text in [value] if _is_local_path(value) else filter(None, globs.split_commas(value)):
            try:
                store = context.get_store(text)
                found = _find_matches(text, store, is_excluded)
                listed = _list_matched_files(found, step, store, is_excluded)
                if planner and listed and (found[0].is_directory or "*" in text):
                    _refuse_enclosing_table(listed[-1].uri, store)
                files += listed
                matches += found
            except (Refused, AwsError) as error:
                errors.append(error)
            if get_scheme(text):
                remote.append(_escape_commas(normalize_uri(text)))
    if errors:
        raise Refused.combine(errors[:MAX_NAMED])
    if not planner and not any(map(globs.RECURSIVE_WILDCARD.search, remote)):
        return Inputs(files, remote)
    if "dataset_info.json" in skipped:  # Hugging Face's save_to_disk writes state.json beside it.
        shards = {get_parent_uri(file.uri) for file in files if file.uri.endswith(".arrow")}
        if state := {f"{directory}/state.json" for directory in shards}:
            files, skipped["state.json"] = [file for file in files if file.uri not in state], None
    if names := [name for name in skipped if not _MARKER.fullmatch(name)]:
        others = f", and {len(names) - MAX_NAMED:,} more" * (len(names) > MAX_NAMED)
        context.listener.note(f"Skipping metadata: {', '.join(names[:MAX_NAMED])}{others}.")
    results = _find_nested_results(files, matches, context) if planner else set()
    return _build_exact_inputs([file for file in files if get_parent_uri(file.uri) not in results])


def _refuse_enclosing_table(uri: str, store: Store) -> None:
    """Raise Refused if `uri` is a table's data file. The listing may have started below its log."""
    if not uri.endswith(".parquet"):
        return
    root = re.sub(r"(/[^/]+=[^/]*)*/[^/]*$", "", uri)
    with suppress(AwsError, OSError):  # The user may have access to the data only.
        names = [name for name in metadata_files.TABLE_LOGS if store.stat(f"{root}/{name}")]
        if root.endswith("/data"):
            root = get_parent_uri(root)
            names += [get_basename(entry.uri) for entry in store.list_children(f"{root}/metadata")]
        for name in names:
            metadata_files.refuse_table(name, root)


def _find_nested_results(files: list[Entry], matches: list[Entry], context: Context) -> set[str]:
    """Return the results of earlier jobs that lie inside an input directory, and warn of them."""
    named = {match.uri if match.is_directory else get_parent_uri(match.uri) for match in matches}
    nested = (file for file in files if get_parent_uri(file.uri) not in named)
    results = earlier_counts.find_result_directories(nested, context.get_store)
    if results and set(results).issuperset(get_parent_uri(file.uri) for file in files):
        return set()  # There is no other input, so `check_sample` refuses them.
    for directory in results:
        context.listener.warn(f"Skipping {directory}, which is the result of an earlier count.")
    skipped = set(results)
    files = [file for file in files if get_parent_uri(file.uri) not in skipped]
    for directory in sorted(earlier_counts.find_nested_selections(files, named, context.get_store)):
        context.listener.warn(
            f"Skipping {directory}, which is the output of an earlier job. "
            "To read it, name it with --input."
        )
        skipped.add(directory)
    return skipped


def _find_matches(text: str, store: Store, is_excluded: globs.NameFilter) -> list[Entry]:
    if _is_local_path(text):
        pattern = escape_pattern(normalize_uri(text))
        matches = list(filter(None, [store.stat(normalize_uri(text))]))
    else:
        pattern = globs.resolve_pattern(text, os.getcwd())
        matches = globs.expand_pattern(store, pattern, is_excluded)
    if not matches:
        path = globs.unescape_pattern(pattern)
        raise Refused(
            f"The input {path} does not exist.",
            "Files with such a name are skipped as hidden: rename it."
            if get_scheme(pattern) and is_excluded(get_basename(pattern))
            else "Name a file, a directory, or a pattern such as 'logs/*.gz'.",
            code="input_not_found",
            path=path,
        )
    return matches


def _list_matched_files(
    matches: list[Entry], step: Step, store: Store, is_excluded: globs.NameFilter
) -> list[Entry]:
    files: list[Entry] = []
    for match in matches:
        if not match.is_directory:
            files.append(match)
        elif settings.get_bool(step.settings, settings.RECURSIVE):
            files += store.list_visible_files(match.uri, is_excluded)
        else:
            children = store.list_children(match.uri)
            children = [child for child in children if not is_excluded(get_basename(child.uri))]
            files += [child for child in children if not child.is_directory]
            directory = next((child for child in children if child.is_directory), None)
            if directory and not settings.get_bool(step.settings, settings.IGNORE_SUBDIRECTORIES):
                raise Refused(
                    f"The input holds the directory {directory.uri}, and Hadoop would fail on it.",
                    f"To read subdirectories, add -D {settings.RECURSIVE}=true",
                    code="input_has_subdirectory",
                    path=directory.uri,
                )
    return files
