"""The records that our tasks exchange with Hadoop Streaming.

A shuffled record is raw bytes. Its key is four bytes that choose its reducer, a byte for its kind,
and a block's first key, so that a reducer gets the counters first, and then the blocks in order.
"""

import struct
from collections.abc import Iterator
from typing import BinaryIO

from streamstep.model.errors import JobFailed

COUNTERS_KIND, BLOCK_KIND = b"\0", b"\1"
PREFIX_BYTES = 4
TYPED_STRING = 7


def build_partition_prefix(partition: int, reducer_count: int) -> bytes:
    """Return the key prefix for `partition`. BinaryPartitioner adds 31**4 to base-31 digits."""
    number = (partition - 31**PREFIX_BYTES) % reducer_count
    return bytes(number // 31**exponent % 31 for exponent in reversed(range(PREFIX_BYTES)))


def write_record(stream: BinaryIO, key: bytes, value: bytes) -> None:
    """Write one record of map output."""
    stream.write(struct.pack(f">i{len(key)}si", len(key), key, len(value)))
    stream.write(value)


def read_records(stream: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Yield the kind and the value of each record of a reducer's input."""
    while header := stream.read(4):
        key = stream.read(int.from_bytes(header))
        size = int.from_bytes(stream.read(4))
        if not size or len(value := stream.read(size)) < size:
            raise JobFailed(
                "Hadoop's input to this task ended in the middle of a block.",
                code="truncated_shuffle",
            )
        yield key[PREFIX_BYTES : PREFIX_BYTES + 1], value


def write_lines(stream: BinaryIO, block: bytes, separator: bytes) -> None:
    """Write a `block` of lines as one record, which Hadoop's TextOutputFormat joins again."""
    index = block.index(separator)
    for text in (memoryview(block)[:index], memoryview(block)[index + len(separator) : -1]):
        stream.write(struct.pack(">bi", TYPED_STRING, len(text)))
        stream.write(text)
