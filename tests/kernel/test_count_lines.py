"""Sorting, merging and ranking count lines, against plain Python."""

import os
import random
from collections import Counter
from functools import reduce
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamstep.count import summing, top_keys
from streamstep.count.errors import CountError
from streamstep.count.lines import find_key_offset, get_first_key, split_at_newlines
from streamstep.count.summing import CountReducer
from streamstep.count.top_keys import find_top_keys

pieces = [b"a", b"\0", b"\x01", b"\t", b"\xff", b" ", b"abcde", b"x" * 61, b"y" * 25_000]
keys = st.lists(st.sampled_from(pieces), max_size=5).map(b"".join)
pairs = st.lists(st.tuples(keys, st.integers(-5, 10**15)), max_size=60)


def format_lines(pairs):
    return b"".join(b"%b\t%d\n" % pair for pair in pairs)


def format_totals(pairs):
    sums = Counter()
    for key, count in pairs:
        sums[key] += count
    return format_lines(sorted(sums.items()))


def format_blocks(pairs, size):
    return [format_lines(pairs[start : start + size]) for start in range(0, len(pairs), size)]


def compute_java_hash(key):
    return reduce(lambda code, byte: 31 * code + (byte ^ 128) - 128 & 0xFFFFFFFF, key, 1) % 2**31


def generate_pairs(count, seed):
    rng = random.Random(seed)
    words = [rng.randbytes(rng.randrange(1, 9)).hex().encode() for _ in range(300)]
    weights = [1 / rank for rank in range(1, 301)]
    return [(b" ".join(rng.choices(words, weights, k=3)), rng.randrange(99)) for _ in range(count)]


def check_sorter(sorter, pairs, partitions):
    for block in format_blocks(pairs, 1000):
        sorter.add(memoryview(block))
    assert [b"".join(blocks) for blocks in sorter.drain()] == [
        format_totals(
            pair for pair in pairs if compute_java_hash(pair[0]) % partitions == partition
        )
        for partition in range(partitions)
    ]


@given(pairs.map(lambda pairs: [(key[:200], count) for key, count in pairs]), st.integers(1, 4))
def test_sorter_partitions_like_hadoop_and_sums_keys(pairs, partitions):
    check_sorter(CountReducer().create_sorter(1 << 20, partitions), pairs, partitions)


@pytest.mark.parametrize("partitions", [1, 3])
def test_sorter_is_reusable_and_can_exceed_budget(partitions):
    sorter = CountReducer().create_sorter(1 << 19, partitions)
    for count in (40_000, 0, 3000):
        check_sorter(sorter, generate_pairs(count, seed=count), partitions)
        assert not sorter.is_full()


@given(pairs, st.integers(1, 4))
def test_partition_keeps_line_order(pairs, partitions):
    pairs = [(key[:200], count) for key, count in pairs]
    with patch.object(summing, "PARTITION_BYTES", 600):
        partitioned = list(CountReducer().partition(format_blocks(pairs, 7), partitions))
    for partition in range(partitions):
        expected = format_lines(
            pair for pair in pairs if compute_java_hash(pair[0]) % partitions == partition
        )
        assert b"".join(block for number, block in partitioned if number == partition) == expected


@given(st.lists(pairs, max_size=7), st.integers(1, 30))
def test_merge_gives_each_key_once_in_byte_order(runs, size):
    merged = CountReducer().merge(format_blocks(sorted(run), size) for run in runs)
    assert b"".join(merged) == format_totals(pair for run in runs for pair in run)


@pytest.mark.parametrize("runs", [2, 300])
def test_merger_holds_only_overlapping_blocks(runs):
    pairs = generate_pairs(60_000, seed=runs)
    blocks = [block for run in range(runs) for block in format_blocks(sorted(pairs[run::runs]), 20)]
    merger, merged, held = CountReducer().create_merger(), [], []
    for block in sorted(blocks, key=get_first_key):
        merged += merger.add(block)
        held.append(merger.held_bytes)
    merged += merger.finish()

    assert b"".join(merged) == format_totals(pairs)
    assert 0 < max(held) < sum(map(len, blocks)) / 4 and merger.held_bytes == 0
    assert len(merged) > 1 and all(block.endswith(b"\n") for block in merged)


def test_overflow_error_names_key():
    block = b"a\t1\nbig\t999999999999999999\n"
    sorter = CountReducer().create_sorter(1 << 20)
    sorter.add(block * 2)
    for blocks in (next(sorter.drain()), CountReducer().merge([[block], [block]])):
        with pytest.raises(CountError, check=lambda error: "'big'" in error.cause) as error:
            list(blocks)
        assert error.value.code == "count_overflow"


@given(pairs, keys)
def test_find_key_offset_bisects_block(pairs, key):
    before = format_lines(pair for pair in sorted(pairs) if pair[0] < key)
    assert find_key_offset(format_lines(sorted(pairs)), key) == len(before)


def sort_and_sum(pairs, block_size):
    data = format_lines(pairs)
    blocks = (data[start : start + block_size] for start in range(0, len(data), block_size))
    return b"".join(CountReducer().sort_and_sum(split_at_newlines(blocks), os.getcwd))


@given(pairs, st.integers(1, 99))
def test_sort_and_sum_gives_each_key_once_in_byte_order(pairs, block_size):
    pairs = [(key[:200].replace(b"\t", b""), count) for key, count in pairs]
    assert sort_and_sum(pairs, block_size) == format_totals(pairs)


def test_sort_and_sum_spills_when_memory_is_full(monkeypatch):
    monkeypatch.setattr(summing, "SORT_BYTES", 10_000)
    pairs = generate_pairs(40_000, seed=1)
    with patch.object(summing, "spill_blocks", wraps=summing.spill_blocks) as spill_blocks:
        assert sort_and_sum(pairs, 3000) == format_totals(pairs)
    assert spill_blocks.call_count > summing.MAX_RUNS and os.listdir() == []


@given(st.dictionaries(keys, st.integers(-2, 3), max_size=60), st.integers(1, 9), st.integers(1, 3))
def test_find_top_keys_ranks_several_sorted_parts(counts, limit, part_count):
    pairs = sorted(counts.items())
    blocks = [b for part in range(part_count) for b in format_blocks(pairs[part::part_count], 4)]
    top = find_top_keys(CountReducer(), blocks, limit)
    assert list(top) == sorted(pairs, key=lambda pair: -pair[1])[:limit]
    assert (top.distinct, top.total) == (len(pairs), sum(counts.values()))


def test_find_top_keys_filters_ties_on_kernel():
    blocks = format_blocks([(b"%06d" % number, 1) for number in range(10_000)], 100)
    with patch.object(top_keys, "_encode_entry", wraps=top_keys._encode_entry) as encode_entry:
        assert list(find_top_keys(CountReducer(), blocks, 2)) == [(b"000000", 1), (b"000001", 1)]
    assert encode_entry.call_count == 100


def test_find_top_keys_rejects_limit_beyond_memory(monkeypatch):
    monkeypatch.setattr(top_keys, "MAX_BYTES", 20_000)
    blocks = [b"%05d\t%d\n" % (number, number) for number in range(2000)]
    assert len(list(find_top_keys(CountReducer(), blocks, 250))) == 250
    with pytest.raises(CountError) as error:
        find_top_keys(CountReducer(), blocks, 1000)
    assert error.value.code == "top_too_large"
