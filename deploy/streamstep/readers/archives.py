"""Unpacks compressed files and archives, down to the files inside."""

import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any
lazy import tarfile
lazy import zipfile

from streamstep.model.errors import JobFailed, StreamstepError
from streamstep.readers import counters, registry
from streamstep.readers.blocks import BlockStream, peek, read_blocks
from streamstep.readers.model import HEAD_BYTES, ReadOptions
from streamstep.readers.source import UNPACK_HINT, ExpansionLimit, Source
from streamstep.storage import get_basename
from streamstep.storage.compression import build_corrupt_file_error, decompress
from streamstep.storage.metadata_files import is_metadata, refuse_table

MAX_NESTING_DEPTH = 5
_TAR_BLOCK, _TAR_RECORD = 512, 10240

type Members = Iterator[tuple[str, Iterator[bytes]]]


def unpack(
    path: str,
    original_path: str,
    size: int,
    blocks: Iterator[bytes],
    stream: IO[bytes] | None,
    options: ReadOptions,
    counts: Counter[str],
) -> Iterator[Source]:
    """Yield each file inside the file `path`, or that file itself. Read each before the next."""
    limit = ExpansionLimit(path, size)

    def unpack_layer(source: Source) -> Iterator[Source]:
        if len(source.layers) > MAX_NESTING_DEPTH:
            cause = (
                f"{source.path}: archive nesting depth exceeds the limit of {MAX_NESTING_DEPTH}."
            )
            raise JobFailed(cause, UNPACK_HINT, code="nesting_limit", path=source.path)
        source.head, source.blocks = peek(source.blocks, HEAD_BYTES)
        container = registry.detect_binary_format(source.name, source.head)
        if container and not source.head:
            raise build_corrupt_file_error(source.path, "it is empty")
        if container and registry.lacks_signature(container, source.head):
            raise _build_suffix_error(source, container)
        if not container or container.fix or container.module:
            yield source
            return
        inner = replace(source, stream=None, layers=(*source.layers, container.suffixes[0]))
        if container in registry.CODECS:
            inner.blocks = limit.apply(
                decompress(source.blocks, container.suffixes[0], source.path)
            )
            inner.name = registry.strip_codec_suffix(source.name, container)
            yield from unpack_layer(inner)
            return
        read_members = _read_zip_members if container is registry.ZIP else _read_tar_members
        for name, blocks in _translate_corruption(source.path, read_members(source, limit)):
            steps = [step for step in name.split("/") if step not in ("", ".", "..")]
            for step in steps:
                refuse_table(step, source.path)
            if any(is_metadata(step, bool(options.fields)) for step in steps):
                counts[counters.SKIPPED_MEMBERS] += 1
                continue
            member = replace(inner, name=get_basename(name))
            member.path = "/".join([source.path, *steps])
            member.original_path = "/".join([source.original_path, *steps])
            member.blocks = _translate_corruption(member.path, blocks)
            yield from unpack_layer(member)

    return unpack_layer(
        Source(path, original_path, get_basename(original_path), b"", blocks, stream)
    )


def _build_suffix_error(source: Source, expected: registry.Format) -> JobFailed:
    name, is_codec = registry.strip_codec_suffix(source.name, expected), expected in registry.CODECS
    rename_hint = f" If it is already decompressed, rename it to {name}."
    return JobFailed(
        f"The content of {source.path} does not match its suffix: it is not {expected.title}, "
        f"and starts with {repr(source.head[:80])[1:]}.",
        f"Download it again, or remove it from --input.{rename_hint * is_codec}",
        code="corrupt_file",
        path=source.path,
    )


def _read_zip_members(source: Source, limit: ExpansionLimit) -> Members:
    with source.open_seekable() as stream, zipfile.ZipFile(stream) as archive:
        # zipfile does not compare its index with the entry count in the end record.
        stream.seek(max(stream.seek(0, io.SEEK_END) - HEAD_BYTES - 22, 0))
        entry_count = int.from_bytes(stream.read().rpartition(b"PK\5\6")[2][6:8], "little")
        if entry_count not in (len(archive.infolist()) & 0xFFFF, 0xFFFF):
            raise build_corrupt_file_error(source.path, "its index lacks some of its files")
        for member in archive.infolist():
            # zipfile puts no bound on the memory that the other methods use.
            is_supported = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if member.flag_bits & 1 or not is_supported:
                cause = f"{source.path} is encrypted, or uses a method other than Deflate."
                raise JobFailed(cause, UNPACK_HINT, code="unsupported_format")
            with archive.open(member) as file:
                is_link = member.external_attr >> 28 == 0o12
                if not member.is_dir() and not is_link:
                    yield member.filename, limit.apply(read_blocks(file))


def _read_tar_members(source: Source, limit: ExpansionLimit) -> Members:
    stream: Any = BlockStream(source.blocks)
    archive: Any
    with tarfile.open(fileobj=stream, mode="r|") as archive:

        class Header(tarfile.TarInfo):
            """tarfile takes a corrupt or missing header for the end of the archive."""

            @classmethod
            def fromtarfile(cls, archive: Any) -> Any:
                try:
                    return super().fromtarfile(archive)
                except tarfile.HeaderError as error:
                    if type(error).__name__ == "EOFHeaderError":
                        raise
                    raise build_corrupt_file_error(source.path, error) from error

        archive.tarinfo = Header
        while member := archive.next():
            archive.members.clear()  # It would keep every header.
            if member.islnk():
                cause = f"{source.path} holds the hard link {member.name!r}."
                raise JobFailed(cause, UNPACK_HINT, code="unsupported_format")
            if member.isfile():
                blocks = read_blocks(archive.extractfile(member))
                yield member.name, limit.apply(blocks) if member.issparse() else blocks
        if any(block.strip(b"\0") for block in read_blocks(archive.fileobj)):
            raise build_corrupt_file_error(source.path, "data follows its end marker")
        # Two zero blocks end an archive. More pad it to a record of 10 KiB or a power of two.
        size = stream.tell()
        padding = size - archive.offset - 2 * _TAR_BLOCK
        if padding and not (
            size % _TAR_RECORD == 0 < padding < _TAR_RECORD or 0 < padding < size & -size
        ):
            raise build_corrupt_file_error(source.path, "its final zeros are not an end marker")


def _translate_corruption[Item](path: str, items: Iterator[Item]) -> Iterator[Item]:
    try:
        yield from items
    except StreamstepError:
        raise
    except Exception as error:  # zipfile and tarfile raise errors of many types.
        raise build_corrupt_file_error(path, error) from error
