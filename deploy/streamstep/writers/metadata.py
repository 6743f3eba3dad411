"""The hidden file beside typed part files that records their format and columns."""

import base64
import json
from typing import NamedTuple

lazy import pyarrow

from streamstep.model.errors import Refused
from streamstep.writers import FORMATS

FORMAT = 2  # of `_streamstep.json`. A count's has format 1.


class TypedMetadata(NamedTuple):
    """Describes the output of a function step or of `select`."""

    kind: str  # pairs or records
    output_format: str  # a key of FORMATS
    parts: int
    schema: pyarrow.Schema | None = None  # None if the records were copied without decoding
    key_count: int = 0  # the columns of a pair's key if it is a tuple, and 0 for a scalar
    value_count: int = 0  # the same for its value

    def to_bytes(self) -> bytes:
        """Serialize as JSON. `columns` is for people, and `arrow_schema` for programs."""
        stored = {"format": FORMAT, **self._asdict()}
        if (schema := stored.pop("schema")) is not None:
            stored["columns"] = [{"name": field.name, "type": str(field.type)} for field in schema]
            stored["arrow_schema"] = base64.b64encode(schema.serialize()).decode()
        return f"{json.dumps(stored, indent=2)}\n".encode()


def parse_typed_metadata(data: bytes, uri: str) -> TypedMetadata | None:
    """Parse `data`, which was read from `uri`. Return None if it has another format."""
    try:
        if (stored := json.loads(data))["format"] != FORMAT:
            return None
        if encoded := stored.get("arrow_schema"):
            stored["schema"] = pyarrow.ipc.read_schema(pyarrow.py_buffer(base64.b64decode(encoded)))
        metadata = TypedMetadata(**{k: stored[k] for k in stored.keys() & TypedMetadata._fields})
        if metadata.output_format in FORMATS and metadata.kind in ("pairs", "records"):
            return metadata
    except ValueError, KeyError, TypeError, OSError, RecursionError:
        pass
    fix = "Restore it, or run the job again."
    raise Refused(f"{uri} is corrupt.", fix, code="corrupt_metadata", path=uri)
