"""Hadoop's built-in reducer `aggregate`, whose keys look like `LongValueSum:name`."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from itertools import groupby, islice
from operator import add, itemgetter
lazy from decimal import Decimal

from streamstep.model.errors import JobFailed

# Stands between key and value on the way in, since both may hold tabs but no carriage return.
SEPARATOR = b"\r"
LINES_PER_BLOCK = 4096


def format_java_double(number: float) -> str:
    """Return `number` as Java's Double.toString writes it."""
    if not math.isfinite(number):
        return {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN"}[repr(number)]
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    mantissa, exponent = f"{Decimal(repr(number)).normalize():E}".split("E")
    return f"{mantissa if '.' in mantissa else mantissa + '.0'}E{int(exponent)}"


def _format_histogram(values: Iterable[str]) -> str:
    seen: Counter[str] = Counter()
    for value in values:
        item, tab, times = value.rpartition("\t")
        seen[item if tab else value] += int(times) if tab else 1
    counts = sorted(seen.values())
    mean = sum(counts) / len(counts)
    standard_deviation = math.sqrt(
        reduce(add, ((n - mean) * (n - mean) for n in counts)) / len(counts)
    )
    integers = [len(counts), counts[0], counts[len(counts) // 2], counts[-1]]
    return "\t".join(
        [*map(str, integers), format_java_double(mean), format_java_double(standard_deviation)]
    )


_java_order = partial(str.encode, encoding="utf-16-be")
_AGGREGATORS: dict[str, Callable[[Iterable[str]], object]] = {
    "LongValueSum": lambda values: (sum(map(int, values)) + 2**63) % 2**64 - 2**63,
    "LongValueMax": lambda values: max(map(int, values)),
    "LongValueMin": lambda values: min(map(int, values)),
    "DoubleValueSum": lambda values: format_java_double(reduce(add, map(float, values), 0.0)),
    "StringValueMax": lambda values: max(values, key=_java_order),
    "StringValueMin": lambda values: min(values, key=_java_order),
    "UniqValueCount": lambda values: len(set(values)),
    "ValueHistogram": _format_histogram,
}
_BY_LOWER_CASE = {name.lower(): function for name, function in _AGGREGATORS.items()}


def aggregate(blocks: Iterable[bytes], output_separator: bytes) -> Iterator[bytes]:
    """Yield the reducer's output for `blocks` of sorted lines."""
    lines = _aggregate_lines(blocks, output_separator)
    return iter(lambda: b"".join(islice(lines, LINES_PER_BLOCK)), b"")


def _aggregate_lines(blocks: Iterable[bytes], output_separator: bytes) -> Iterator[bytes]:
    records = (
        line.split(SEPARATOR.decode())
        for block in blocks
        for line in block.decode(errors="replace").split("\n")[:-1]
    )
    for key, group in groupby(records, itemgetter(0)):
        kind, colon, name = key.partition(":")
        if not colon or kind.lower() not in _BY_LOWER_CASE:
            raise JobFailed(
                f"The reducer `aggregate` got the key {key[:100]!r}.",
                f"Start each key with one of {', '.join(_AGGREGATORS)} and a colon.",
                code="invalid_aggregate",
            )
        try:
            value = _BY_LOWER_CASE[kind.lower()](map(itemgetter(1), group))
        except ValueError as error:
            raise JobFailed(
                f"The reducer `aggregate` got a value for the key {key[:100]!r} that is not a "
                f"number: {str(error)[:150]}",
                "Have the mapper print a number after the tab, and an integer for LongValue keys.",
                code="invalid_aggregate",
            ) from None
        yield b"%b%b%b\n" % (name.encode(), output_separator, str(value).encode())
