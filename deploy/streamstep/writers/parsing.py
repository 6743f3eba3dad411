"""Converts JSON values or text back to Arrow arrays of a known type: the inverse of values.py."""

from decimal import Decimal
from itertools import accumulate, chain
from typing import Any, TypedDict
from uuid import UUID

import msgspec
import pyarrow
from pyarrow import types

from streamstep.writers.values import get_json_type, has_text_cast

BLOCK_BYTES = 1 << 20  # of text, for each batch that is read
_PYTHON_TYPES: tuple[tuple[Any, type], ...] = (
    (types.is_integer, int),
    (types.is_floating, float),
    (types.is_decimal, Decimal),
    (types.is_binary, bytes),
    (types.is_large_binary, bytes),
    (types.is_binary_view, bytes),
    (types.is_fixed_size_binary, bytes),
    (pyarrow.uuid().equals, UUID),
)


def get_python_type(arrow_type: Any) -> Any:
    """Return the type with which msgspec decodes a value of `arrow_type` that is not null."""
    arrow_type = get_json_type(arrow_type)
    if types.is_struct(arrow_type):
        fields = {field.name: get_python_type(field.type) | None for field in arrow_type}
        return TypedDict("Struct", fields, total=False)  # type: ignore[operator]
    if types.is_map(arrow_type):
        key, value = get_python_type(arrow_type.key_type), get_python_type(arrow_type.item_type)
        return dict[key, value | None]  # type: ignore[valid-type]
    if types.is_large_list(arrow_type) or types.is_list(arrow_type):
        return list[get_python_type(arrow_type.value_type) | None]  # type: ignore[misc]
    if types.is_dictionary(arrow_type):
        return get_python_type(arrow_type.value_type)
    return next((python for is_type, python in _PYTHON_TYPES if is_type(arrow_type)), Any)


def from_json_values(values: list[Any], arrow_type: Any) -> pyarrow.Array:
    """Return the array for `values`, which were decoded with `get_python_type(arrow_type)`."""
    json_type = get_json_type(arrow_type)
    if types.is_dictionary(arrow_type):
        return from_json_values(values, arrow_type.value_type).dictionary_encode().cast(arrow_type)
    if types.is_time(arrow_type):  # Arrow parses a time only as part of a timestamp.
        texts = pyarrow.array([text and f"1970-01-01 {text}" for text in values], json_type)
        return texts.cast(pyarrow.timestamp(arrow_type.unit)).cast(arrow_type)
    if not types.is_nested(arrow_type) or not arrow_type.num_fields:
        return pyarrow.array(values, json_type).cast(arrow_type)
    # A cast of the whole array would also parse the placeholders below its nulls, and fail.
    mask = pyarrow.array([value is None for value in values], pyarrow.bool_())
    if types.is_struct(arrow_type):
        children = [
            from_json_values([(value or {}).get(field.name) for value in values], field.type)
            for field in arrow_type
        ]
        return pyarrow.StructArray.from_arrays(children, fields=list(arrow_type), mask=mask)
    lists = [value or () for value in values]
    offsets = pyarrow.array(accumulate(map(len, lists), initial=0), pyarrow.int32())
    if types.is_map(arrow_type):
        pairs = [
            (item, value[item]) if isinstance(value, dict) else (item["key"], item["value"])
            for value in lists
            for item in value
        ]
        keys = from_json_values([key for key, _ in pairs], arrow_type.key_type)
        items = from_json_values([item for _, item in pairs], arrow_type.item_type)
        return pyarrow.MapArray.from_arrays(offsets, keys, items, arrow_type, mask=mask)
    if not types.is_large_list(json_type):
        return pyarrow.array(values, arrow_type)
    items = from_json_values(list(chain.from_iterable(lists)), arrow_type.value_type)
    return pyarrow.ListArray.from_arrays(offsets, items, mask=mask).cast(arrow_type)


def from_text(texts: pyarrow.Array, arrow_type: Any) -> pyarrow.Array:
    """Return the array of `arrow_type` for which `to_text` gave `texts`."""
    if types.is_dictionary(arrow_type):
        return from_text(texts, arrow_type.value_type).dictionary_encode().cast(arrow_type)
    if has_text_cast(arrow_type) and not types.is_time(arrow_type):
        return texts.cast(get_json_type(arrow_type)).cast(arrow_type)
    list_type: Any = list[get_python_type(arrow_type) | None]  # type: ignore[misc]
    if types.is_nested(getattr(arrow_type, "storage_type", arrow_type)):
        encoded = f"[{','.join(text or 'null' for text in texts.to_pylist())}]"
        return from_json_values(msgspec.json.decode(encoded, type=list_type), arrow_type)
    return from_json_values(msgspec.convert(texts.to_pylist(), list_type), arrow_type)
