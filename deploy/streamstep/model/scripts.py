"""Recognises unmodified copies of mapper.py and reducer.py, which the package may stand in for."""

import os
import zlib

# After a change to either script, update its digest. tests/scripts/test_edits.py prints it.
DIGESTS = {
    "mapper.py": "11828-dbb17086",
    "reducer.py": "4699-439701bf",
}


def compute_digest(path: str | os.PathLike[str]) -> str:
    """Return the size and CRC-32 of the file at `path`, ignoring a BOM and CRLF line endings."""
    with open(path, "rb") as file:
        source = file.read(1 << 20).removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    return f"{len(source)}-{zlib.crc32(source):08x}"  # Importing hashlib would slow every pipe.


def is_unmodified(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is a file with the contents of either script, as released."""
    return os.path.isfile(path) and compute_digest(path) in DIGESTS.values()
