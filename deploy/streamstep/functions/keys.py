"""Encodes a key as bytes that are equal for equal keys, in any process, and sort as the keys do."""

import math
import struct
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

_pack_double = struct.Struct(">d").pack
_INVERT = bytes(range(255, -1, -1))


class ShuffleTypeError(TypeError):
    """A function yielded something that cannot be shuffled or written. It says what."""


def _encode_number(number: float | Decimal) -> bytes:
    """Encode the nearest float, and then the exact value if that differs. NaN equals NaN."""
    try:
        nearest = float(number) + 0.0  # -0.0 becomes 0.0.
    except OverflowError:
        nearest = math.inf if number > 0 else -math.inf
    if nearest != nearest:
        return b"\4"
    packed = (
        b"\3" + _pack_double(nearest)
        if nearest >= 0
        else b"\2" + _pack_double(-nearest).translate(_INVERT)
    )
    return packed + (b"\0" if nearest == number else b"%x/%x\0" % number.as_integer_ratio())


def _encode_bytes(data: bytes, tag: bytes = b"\6") -> bytes:
    return b"%b%b\0\0" % (tag, data.replace(b"\0", b"\0\1"))


def _encode_datetime(value: datetime) -> bytes:
    return b"\10%b\0" % (value.astimezone(UTC) if value.tzinfo else value).isoformat().encode()


_ENCODERS: dict[type, Callable[[Any], bytes]] = {
    type(None): lambda _: b"\1",
    **dict.fromkeys((bool, int, float, Decimal), _encode_number),
    str: lambda text: _encode_bytes(text.encode(errors="surrogatepass"), b"\5"),
    bytes: _encode_bytes,
    date: lambda value: b"\7" + value.isoformat().encode(),
    datetime: _encode_datetime,
    time: lambda value: b"\11%b\0" % value.isoformat().encode(),
    tuple: lambda items: b"\12%b\0" % b"".join(map(encode_key, items)),
}


def encode_key(key: object) -> bytes:
    """Return the encoding of `key`. No encoding is a prefix of another."""
    if encode := _ENCODERS.get(type(key)):
        return encode(key)
    if base := next(filter(_ENCODERS.__contains__, type(key).__mro__), None):
        return _ENCODERS[base](key)
    raise ShuffleTypeError(
        f"a key of type {type(key).__name__}. A key is a string, a number, a date, None, "
        "or a tuple of those"
    )
