"""A step of Python functions, as a kind of task. Its part files are Arrow, for a step of ours."""

import gc
import hashlib
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, groupby, islice
from operator import itemgetter, length_hint
from typing import Any, BinaryIO

lazy import pyarrow as pa

from streamstep.functions import api, buffers
from streamstep.functions.calls import as_generator, translate_errors
from streamstep.functions.keys import ShuffleTypeError, encode_key
from streamstep.functions.loading import Function, load_function
from streamstep.functions.reducers import COMBINERS, get_final_value
from streamstep.functions.shuffle import Group, encode_position, merge_groups
from streamstep.model.errors import JobFailed
from streamstep.model.replay import Replay
from streamstep.model.temporary_names import get_original_uri
from streamstep.readers.model import PATH_FIELD
from streamstep.storage.splits import Split
from streamstep.tasks.attempt import INTERNAL, MAP_OUTPUT, REDUCE_OUTPUT, TaskAttempt
from streamstep.tasks.protocol import Block, Task, TaskSizes
lazy from streamstep import readers, writers
lazy from streamstep.functions.tables import build_tables, conform_table, unify_schemas

RECORDS_PER_HEARTBEAT = 128
MAX_UNCOMBINED_VALUES = 64
SCHEMA_PREFIX = "_schema-"
_COLUMN_NAMES = f"{INTERNAL}columns: "


@dataclass(frozen=True)
class FunctionTask(Task):
    """`reducer` and `combiner` are functions, or names in COMBINERS."""

    name = "function"
    step_options = frozenset({"fields"})
    reads = "records"

    mapper: Function
    reducer: Function | str | None = None
    combiner: Function | str | None = None
    key_count: int | None = None  # columns of a batched mapper's output
    writes_text: bool = False  # A later step's command reads the output.

    def get_sizes(self) -> TaskSizes:
        reducer_bytes = 4 << 30 if isinstance(self.reducer, str) else 512 << 20
        return TaskSizes(min_map_bytes=2 << 20, reducer_bytes=reducer_bytes)

    def get_part_suffix(self) -> str:
        return ".txt" if self.writes_text else ".arrow"

    def prepare_process(self) -> None:
        sys.path.insert(0, ".")
        gc.set_threshold(1_000_000)  # Millions of buffered values would be traversed repeatedly.

    def _load(self, role: str) -> Callable[..., Any]:
        with translate_errors(f"Importing the {role} {getattr(self, role)}"):
            return load_function(getattr(self, role))

    @cached_property
    def _is_batched(self) -> bool:
        return hasattr(self._load("mapper"), "streamstep_batched")

    def _run_mapper(
        self, attempt: TaskAttempt, consume: Callable[[Any, bytes], Iterable[Any] | None]
    ) -> Iterator[Any]:
        """Pass each batch's output and position to `consume`, and yield from what it returns."""
        mapper, fields = self._load("mapper"), self.read_options.fields
        for split, batches in attempt.read_input(readers.read_records):
            for records in filter(len, batches):
                rows = [] if self._is_batched else records.to_dicts(fields)
                attempt.counters[readers.counters.DOCUMENTS] += len(records)
                remaining = iter(rows)
                locate = partial(_locate_record, split, records, rows, remaining, fields)
                with translate_errors(f"The mapper {self.mapper}", locate):
                    if self._is_batched:
                        output = _to_table(mapper(records.to_arrow(fields)))
                    else:
                        paced = chain.from_iterable(_pace_rows(remaining, attempt))
                        output = chain.from_iterable(map(as_generator(mapper), paced))
                    if output is not None:
                        yield from consume(output, encode_position(*records.get_position(0))) or ()
                attempt.advance(0)

    def map(self, attempt: TaskAttempt, emit: Callable[[Block], object]) -> None:
        combine = self._build_combine()
        if self.reducer and not isinstance(self.reducer, str):
            self._load("reducer")  # A mistake in it should not wait for the whole map phase.
        buffer: Any = buffers.PairBuffer(combine, attempt, emit)
        if self._is_batched:
            is_sum = (self.combiner or self.reducer) == "sum"
            buffer = buffers.TableBuffer(combine, attempt, emit, self.key_count, is_sum)
        elif self.key_count:
            raise JobFailed(
                f"--key-fields is for a batched mapper, and {self.mapper} yields its own keys.",
                "Remove it, and yield a tuple as the key.",
                code="unsupported_option",
            )

        def consume(output: Any, position: bytes) -> None:
            if self._is_batched:
                attempt.counters[_COLUMN_NAMES + "\0".join(output.column_names)] = 1
            buffer.add(output, position)

        for _ in self._run_mapper(attempt, consume):
            pass
        with translate_errors(f"The mapper {self.mapper}"):
            buffer.flush()
        _collect_counters(attempt)

    def _build_combine(self) -> buffers.Combine | None:
        combiner = self.combiner or (self.reducer if isinstance(self.reducer, str) else None)
        if combiner is None:
            return None
        function = None if isinstance(combiner, str) else as_generator(self._load("combiner"))
        # Only the same built-in reducer can take the several terms that `sum` leaves.
        combine_values = COMBINERS.get(combiner)  # type: ignore[arg-type]
        is_final = combiner != self.reducer

        def combine(key: Any, values: list[Any]) -> list[Any]:
            try:
                if combine_values:
                    values = combine_values(values)
                    return [get_final_value(values)] if is_final else values
                pairs = [buffers.split_pair(pair) for pair in function(key, iter(values))]  # type: ignore[misc]
                if any(encode_key(own) != encode_key(key) for own, _ in pairs):
                    raise ShuffleTypeError("a key other than the one that it was called with")
                return [value for _, value in pairs]
            except Exception, SystemExit:
                with translate_errors(f"The combiner {combiner}", partial(_locate_key, [key])):
                    raise

        return combine

    def transform(self, attempt: TaskAttempt) -> Iterator[Any]:
        if self.reducer:  # The map phase alone, for an estimate or a replay.
            blocks: list[Block] = []
            self.map(attempt, blocks.append)
            tables: Iterable[Any] = [pa.table({"block": [block.data for block in blocks]})]
            return self._write_schema(attempt, tables, "")
        convert = (lambda table: [table]) if self._is_batched else build_tables
        tables = self._run_mapper(attempt, lambda output, _: convert(output))
        return self._write_schema(attempt, tables, MAP_OUTPUT)

    def reduce(self, attempt: TaskAttempt, blocks: Iterable[bytes]) -> Iterator[Any]:
        self._load("mapper")  # Its module may define the classes of the values.
        groups = chain.from_iterable(merge_groups(blocks, attempt))
        current_key: list[Any] = []
        names: list[str] = []
        if isinstance(self.reducer, str):
            reduce_key = partial(_reduce_built_in, COMBINERS[self.reducer])
            counters = (name for name in attempt.map_counters if name.startswith(_COLUMN_NAMES))
            names = min(counters, default="").removeprefix(_COLUMN_NAMES).split("\0")
        else:
            reduce_key = partial(_reduce_with_function, as_generator(self._load("reducer")))

        def iterate_output() -> Iterator[Iterable[Any]]:
            for _, members in groupby(groups, itemgetter(0)):
                first = next(members)
                current_key[:] = first[2:3]
                yield reduce_key(first, members)  # noqa: B031
                if not isinstance(self.reducer, str):
                    attempt.advance(0)
            current_key.clear()

        def iterate_tables() -> Iterator[pa.Table]:
            with translate_errors(f"The reducer {self.reducer}", partial(_locate_key, current_key)):
                yield from build_tables(
                    chain.from_iterable(iterate_output()), list(filter(None, names))
                )

        return self._write_schema(attempt, iterate_tables(), REDUCE_OUTPUT)

    def _write_schema(
        self, attempt: TaskAttempt, tables: Iterable[pa.Table], counter: str
    ) -> Iterator[pa.RecordBatch]:
        """Spool `tables`, leave their common schema in a side file, and yield them with it.

        The file is named by its digest, so that thousands of tasks leave only a few.
        """
        subject = f"The {'reducer' if self.reducer else 'mapper'} {self.reducer or self.mapper}"
        schemas: dict[bytes, pa.Schema] = {}
        with tempfile.TemporaryFile(dir=attempt.directory) as spool, translate_errors(subject):
            table_count = 0
            for table in filter(len, tables):
                table = table.drop_columns([*{PATH_FIELD}.intersection(table.column_names)])
                schemas[table.schema.serialize().to_pybytes()] = table.schema
                pickle.dump(table, spool)
                table_count += 1
                attempt.counters[counter or INTERNAL] += len(table)
            schema = unify_schemas(schemas.values())
            serialized = schema.serialize().to_pybytes()
            attempt.side_files[SCHEMA_PREFIX + hashlib.sha256(serialized).hexdigest()[:16]] = (
                serialized
            )
            spool.seek(0)
            yield pa.RecordBatch.from_pylist([], schema)
            for _ in attempt.report_heartbeats(range(table_count)):
                yield conform_table(pickle.load(spool), schema)
        _collect_counters(attempt)

    def write(self, output: Iterable[pa.RecordBatch], file: BinaryIO) -> None:
        schema = next(batches := iter(output)).schema
        if self.writes_text:
            with writers.open_writer("tsv" if schema.metadata else "jsonl", file, schema) as write:
                for batch in batches:
                    write(batch)
            return
        with pa.ipc.new_stream(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)


def _pace_rows(rows: Iterator[Any], attempt: TaskAttempt) -> Iterator[Iterator[Any]]:
    """Yield slices of `rows`, with a heartbeat after each."""
    while length_hint(rows):
        yield islice(rows, RECORDS_PER_HEARTBEAT)
        attempt.advance(0)


def _to_table(result: Any) -> pa.Table | None:
    if result is not None and not isinstance(result, pa.Table | pa.RecordBatch):
        raise ShuffleTypeError(f"a {type(result).__name__}, not a pyarrow batch or table")
    return result and pa.table(result).replace_schema_metadata() or None


def _reduce_built_in(
    combine: Callable[[list[Any]], list[Any]], first: Group, rest: Iterator[Group]
) -> Iterable[Any]:
    values = first[3]
    for group in rest:
        values += group[3]
        if len(values) > MAX_UNCOMBINED_VALUES:
            values = combine(values)
    return ((first[2], get_final_value(combine(values))),)


def _reduce_with_function(
    function: Callable[..., Iterable[Any]], first: Group, rest: Iterator[Group]
) -> Iterable[Any]:
    lists = map(itemgetter(3), chain([first], rest))
    return function(first[2], chain.from_iterable(map(buffers.restore_values, lists)))


def _collect_counters(attempt: TaskAttempt) -> None:
    attempt.counters.update(api.user_counters)
    api.user_counters.clear()


def _locate_key(keys: list[Any], failure: JobFailed) -> JobFailed:
    if failure.code == "function_failed" and keys:
        failure.cause += f"\nIt fails on the key {keys[0]!r:.400}"
    return failure.replace(replay=Replay(1, "reduce"))


def _locate_record(
    split: Split,
    records: readers.Records,
    rows: list[Any],
    remaining: Iterator[Any],
    fields: tuple[str, ...],
    failure: JobFailed,
) -> JobFailed:
    """Add to `failure` the record that the mapper took last from `remaining`."""
    is_exact = bool(rows) and failure.code == "function_failed"
    index = len(rows) - length_hint(remaining) - 1 if is_exact else 0
    # The record is decoded again, because the mapper may have changed it.
    problem = f"{records.to_dicts(fields)[index]!r:.400}" if is_exact else "the start of its batch"
    location = records.build_error(index, problem, "", "")
    return failure.replace(
        cause=f"{failure.cause}\nInput: {location.cause}",
        path=location.path,
        record_number=location.record_number,
        replay=Replay.from_ranges(
            1, [(get_original_uri(split.file.uri), split.start, split.length)]
        ),
    )
