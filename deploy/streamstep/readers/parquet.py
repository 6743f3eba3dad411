"""Parquet. Only the named columns are downloaded and decoded."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import IO, Any

lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from streamstep.readers.arrow_records import (
    build_empty_records,
    estimate_size,
    regroup_batches,
    select_leaves,
    translate_arrow_errors,
)
from streamstep.readers.model import BATCH_BYTES, HEAD_BYTES, ReadOptions
from streamstep.readers.records import Records
from streamstep.readers.source import Source
from streamstep.storage.compression import build_corrupt_file_error
lazy from streamstep.storage.ranges import RangeReader

# The footer does not give the size of decoded rows, so each read is sized by the one before it.
# The maximum bounds the memory when small rows are followed by large ones.
FIRST_READ_ROWS, MAX_READ_ROWS = 16, 1024
SAMPLED_ROW_GROUPS = 8
_REMOTE_BUFFER_BYTES = 32 << 20


def can_split(source: Source, options: ReadOptions) -> bool:
    """Return whether a byte range of `source` can be read by itself."""
    return not source.layers


def check(source: Source, options: ReadOptions) -> None:
    """Raise if the schema has none of the fields. Mostly avoids importing pyarrow (0.3 s)."""
    if stream := source.stream:
        size = stream.seek(0, io.SEEK_END)
        stream.seek(max(size - 8, 0))
        stream.seek(max(size - 8 - int.from_bytes(stream.read(4), "little"), 0))
        footer = stream.read(HEAD_BYTES)
        for field in options.fields:
            names = [step.encode() for step in field.split(".") if step != "*"]
            if all(b"%c%b" % (len(name) % 128, name) in footer for name in names):
                return
        with translate_arrow_errors(source.path):
            select_leaves(source, "Parquet", _open_file(stream).schema_arrow, options)


def _open_file(stream: IO[bytes], metadata: Any = None, buffer_size: int = HEAD_BYTES) -> Any:
    return pq.ParquetFile(
        stream,
        metadata=metadata,
        buffer_size=buffer_size,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # In nanoseconds, the year 9999 would overflow.
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
    )


def read(source: Source, options: ReadOptions, counts: Counter[str]) -> Iterator[Records]:
    """Yield the rows of `source`. Ranges get row groups as if all rows had the same size."""
    span = source.range
    cache = span.cache if span else {}
    with source.open_seekable() as stream, translate_arrow_errors(source.path):
        is_remote = isinstance(stream, RangeReader)
        buffer_size = _REMOTE_BUFFER_BYTES if is_remote else BATCH_BYTES
        file = _open_file(stream, cache.get("metadata"), buffer_size)
        metadata = cache["metadata"] = file.metadata
        columns = select_leaves(source, "Parquet", file.schema_arrow, options)
        yield build_empty_records(source, file.schema_arrow)
        groups: Sequence[int] = range(metadata.num_row_groups)
        offsets = [0, *accumulate(metadata.row_group(group).num_rows for group in groups)]
        if span:
            positions = [
                max(rows, 0) * span.file.size // (abs(offsets[-1]) + 1) for rows in offsets
            ]
            groups = [group for group in groups if span.start <= positions[group] < span.end]
        if isinstance(stream, RangeReader):
            stream.expect(_list_spans(metadata, columns, groups))
        if groups:
            batches = _read_batches(source, file, columns, groups)
            yield from regroup_batches(source, batches, offsets[groups[0]] + 1)


def _list_spans(metadata: Any, columns: list[int], groups: Sequence[int]) -> list[tuple[int, int]]:
    """Return the byte ranges of the column chunks, joined across gaps that are small for them."""
    spans: list[tuple[int, int]] = []
    for chunk in (metadata.row_group(group).column(index) for group in groups for index in columns):
        start = chunk.dictionary_page_offset or chunk.data_page_offset
        end = start + chunk.total_compressed_size
        if spans and 0 <= start - spans[-1][1] < 8192 + (end - start) // 8:
            start = spans.pop()[0]
        spans.append((start, end))
    return spans


def _read_batches(
    source: Source, file: Any, columns: list[int], groups: Sequence[int]
) -> Iterator[tuple[Any, int]]:
    """Yield each batch of `columns` in the row groups `groups`, and its size."""
    row_count = FIRST_READ_ROWS
    for group in groups:
        remaining = file.metadata.row_group(group).num_rows
        for batch in file.reader.iter_batches(row_count, [group], columns, use_threads=False):
            remaining -= len(batch)
            size = estimate_size(batch)
            row_count = min(len(batch) * BATCH_BYTES // (size + 1) + 1, MAX_READ_ROWS)
            file.reader.set_batch_size(row_count)
            yield batch, size
        if remaining:
            raise build_corrupt_file_error(source.path, f"row group {group} lacks {remaining} rows")


def read_sample(source: Source, size: int, options: ReadOptions) -> bytes:
    """Return a file with the first rows of row groups from across `source`, about `size` bytes."""
    with source.open_seekable() as stream, translate_arrow_errors(source.path):
        file = _open_file(stream)
        options = options._replace(
            as_records=True, whole_records=options.whole_records or not options.fields
        )
        columns = select_leaves(source, "Parquet", file.schema_arrow, options)
        total = file.metadata.num_row_groups
        sampled = min(total, SAMPLED_ROW_GROUPS)
        starts = [total * index // sampled for index in range(sampled)]
        batches = []
        for index, (start, end) in enumerate(zip(starts, [*starts[1:], total], strict=False)):
            reserved = size - size // (sampled - index)  # for the later row groups
            for batch, batch_size in _read_batches(source, file, columns, range(start, end)):
                row_count = min(len(batch) * (size - reserved) // batch_size + 1, len(batch))
                batches.append(batch.slice(0, row_count))
                if (size := size - batch_size * row_count // len(batch)) <= reserved:
                    break
            if size <= 0:
                break
        table = pa.Table.from_batches(batches, None if batches else file.schema_arrow)
        pq.write_table(table, sample := io.BytesIO())
        return sample.getvalue()
