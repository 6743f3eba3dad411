"""What a program gets on its standard input."""

from bisect import bisect_right
from codecs import BOM_UTF8
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from streamstep.runners.local.semantics import Semantics
from streamstep.storage import compression
from streamstep.storage.context import Context
from streamstep.storage.splits import Split, read_split
from streamstep.streaming.lines import align_to_lines, normalize_newlines, split_lines
from streamstep_kernel.records import Framer, Unframer

Advance = Callable[[int], None]
# More than a pipe, and the buffers on both sides of it, hold.
RECENT_BYTES = 3 << 20


class RecentInput:
    """Keeps the last blocks that a program was given, in which a bad record most likely is."""

    def __init__(self) -> None:
        self._blocks: deque[bytes] = deque()
        self._size = 0
        self._is_complete = True
        self.is_at_end = False

    def record_blocks(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self._blocks.append(block)
            self._size += len(block)
            while self._size - len(self._blocks[0]) > RECENT_BYTES:
                self._size -= len(self._blocks.popleft())
                self._is_complete = False
            yield block
        self.is_at_end = True

    def get_lines(self, lines_fed: int) -> tuple[int, list[bytes]]:
        """Return how many lines came earlier, and the whole lines that are kept."""
        data = b"".join(self._blocks)
        start = 0 if self._is_complete else data.find(b"\n") + 1
        lines = data[start : data.rfind(b"\n") + 1].splitlines(keepends=True)
        return lines_fed - len(lines), lines


class RecordReader:
    """Gives a mapper its lines as Hadoop's input formats do, and counts them."""

    def __init__(self, semantics: Semantics, context: Context, advance: Advance) -> None:
        self._semantics, self._context, self._advance = semantics, context, advance
        self._framer = Framer(*semantics.input_key_split)
        self._unframer = Unframer(semantics.map_input_separator)
        self._started: list[tuple[int, Split, int]] = []
        self.records = 0
        self.document_counts: Counter[str] = Counter()

    def locate(self, index: int) -> tuple[Split, int, int]:
        """Return a record's split, where that split's lines start, and its line there from 1."""
        split_index = bisect_right(self._started, index, key=lambda started: started[0]) - 1
        first, split, offset = self._started[split_index]
        return split, offset, index - first + 1

    def read(self, splits: Iterable[Split]) -> Iterator[bytes]:
        for split in splits:
            offset, blocks = self._open(split)
            self._started.append((self.records, split, offset))
            unreported = split.length
            for block in blocks:
                self.records += self._framer.count(block)
                yield block
                done = min(len(block), unreported) * (
                    not compression.get_codec_suffix(split.file.uri)
                )
                unreported -= done
                self._advance(done)
            self._advance(unreported)

    def _open(self, split: Split) -> tuple[int, Iterator[bytes]]:
        store = self._context.get_store(split.file.uri)
        if task := self._semantics.field_task:
            blocks = task.read_lines(split, store, task.read_options, self.document_counts)
            return 0, normalize_newlines(blocks)
        offset, blocks = read_split(split, store)
        return offset, self._format_records(blocks, offset)

    def _format_records(self, blocks: Iterator[bytes], offset: int) -> Iterator[bytes]:
        semantics = self._semantics
        first = next(blocks, b"")
        skipped = len(BOM_UTF8) if offset == 0 and first.startswith(BOM_UTF8) else 0
        blocks = chain([first[skipped:]], blocks)
        if semantics.passes_key and semantics.input_kind != "key-value":
            return _prefix_offsets(blocks, offset, skipped, semantics.map_input_separator)
        lines = _ensure_final_newline(normalize_newlines(blocks))
        if semantics.input_kind != "key-value":
            return lines
        if semantics.passes_key:
            return (self._unframer.lines(self._framer.frame(b)) for b in align_to_lines(lines))
        separator = semantics.input_key_split.separator
        return (
            b"".join([line.partition(separator)[2] + b"\n" for line in block.splitlines()])
            for block in align_to_lines(lines)
        )


def _ensure_final_newline(blocks: Iterable[bytes]) -> Iterator[bytes]:
    block = b"\n"
    for block in filter(None, blocks):
        yield block
    if not block.endswith(b"\n"):
        yield b"\n"


def _prefix_offsets(
    blocks: Iterable[bytes], offset: int, skipped: int, separator: bytes
) -> Iterator[bytes]:
    for lines in split_lines(blocks):
        records = []
        for line in lines:
            records.append(b"%d%b%b\n" % (offset, separator, line.rstrip(b"\r\n")))
            offset, skipped = offset + len(line) + skipped, 0
        yield b"".join(records)
