"""Hadoop's patterns for input: `*`, `?`, `[a-c]`, `[^a]`, `{a,b}` and `\\` to escape; and `**`."""

import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
lazy import glob

from streamstep.storage import Entry, Store, escape_pattern, get_basename, is_hidden, normalize_uri

type NameFilter = Callable[[str], bool]

RECURSIVE_WILDCARD = re.compile(r"/\*\*(?=/|$)")
_INNERMOST_BRACES = re.compile(r"(?<!\\)\{((?:\\.|[^{}\\])*)\}")
_LITERAL_START = re.compile(r"(?:\\.|[^*?\[\\])*", re.DOTALL)


def split_commas(patterns: str) -> list[str]:
    """Split `patterns` at each comma, except between braces or after a backslash."""
    parts, depth = [""], 0
    for token in re.findall(r"\\.|.", patterns, re.DOTALL):
        depth = max(depth + (token == "{") - (token == "}"), 0)
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return parts


def resolve_pattern(pattern: str, directory: str) -> str:
    """Make a pattern absolute. Neither `directory` nor the home directory is read as a pattern."""
    if pattern.startswith("~"):
        home, _, rest = pattern.partition("/")
        if (expanded := os.path.expanduser(home)) != home:
            pattern, directory = rest, expanded
    if not re.match(r"/|\w+:/", pattern):
        pattern = os.path.join(escape_pattern(directory).replace(",", "\\,"), pattern)
    return normalize_uri(pattern)


def unescape_pattern(pattern: str) -> str:
    """Return `pattern` without its escaping backslashes."""
    return re.sub(r"\\(.)", r"\1", pattern)


def _expand_braces(pattern: str) -> Iterator[str]:
    if match := _INNERMOST_BRACES.search(pattern):
        for choice in split_commas(match[1]):
            yield from _expand_braces(pattern[: match.start()] + choice + pattern[match.end() :])
    else:
        yield pattern


def _to_fnmatch(pattern: str) -> str:
    return re.sub(
        r"\\([*?\[])|\\(.)|\[\^", lambda m: f"[{m[1]}]" if m[1] else m[2] or "[!", pattern
    )


def _expand_directories(store: Store, pattern: str, is_excluded: NameFilter) -> list[str]:
    if _LITERAL_START.fullmatch(pattern):
        return [unescape_pattern(pattern) or "/"]
    return [entry.uri for entry in _expand(store, pattern, is_excluded) if entry.is_directory]


def _expand(store: Store, pattern: str, is_excluded: NameFilter) -> list[Entry]:
    if _LITERAL_START.fullmatch(pattern):
        return [entry] if (entry := store.stat(unescape_pattern(pattern))) else []
    if recursive := RECURSIVE_WILDCARD.search(pattern):
        rest = _to_fnmatch(pattern[recursive.start() + 1 :])
        regex = "|".join(
            glob.translate(p, recursive=True, include_hidden=True) for p in (rest, f"{rest}/**")
        )
        return [
            file
            for directory in _expand_directories(store, pattern[: recursive.start()], is_excluded)
            for file in store.list_visible_files(directory, is_excluded)
            if re.match(regex, file.uri[len(directory) + 1 :])
        ]
    parent, _, name = pattern.rpartition("/")
    prefix = unescape_pattern(_LITERAL_START.findall(name)[0])
    is_match = partial(fnmatchcase, pat=_to_fnmatch(name))
    return [
        child
        for directory in _expand_directories(store, parent, is_excluded)
        for child in store.list_matching(directory, prefix, is_match)
    ]


def expand_pattern(store: Store, pattern: str, is_excluded: NameFilter = is_hidden) -> list[Entry]:
    """Return the sorted matches of `pattern` whose names are not excluded."""
    matches = {e for plain in _expand_braces(pattern) for e in _expand(store, plain, is_excluded)}
    return sorted(entry for entry in matches if not is_excluded(get_basename(entry.uri)))
