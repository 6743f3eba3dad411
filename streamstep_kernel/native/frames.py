"""Lines to frames and back. A frame is the sizes of a key and a value, then their bytes."""

from streamstep_kernel.layout import FRAME_HEADER, LineFormat
from streamstep_kernel.memory import Buffer, Bytes, Ints
from streamstep_kernel.native.intrinsics import (
    LANES,
    count_bits,
    entry,
    inline,
    load8,
    match_bytes,
    store8,
)
from streamstep_kernel.native.text import NEWLINE, copy, find, find_between
from streamstep_kernel.native.vectors import HASH_STEP, extend_java_hash, remainder


@inline
def get_key_size(frames: Bytes, at: int) -> int:
    return load8(frames, at) & 0xFFFFFFFF


@inline
def get_frame_size(frames: Bytes, at: int) -> int:
    return FRAME_HEADER + get_key_size(frames, at) + (load8(frames, at) >> 32)


@inline
def write_header(frames: Bytes, at: int, key_bytes: int, value_bytes: int) -> None:
    store8(frames, at, value_bytes << 32 | key_bytes)


@entry
def count_lines(text: Buffer) -> int:
    lines, end = 0, text.end[0]
    for at in range(0, end, LANES):
        in_text = -1 if end - at >= LANES else (1 << (end - at)) - 1
        lines += count_bits(match_bytes(text.data, at, NEWLINE, NEWLINE) & in_text)
    return lines


@entry
def frame_lines(lines: Buffer, line_format: LineFormat, frames: Buffer) -> int:
    """With too few separators, the whole line is the key and the value is empty."""
    text, separator = lines.data, line_format.separator
    at = written = 0
    while at < lines.end[0]:
        end = find_between(text, at, lines.end[0], NEWLINE, NEWLINE)
        key_end = find(text, at, end, separator)
        fields = 1
        while fields < line_format.key_fields and key_end < end:
            key_end = find(text, key_end + len(separator), end, separator)
            fields += 1
        value = min(key_end + len(separator), end)
        write_header(frames.data, written, key_end - at, end - value)
        written = copy(frames.data, written + FRAME_HEADER, text, at, key_end - at)
        written = copy(frames.data, written, text, value, end - value)
        at = end + 1
    frames.end[0] = written
    return 0


@entry
def unframe(frames: Buffer, separator: Bytes, nested: bool, lines: Buffer) -> int:
    """Write each frame as a line. If `nested`, its key is a sort key and its value the frame."""
    data = frames.data
    at = written = records = 0
    while at < frames.end[0]:
        if nested:
            at += FRAME_HEADER + get_key_size(data, at)
        value, end = at + FRAME_HEADER + get_key_size(data, at), at + get_frame_size(data, at)
        written = copy(lines.data, written, data, at + FRAME_HEADER, get_key_size(data, at))
        written = copy(lines.data, written, separator, 0, len(separator))
        written = copy(lines.data, written, data, value, end - value) + 1
        lines.data[written - 1] = NEWLINE
        records += 1
        at = end
    lines.end[0] = written
    return records


@inline
def compute_java_hash(text: Bytes, start: int, end: int, so_far: int) -> int:
    """Java's bytes are signed, and its integers wrap at 32 bits."""
    while start < end:
        so_far = extend_java_hash(text, start, min(end - start, HASH_STEP), so_far)
        start += HASH_STEP
    return so_far


@inline
def get_partition(text: Bytes, start: int, end: int, partitions: int) -> int:
    """Hadoop's HashPartitioner."""
    return remainder(compute_java_hash(text, start, end, 1) & 0x7FFFFFFF, partitions)


@entry
def partition_by_key(frames: Buffer, reducers: int, partitions: Ints) -> int:
    at = record = 0
    while at < frames.end[0]:
        key = at + FRAME_HEADER
        key_end = key + get_key_size(frames.data, at)
        partitions[record] = get_partition(frames.data, key, key_end, reducers)
        record += 1
        at += get_frame_size(frames.data, at)
    return 0
