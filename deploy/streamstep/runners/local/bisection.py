"""Narrows the input that makes a program fail down to one record."""

from collections.abc import Callable
from typing import NamedTuple


class FailingRecord(NamedTuple):
    """The record at which the program first fails."""

    record_index: int
    fails_alone: bool  # If not, the failure also needs some of the records before it.


def find_failing_record(
    record_count: int, is_failing: Callable[[int, int], bool]
) -> FailingRecord | None:
    """Bisect `record_count` records that fail together. `is_failing(start, end)` tries a slice.

    Return None if the failure does not repeat.
    """
    start, end = 0, record_count
    # Halving costs at most twice the whole, and finds a record that fails by itself.
    while end - start > 1:
        middle = (start + end) // 2
        if is_failing(start, middle):
            end = middle
        elif is_failing(middle, end):
            start = middle
        else:
            break
    # Neither half fails alone, so look for the record at which the whole first fails.
    passing_end = (start + end) // 2
    while end - passing_end > 1:
        middle = (passing_end + end) // 2
        passing_end, end = (passing_end, middle) if is_failing(start, middle) else (middle, end)
    # Repeat the decisive trials, because the program may fail at random.
    if any(not is_failing(start, end) or is_failing(start, end - 1) for _ in range(2)):
        return None
    return FailingRecord(end - 1, end - start == 1 or is_failing(end - 1, end))
