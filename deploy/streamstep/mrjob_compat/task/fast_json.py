"""Makes mrjob's default protocol faster. It reads and writes the same bytes as before."""

import json
import json.encoder
from json.encoder import encode_basestring_ascii
from typing import Any

from mrjob import protocol

_JSON_PROTOCOLS = (
    protocol.StandardJSONProtocol,
    protocol.SimpleJSONProtocol,
    protocol.RapidJSONProtocol,
    protocol.UltraJSONProtocol,
)
# json.dumps() builds this encoder again for every value, which takes longer than encoding it.
_make_encoder = getattr(json.encoder, "c_make_encoder", None)
_encode = _make_encoder and _make_encoder(
    None, json.JSONEncoder().default, encode_basestring_ascii, None, ": ", ", ", False, False, True
)
_scan = json.JSONDecoder().scan_once  # type: ignore[attr-defined]


def _dumps(value: Any) -> bytes:
    if type(value) is str:
        return encode_basestring_ascii(value).encode()
    if type(value) is int:
        return b"%d" % value
    return ("".join(_encode(value, 0)) if _encode else json.dumps(value)).encode()


def _loads(raw: bytes) -> Any:
    text = raw.decode()
    try:
        value, end = _scan(text, 0)
        if end == len(text):
            return value
    except StopIteration:
        pass
    return json.loads(text)  # It allows spaces around the value, and explains errors.


def install() -> None:
    """Replace the encoder and decoder of mrjob's StandardJSONProtocol."""
    protocol.StandardJSONProtocol._dumps = staticmethod(_dumps)
    protocol.StandardJSONProtocol._loads = staticmethod(_loads)


def get_json_protocol(*methods: Any) -> Any:
    """Return the protocol of the bound `methods`, if all belong to one of mrjob's JSON classes.

    A subclass does not qualify, because it may override the encoding.
    """
    owners = [getattr(method, "__self__", None) for method in methods]
    classes = set(map(type, owners))
    return owners[0] if len(classes) == 1 and classes.pop() in _JSON_PROTOCOLS else None
