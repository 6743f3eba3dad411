"""Converts what functions yield to Arrow tables, and gives tables one schema.

A schema's metadata says whether rows are pairs, and if so how many columns make up a tuple key
and a tuple value. A key or a value that is no tuple has one column, and the count 0.
"""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import accumulate, chain, islice, repeat
from typing import Any

import pyarrow as pa

from streamstep.functions.buffers import SMALL_TYPES, split_pair, take_snapshot
from streamstep.functions.keys import ShuffleTypeError
from streamstep.readers.model import PATH_FIELD

MAX_ROWS_PER_TABLE, TABLE_BYTES = 16384, 4 << 20
MAX_NESTED_FIELDS = 1000
_IMMUTABLE = SMALL_TYPES | {str, bytes}
_NUMBERS = {bool, int, float, Decimal}


def build_tables(items: Iterator[Any], names: Sequence[str] = ()) -> Iterator[pa.Table]:
    """Yield `items`, which are dicts or pairs, as tables. `names` may name the pairs' columns."""
    row_count = 64
    while rows := list(map(_copy_item, islice(items, row_count))):
        if len(kinds := set(map(type, rows))) > 1:
            raise ShuffleTypeError("both dicts and pairs")
        table = _build_records_table(rows) if dict in kinds else _build_pairs_table(rows, names)
        yield table
        row_count = min(TABLE_BYTES * len(rows) // (table.nbytes + 1) + 1, MAX_ROWS_PER_TABLE)


def _copy_item(item: Any) -> Any:
    """Return a dict or a pair as it is now, since the function may change it later."""
    if isinstance(item, dict):
        is_flat = _IMMUTABLE.issuperset(map(type, item.values()))
        return {**item} if is_flat else pickle.loads(take_snapshot({**item}))
    key, value = split_pair(item)
    return key, value if type(value) in _IMMUTABLE else pickle.loads(take_snapshot(value))


def _build_records_table(rows: list[dict[str, Any]]) -> pa.Table:
    names = dict.fromkeys(chain.from_iterable(rows))
    if not names or not all(isinstance(name, str) for name in names):
        raise ShuffleTypeError("a dict that is empty, or has a key that is not a string")
    return pa.table({n: _build_column(n, [*map(dict.get, rows, repeat(n))]) for n in names})


def _build_pairs_table(rows: list[tuple[Any, Any]], names: Sequence[str]) -> pa.Table:
    columns: dict[str, Sequence[Any]] = {}
    widths = {}
    for role, items in zip(("key", "value"), zip(*rows, strict=True), strict=True):
        lengths = {len(item) if isinstance(item, tuple) else 0 for item in items}
        if len(lengths) > 1:
            raise ShuffleTypeError(f"{role}s that are not all tuples of one length")
        widths[f"{role}_count"] = str(length := lengths.pop())
        if length:
            columns |= {f"{role}_{n}": c for n, c in enumerate(zip(*items, strict=True), 1)}
        else:
            columns[role] = items
    arrays = [_build_column(name, values) for name, values in columns.items()]
    return pa.table(arrays, list(names or columns), metadata=widths)


def _build_column(name: str, values: Sequence[Any]) -> pa.Array:
    """Return `values` as an array. pyarrow alone would silently cast them to the first's type."""
    examples = dict(zip(map(type, values), values, strict=True))
    examples.pop(type(None), None)
    try:
        if examples and all(issubclass(kind, dict | list | tuple) for kind in examples):
            return _build_nested_column(name, values, examples)
        if len(examples) > 1 and examples.keys() <= _NUMBERS:
            convert = Decimal if Decimal in examples else int
            values = [convert(value) if isinstance(value, int) else value for value in values]
        elif len(examples) > 1 and len({pa.infer_type([v]).id for v in examples.values()}) > 1:
            raise TypeError("a column has one type")
        elif any(issubclass(kind, datetime) for kind in examples):
            zones = {value.tzinfo: value for value in values if value}
            if len({pa.infer_type([value]) for value in zones.values()}) > 1:
                raise TypeError(f"a column has one time zone, not {' and '.join(map(str, zones))}")
        try:
            return pa.array(values)
        except OverflowError:
            return pa.array([Decimal(v) if type(v) is int else v for v in values])
    except ShuffleTypeError:
        raise
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        listed = " and ".join(sorted(kind.__name__ for kind in examples))
        raise ShuffleTypeError(f"{listed} in the column {name!r}: {error}") from None


def _build_nested_column(name: str, values: Sequence[Any], types: Iterable[type]) -> pa.Array:
    is_dict = {issubclass(kind, dict) for kind in types}
    mask = pa.array([value is None for value in values])
    if is_dict == {False}:
        offsets = pa.array(accumulate((len(value or ()) for value in values), initial=0), "int32")
        items = _build_column(name, [*chain.from_iterable(filter(None, values))])
        return pa.ListArray.from_arrays(offsets, items, mask=mask)
    if is_dict != {True}:
        raise TypeError("a column has one type")
    dicts = [value or {} for value in values]
    keys = [key for key in dict.fromkeys(chain.from_iterable(dicts)) if key != PATH_FIELD]
    _check_field_count(name, len(keys))
    if not keys:
        return pa.array(values, pa.struct([]))
    if not all(isinstance(key, str) for key in keys):
        raise TypeError("its keys must be strings")
    fields = [_build_column(f"{name}.{key}", [*map(dict.get, dicts, repeat(key))]) for key in keys]
    return pa.StructArray.from_arrays(fields, keys, mask=mask)


def _check_field_count(name: str, field_count: int) -> None:
    """Each key of any row's dict takes memory in every row."""
    if field_count > MAX_NESTED_FIELDS:
        raise ShuffleTypeError(
            f"dicts with over {MAX_NESTED_FIELDS:,} distinct keys in the column {name!r}. Each key "
            "would be a field, which json.dumps(value) or a batched mapper avoids"
        )


def unify_schemas(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Return a schema that holds the rows of each of `schemas`. One with no columns has no rows."""
    schemas = [schema for schema in schemas if schema.names] or [pa.schema([])]
    if any((schema.metadata or {}) != (schemas[0].metadata or {}) for schema in schemas):
        raise ShuffleTypeError("both dicts and pairs, or tuples of different lengths")
    fields = {}
    for name in dict.fromkeys(chain.from_iterable(schema.names for schema in schemas)):
        types = {schema.field(name).type for schema in schemas if name in schema.names}
        if (
            len(types - {pa.null()}) > 1
            and any(map(pa.types.is_floating, types))
            or any(map(pa.types.is_integer, types))
        ):
            types.discard(pa.bool_())  # As in Python, a boolean among numbers is a number.
        try:
            if any(map(pa.types.is_floating, types)) and any(map(pa.types.is_decimal, types)):
                raise pa.ArrowTypeError
            candidates = [pa.schema({name: kind}) for kind in types]
            fields[name] = pa.unify_schemas(candidates, promote_options="permissive").types[0]
        except pa.ArrowException:
            listed = " and ".join(sorted(map(str, types)))
            raise ShuffleTypeError(f"{listed} in the column {name!r}") from None
        if len(types) > 1:
            _check_field_count(name, fields[name].num_fields)
    return pa.schema(fields, schemas[0].metadata)


def conform_table(table: pa.Table | pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Return `table` with `schema`, which `unify_schemas` derived. Missing columns are null."""
    table = pa.table(table)
    columns = [
        table[field.name].combine_chunks()
        if field.name in table.schema.names
        else pa.nulls(len(table))
        for field in schema
    ]
    try:
        return pa.record_batch(
            [*map(pa.Array.cast, columns, schema.types, strict=True)], schema=schema
        )
    except pa.ArrowException as error:
        raise ShuffleTypeError(f"values that do not fit one type exactly: {error}") from None
