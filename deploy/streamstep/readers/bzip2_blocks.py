"""Reads a byte range of a bzip2 file.

A stream is a header, blocks, and an end marker. Each block and the marker start with a 48-bit magic
number, at any bit. A range owns the blocks whose magic number starts in it, and each is
decompressed as a stream of its own.
"""

import bz2
import re
from collections.abc import Iterator
from itertools import chain
from typing import IO

from streamstep.storage.compression import BLOCK, build_corrupt_file_error

_BLOCK_MAGIC, _END_MAGIC = 0x314159265359, 0x177245385090
_MAGIC_BITS, _CRC_BITS = 48, 32
_HEADER = re.compile(rb"BZh[1-9]")
MAX_BLOCK_BYTES = 3 << 20  # 900,000 symbols of at most 20 bits, and their tables
# For each of the eight bit offsets: the five whole bytes that follow the magic number's first byte.
_PATTERNS = [
    ((magic << (8 - shift)).to_bytes(7, "big")[1:6], shift, magic)
    for magic in (_BLOCK_MAGIC, _END_MAGIC)
    for shift in range(8)
]


class _Scanner:
    """A window on the file. Positions are in bits from the file's start."""

    def __init__(self, stream: IO[bytes], start: int) -> None:
        self._stream, self._start, self._data = stream, start, b""
        self._magics: list[int] = []

    def _read_more(self) -> bool:
        searched = max(len(self._data) - 6, 0)
        more = self._stream.read(BLOCK)
        self._data += more
        found = set()
        for pattern, shift, magic in _PATTERNS:
            index = searched
            while (index := self._data.find(pattern, index + 1)) > 0:
                position = (self._start + index - 1) * 8 + shift
                if (
                    self._has_bits(position, _MAGIC_BITS)
                    and self._get_bits(position, _MAGIC_BITS) == magic
                ):
                    found.add(position)
        self._magics = sorted(found.union(self._magics))
        return bool(more)

    def _has_bits(self, position: int, count: int) -> bool:
        return position + count <= (self._start + len(self._data)) * 8

    def _get_bits(self, position: int, count: int) -> int:
        first, end = position // 8 - self._start, (position + count + 7) // 8 - self._start
        value = int.from_bytes(self._data[first:end], "big") >> (-(position + count) % 8)
        return value & ((1 << count) - 1)

    def read_bits(self, position: int, count: int) -> int | None:
        while not self._has_bits(position, count):
            if not self._read_more():
                return None
        return self._get_bits(position, count)

    def discard_before(self, position: int) -> None:
        self._data, self._start = self._data[position // 8 - self._start :], position // 8
        self._magics = [magic for magic in self._magics if magic >= position]

    def find_magic(self, after: int, limit: int) -> int | None:
        while not (later := [magic for magic in self._magics if magic > after]):
            if self._has_bits(limit, _MAGIC_BITS + 8) or not self._read_more():
                return None
        return later[0] if later[0] < limit else None

    def decompress_block(self, position: int) -> tuple[bytes, int] | None:
        """Return a block's text and its end, or None if there is no intact block here."""
        if self.read_bits(position, _MAGIC_BITS) != _BLOCK_MAGIC:
            return None
        end: int | None = position
        # Compressed data can hold a magic number by chance, so the block may end at a later one.
        for _ in range(3):
            if not (end := self.find_magic(end or position, position + 8 * MAX_BLOCK_BYTES)):
                break
            size = end - position + _MAGIC_BITS + _CRC_BITS
            crc = self._get_bits(position + _MAGIC_BITS, _CRC_BITS)
            value = (
                self._get_bits(position, end - position) << _MAGIC_BITS | _END_MAGIC
            ) << _CRC_BITS
            stream = b"BZh9" + ((value | crc) << (-size % 8)).to_bytes((size + 7) // 8, "big")
            decompressor = bz2.BZ2Decompressor()
            try:
                text = decompressor.decompress(stream)
            except OSError:
                continue
            if decompressor.eof and not decompressor.unused_data:
                return text, end
        return None


def _read_blocks(path: str, stream: IO[bytes], start: int, end: int) -> Iterator[tuple[int, bytes]]:
    """Return the offset and text of each block, from the range's first to the file's last."""
    scanner = _Scanner(stream, start)
    position: int | None = 32
    block = None
    if start:
        # Skipping a corrupt block is safe: the range before this one reads on into it.
        position = start * 8 - 1
        while not block:
            if not (position := scanner.find_magic(position or 0, end * 8)):
                return
            block = scanner.decompress_block(position)
    while position:
        scanner.read_bits(position, 1)
        scanner.discard_before(position)
        if block := block or scanner.decompress_block(position):
            yield position // 8, block[0]
            position, block = block[1], None
        elif scanner.read_bits(position, _MAGIC_BITS) == _END_MAGIC:
            position = _find_next_stream(path, scanner, position + _MAGIC_BITS + _CRC_BITS)
        else:
            raise build_corrupt_file_error(
                path, f"the bzip2 block at byte {position // 8:,} cannot be read"
            )


def _find_next_stream(path: str, scanner: _Scanner, position: int) -> int | None:
    position += -position % 8
    if scanner.read_bits(position - 8, 8) is None:
        raise build_corrupt_file_error(path, "it ends in the middle of a stream")
    end = position
    while (byte := scanner.read_bits(end, 8)) == 0:  # Zeros may pad the file.
        end += 8
    if byte is None:
        return None
    if not _HEADER.match((scanner.read_bits(position, 32) or 0).to_bytes(4, "big")):
        raise build_corrupt_file_error(path, f"there is no bzip2 stream at byte {position // 8:,}")
    return position + 32


def read_range(
    path: str, stream: IO[bytes], start: int, end: int
) -> tuple[Iterator[bytes], Iterator[bytes]]:
    """Return the text of the blocks from `start` to `end`, and that of the following ones.

    `stream` is positioned at `start`. The first iterator must be consumed before the second.
    """
    pieces = (
        (offset, text[index : index + BLOCK])
        for offset, text in _read_blocks(path, stream, start, end)
        for index in range(0, len(text), BLOCK)
    )
    first_following: list[bytes] = []

    def read_inside() -> Iterator[bytes]:
        for offset, text in pieces:
            if offset >= end:
                first_following.append(text)
                return
            yield text

    return read_inside(), chain(first_following, (text for _, text in pieces))
