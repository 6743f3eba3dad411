"""Reads splits: unpacks each file, detects its format, and calls that format's reader."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from streamstep.model.errors import JobFailed
from streamstep.model.temporary_names import STDIN_URI, get_original_uri
from streamstep.readers import counters, registry, text
from streamstep.readers.archives import unpack
from streamstep.readers.errors import build_field_error, translate_errors
from streamstep.readers.model import HEAD_BYTES, PATH_FIELD, TEXT_FIELD, Batch, ReadOptions, Text
from streamstep.readers.records import Records
from streamstep.readers.registry import Format
from streamstep.readers.source import ByteRange, Source, parse_partitions, read_exactly
from streamstep.storage import Entry, Store, build_file_changed_error, get_scheme
from streamstep.storage.splits import Split, pin_split
lazy from streamstep.readers import expressions
lazy from streamstep.storage.ranges import run_in_background

PREFETCH_SPLITS, PREFETCH_BYTES = 16, 32 << 20
_SMALL_PARQUET_BYTES = 256 << 10  # One request for all of it is faster than one for each column.

type GetStore = Callable[[str], Store]
type Convert[Item] = Callable[[Source, Format, ReadOptions, Counter[str]], Iterator[Item]]


@contextmanager
def open_sources(
    file: Entry,
    store: Store,
    options: ReadOptions,
    counts: Counter[str],
    prefetch_end: int | None = HEAD_BYTES,
) -> Iterator[Iterator[Source]]:
    """Open `file`, and yield an iterator over the unpacked files in it."""
    with translate_errors(file.uri), store.open(file := store.pin(file), 0, prefetch_end) as stream:

        def read_file() -> Iterator[bytes]:
            yield from read_exactly(file, stream, file.size, HEAD_BYTES)
            if stream.read(1):
                raise build_file_changed_error(file)

        original_uri = get_original_uri(file.uri)
        seekable = stream if stream.seekable() else None
        yield unpack(file.uri, original_uri, file.size, read_file(), seekable, options, counts)


def resolve_format(source: Source, options: ReadOptions) -> Format:
    """Return the format of `source`, or raise if it is refused."""
    found = registry.detect_format(source, options)
    if found.fix:
        cause = f"{source.path} is {found.title}."
        raise JobFailed(cause, found.fix, code="unsupported_format", path=source.path)
    return found


def _list_expression_fields(options: ReadOptions) -> list[str]:
    return expressions.list_input_fields(options) if options.has_expressions else []


def add_expression_fields(options: ReadOptions) -> ReadOptions:
    """Return `options` with the fields of its expressions. Raise Refused if one is invalid."""
    fields = _list_expression_fields(options)
    return options._replace(
        extra_fields=(*options.extra_fields, *fields),
        whole_records=options.whole_records
        or "record" in fields
        or (options.as_records and not options.fields),
    )


def _list_tracked_fields(options: ReadOptions) -> list[str]:
    """Return the fields whose presence is counted for each split, as no text is extracted."""
    fields = [*(options.fields if options.as_records else ()), *_list_expression_fields(options)]
    return [field for field in dict.fromkeys(fields) if field != "record"]


def find_missing_fields(options: ReadOptions, counts: Mapping[str, int]) -> list[str]:
    """Return the named fields that no record had, given the counters of a whole job."""
    missing = [
        field
        for field in _list_tracked_fields(options._replace(as_records=True))
        if counts.get(counters.get_split_counter(field, False))
        and not counts.get(counters.get_split_counter(field, True))
    ]
    found = {
        field: counts.get(counters.get_field_counter(options, field)) for field in options.fields
    }
    if any(found.values()) or counts.get(counters.WITHOUT_FIELD):
        missing += [field for field, count in found.items() if not count]
    for field in options.group_fields if counts.get(counters.DOCUMENTS) else ():
        missing += [field] * (not counts.get(counters.get_group_counter(options, field)))
    return missing


def read_source_records(
    source: Source, found: Format, options: ReadOptions, counts: Counter[str]
) -> Iterator[Records]:
    """Yield the records of `source` that meet `options.where`. A batch may be empty."""
    absent = tracked = _list_tracked_fields(options)
    ordinal, verified_comparisons = 0, set[Any]()
    for records in _read_verified(source, found, add_expression_fields(options), counts):
        records.first_ordinal, ordinal = ordinal, ordinal + len(records)
        absent = [field for field in absent if not _has_field(records, field, options)]
        if options.has_expressions:
            records = expressions.apply_expressions(records, options, counts, verified_comparisons)
        yield records
    for field in tracked if ordinal else ():
        counts[counters.get_split_counter(field, field not in absent)] += 1


def _has_field(records: Records, field: str, options: ReadOptions) -> bool:
    return records.source.is_virtual(field, options) or records.has_field(field)


def _read_verified(
    source: Source, found: Format, options: ReadOptions, counts: Counter[str]
) -> Iterator[Records]:
    """Yield the records of `source`. Raise if its whole file has none with a named field.

    The range at offset 0 decides that. If it has no such record, it reads on until it finds one.
    """

    def has_named_field(records: Records) -> bool:
        return not options.fields or any(_has_field(records, f, options) for f in options.fields)

    span, reader = source.range, found.load_reader()
    is_sample = get_original_uri(source.path) != source.path and source.original_path != STDIN_URI
    is_verified = bool(span and span.start) or options.is_fragment
    first: Records | None = None
    initial_skipped = _count_skipped(counts)
    for records in filter(None, reader.read(source, options, counts)):
        skipped = _count_skipped(counts)
        yield records
        if not is_verified and _count_skipped(counts) - skipped < len(records):
            first, is_verified = first or records, is_sample or has_named_field(records)
    if is_verified:
        return
    if span:
        rest = replace(source, range=replace(span, start=span.end, end=span.file.size))
        for records in filter(None, reader.read(rest, options, Counter())):
            if has_named_field(records):
                return
            first = first or records
    if first:
        raise build_field_error(source.path, found.title, first.list_fields(), options)
    if _count_skipped(counts) > initial_skipped:
        raise JobFailed(
            f"Nothing could be read from {source.path}: all of its records are invalid.",
            "Check --field, --input-format and --encoding, or remove the file from --input.",
            code="no_valid_record",
            path=source.path,
        )


def _count_skipped(counts: Counter[str]) -> int:
    return counts[counters.MALFORMED_RECORDS] + counts[counters.MALFORMED_ROWS]


def check_text_fields(source: Source, found: Format, options: ReadOptions) -> None:
    """Raise if `options` do not say which text of `source` to count or to pass to a mapper."""
    if options.lacks_fields and not found.has_default_field:
        sample = next(filter(None, found.load_reader().read(source, options, Counter())), None)
        if sample:
            names = sample.list_fields()
            raise build_field_error(source.path, found.title, names, options, registry.RAW_HINT)
    is_implicit = not options.input_format and options.fields
    if found is registry.TEXT and (is_implicit or set(options.all_fields) - {TEXT_FIELD}):
        raise _build_plain_text_error(source, options.all_fields[-1])


def _build_plain_text_error(source: Source, field: str) -> JobFailed:
    return JobFailed(
        f"{source.path} is plain text, so it has no field {field!r}.",
        "Remove it from --input. To read its lines as records with the field `text`, "
        "add --input-format lines. If it is a table, add --input-format csv.",
        code="missing_field",
        path=source.path,
    )


def read_source_documents(
    source: Source, found: Format, options: ReadOptions, counts: Counter[str]
) -> Iterator[Text | Batch]:
    """Yield the documents of `source` for the count."""
    check_text_fields(source, found, options)
    if found is registry.TEXT:
        is_selected = not options.has_expressions or expressions.evaluate_on_constants(
            source.constants, options, counts
        )
        if is_selected is None:
            raise _build_plain_text_error(source, ", ".join(_list_expression_fields(options)))
        if is_selected:
            is_first = not (source.range and source.range.start)
            counts[counters.DOCUMENTS] += is_first
            if options.fields:
                counts[counters.WITH_FIELD] += is_first
            blocks = text.read_text(source, options, counts)
            yield Text(source.path, chain(list(islice(blocks, 1)), blocks))
        return
    for records in read_source_records(source, found, options, counts):
        yield records.to_documents(options, counts)


def is_pruned(file: Entry, options: ReadOptions, counts: Counter[str]) -> bool:
    """Return whether the path of `file` fails a condition, so that it need not be opened."""
    if not options.where:
        return False
    constants = parse_partitions(uri := get_original_uri(file.uri))
    if not registry.is_archive_name(uri):  # A member's `_path` is longer.
        constants[PATH_FIELD] = uri
    return expressions.evaluate_on_constants(constants, options, counts) is False


def _read_split[Item](
    split: Split,
    store: Store,
    options: ReadOptions,
    counts: Counter[str],
    convert: Convert[Item],
    cache: dict[str, Any],
) -> Iterator[Item]:
    """Yield `convert`'s items for `split`. A file that cannot be split goes to the first split."""
    if is_pruned(split.file, options, counts):
        return
    with translate_errors(split.file.uri):
        file, start, length = pin_split(split, store)
        end = min(start + length, file.size)
        try:
            if (start or end < file.size) and "source" not in cache:
                cache["source"] = _probe_splittable(file, store, options)
            if (start or end < file.size) and cache["source"]:
                source, found = cache["source"]
                span = ByteRange(file, store, start, end, bool(source.layers), cache)
                if start < end:
                    yield from convert(replace(source, range=span), found, options, counts)
            elif not start:
                is_parquet = registry.match_suffix(file.uri, True) is registry.PARQUET
                prefetch_end = HEAD_BYTES if is_parquet and end > _SMALL_PARQUET_BYTES else None
                with open_sources(file, store, options, counts, prefetch_end) as sources:
                    for source in sources:
                        with translate_errors(source.path):
                            yield from convert(
                                source, resolve_format(source, options), options, counts
                            )
        except JobFailed:
            store.check_unchanged(file)  # That would be the root cause.
            raise
        store.check_unchanged(file)


def _probe_splittable(
    file: Entry, store: Store, options: ReadOptions
) -> tuple[Source, Format] | None:
    if get_scheme(file.uri) == "hdfs":
        return None  # `hadoop fs -cat` cannot seek.
    with open_sources(file, store, options, Counter(), HEAD_BYTES) as sources:
        for source in islice(sources, 1):
            found = resolve_format(source, options)
            if "".join(source.layers) in found.splits and found.load_reader().can_split(
                source, options
            ):
                return replace(source, blocks=iter(()), stream=None), found
    return None


def convert_splits[Item](
    splits: Iterable[Split],
    get_store: GetStore,
    options: ReadOptions,
    counts: Counter[str],
    convert: Convert[Item],
) -> Iterator[tuple[Split, Iterator[Item]]]:
    """Yield each split with its items. Splits on S3 are started ahead, to hide their latency."""
    # Once glibc has freed a buffer this large, it reuses smaller ones instead of mapping each
    # batch anew, which would take a fifth of the time.
    bytes(16 << 20)
    started: deque[tuple[Split, Iterator[Item]]] = deque()
    cached_file, cache = None, dict[str, Any]()

    def finish(first: Any, items: Iterator[Item], split_counts: Counter[str]) -> Iterator[Item]:
        yield from chain(first.result(), items)
        counts.update(split_counts)

    for split in splits:
        uri = split.file.uri
        if split.file != cached_file:
            cached_file, cache = split.file, {}
        is_remote = get_scheme(uri) == "s3"
        split_counts = Counter[str]() if is_remote else counts  # A Counter is not thread-safe.
        items = _read_split(split, get_store(uri), options, split_counts, convert, cache)
        items = filter(None, items)
        if is_remote:
            items = finish(run_in_background(list, islice(items, 1)), items, split_counts)
        started.append((split, items))
        while len(started) > PREFETCH_SPLITS * is_remote or (
            len(started) > 1 and sum(split.length for split, _ in started) > PREFETCH_BYTES
        ):
            yield started.popleft()
    yield from started


def read_splits(
    splits: Iterable[Split],
    get_store: GetStore,
    options: ReadOptions,
    counts: Counter[str],
) -> Iterator[tuple[Split, Iterator[Text | Batch]]]:
    """Yield each split with its documents for the count, and increment `counts`."""
    return convert_splits(splits, get_store, options, counts, read_source_documents)


def read_records(
    splits: Iterable[Split],
    get_store: GetStore,
    options: ReadOptions,
    counts: Counter[str],
) -> Iterator[tuple[Split, Iterator[Records]]]:
    """Yield each split with its batches of records. With no `options.fields`, all are read."""
    options = options._replace(as_records=True)
    return convert_splits(splits, get_store, options, counts, read_source_records)


def read_stream(
    name: str, blocks: Iterator[bytes], options: ReadOptions, counts: Counter[str]
) -> Iterator[Text | Batch]:
    """Yield the documents of a stream that cannot seek, such as stdin."""
    with translate_errors(name):
        for source in unpack(name, name, 1 << 50, blocks, None, options, counts):
            found = resolve_format(source, options)
            yield from filter(None, read_source_documents(source, found, options, counts))
