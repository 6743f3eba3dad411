"""Combining in memory and packing values must not change a result."""

import json
import subprocess
import tracemalloc
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mrjob.protocol import StandardJSONProtocol
from mrjob_support import WORD_COUNT, run_mrjob_command, write_job_script

from streamstep.mrjob_compat.task import fast_json, grouping
from support import read_output, run_streamstep, write_file

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)
KEYS = st.sampled_from([1, 1.0, True, "1", "a\tb", "é", None, (1, "a"), [1, "a"]])
AWKWARD_MAPPER = """
def mapper_init(self):
    self.seen = []

def mapper(self, _, line):
    self.increment_counter("mine", "lines")
    for key in (1, 1.0, True, "1", (1, line[0]), line):
        self.seen.append(line)
        yield key, self.seen
        yield key, len(self.seen)

def reducer(self, key, values):
    yield repr(key), sorted(map(repr, values))
"""
STATEFUL_COMBINER = """
def combiner_init(self):
    assert self.options.run_combiner and not hasattr(self, "seen")
    self.prefix = "combined "

def combiner(self, key, values):
    for value in values:
        yield key, self.prefix + repr(value)
"""
OWN_PROTOCOL = """
class Lower(StandardJSONProtocol):
    def _dumps(self, value):
        return super()._dumps(value).lower()

INTERNAL_PROTOCOL = Lower
"""
OWN_LOOP = """
def reduce_pairs(self, pairs, step_num=0):
    yield "pairs", sum(1 for _ in pairs) > 0
"""


@pytest.mark.parametrize(
    "more",
    ["", STATEFUL_COMBINER, STATEFUL_COMBINER + OWN_PROTOCOL],
    ids=["packed", "combined", "combined-with-own-protocol"],
)
def test_fast_tasks_match_mrjob_for_mutated_values_and_equal_keys(more):
    script, source = write_job_script(AWKWARD_MAPPER + more), write_file("in", "Aa\naa\nb\naa\n")
    roles = ["mapper", "combiner", "reducer"] if more else ["mapper", "reducer"]
    pipe = " | LC_ALL=C sort -s -t '\t' -k1,1 | ".join(f"python {script} --{r}" for r in roles)
    expected = subprocess.check_output(pipe, shell=True, input=source.read_text(), text=True)
    process = run_mrjob_command(script, "--no-conf", "--num-cores", "1", source)
    assert process.stdout == expected
    assert "lines=4" in process.stderr


def test_overridden_task_loop_gets_unpacked_lines():
    script = write_job_script(AWKWARD_MAPPER + OWN_LOOP)
    run_streamstep("--mrjob", script, "--input", write_file("in", "a\n"), "--output", "out")
    assert read_output() == b'"pairs"\ttrue\n'


@settings(max_examples=50)
@given(VALUES)
def test_fast_json_reads_and_writes_what_json_does(value):
    encoded = json.dumps(value).encode()
    assert fast_json._dumps(value) == encoded
    assert repr(fast_json._loads(encoded)) == repr(fast_json._loads(encoded + b" ")) == repr(value)


@settings(max_examples=100)
@given(
    st.text("ab1", max_size=30),
    st.lists(st.tuples(KEYS, VALUES | st.sampled_from([1, 1.0, True, 7])), max_size=20),
    st.integers(1, 3000),
)
def test_packing_keeps_each_keys_values_in_order(monkeypatch, letters, others, buffer_bytes):
    pairs = [*((letter, 1) for letter in letters), *others]
    monkeypatch.setattr(grouping, "BUFFER_BYTES", buffer_bytes)
    monkeypatch.setattr(grouping, "VALUES_PER_LINE", 3)
    protocol, expected = StandardJSONProtocol(), defaultdict(list)
    for key, value in pairs:
        expected[json.dumps(key)].append(json.dumps(value))
    unpacked, for_combiner = defaultdict(list), defaultdict(list)
    for buffer in grouping.buffer_pairs(iter(pairs), protocol):
        for key, values in grouping.unpack_groups(grouping.pack_lines(buffer, protocol), protocol):
            unpacked[json.dumps(key)] += map(json.dumps, values)
        for key, values in grouping.iter_sorted_groups(buffer, protocol):
            for_combiner[json.dumps(key)] += map(json.dumps, values)
    assert unpacked == for_combiner == expected


@pytest.mark.parametrize(
    "pair",
    [lambda n: (f"{n:0999}", 1), lambda n: ("key", "x" * 999), lambda n: (n, n)],
    ids=["long keys", "long values", "many keys"],
)
def test_buffer_pairs_bounds_memory(pair, monkeypatch):
    monkeypatch.setattr(grouping, "BUFFER_BYTES", 1 << 19)
    tracemalloc.start()
    for _ in grouping.buffer_pairs(map(pair, range(12_000)), StandardJSONProtocol()):
        pass
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


@pytest.mark.parametrize("method", ["combiner", "unused"])
def test_mapper_emits_one_record_per_key(method):
    script = write_file("job.py", WORD_COUNT.read_text().replace("def combiner", f"def {method}"))
    job = ["--mrjob", script, "--input", write_file("in", "a b a\n" * 99), "--output", "out"]
    counters = json.loads(run_streamstep(*job, "--json").stdout)["counters"]
    assert counters["Map-Reduce Framework"]["Map output records"] == 2


@pytest.mark.parametrize(
    ("value", "more"),
    [(1, ""), (2, ""), (1, "combiner = reducer\nINTERNAL_PROTOCOL = PickleProtocol")],
    ids=["counted", "listed", "encoded"],
)
def test_mapper_output_survives_clean_exit(value, more):
    body = f"""
def mapper(self, _, line):
    if line.isdigit():
        raise SystemExit(int(line))
    yield "key", {value}

def reducer(self, key, values):
    yield key, sum(values)
"""
    job = write_job_script(body + more), "--no-conf", "-r", "local", "--num-cores", "1"
    assert (
        run_mrjob_command(*job, write_file("in", "a\nb\n0\nc\n")).stdout == f'"key"\t{2 * value}\n'
    )
    if value == 2:
        run_mrjob_command(*job, write_file("in", "a\n3\n"), code=1)
