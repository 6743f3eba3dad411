"""What a user's functions call."""

from collections import Counter
from collections.abc import Callable
from typing import Any

MAX_COUNTERS = 50  # Hadoop allows 120 for a step, and uses about half itself.
user_counters: Counter[str] = Counter()


def batched[Function: Callable[..., Any]](mapper: Function) -> Function:
    """Mark `mapper` as one that takes a pyarrow.RecordBatch, and returns a batch or a table."""
    vars(mapper)["streamstep_batched"] = True
    return mapper


def increment_counter(name: str, amount: int = 1) -> None:
    """Add `amount` to the job's counter `name`. A failed attempt's counters do not count."""
    if name not in user_counters:
        if not (0 < len(name) <= 64 and name.isprintable() and name[0] != "." and "," not in name):
            raise ValueError(
                f"Counter name {name!r} must have 1 to 64 characters, no comma and no leading dot."
            )
        if len(user_counters) >= MAX_COUNTERS:
            raise ValueError(f"Counter {name!r} exceeds the limit of {MAX_COUNTERS} counters.")
    user_counters[name] += amount.__index__()
