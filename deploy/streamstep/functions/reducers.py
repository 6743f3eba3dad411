"""The built-in reducers. Each shortens a key's list of values, in the map task and again later.

All but `first` skip None, and no result depends on the order or the grouping of the values.
"""

import decimal
import math
from collections.abc import Callable
from typing import Any

_EXACT = decimal.Context(decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)


def _combine_sum(values: list[Any]) -> list[Any]:
    """Return terms with exactly the sum of `values`: a total, and floats that do not overlap."""
    try:
        if type(total := sum(values)) is int:
            return [total] if values else []
    except TypeError:
        pass
    # NumPy's scalars overflow, and round to their own precision.
    values = [value.item() if getattr(value, "ndim", 1) == 0 else value for value in values]
    floats = [value for value in values if isinstance(value, float)]
    others = [value for value in values if value is not None and not isinstance(value, float)]
    with decimal.localcontext(_EXACT):
        terms = [sum(others[1:], others[0] * 1)] if others else []
    if others and not hasattr(terms[0], "__neg__"):
        raise TypeError(f"cannot add values of type {type(terms[0]).__name__}")
    if not math.isfinite(rough := sum(floats)):
        return [*terms, rough]
    while floats:
        terms.append(rounded := math.fsum(floats))
        floats.append(-rounded)
        if not math.fsum(floats):
            break
    return terms


def _combine_extreme(choose: Callable[..., Any]) -> Callable[[list[Any]], list[Any]]:
    def combine(values: list[Any]) -> list[Any]:
        ordered = [value for value in values if value is not None and value == value]
        return [choose(ordered)] if ordered else [value for value in values if value != value][:1]

    return combine


COMBINERS: frozendict[str, Callable[[list[Any]], list[Any]]] = frozendict(
    sum=_combine_sum,
    min=_combine_extreme(min),
    max=_combine_extreme(max),
    first=lambda values: values[:1],
)


def get_final_value(combined: list[Any]) -> Any:
    """Return the result of a built-in reducer, given what its combiner left of all values."""
    return math.fsum(combined) if combined[1:] else combined[0] if combined else None
