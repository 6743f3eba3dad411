"""Turns a step's key_fields, partition_by and sort_by into Hadoop's classes and settings."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from streamstep.model import settings as names
from streamstep.model.errors import Refused
from streamstep.model.job import Step

_COMPARATOR = "org.apache.hadoop.mapred.lib.KeyFieldBasedComparator"
_SPEC = re.compile(
    r"([1-9]\d{0,3})(\.[1-9]\d{0,8})?([nr]*)(?:,([1-9]\d{0,3})(\.\d{1,9})?([nr]*))?", re.ASCII
)


class _Spec(NamedTuple):
    text: str
    first: int
    last: int | None  # None means the end of the key.

    @property
    def position(self) -> str:
        return re.sub("[nr]", "", self.text)


def apply_key_settings(step: Step) -> Step:
    """Return the same step as Hadoop understands it, without the three options."""
    if step.key_fields is None and not step.partition_by and not step.sort_by:
        return step
    options = "--key-fields, --partition-by and --sort-by"
    if step.reducers == 0:
        raise Refused(
            f"{options} need a reduce phase, and this step has none.",
            "Leave them out, or use 1 or more reducers.",
            code="conflicting_options",
        )
    if not step.is_command_step:
        raise Refused(
            f"{options} apply to the lines of commands, not to the word count or to functions.",
            "To sort the lines of the input, add --mapper cat. A function can yield a tuple key.",
            code="unsupported_option",
        )
    partition = _parse_specs(step.partition_by, "--partition-by")
    order = _parse_specs(step.sort_by, "--sort-by")
    key_fields = _count_key_fields(step, [*partition, *order])
    for spec in partition:
        if spec.text != spec.position or (spec.last is None and spec.first < key_fields):
            raise Refused(
                f"--partition-by {spec.text} must name a first and a last field, with no n or r.",
                f"For that field alone, write {spec.first},{spec.first}.",
                code="invalid_key_spec",
            )
    key_settings = {"stream.num.map.output.key.fields": str(key_fields)}
    if step.combiner:  # Hadoop splits a combiner's lines as it splits a reducer's.
        key_settings["stream.num.reduce.output.key.fields"] = str(key_fields)
    if separator := step.settings.get("stream.map.output.field.separator"):
        key_settings[names.FIELD_SEPARATOR] = separator
    if partition:
        key_settings[names.PARTITIONER_OPTIONS] = _format_options(partition)
    # The lines of one partition key must arrive together.
    sorted_on = {spec.position for spec in order}
    order = [*(spec for spec in partition if spec.position not in sorted_on), *order]
    if order:
        # -k1 breaks ties. Hadoop would give all keys that compare equal the text of the first.
        key_settings |= {
            names.COMPARATOR: _COMPARATOR,
            names.COMPARATOR_OPTIONS: f"{_format_options(order)} -k1",
        }
    _refuse_conflicts(step, key_settings)
    return replace(
        step,
        settings={**step.settings, **key_settings},
        partitioner=names.KEY_FIELD_PARTITIONER if partition else step.partitioner,
        key_fields=None,
        partition_by=(),
        sort_by=(),
    )


def _parse_specs(texts: Sequence[str], flag: str) -> list[_Spec]:
    specs = []
    for text in (
        argument
        for option_value in texts
        for argument in option_value.replace("-k", " ").split() or [option_value]
    ):
        match = _SPEC.fullmatch(text)
        if not match or int(match[4] or match[1]) < int(match[1]):
            raise Refused(
                f"{flag} cannot be {text!r}.",
                "Write FIRST,LAST as for sort -k, such as 2,2nr. Hadoop knows the flags n and r.",
                code="invalid_key_spec",
            )
        specs.append(_Spec(text, int(match[1]), int(match[4]) if match[4] else None))
    return specs


def _count_key_fields(step: Step, specs: Sequence[_Spec]) -> int:
    needed = max((spec.last or spec.first for spec in specs), default=1)
    if step.key_fields is not None and step.key_fields < needed:
        raise Refused(
            f"--key-fields is {step.key_fields}, but the key must include field {needed}.",
            f"Use --key-fields {needed} or more.",
            code="too_few_key_fields",
        )
    return step.key_fields or needed


def _format_options(specs: Sequence[_Spec]) -> str:
    return " ".join(f"-k{spec.text}" for spec in specs)


def _refuse_conflicts(step: Step, key_settings: dict[str, str]) -> None:
    conflicts = [
        name for name, value in key_settings.items() if step.settings.get(name, value) != value
    ]
    if step.partition_by:
        conflicts += step.settings.keys() & {"num.key.fields.for.partition"}
        if step.partitioner not in (None, names.KEY_FIELD_PARTITIONER):
            conflicts.append("--partitioner")
    if conflicts:
        raise Refused(
            f"{conflicts[0]} contradicts --key-fields, --partition-by or --sort-by.",
            "Use either those options or Hadoop's settings.",
            code="conflicting_options",
        )
