"""Builds the Step of `streamstep select`."""

import os
from collections.abc import Mapping, Sequence

from streamstep.count.options import parse_count_options
from streamstep.model.errors import Refused
from streamstep.model.job import Step, as_tuple
from streamstep.readers.model import TEXT_FIELD
from streamstep.select.task import SelectTask
from streamstep.tasks.planner import TaskPlanner
lazy from streamstep.count.word_lists import resolve_word_lists

type PhraseList = str | os.PathLike[str] | Sequence[str]

_MATCHING_OPTIONS = {"field", "ngram", "tokens", "case"}


def select_records(
    *,
    where: str | Sequence[str] = (),
    add_field: str | Sequence[str] = (),
    phrases: PhraseList | None = None,
    without_phrases: PhraseList | None = None,
    unique: str | None = None,
    reducers: int | None = None,
    fields: str | Sequence[str] = (),
    input_format: str | None = None,
    output_format: str | None = None,
    csv: Mapping[str, str] = frozendict(),
    **options: str | int | Sequence[str],
) -> Step:
    """Return a step that writes the whole records that satisfy every condition.

    The arguments are the options of `streamstep select`, with `_` for `-`.
    """
    if fields:
        options["field"] = fields
    lists = {True: phrases, False: without_phrases}
    lists = {must_match: entries for must_match, entries in lists.items() if entries is not None}
    for name in options.keys() - {"encoding", "errors", *(_MATCHING_OPTIONS if lists else ())}:
        raise Refused(
            f"select cannot honour --{name.replace('_', '-')}"
            f"{' without --phrases or --without-phrases' * (name in _MATCHING_OPTIONS)}.",
            "Remove it. select writes whole records, which a later step can count.",
            code="unsupported_option",
        )
    if unique == "" or not isinstance(unique, str | None):
        raise Refused(
            f"--unique takes the name of one field, not {unique!r}.",
            "For a key of several fields, use --add-field 'key=(url, text)' --unique key.",
            code="invalid_option",
        )
    for flag, value in (("--where", where), ("--add-field", add_field)):
        if not isinstance(value, Sequence) or not all(isinstance(item, str) for item in value):
            raise Refused(
                f"{flag} takes a string or a list of strings, not {value!r}.",
                """Write it as in where="score > 0.5" or add_field="key=text.lower()".""",
                code="invalid_expression",
            )
    read_options = parse_count_options(options).get_read_options()
    text_fields = (read_options.fields or (TEXT_FIELD,)) if lists else ()
    flags = ["--field"] * bool(lists) + ["--unique"] * bool(unique)
    task = SelectTask(
        read_options._replace(
            fields=(*text_fields, *as_tuple(unique or ())),
            field_option=" or ".join(flags),
            whole_records=True,
            as_records=True,
        ),
        {
            must_match: resolve_word_lists(
                parse_count_options({**options, "phrases": entries}, is_count=False),
                flag="phrases" if must_match else "without-phrases",
            )
            for must_match, entries in lists.items()
        },
        text_fields,
        unique,
    )
    return Step(
        reducers=0 if reducers is None and not unique else reducers,
        where=where,
        add_field=add_field,
        input_format=input_format,
        output_format=output_format,
        csv=csv,
    ).replace_plan(planner=TaskPlanner(task))
