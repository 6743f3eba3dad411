"""Reads a step's settings as Hadoop would."""

from typing import TYPE_CHECKING, NamedTuple, cast

from streamstep.model import settings as names
from streamstep.model.job import Step
from streamstep.runners.local import refusals
from streamstep.runners.local.keyspec import KeySpec, parse_key_specs
from streamstep.runners.output import get_part_suffix
lazy from streamstep.readers import ReadOptions

if TYPE_CHECKING:
    from streamstep.tasks.field_task import FieldPlanner, FieldTask


class KeySplit(NamedTuple):
    """How the lines that a program prints are split into key and value."""

    separator: bytes
    key_fields: int


class Semantics(NamedTuple):
    """What a command step's options and settings mean for its tasks."""

    reducers: int
    mapper: str | None  # None: records pass through unchanged
    reducer: str | None  # the same
    aggregates: bool  # The reducer is Hadoop's built-in `aggregate`.
    input_kind: str  # text, combine, lines or key-value
    field_task: FieldTask | None  # It reads the mapper's input, in place of an input format.
    passes_key: bool
    input_key_split: KeySplit
    map_input_separator: bytes
    map_output: KeySplit
    reduce_input_separator: bytes
    reduce_output: KeySplit
    writes_lines_unchanged: bool  # The last program's lines are not split and joined again.
    output_separator: bytes
    output_suffix: str
    field_separator: bytes
    partition_by: list[KeySpec] | None  # None: by the hash of the whole key
    sort_by: list[KeySpec]
    timeout_seconds: float
    checks_exit_code: bool

    @property
    def read_options(self) -> ReadOptions | None:
        """The options of `field_task`, if there is one."""
        return self.field_task.read_options if self.field_task else None


def interpret_step(step: Step) -> Semantics:
    """Interpret `step`. Raise Refused for anything that only Hadoop can honour."""
    refusals.check_local_support(step)
    settings, planner = step.settings, step.plan.planner

    def get_separator(name: str) -> bytes:
        return (names.get_string(settings, name) or "\t").encode(errors="surrogateescape")

    def get_key_split(phase: str) -> KeySplit:
        fields = names.get_int(settings, f"stream.num.{phase}.output.key.fields", 1)
        return KeySplit(get_separator(f"stream.{phase}.output.field.separator"), fields)

    has_comparator = names.get_string(settings, names.COMPARATOR)
    sort_options = has_comparator and names.get_string(settings, names.COMPARATOR_OPTIONS)
    kind = refusals.INPUT_FORMATS[step.input_format or "TextInputFormat"]
    aggregates = (step.reducer or "").lower() == "aggregate"
    last_output = names.get_string(
        settings, f"stream.{'reduce' if step.reduce_tasks else 'map'}.output"
    )
    semantics = Semantics(
        reducers=step.reduce_tasks,
        mapper=step.mapper,
        reducer=None if aggregates or step.reducer == refusals.IDENTITY_REDUCER else step.reducer,
        aggregates=aggregates,
        input_kind=kind,
        field_task=cast("FieldPlanner", planner).task
        if planner and planner.runs_commands
        else None,
        passes_key=not names.get_bool(settings, names.IGNORE_KEY, default=kind == "text"),
        input_key_split=KeySplit(get_separator(names.KEY_VALUE_SEPARATOR)[:1], 1),
        map_input_separator=get_separator("stream.map.input.field.separator"),
        map_output=get_key_split("map"),
        reduce_input_separator=get_separator("stream.reduce.input.field.separator"),
        reduce_output=get_key_split("reduce"),
        writes_lines_unchanged=last_output == refusals.KEY_ONLY,
        output_separator=get_separator(names.OUTPUT_SEPARATOR),
        output_suffix=get_part_suffix(step),
        field_separator=get_separator(names.FIELD_SEPARATOR),
        partition_by=_parse_partition_specs(step),
        sort_by=parse_key_specs(sort_options),
        timeout_seconds=names.get_int(settings, names.TIMEOUT, 600_000) / 1000,
        checks_exit_code=names.get_bool(settings, "stream.non.zero.exit.is.failure", default=True),
    )
    is_identity = step.mapper == refusals.IDENTITY_MAPPER
    return _apply_identity_mapper(semantics) if is_identity else semantics


def _parse_partition_specs(step: Step) -> list[KeySpec] | None:
    if step.partitioner != names.KEY_FIELD_PARTITIONER:
        return None
    if step.settings.get("num.key.fields.for.partition"):
        fields = names.get_int(step.settings, "num.key.fields.for.partition", 0)
        return parse_key_specs(f"-k1,{fields}" if fields > 0 else "")
    return parse_key_specs(names.get_string(step.settings, names.PARTITIONER_OPTIONS))


def _apply_identity_mapper(semantics: Semantics) -> Semantics:
    """IdentityMapper passes on the input format's own keys, which are mostly byte offsets."""
    has_text_keys = semantics.input_kind == "key-value"
    fits_the_sort = has_text_keys and semantics.reducer and not semantics.writes_lines_unchanged
    if semantics.reducers and not fits_the_sort:
        raise refusals.build_unsupported_error(
            "IdentityMapper here, as the sort would get records of the wrong Java type",
            "Use --mapper cat",
        )
    key_split = semantics.input_key_split if has_text_keys else KeySplit(b"\t", 1)
    return semantics._replace(
        mapper=None,
        passes_key=True,
        map_input_separator=key_split.separator,
        map_output=key_split,
        writes_lines_unchanged=False,
    )
