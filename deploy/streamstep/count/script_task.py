"""Feeds an edited mapper.py from the same readers, with the same checks, as the compiled count."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched, pairwise
lazy import json

from streamstep.storage import Store
from streamstep.storage.splits import Split
from streamstep.tasks.field_task import FieldTask
lazy from streamstep import readers
lazy from streamstep.readers import reading, registry
lazy from streamstep.readers.source import Source
lazy from streamstep.streaming.lines import align_to_lines


@dataclass(frozen=True)
class ScriptTask(FieldTask):
    """Gives the mapper UTF-8: plain text, or JSON Lines if the job names fields."""

    name = "word count"
    reads = "documents"

    def read_lines(
        self, split: Split, store: Store, options: readers.ReadOptions, counters: Counter[str]
    ) -> Iterator[bytes]:
        convert = _read_json_lines if options.fields else _read_text
        for _, blocks in reading.convert_splits(
            [split], lambda _: store, options, counters, convert
        ):
            yield from blocks


def _read_text(
    source: Source, found: registry.Format, options: readers.ReadOptions, counters: Counter[str]
) -> Iterator[bytes]:
    for item in reading.read_source_documents(source, found, options, counters):
        if isinstance(item, readers.Text):
            block = b"\n"
            for block in filter(None, item.blocks):
                yield block
            yield b"" if block.endswith(b"\n") else b"\n"  # Another archive member may follow.
        else:
            str(item.text, "utf-8")  # The reader's error for invalid bytes names the file.
            yield bytes(item.text)


def _read_json_lines(
    source: Source, found: registry.Format, options: readers.ReadOptions, counters: Counter[str]
) -> Iterator[bytes]:
    """Yield JSON records whole, so that an edit can use any field. Of others, only the text."""
    has_virtual_field = any(source.is_virtual(field, options) for field in options.fields)
    if found is registry.JSON and not has_virtual_field:
        for records in reading.read_source_records(source, found, options, counters):
            mask = records.to_documents(options, counters).mask
            lines = (records.filter(mask) if mask else records).to_original()
            assert isinstance(lines, bytes)
            yield lines.replace(b"\r", b" ")
        return
    for item in reading.read_source_documents(source, found, options, counters):
        if isinstance(item, readers.Text):
            texts = (block.decode() for block in align_to_lines(item.blocks))
        else:
            bounds = pairwise([0, *item.ends])
            texts = (str(item.text[start : end - 1], "utf-8") for start, end in bounds)
        lines = (json.dumps({options.fields[0]: text}, ensure_ascii=False) for text in texts)
        for batch in batched(lines, 1 if isinstance(item, readers.Text) else 1000, strict=False):
            yield "\n".join([*batch, ""]).encode()
