"""Splits count lines into columns, laid out as Arrow's are."""

from streamstep_kernel.memory import Buffer, Bytes, Ints, Positions
from streamstep_kernel.native.count_lines import DECLINED, split_line
from streamstep_kernel.native.intrinsics import entry
from streamstep_kernel.native.text import (
    LARGEST,
    MINUS,
    NEWLINE,
    TAB,
    ZERO,
    copy,
    find_between,
    is_digit,
)


@entry
def split_columns(
    lines: Buffer, key_fields: int, keys: Bytes, ends: Positions, counts: Ints, capacity: int
) -> int:
    """Return the number of lines, or DECLINED if a number would not print as it was written.

    Each field of the key has `capacity` items of `keys` and of `ends`, whose first is 0.
    """
    text, end = lines.data, lines.end[0]
    at = number = 0
    while at < end:
        last_tab, following = split_line(text, at, end)
        for column in range(0, key_fields * capacity, capacity):
            tab = find_between(text, at, end, TAB, NEWLINE)
            if text[tab] != TAB:
                return DECLINED
            filled = copy(keys, column + ends[column + number], text, at, tab - at)
            ends[column + number + 1] = filled - column
            at = tab + 1
        is_negative = text[at] == MINUS
        first, count = at + is_negative, 0
        if at != last_tab + 1 or first == following - 1:
            return DECLINED
        if text[first] == ZERO and following - at > 2:
            return DECLINED
        for index in range(first, following - 1):
            digit = text[index] - ZERO
            if not is_digit(text[index]) or count > (LARGEST - digit) // 10:
                return DECLINED
            count = 10 * count + digit
        counts[number] = -count if is_negative else count
        at, number = following, number + 1
    return number
