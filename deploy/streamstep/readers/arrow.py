"""Arrow IPC: the stream format, in which Hugging Face saves data sets, and the file format."""

import io
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from streamstep.readers.arrow_records import (
    build_empty_records,
    estimate_size,
    list_leaves,
    regroup_batches,
    select_leaves,
    translate_arrow_errors,
)
from streamstep.readers.blocks import BlockStream
from streamstep.readers.model import ReadOptions
from streamstep.readers.records import Records
from streamstep.readers.source import Source
from streamstep.storage.compression import build_corrupt_file_error


@contextmanager
def _open_batches(source: Source) -> Iterator[tuple[Any, Iterator[Any]]]:
    """Yield the schema of `source`, and its batches."""
    with translate_arrow_errors(source.path):
        if source.head.startswith(b"ARROW1"):
            with source.open_seekable() as file:
                reader = pa.ipc.open_file(file)
                yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
            return
        stream = BlockStream(source.blocks)

        def read_stream(reader: Any) -> Iterator[Any]:
            yield from reader
            if stream.read(1):
                raise build_corrupt_file_error(source.path, "data follows the end of the stream")

        reader = pa.ipc.open_stream(stream)
        yield reader.schema, read_stream(reader)


def _select_columns(batch: Any, names: list[str]) -> tuple[Any, int]:
    batch = batch.select(names)
    batch.validate(full=True)  # pyarrow's kernels trust the offsets that the file gives.
    return batch, estimate_size(batch)


def read(source: Source, options: ReadOptions, counts: Counter[str]) -> Iterator[Records]:
    """Yield the rows of `source`."""
    with _open_batches(source) as (schema, batches):
        leaves = list(list_leaves(schema))
        indices = select_leaves(source, "Arrow", schema, options)
        yield build_empty_records(source, schema)
        names = list(dict.fromkeys(leaves[index][0] for index in indices))
        yield from regroup_batches(source, (_select_columns(batch, names) for batch in batches))


def read_sample(source: Source, size: int, options: ReadOptions) -> bytes:
    """Return a stream with the first rows of `source`, about `size` bytes."""
    sample = io.BytesIO()
    with _open_batches(source) as (schema, batches), pa.ipc.new_stream(sample, schema) as writer:
        for batch in batches:
            writer.write(batch.slice(0, len(batch) * size // (batch.nbytes + 1) + 1))
            if (size := size - batch.nbytes) <= 0:
                break
    return sample.getvalue()
