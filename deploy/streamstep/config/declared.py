"""Every option of `run`, read from where it is declared. The parser and job files share these."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields
from typing import Any, NamedTuple, get_args, get_origin
lazy import difflib

from streamstep.count.options import OPTIONS
from streamstep.model.errors import Refused
from streamstep.model.job import Job, Step
from streamstep.runners import RUNNERS
from streamstep.storage.aws import Aws

MIN_SIMILARITY = 0.8  # of a misspelt name and the name that is suggested


class Option(NamedTuple):
    """One option of the command line and of job files."""

    name: str  # as in a job file, and with -- on the command line
    attribute: str
    kind: type  # bool, int, float, str, list or dict
    help: str
    metavar: str = ""
    aliases: Sequence[str] = ()
    choices: Sequence[str] | None = None


def _get_kind(annotation: Any) -> type:
    containers: dict[Any, type] = {Sequence: list, Mapping: dict}
    kind: type = containers.get(get_origin(annotation)) or (get_args(annotation) or [annotation])[0]
    return kind


def _format_default(default: object) -> str:
    if not default or default is MISSING:
        return ""
    return f" (default: {default:g})" if isinstance(default, float) else f" (default: {default})"


def list_options(owner: Any) -> list[Option]:
    """Return the options that the fields of the dataclass `owner` declare."""
    return [
        Option(
            field.metadata["flag"] or field.name.replace("_", "-"),
            field.name,
            _get_kind(field.type),
            field.metadata["help"] + _format_default(field.default),
            field.metadata["metavar"],
            field.metadata["aliases"],
        )
        for field in fields(owner)
        if field.metadata
    ]


def _convert_count_option(name: str, declared: Mapping[str, Any]) -> Option:
    by_action: dict[str, type] = {"store_true": bool, "append": list}
    kind = by_action.get(declared.get("action", "")) or (int if "type" in declared else str)
    metavar, choices = declared.get("metavar", ""), declared.get("choices")
    return Option(name, name.replace("-", "_"), kind, declared["help"], metavar, (), choices)


RUNNER = Option(
    "runner", "runner", str, "default: chosen by the scheme of --output", choices=tuple(RUNNERS)
)
MRJOB = Option("mrjob", "mrjob", str, "an MRJob script; its own arguments follow `--`", "SCRIPT")
MRJOB_ARGUMENTS = Option("mrjob-args", "mrjob_args", list, "")
JOB = [*list_options(Job), RUNNER]
COUNT = [_convert_count_option(name, declared) for name, declared in OPTIONS.items()]
# --field is declared with the word count's options, and serves a user's mapper too.
STEP = [option for option in list_options(Step) if option.name != "field"]
SELECT = [
    Option("select", "select", bool, "write the records that match, in place of a count"),
    Option("without-phrases", "without_phrases", str, "drop records with such a phrase", "FILE"),
    Option("unique", "unique", str, "keep the first record with each value of this field", "FIELD"),
]
STEP_INPUT = Option("step-input", "inputs", list, "")
STEP_NAME = Option("step-name", "name", str, "")
AWS = list_options(Aws)
AWS_ACCOUNT = [option for option in AWS if option.name in ("region", "profile")]
BY_RUNNER = {name: list_options(runner) for name, runner in RUNNERS.items()}
GROUPS = {
    "the job": JOB,
    "the word count (the default job; --field also feeds your own mapper)": COUNT,
    "select": SELECT,
    "your own job": [*STEP, MRJOB],
    "on this machine (--output is a path)": BY_RUNNER["local"],
    "on Hadoop (--output is hdfs://)": BY_RUNNER["hadoop"],
    "on EMR (--output is s3://)": BY_RUNNER["emr"],
    "AWS": AWS,
}
ALL: dict[str, Option] = {option.name: option for options in GROUPS.values() for option in options}
# What --help shows. --help-all shows the rest too.
COMMON = {
    *("input", "output", "sample", "overwrite"),
    *("ngram", "stopwords", "phrases", "count", "by", "field"),
    *("mapper", "reducer", "reducers", "files", "conf"),
    *("instance-type", "instances", "spot", "max-hours"),
}
# What `select --help` shows, with the help that differs from the count's.
COMMON_FOR_SELECT = {
    **dict.fromkeys(("input", "output", "sample", "overwrite", "where", "add-field"), ""),
    **dict.fromkeys(("tokens", "case", "without-phrases", "unique"), ""),
    "phrases": "keep records with a phrase of this list; FILE:FIELD reads records",
    "ngram": "any N consecutive words of a phrase match",
    "field": "search this field for the phrases (default: text); may repeat",
    "output-format": "parquet, jsonl or csv (default: by --output's suffix, or the input's)",
}


def build_unknown_name_error(
    kind: str, name: str, known: Sequence[str], where: str = "", help: str = "--help-all"
) -> Refused:
    """Return the refusal of the option, key or command `name`, with the closest of `known`."""
    # Dashes would make any two options look alike. Our own spelling comes first, and is kept.
    by_letters = {other.lstrip("-"): other for other in reversed(known)}
    similar = difflib.get_close_matches(name.lstrip("-"), by_letters, 1, MIN_SIMILARITY)
    fix = f"Did you mean {by_letters[similar[0]]}?" if similar else f"See `streamstep {help}`."
    return Refused(f"There is no {kind} {name}{where}.", fix, code=f"unknown_{kind}")
