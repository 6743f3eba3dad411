"""Declares and validates the count's options, for the launcher, job files and pipes."""

import argparse
import codecs
import os
from collections.abc import Mapping, Sequence
from typing import Any

from streamstep.model.errors import Refused
lazy from streamstep.functions.loading import Function
lazy from streamstep.readers import ReadOptions

MAX_NGRAM = 32
WORD_LIST_OPTIONS = ("stopwords", "phrases")
_CONFLICTS = (("phrases", "stopwords"), ("by", "by_file"), ("raw", "field"), ("raw", "by"))

OPTIONS: dict[str, dict[str, Any]] = {
    "tokens": {
        "metavar": "NAME",
        "default": "words",
        "help": "words (default), whitespace, icu, or FILE.py:FUNCTION",
    },
    "case": {
        "choices": ("lower", "fold", "keep"),
        "default": "lower",
        "help": "default: lower; fold also joins Straße and STRASSE",
    },
    "ngram": {"metavar": "N", "type": int, "default": 1, "help": "count runs of N words in a line"},
    "stopwords": {"metavar": "FILE", "help": "omit these words, and n-grams with one"},
    "phrases": {"metavar": "FILE", "help": "count only these; FILE:FIELD for records"},
    "count": {
        "choices": ("occurrences", "documents"),
        "default": "occurrences",
        "help": "every occurrence (default), or the documents with each key",
    },
    "by": {
        "metavar": "FIELD",
        "action": "append",
        "help": "count separately for each value; may repeat",
    },
    "by-file": {"action": "store_true", "default": False, "help": "count separately for each file"},
    "min-count": {"metavar": "N", "type": int, "help": "omit keys with a lower count"},
    "field": {
        "metavar": "NAME",
        "action": "append",
        "help": "read this field of each record or row; may repeat",
    },
    "raw": {
        "action": "store_true",
        "default": False,
        "help": "count JSON, CSV or HTML as plain text, including markup",
    },
    "encoding": {"metavar": "NAME", "default": "utf-8", "help": "of the input (default: utf-8)"},
    "errors": {
        "choices": ("strict", "replace"),
        "default": "strict",
        "help": "at an invalid byte or record: stop (default), or continue",
    },
}


class CountOptions(argparse.Namespace):
    """The value of each of OPTIONS. word_lists.resolve_word_lists() completes them for a task."""

    tokens: str
    case: str
    ngram: int
    stopwords: str | list[str] | None
    phrases: str | list[str] | None
    count: str
    by: list[str] | None
    by_file: bool
    min_count: int | None
    field: list[str] | None
    raw: bool
    encoding: str
    errors: str
    is_count = True  # False for a PhraseMatcher, where --ngram combines with --phrases.
    word_lists: Mapping[str, bytes] = frozendict()  # by option: its entries, one on each line
    tokenizer: Function | None = None
    packages: Sequence[str] = ()  # that the tasks need besides the runtime's

    def __repr__(self) -> str:
        """Identify the work, without the entries that the digests stand for."""
        return repr({name: getattr(self, name.replace("-", "_")) for name in OPTIONS})

    @property
    def is_grouped(self) -> bool:
        """Whether each key starts with a group."""
        return bool(self.by or self.by_file)

    @property
    def counts_documents(self) -> bool:
        """Whether a key counts once for each document that has it."""
        return self.count == "documents"

    @property
    def needs_whole_documents(self) -> bool:
        """Whether a document must not be split between tasks."""
        return self.counts_documents or bool(self.phrases)

    def get_read_options(self) -> ReadOptions:
        """Return the options that the readers take."""
        groups = tuple(dict.fromkeys(self.by or ()))
        group_field = groups if len(groups) > 1 else next(iter(groups), None)
        return ReadOptions(
            tuple(self.field or ()), group_field, self.encoding, self.errors, self.raw
        )


class StoreOnce(argparse.Action):
    """Rejects a second value. --field may repeat, so users expect that of similar options."""

    def __call__(self, parser: Any, options: Any, value: Any, flag: str | None = None) -> None:
        if getattr(options, self.dest, None) not in (None, value):
            raise argparse.ArgumentError(self, "takes one value, but got two. Name only one.")
        setattr(options, self.dest, value)


def add_count_options(parser: argparse.ArgumentParser, exclude: str = "") -> None:
    """Add OPTIONS to `parser`, apart from the one named `exclude`."""
    for name, declaration in OPTIONS.items():
        action: dict[str, Any] = {"action": StoreOnce} if name in WORD_LIST_OPTIONS else {}
        if name != exclude:
            parser.add_argument(f"--{name}", **declaration, **action)


def format_arguments(values: Mapping[str, object]) -> list[str]:
    """Return the command-line arguments for `values`, whose keys have `_` for `-`."""
    return [
        f"--{name.replace('_', '-')}" + ("" if item is True else f"={item}")
        for name, value in values.items()
        for item in (value if isinstance(value, list | tuple) else [value])
        if item is not None and item is not False
    ]


def parse_count_options(values: Mapping[str, Any], is_count: bool = True) -> CountOptions:
    """Validate `values`, whose keys have `_` for `-`, and fill in the defaults."""
    parser = argparse.ArgumentParser(exit_on_error=False, allow_abbrev=False, add_help=False)
    add_count_options(parser)
    entries = {
        name: list(value)
        for name, value in values.items()
        if name in WORD_LIST_OPTIONS and not isinstance(value, str | os.PathLike | None)
    }
    arguments = format_arguments({name: values[name] for name in values.keys() - entries})
    try:
        options, unknown = parser.parse_known_args(
            arguments, CountOptions(is_count=is_count, **entries)
        )
    except argparse.ArgumentError as error:
        raise _build_option_error(str(error)) from None
    if unknown:
        raise _build_option_error(
            f"The word count has no option {unknown[0]}.", f"It has: {', '.join(OPTIONS)}."
        )
    validate_options(options)
    return options


def validate_options(options: CountOptions) -> None:
    """Raise Refused for a value that is out of range, or for options that conflict."""
    if not 1 <= options.ngram <= MAX_NGRAM:
        raise _build_option_error(f"--ngram must be from 1 to {MAX_NGRAM}, not {options.ngram}.")
    if options.min_count is not None and options.min_count < 1:
        raise _build_option_error(f"--min-count must be 1 or more, not {options.min_count}.")
    if not _is_text_encoding(options.encoding):
        raise _build_option_error(
            f"{options.encoding!r} is not an encoding of text files.",
            "Give --encoding a name such as cp1252.",
        )
    if options.tokens not in ("words", "whitespace", "icu") and ".py:" not in options.tokens:
        raise _build_option_error(
            f"--tokens cannot be {options.tokens!r}.", f"Use {OPTIONS['tokens']['help']}."
        )
    if ":" in options.tokens and options.case == "fold":
        raise _build_option_error("--case does not apply to the tokens of a --tokens function.")
    enabled = {**vars(options), "ngram": options.ngram > 1 and options.is_count}
    for name, other in (("phrases", "ngram"), *_CONFLICTS):
        if enabled[name] and enabled[other]:
            raise _build_option_error(
                f"--{name} does not combine with --{other.replace('_', '-')}.",
                "Remove one of them.",
            )
    if "" in (options.phrases, *(options.by or ()), *(options.field or ())):
        raise _build_option_error("--field, --by and --phrases each need a non-empty name.")


def _build_option_error(cause: str, fix: str = "") -> Refused:
    return Refused(cause, fix, code="invalid_option")


def _is_text_encoding(encoding: str) -> bool:
    try:
        "".encode(encoding)
    except LookupError, ValueError:
        return False
    non_file_codecs = ("idna", "punycode", "unicode-escape", "raw-unicode-escape")
    return codecs.lookup(encoding).name not in non_file_codecs
