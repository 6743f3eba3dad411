"""Small operations on bytes that the other loops share."""

from streamstep_kernel.memory import Bytes
from streamstep_kernel.native.intrinsics import (
    LANES,
    copy32,
    find_lowest_bit,
    get_byte_mask,
    inline,
    load8,
    match_bytes,
    swap_bytes,
)

TAB, NEWLINE, RETURN, SPACE, MINUS, DOT, ZERO = b"\t\n\r -.0"
SIGN_BIT, LARGEST = -(1 << 63), (1 << 63) - 1


@inline
def load_bytes(text: Bytes, at: int, size: int) -> int:
    """Return the first `size` bytes (0 to 8) as an integer."""
    return load8(text, at) & get_byte_mask(size)


@inline
def copy(target: Bytes, to: int, source: Bytes, at: int, size: int) -> int:
    """Copy in whole vectors, which may write past the end. Return where the copy ends."""
    copy32(target, to, source, at)
    done = 32
    while done < size:
        copy32(target, to + done, source, at + done)
        done += 32
    return to + size


@inline
def compare(left: Bytes, at: int, size: int, right: Bytes, other: int, other_size: int) -> int:
    """Return negative, zero or positive, as bytes sort: unsigned, and a prefix first."""
    shared = min(size, other_size)
    done = 0
    while done < shared:
        step = min(shared - done, 8)
        left_value, right_value = (
            load_bytes(left, at + done, step),
            load_bytes(right, other + done, step),
        )
        if left_value != right_value:
            return (
                -1 if swap_bytes(left_value) ^ SIGN_BIT < swap_bytes(right_value) ^ SIGN_BIT else 1
            )
        done += 8
    return size - other_size


@inline
def find_between(text: Bytes, at: int, end: int, first: int, last: int) -> int:
    """Return the position of the next byte from `first` to `last`, or `end` if there is none."""
    while at < end:
        matches = match_bytes(text, at, first, last)
        if matches:
            return min(at + find_lowest_bit(matches), end)
        at += LANES
    return end


@inline
def find(text: Bytes, at: int, end: int, needle: Bytes) -> int:
    """Return the position of the next `needle`, or `end` if there is none."""
    size = len(needle)
    while True:
        at = find_between(text, at, end, needle[0], needle[0])
        if at + size > end:
            return end
        if size == 1 or compare(text, at, size, needle, 0, size) == 0:
            return at
        at += 1


@inline
def is_digit(byte: int) -> bool:
    return ZERO <= byte <= ZERO + 9


@inline
def end_count_line(out: Bytes, to: int, count: int) -> int:
    """Write a tab, the count and a newline. Return where they end."""
    out[to] = TAB
    if count < 0:
        to += 1
        out[to] = MINUS
        count = -count
    rest = count
    while True:
        to += 1
        rest //= 10
        if not rest:
            break
    digit = to
    while True:
        out[digit] = ZERO + count % 10
        digit -= 1
        count //= 10
        if not count:
            break
    out[to + 1] = NEWLINE
    return to + 2
