"""The count's one map task and one reduce task, on this machine."""

import json
import os
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from streamstep import Job, Refused, run, word_count
from streamstep.count import options as launcher_options
from streamstep.count import reduce_task
from streamstep.count.lines import get_first_key
from streamstep.tasks.attempt import TaskAttempt
from support import (
    compute_reference_counts,
    generate_text,
    parse_counts,
    read_files,
    read_output,
    run_streamstep,
    write_file,
)

IN_OUT = ["--input", "in", "--output", "out"]


@pytest.mark.parametrize("options", [[], ["--ngram=2"], ["--tokens=whitespace", "--case=keep"]])
def test_each_part_equals_that_of_scripts_run_as_plain_programs(options):
    write_file("in/a", generate_text(3_000_000))
    scripts = ["--mapper", " ".join(["mapper.py", *options]), "--reducer", "reducer.py"]
    run_streamstep(*IN_OUT, *options, "--reducers", 3, in_process=True)
    run_streamstep("--input", "in", "--output", "plain", *scripts, "--reducers", 3, in_process=True)
    actual = read_files("out")
    assert json.loads(actual.pop("_streamstep.json"))["words"] > 0
    assert actual == read_files("plain")


def test_tasks_in_processes_count_as_those_in_threads_do(monkeypatch):
    monkeypatch.setattr("streamstep.tasks.local.scheduling.MAX_WORK_IN_THREADS", 0)
    text = generate_text(4_000_000)
    write_file("in/a", text)
    write_file("in/b", b"caf\xe9\n")
    assert "in/b" in run_streamstep(*IN_OUT, code=1, in_process=True).stderr
    os.remove("in/b")
    done = run_streamstep(*IN_OUT, "--workers", 3, "--json", in_process=True)
    expected, counters = compute_reference_counts(text), json.loads(done.stdout)["counters"]
    assert parse_counts(read_output()) == expected
    assert counters["streamstep"]["Words"] == expected.total()
    assert counters["Map-Reduce Framework"]["Reduce output records"] == len(expected)


def test_reducer_with_more_map_outputs_than_fit_in_memory_spills(monkeypatch):
    spills, spill = [], reduce_task.spill_blocks
    monkeypatch.setattr(
        reduce_task, "spill_blocks", lambda *arguments: spills.append(1) or spill(*arguments)
    )
    rng, blocks, expected = random.Random(4), [], Counter()
    for _ in range(60):
        keys = sorted({f"{rng.randrange(3000):x}" for _ in range(300)})
        expected.update(keys)
        blocks += ["".join(f"{k}\t1\n" for k in keys[at : at + 40]) for at in range(0, 300, 40)]
    blocks = sorted((block.encode() for block in blocks if block), key=get_first_key)
    options = launcher_options.parse_count_options({})
    attempt = TaskAttempt(None, None, 1, 8000, os.getcwd(), None)

    output = b"".join(reduce_task.reduce_blocks(options, attempt, blocks)).decode()

    assert output == "".join(f"{key}\t{count}\n" for key, count in sorted(expected.items()))
    assert spills
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"mapper": "false"}, "--mapper"),
        ({"input_format": "KeyValueTextInputFormat"}, "--input-format"),
        ({"partitioner": "org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"}, "--partitioner"),
        ({"settings": {"stream.num.map.output.key.fields": "2"}}, "key.fields"),
        ({"settings": {"textinputformat.record.delimiter": ";"}}, "record.delimiter"),
    ],
)
def test_count_refuses_unsupported_option_by_name(change, named):
    with pytest.raises(Refused, match=named):
        run(Job(write_file("in", "a"), "out", replace(word_count(), **change)))


def test_output_separator_and_compression_are_honoured():
    write_file("in", "b a b\n")
    settings = ["-D", "mapred.textoutputformat.separator=;", "-D", "mapred.output.compress=true"]
    run_streamstep(*IN_OUT, *settings, in_process=True)
    run_streamstep("fetch", "out", "all", "--merge", in_process=True)
    assert Path("all").read_bytes() == b"a;1\nb;2\n"
    assert os.path.exists("out/part-00000.deflate")


def test_numbers_of_more_than_64_bits_stay_exact_as_groups_and_for_mapper():
    numbers = [10**25 + 1, 10**25 + 2]
    write_file("in", "".join(f'{{"id": {number}, "text": "a"}}\n' for number in numbers))
    result = run(Job("in", "out", word_count(field="text", by="id")))
    fields = ["--field", "id", "--field", "text", "--mapper", "cat"]
    run_streamstep("--input", "in", "--output", "rows", *fields, in_process=True)
    assert read_output() == b"".join(b"%d\ta\t1\n" % number for number in numbers)
    assert [json.loads(line)["id"] for line in read_output("rows").splitlines()] == numbers
    assert dict(result) == {f"{number}\ta": "1" for number in numbers}


@pytest.mark.parametrize("max_work", [0, 1 << 20], ids=["without pandas", "with pandas"])
def test_times_that_differ_by_nanosecond_are_groups_of_their_own(monkeypatch, max_work):
    import pyarrow.parquet

    monkeypatch.setattr("streamstep.tasks.local.scheduling.MAX_WORK_IN_THREADS", max_work)
    times = pyarrow.array([0, 1, 2, None], pyarrow.time64("ns"))
    pyarrow.parquet.write_table(pyarrow.table({"at": times, "text": [*"abcd"]}), "in")
    run_streamstep(*IN_OUT, "--field", "text", "--by", "at", "--workers", 1, in_process=True)
    assert read_output() == (
        b"\td\t1\n00:00:00\ta\t1\n00:00:00.000000001\tb\t1\n00:00:00.000000002\tc\t1\n"
    )
