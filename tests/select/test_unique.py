"""The shuffle of --unique, with so little memory that it spills."""

import hashlib
import random
from operator import attrgetter

import pyarrow as pa
import pytest

from streamstep.select import unique
from streamstep.tasks.attempt import TaskAttempt


@pytest.mark.parametrize("distinct_count", [1, 4000])
def test_merge_keeps_first_rows_within_the_memory_limit(distinct_count, tmp_path, monkeypatch):
    rng, memory = random.Random(1), 400_000
    values = [rng.randrange(distinct_count) for _ in range(12_000)]
    keys = [hashlib.md5(b"%d" % value).digest() + n.to_bytes(8) for n, value in enumerate(values)]
    rows = pa.record_batch({"key": pa.array(keys, pa.large_binary()), "record": range(len(keys))})
    attempt = TaskAttempt(None, None, 2, memory, str(tmp_path), lambda _: None)
    monkeypatch.setattr(unique, "BLOCK_BYTES", 2000)
    starts = rng.sample(range(0, len(rows), 100), 120)  # one map task for each
    blocks = [b for n in starts for b in unique.sort_into_blocks(attempt, [rows[n : n + 100]])]
    blocks.sort(key=attrgetter("first_key"))
    initial_bytes, peak_bytes, kept = pa.total_allocated_bytes(), 0, []

    for partition in range(2):
        data = [block.data for block in blocks if block.partition == partition]
        for merged in unique.merge_blocks(attempt, data):
            kept += merged["record"].to_pylist()
            peak_bytes = max(peak_bytes, pa.total_allocated_bytes() - initial_bytes)

    first_indices = {value: index for index, value in reversed(list(enumerate(values)))}
    assert sorted(kept) == sorted(first_indices.values())
    assert attempt.counters[unique.REMOVED] == len(values) - len(kept)
    assert peak_bytes < memory // 4
