"""Function jobs, from Python and from the command line, on each runner."""

import json
import math
import os
import random
import shlex
from collections import defaultdict
from datetime import date
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import streamstep
from streamstep import Hadoop, Job, JobFailed, Local, Refused, Step, run, word_count
from streamstep.runners.local.task_logs import read_logs
from support import launch_on_emr, read_output, run_streamstep, write_file

RNG = random.Random(7)
EVENTS = [
    {
        "user": RNG.choice(["ann", "bob\tby", "çağ", None]),
        "day": date(2026, 1, RNG.randint(1, 3)),
        "cents": RNG.randrange(-(10**15), 10**18),
        "amount": Decimal(RNG.randrange(10**6)) / 100,
        "weight": RNG.uniform(-1, 1) * 10 ** RNG.randint(-9, 9),
    }
    for _ in range(3000)
]
REVENUE = """import streamstep
def mapper(event):
    print("saw an event")
    streamstep.increment_counter("Events")
    if event["type"] == "buy":
        yield (event["user"], event["n"] % 2), 10 // event["n"]
"""
IN_OUT = ["--input", "in", "--output", "out"]


@pytest.fixture(params=["local", pytest.param("hadoop", marks=pytest.mark.hadoop)])
def runner(request):
    if request.param == "hadoop":
        request.getfixturevalue("hadoop")
        return Hadoop(map_slots=2)
    return Local(workers=2)


def write_events():
    os.mkdir("in")
    for index in range(3):
        pq.write_table(pa.Table.from_pylist(EVENTS[1000 * index :][:1000]), f"in/{index}.parquet")


def write_records(name, records):
    return write_file(name, "".join(json.dumps(record) + "\n" for record in records))


def group_events(column):
    groups = defaultdict(list)
    for event in EVENTS:
        groups[event["user"], event["day"]].append(event[column])
    return groups


def sum_exactly(values):
    return float(sum(map(Fraction, values))) if isinstance(values[0], float) else sum(values)


def run_functions(*functions, output="out", runner=None, **options):
    return run(Job("in", output, Step(*functions, **options)), runner)


@pytest.mark.parametrize("is_batched", [False, True], ids=["records", "batches"])
@pytest.mark.parametrize(
    ("reducer", "column", "evaluate"),
    [
        ("sum", "cents", sum_exactly),
        ("sum", "amount", sum_exactly),
        (sum, "weight", sum_exactly),
        ("min", "amount", min),
        ("max", "weight", max),
        ("first", "cents", lambda values: values[0]),
    ],
)
def test_built_in_reducer_is_exact(reducer, column, evaluate, is_batched):
    write_events()
    if is_batched:
        mapper = streamstep.batched(lambda batch: batch.select(["user", "day", column]))
    else:

        def mapper(event):
            yield (event["user"], event["day"]), event[column]

    result = run_functions(mapper, reducer)

    assert dict(result) == {key: evaluate(values) for key, values in group_events(column).items()}


def test_reducer_function_writes_one_parquet_schema_to_every_part(runner):
    write_events()

    def describe_user(user, amounts):
        note = "big" if user == "ann" else None
        yield {"user": user, "total": sum(amounts), "note": note, "x": 0.5 if note else 1}

    mapper = lambda event: (event["user"], event["amount"])  # noqa: E731
    result = run_functions(mapper, describe_user, reducers=5, output="o.parquet", runner=runner)

    assert len({pq.read_schema(part) for part in Path("o.parquet").glob("part-*.parquet")}) == 1
    rows = {row["user"]: row for row in result}
    total = sum(event["amount"] for event in EVENTS if event["user"] is None)
    assert len(rows) == 4
    assert rows[None] == {"user": None, "total": total, "note": None, "x": 1.0}
    assert pq.read_table("o.parquet").num_rows == 4
    assert len(result.step_counters) == 1


def test_map_only_step_writes_json_lines_in_order_and_copies_a_reused_dict(runner):
    write_records("in/a.jsonl", [{"n": n} for n in range(3)])

    def mapper(record):
        row = {"seen": []}
        for repeat in range(2):
            row["seen"].append(record["n"] + repeat)
            yield row

    result = run_functions(mapper, runner=runner)

    expected = [{"seen": seen} for n in range(3) for seen in ([n], [n, n + 1])]
    assert [json.loads(line) for line in read_output().splitlines()] == list(result) == expected


def test_equal_keys_meet_and_a_changed_value_keeps_its_yielded_state():
    write_records("in/a.jsonl", [{"n": 0}])

    def mapper(_):
        value = []
        for key in (1, 1.0, True, math.nan, float("nan"), None, None, -0.0, 0, Decimal(1)):
            value.append(0)
            yield key, value

    result = run_functions(mapper, lambda key, values: (repr(key), sorted(map(len, values))))

    assert dict(result) == {"1": [1, 2, 3, 10], "nan": [4, 5], "None": [6, 7], "-0.0": [8, 9]}


def test_combiner_function_runs_before_the_reducer():
    write_records("in/a.jsonl", [{"n": n} for n in range(100)])

    def combine(key, values):
        yield key, set().union(*values)

    def count_distinct(key, values):
        yield key, len(set().union(*values))

    result = run_functions(lambda r: (r["n"] % 2, {r["n"] % 10}), count_distinct, combine)

    assert dict(result) == {0: 5, 1: 5}
    assert result.counters["Map-Reduce Framework"]["Map output records"] == 2


def test_batched_mapper_keeps_column_names_and_takes_key_fields():
    write_events()

    @streamstep.batched
    def mapper(batch):
        return batch.filter(pc.field("user") == "ann").select(["user", "cents", "day"])

    table = run_functions(mapper, "max", key_fields=1).to_arrow()

    best = max((e["cents"], e["day"]) for e in EVENTS if e["user"] == "ann")
    assert table.to_pylist() == [{"user": "ann", "cents": best[0], "day": best[1]}]


def test_functions_mix_with_commands_and_the_count(runner):
    write_events()
    steps = [
        Step(lambda event: ((event["user"], event["day"]), 1), "sum"),
        Step(lambda row: (row["key_2"].strftime("day%d"), row["value"]), "sum"),
        Step("cut -f 1", "NONE"),
        word_count(),
    ]
    assert dict(run(Job("in", "out", steps), runner)) == {f"day0{n}": "1" for n in (1, 2, 3)}


def test_job_that_yields_nothing_has_an_empty_result():
    write_records("in/a.jsonl", [{"n": 1}])
    assert list(run_functions(lambda record: None, "sum")) == []


def test_command_line_runs_a_file_with_counters_and_prints_in_the_log():
    write_records("in/a.jsonl", [{"type": "buy", "user": "a\tb", "n": n} for n in (1, 2, 5)])
    write_file("revenue.py", REVENUE)

    done = run_streamstep(*IN_OUT, "--mapper", "revenue.py:mapper", "--reducer", "sum", "--json")

    assert read_output() == b"a\\tb\t0\t5\na\\tb\t1\t12\n"
    assert json.loads(done.stdout)["counters"]["streamstep"]["Events"] == 3
    assert "saw an event" in read_logs("out")


def test_failure_names_the_record_and_its_replay_repeats_it(runner):
    path = write_records("in/a.jsonl", [{"type": "buy", "user": "u", "n": n} for n in (1, 2, 0, 3)])
    write_file("revenue.py", REVENUE)
    name = "local" if isinstance(runner, Local) else "hadoop"
    job = [*IN_OUT, "--mapper", "revenue.py:mapper", "--reducer", "sum", "--runner", name]

    error = run_streamstep(*job, code=1, in_process=True).error

    assert (error.code, error.path, error.record_number, error.step) == (
        ("function_failed", str(path.absolute()), 3, 1)
    )
    assert "ZeroDivisionError" in error.cause and "'n': 0" in error.cause
    replay = ["--replay", shlex.split(error.fix.splitlines()[-1])[-1]]
    assert run_streamstep(*job, *replay, code=1, in_process=True).error.record_number == 3
    write_file("revenue.py", REVENUE.replace("//", "+"))
    run_streamstep(*job, *replay, in_process=True)


@pytest.mark.parametrize(
    ("functions", "code"),
    [
        ((lambda r: ([1], 1), "sum"), "unsupported_type"),
        ((lambda r: (frozenset(), 1), "sum"), "unsupported_type"),
        ((lambda r: (1, (n for n in ())), "first"), "unsupported_type"),
        ((lambda r: ["ab"], "sum"), "unsupported_type"),
        ((lambda r: [("a", 1), (2, 1)], "sum"), "unsupported_type"),
        ((lambda r: ("a", "text"), "sum"), "function_failed"),
        ((lambda r: ("a", 1), lambda key, values: 1 / 0), "function_failed"),
        (("json:nothing", "sum"), "function_not_found"),
    ],
)
def test_invalid_function_or_output_fails_with_a_code(functions, code):
    write_records("in/a.jsonl", [{"n": 1}])
    with pytest.raises(JobFailed) as error:
        run_functions(*functions)
    assert error.value.code == code
    assert os.listdir() == ["in"]


@pytest.mark.parametrize(
    ("step", "code"),
    [
        (Step("cat", "sum"), "mixed_step"),
        (Step(len, "cat"), "mixed_step"),
        (Step(len, reducers=2), "unsupported_option"),
        (Step(len, "sum", sort_by="1,1"), "unsupported_option"),
        (Step(len, output_format="xml"), "unsupported_output_format"),
        (word_count(), "unsupported_output_format"),
    ],
)
def test_option_that_cannot_be_honoured_is_refused(step, code):
    write_records("in/a.jsonl", [{"n": 1}])
    with pytest.raises(Refused) as error:
        run(Job("in", "out.parquet", step))
    assert error.value.code == code


def test_job_file_finds_its_functions_and_files_and_resume_notices_a_change():
    write_records("job/in/a.jsonl", [{"n": 1}, {"n": 2}])
    write_file("job/factor.txt", "10")
    source = "def scale(r):\n    yield 'n', r['n'] * int(open('factor.txt').read()) + {}\n"
    write_file("job/a.py", source.format(0))
    write_file("job/b.py", "def check(r):\n    raise KeyError\n")
    first = "[[step]]\nmapper = 'a.py:scale'\nreducer = 'sum'\nfiles = 'factor.txt'\n"
    write_file("job/job.toml", f"input = 'in'\n{first}[[step]]\nmapper = 'b.py:check'\n")
    with pytest.raises(JobFailed) as error:
        run(Job.load("job/job.toml", output="out"))
    write_file("job/b.py", "def check(r):\n    yield r\n")

    resumed = run(Job.load("job/job.toml", output=Path("out"), resume=True))
    write_file("job/a.py", source.format(1))
    changed = run(Job.load("job/job.toml", output="out", resume=True, overwrite=True))

    assert (error.value.step, resumed.step_counters[0]) == (2, {})
    assert (list(resumed), list(changed)) == ([{"key": "n", "value": 32}],) * 2


def test_functions_run_on_emr_after_a_rehearsal(real_emr):
    records = [{"type": "buy", "user": "u", "n": n} for n in (1, 2, 5)]
    real_emr.put("s3://jobs/in/a.txt", write_records("a", records).read_bytes())
    write_file("revenue.py", REVENUE)

    launch_on_emr("--mapper", "revenue.py:mapper", "--reducer", "sum", "--input-format", "json")

    assert dict(streamstep.open_result("s3://jobs/out")) == {("u", 0): 5, ("u", 1): 12}
