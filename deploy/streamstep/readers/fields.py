"""Field paths such as `meta.title` and `messages.*.content`, applied to Python values."""

from collections.abc import Iterator, Sequence
from typing import Any

WILDCARD = "*"
_MAX_LISTED_DEPTH = 4


def is_index(step: str) -> bool:
    """Return whether `step` of a field path can select a list item."""
    return step.isascii() and step.isdigit()


def get_value(record: Any, field: str) -> Any:
    """Return the value of `field`, or None. A field with a `*` gives the list of its values."""
    if isinstance(record, dict) and field in record:  # A key may hold a dot.
        return record[field]
    steps = field.split(".")
    values = [value for value in _resolve_path(record, steps) if value is not None]
    return None if not values else values if WILDCARD in steps else values[0]


def has_path(record: Any, field: str) -> bool:
    """Return whether `record` has `field`, even if it is null or lies in an empty list."""
    return field in record or any(True for _ in _resolve_path(record, field.split(".")))


def _resolve_path(value: Any, steps: Sequence[str]) -> Iterator[Any]:
    if not steps:
        yield value
    elif isinstance(value, (dict, list)):
        step = steps[0]
        if value == [] and (step == WILDCARD or is_index(step)):
            yield None
        if isinstance(value, dict):
            items = value.values() if step == WILDCARD else [value[step]] if step in value else ()
        elif is_index(step):
            items = value[int(step) : int(step) + 1]
        else:
            items = value if step == WILDCARD else ()
        for item in items:
            yield from _resolve_path(item, steps[1:])


def list_paths(value: Any, prefix: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the field path of each value inside `value`."""
    if isinstance(value, (dict, list)) and value and len(prefix) < _MAX_LISTED_DEPTH:
        items: Any = value.items() if isinstance(value, dict) else [(WILDCARD, value[0])]
        for step, item in enumerate(value) if isinstance(value, list) and not prefix else items:
            yield from list_paths(item, (*prefix, str(step)))
    elif prefix:
        yield ".".join(prefix)
