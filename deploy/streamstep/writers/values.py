"""Converts Arrow values of any type to JSON values or text, the same way for each format."""

from array import array
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow
from pyarrow import types

JSON_ENCODER = msgspec.json.Encoder(decimal_format="number")
_TEXT = pyarrow.large_string()


def create_text_scalar(text: bytes) -> pyarrow.Scalar:
    """Return `text` as a large string. `pyarrow.scalar` would import pandas, which takes 0.3 s."""
    buffers = [None, pyarrow.py_buffer(array("q", [0, len(text)])), pyarrow.py_buffer(text)]
    return pyarrow.Array.from_buffers(_TEXT, 1, buffers)[0]


def get_json_type(arrow_type: pyarrow.DataType) -> pyarrow.DataType:
    """Return `arrow_type` with each part replaced that Python's own types cannot hold.

    `datetime` has no nanoseconds and no year above 9999, and a dict has no nested keys.
    """
    if types.is_duration(arrow_type):
        return pyarrow.int64()
    if types.is_timestamp(arrow_type) or types.is_date(arrow_type) or types.is_time(arrow_type):
        return _TEXT
    if types.is_dictionary(arrow_type):
        return pyarrow.dictionary(arrow_type.index_type, get_json_type(arrow_type.value_type))
    if types.is_struct(arrow_type):
        return pyarrow.struct([field.with_type(get_json_type(field.type)) for field in arrow_type])
    if types.is_map(arrow_type):
        key, value = get_json_type(arrow_type.key_type), get_json_type(arrow_type.item_type)
        if types.is_nested(key) or types.is_boolean(key):
            return pyarrow.list_(pyarrow.struct({"key": key, "value": value}))
        return pyarrow.map_(key, value)
    if isinstance(arrow_type, pyarrow.ListType | pyarrow.LargeListType | pyarrow.FixedSizeListType):
        return pyarrow.large_list(get_json_type(arrow_type.value_type))
    return arrow_type


def to_json_values(column: pyarrow.Array) -> list[Any]:
    """Return the values of `column` in a form that JSON_ENCODER accepts."""
    # As in Parquet's specification, the last of a map's duplicate keys wins.
    maps_as_pydicts = "lossy" if types.is_nested(column.type) else None
    return column.cast(get_json_type(column.type)).to_pylist(maps_as_pydicts=maps_as_pydicts)  # type: ignore[no-any-return]


def has_text_cast(arrow_type: pyarrow.DataType) -> bool:
    """Return whether Arrow's own cast gives the text of `arrow_type`."""
    is_number_or_time = types.is_primitive(arrow_type) and not types.is_interval(arrow_type)
    is_string = arrow_type in (pyarrow.string(), pyarrow.string_view(), _TEXT)
    return is_number_or_time or is_string or bool(types.is_decimal(arrow_type))


def to_text(column: pyarrow.Array) -> pyarrow.Array:
    """Return `column` as large strings, with nulls kept. Binary is base64, and nested is JSON."""
    if types.is_dictionary(column.type):
        return to_text(column.dictionary).take(column.indices)
    if has_text_cast(column.type):
        return column.cast(_TEXT)
    texts = [
        value if value is None or type(value) is str else JSON_ENCODER.encode(value)
        for value in msgspec.to_builtins(to_json_values(column), builtin_types=[Decimal])
    ]
    return pyarrow.array(texts, _TEXT)
