"""Reads, ranks, converts and merges the stored output of finished jobs."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

lazy import pyarrow

from streamstep.model import job
from streamstep.storage.aws import Aws
from streamstep.storage.context import Context
from streamstep.storage.results import read_output_lines
lazy from streamstep.results.stored import StoredResult
lazy from streamstep.results.table import read_table
lazy from streamstep.results.top import check_limit, rank_keys
lazy from streamstep.results.typed import find_largest_pairs, iter_rows


@dataclass(frozen=True, kw_only=True)
class Result(job.Result):
    """A runner's result, with the methods that read its output. See docs/results.md."""

    context: Context = field(repr=False, compare=False)
    key_fields: int = field(default=1, repr=False)

    def _open(self) -> StoredResult:
        return StoredResult(self.output, self.context, self.key_fields)

    def __iter__(self) -> Iterator[Any]:
        """Yield typed output as its pairs or dicts, and other lines as pairs of strings."""
        stored = self._open()
        if stored.typed:
            yield from iter_rows(stored)
            return
        field_count = stored.key_fields
        for line in self.read_lines():
            text = line.decode(errors="surrogateescape")
            if field_count > 1:
                fields = [*text.split("\t", field_count), *[""] * field_count]
                yield tuple(fields[:field_count]), fields[field_count]
            else:  # A count's key may be a group, a tab and a word.
                yield (text.rpartition if stored.metadata else text.partition)("\t")[::2]

    def to_arrow(self) -> pyarrow.Table:
        """Return the whole output as a table."""
        return read_table(self._open())

    def top(self, n: int = 20) -> list[tuple[Any, Any]]:
        """Return the `n` keys with the largest counts or values, of each group if any."""
        if (stored := self._open()).typed:
            check_limit(n)
            return [(key, value) for _, value, key in find_largest_pairs(stored, n)[0]]
        return [
            (key.decode(errors="surrogateescape"), count)
            for ranking in rank_keys(stored, n)
            for key, count in ranking.top
        ]


def add_readers(result: job.Result, context: Context, key_fields: int = 1) -> Result:
    """Return a runner's `result` as one that reads its output through `context`."""
    return Result(**vars(result), context=context, key_fields=key_fields)


def open_result(
    uri: job.PathLike,
    *,
    key_fields: int = 1,
    region: str | None = None,
    profile: str | None = None,
    requester_pays: bool = False,
    no_sign_request: bool = False,
) -> Result:
    """Return the finished output at `uri`: a directory or one file, local, s3:// or hdfs://.

    `key_fields` is the number of key fields in a command's lines, which are stored without it.
    The result has no counters, time or cost. Raises Refused if it is missing or incomplete.
    """
    aws = Aws(region, profile, requester_pays=requester_pays, no_sign_request=no_sign_request)
    context = Context(aws=aws)
    output = StoredResult(os.fspath(uri), context, key_fields).output
    read_lines = partial(read_output_lines, output, context)
    return Result(output, "", 0, None, [], read_lines, context=context, key_fields=key_fields)
