"""Keys, buffers and the merge, in one process and with a memory budget that forces spills."""

import os
from collections import defaultdict
from fractions import Fraction
from itertools import chain, groupby

from hypothesis import given, settings
from hypothesis import strategies as st

from streamstep.functions import shuffle
from streamstep.functions.buffers import PairBuffer
from streamstep.functions.keys import encode_key
from streamstep.functions.reducers import COMBINERS, get_final_value
from streamstep.tasks.attempt import TaskAttempt

numbers = st.integers() | st.floats(allow_nan=False) | st.booleans() | st.decimals(allow_nan=False)
scalars = numbers | st.none() | st.text("a\0\1\udc80é", max_size=3) | st.dates() | st.datetimes()
keys = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3).map(tuple), max_leaves=4)


@given(keys, keys)
def test_encode_key_is_equal_exactly_for_equal_keys_and_prefix_free(first, second):
    assert (encode_key(first) == encode_key(second)) == (first == second)
    assert first == second or not encode_key(first).startswith(encode_key(second))


@given(st.lists(st.integers(-(2**53), 2**53) | st.floats(allow_nan=False)) | st.lists(st.text()))
def test_encode_key_sorts_as_the_keys_do(values):
    assert sorted(values, key=encode_key) == sorted(values)


@given(st.lists(st.lists(st.floats(-1e300, 1e300), min_size=1), min_size=1))
def test_sum_of_floats_is_correctly_rounded_however_it_is_grouped(groups):
    combine = COMBINERS["sum"]
    terms = list(chain.from_iterable(map(combine, groups)))
    assert get_final_value(combine(terms)) == float(sum(map(Fraction, chain(*groups))))


@settings(max_examples=30)
@given(st.lists(st.lists(st.integers(0, 60), max_size=300), max_size=12), st.integers(1, 3))
def test_merge_groups_gives_each_key_all_its_values_with_the_earliest_first(
    monkeypatch, batches, reducer_count
):
    monkeypatch.setattr(shuffle, "BLOCK_BYTES", 200)
    attempt = TaskAttempt(None, None, reducer_count, 20_000, os.getcwd(), None)
    blocks, expected = [], defaultdict(list)
    buffer = PairBuffer(None, attempt, blocks.append)
    for index in sorted(range(len(batches)), key=lambda index: index % 3):
        pairs = [(key, index) for key in batches[index]]
        buffer.add(iter(pairs), shuffle.encode_position("a", 0, index))
        for key, value in pairs:
            expected[key].append(value)
    buffer.flush()

    actual = {}
    for partition in range(reducer_count):
        own = sorted((b for b in blocks if b.partition == partition), key=lambda b: b.first_key)
        merged = chain.from_iterable(shuffle.merge_groups((b.data for b in own), attempt))
        for key, groups in groupby(merged, lambda group: group[2]):
            assert key not in actual
            actual[key] = [value for group in groups for value in group[3]]

    assert {key: sorted(v) for key, v in actual.items()} == {
        k: sorted(v) for k, v in expected.items()
    }
    assert all(values[0] == min(values) for values in actual.values())
