"""Pickles a call so that its large NumPy arrays reach the worker through shared memory."""

import io
import mmap
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

lazy import numpy

from streamstep.parallel import pickling

MIN_SHARED_BYTES = 1 << 20
# Each mapping holds a file descriptor, and macOS allows a process only 256 of those.
MAX_MAPPED_ARRAYS = 64
_SHARED_MEMORY_DIRECTORY = "/dev/shm"


class Pickled(NamedTuple):
    """A pickle, and the files that hold its large arrays."""

    data: bytes
    array_files: list[Path]

    def remove_files(self) -> None:
        """Remove the array files, once no call needs them."""
        for path in self.array_files:
            path.unlink(missing_ok=True)


def pickle_with_shared_arrays(value: object, prefix: str, writable: bool = False) -> Pickled:
    """Pickle `value`. Each large array goes to a file in memory whose name starts with `prefix`."""
    files: list[Path] = []

    class Pickler(pickling.Pickler):
        def reducer_override(self, obj: Any) -> Any:
            is_array = "numpy" in sys.modules and type(obj) in (numpy.ndarray, numpy.memmap)
            if not is_array or obj.nbytes < MIN_SHARED_BYTES or obj.dtype.hasobject:
                return super().reducer_override(obj)
            order = "F" if obj.flags.f_contiguous else "C"
            files.append(_write_array_file(obj.ravel(order).view("uint8").data, prefix))
            is_mapped = len(files) <= MAX_MAPPED_ARRAYS
            return _load_array, (files[-1], obj.dtype, obj.shape, order, is_mapped, writable)

    stream = io.BytesIO()
    Pickler(stream).dump(value)
    return Pickled(stream.getvalue(), files)


def remove_array_files(prefix: str) -> None:
    """Remove every array file whose name starts with `prefix`."""
    for directory in (_SHARED_MEMORY_DIRECTORY, tempfile.gettempdir()):
        for path in Path(directory).glob(f"{prefix}*"):
            path.unlink(missing_ok=True)


def _write_array_file(data: memoryview, prefix: str) -> Path:
    # A container's /dev/shm is often 64 MB, and macOS has none.
    free_bytes = (
        shutil.disk_usage(_SHARED_MEMORY_DIRECTORY).free
        if os.path.isdir(_SHARED_MEMORY_DIRECTORY)
        else 0
    )
    directory = _SHARED_MEMORY_DIRECTORY if free_bytes > 4 * len(data) else None
    descriptor, path = tempfile.mkstemp(prefix=prefix, dir=directory)
    with open(descriptor, "wb") as file:
        file.write(data)
    return Path(path)


def _load_array(
    path: Path, dtype: Any, shape: tuple[int, ...], order: Any, is_mapped: bool, writable: bool
) -> Any:
    if is_mapped:
        with path.open("rb") as file:
            # Copy on write: a retry must see the array as it was.
            access = mmap.ACCESS_COPY if writable else mmap.ACCESS_READ
            array = numpy.frombuffer(mmap.mmap(file.fileno(), 0, access=access), dtype)
    else:
        array = numpy.fromfile(path, dtype)
        array.flags.writeable = writable
    return array.reshape(shape, order=order)
