"""Groups a mapper's output by key in memory, combines it, and emits it when memory is full."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any

lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from streamstep.functions.keys import ShuffleTypeError, encode_key
from streamstep.functions.shuffle import Group, emit_groups
from streamstep.tasks.attempt import TaskAttempt
from streamstep.tasks.protocol import Block

type Combine = Callable[[Any, list[Any]], list[Any]]

SMALL_TYPES = frozenset({int, float, bool, type(None), Decimal, date, datetime, time, timedelta})
PAIRS_PER_CHECK = 4096
KEY_BYTES, VALUE_BYTES = 450, 48  # in memory, beyond the length of any text
# Beyond this, a buffer only makes more cache misses, and gains little from more combining.
MAX_BUFFER_BYTES = 400 << 20


class Snapshot(bytes):
    """A pickled value. The mapper may change the original after it has yielded it."""


def restore_values(values: list[Any]) -> list[Any]:
    """Return `values` with each Snapshot unpickled."""
    if Snapshot not in map(type, values):
        return values
    return [pickle.loads(value) if type(value) is Snapshot else value for value in values]


def take_snapshot(value: object) -> Snapshot:
    """Return `value` as it is now."""
    try:
        return Snapshot(pickle.dumps(value))
    except Exception as error:
        name = type(value).__name__
        raise ShuffleTypeError(f"a value of type {name} that cannot be pickled: {error}") from None


def split_pair(item: object) -> tuple[Any, Any]:
    """Return `item` as a key and a value."""
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise ShuffleTypeError(f"the {type(item).__name__} {item!r:.80}, not a (key, value) pair")
    return item[0], item[1]


class PairBuffer:
    """Buffers the (key, value) pairs of a mapper of single records."""

    def __init__(
        self, combine: Combine | None, attempt: TaskAttempt, emit: Callable[[Block], object]
    ) -> None:
        self._combine, self._attempt, self._emit = combine, attempt, emit
        self._max_bytes = min(attempt.memory // 2, MAX_BUFFER_BYTES)
        self._values: defaultdict[Any, list[Any]] = defaultdict(list)
        self._groups: list[Group] = []  # They share their lists with `_values`.
        self._key_bytes = self._value_bytes = 0
        self._position = b""

    def add(self, pairs: Iterator[Any], position: bytes) -> None:
        """Add the `pairs` of one batch of records, which starts at `position`."""
        if position < self._position:  # A key's first value must be its earliest in the buffer.
            self.flush()
        self._position, values, is_done = position, self._values, False
        while not is_done:
            size, pair_count = 0, 0
            for pair_count, pair in enumerate(islice(pairs, PAIRS_PER_CHECK), 1):  # noqa: B007
                key, value = pair if type(pair) is tuple and len(pair) == 2 else split_pair(pair)
                if type(value) not in SMALL_TYPES:
                    value = value if type(value) is str else take_snapshot(value)
                    size += len(value) + VALUE_BYTES
                try:
                    values[key].append(value)
                except TypeError:
                    encode_key(key)  # It raises an error that names the type.
                    raise
                if size > 1 << 22:
                    break
            is_done = not pair_count
            self._value_bytes += size + pair_count * VALUE_BYTES
            self._add_new_keys()
            if self._key_bytes + self._value_bytes > self._max_bytes:
                self.flush()

    def _add_new_keys(self) -> None:
        new = [*islice(reversed(self._values.items()), len(self._values) - len(self._groups))]
        for key, values in reversed(new):
            self._groups.append((encoded := encode_key(key), self._position, key, values))
            self._key_bytes += KEY_BYTES + 2 * len(encoded)

    def flush(self) -> None:
        """Combine and emit all pairs."""
        value_bytes = self._value_bytes / max(sum(map(len, self._values.values())), 1)
        self._values.clear()
        _combine_and_emit(self._groups, value_bytes / 3, self._combine, self._attempt, self._emit)
        self._groups, self._key_bytes, self._value_bytes = [], 0, 0


class TableBuffer:
    """Buffers the tables of a batched mapper, and groups their rows in Arrow."""

    def __init__(
        self,
        combine: Combine | None,
        attempt: TaskAttempt,
        emit: Callable[[Block], object],
        key_count: int | None,
        is_sum: bool,
    ) -> None:
        self._combine, self._attempt, self._emit = combine, attempt, emit
        self._key_count, self._is_sum = key_count, is_sum
        self._tables: list[pa.Table] = []
        self._positions: list[bytes] = []
        self._size = 0

    def add(self, table: pa.Table, position: bytes) -> None:
        """Add the mapper's output for one batch of records, which starts at `position`."""
        key_count = self._key_count or table.num_columns - 1
        if not 0 < key_count < table.num_columns:
            raise ShuffleTypeError(f"{table.num_columns} columns, too few for a key and a value")
        if self._tables and (
            position < self._positions[-1] or table.schema != self._tables[0].schema
        ):
            self.flush()
        self._tables.append(table)
        self._positions.append(position)
        self._size += 2 * table.nbytes + VALUE_BYTES * table.num_rows
        if self._size > min(self._attempt.memory // 2, MAX_BUFFER_BYTES):
            self.flush()

    def flush(self) -> None:
        """Group, combine and emit all rows."""
        tables, positions, size = self._tables, self._positions, self._size
        self._tables, self._positions, self._size = [], [], 0
        if not (row_count := sum(map(len, tables))):
            return
        names = [str(index) for index in range(tables[0].num_columns)]
        key_count = self._key_count or len(names) - 1
        batch_indices = [pa.repeat(index, len(table)) for index, table in enumerate(tables)]
        table = pa.concat_tables(tables).rename_columns(names).unify_dictionaries()
        table = table.append_column("batch", pa.chunked_array(batch_indices))
        # Arrow's own sum is exact only for integers that cannot overflow.
        is_exact = self._is_sum and key_count == len(names) - 1 and _fits_int64(table[key_count])
        aggregations = [(name, "sum" if is_exact else "list") for name in names[key_count:]]
        grouped = table.group_by(names[:key_count], use_threads=False).aggregate(
            [*aggregations, ("batch", "min")]
        )
        del tables, table
        for batch in grouped.to_batches(max(self._attempt.memory // (4 * KEY_BYTES), 1)):
            *columns, indices = (column.to_pylist() for column in batch.columns)
            keys = columns[0] if key_count == 1 else [*zip(*columns[:key_count], strict=True)]
            if is_exact:
                values = [[total] for total in columns[-1]]
            elif key_count == len(names) - 1:
                values = columns[-1]
            else:
                values = [
                    [*zip(*lists, strict=True)] for lists in zip(*columns[key_count:], strict=True)
                ]
            groups = [
                *zip(
                    map(encode_key, keys),
                    map(positions.__getitem__, indices),
                    keys,
                    values,
                    strict=True,
                )
            ]
            combine = None if is_exact else self._combine
            _combine_and_emit(groups, size / row_count / 3, combine, self._attempt, self._emit)


def _fits_int64(column: pa.ChunkedArray) -> bool:
    if not pa.types.is_integer(column.type):
        return False
    extremes = pc.min_max(column).as_py().values()
    return bool(max(abs(value or 0) for value in extremes) * len(column) < 1 << 63)


def _combine_and_emit(
    groups: list[Group],
    value_bytes: float,
    combine: Combine | None,
    attempt: TaskAttempt,
    emit: Callable[[Block], object],
) -> None:
    for _, _, key, values in groups if combine else ():
        values[:] = combine(key, restore_values(values))  # type: ignore[misc]
    emit_groups(groups, max(value_bytes, 1), attempt, emit)
