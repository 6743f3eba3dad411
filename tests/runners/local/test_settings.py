"""Each Hadoop setting is honoured or refused. test_hadoop_parity.py checks them against Hadoop."""

import os
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamstep.streaming.lines import split_lines
from support import read_files, read_output, run_streamstep, write_file

LIB = "org.apache.hadoop.mapred.lib"


@pytest.fixture(autouse=True)
def one_file(in_empty_directory):
    write_file("in/a", "b\t1\na\t2\nc\t3\n")


def run(*arguments, code=0):
    return run_streamstep(
        "--input", "in", "--output", "out", *arguments, code=code, in_process=True
    )


def format_settings(*settings):
    return [word for setting in settings for word in ("-D", setting)]


@pytest.mark.parametrize(
    ("settings", "value"),
    [
        (["X="], "unset"),
        (["X=${y}-${mapred.task.partition}-${nope}-${y}", "y=5"], "5-0-${nope}-${y}"),
        (["X=${env.NO_SUCH_VARIABLE:-else}"], "else"),
        (["X=${mapreduce.map.input.start}${mapreduce.job.name}"], "0streamstep"),
        (["X=abcdef", "stream.jobconf.truncate.limit=3"], "abc"),
        (["mapreduce.map.env=A=1,X=$AWS_DEFAULT_REGION/x"], "us-east-1/x"),
        (["mapred.map.child.env=X=old"], "old"),
        (["mapred.child.env=X=all", "mapreduce.map.env.X=a,b"], "a,b"),
        (["mapred.child.env=X=all"], "all"),
        (["mapreduce.reduce.env=X=1"], "unset"),
    ],
)
def test_mapper_sees_what_hadoop_would_give_it(settings, value, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    write_file("m.sh", 'echo "${X-unset}"')
    run("--mapper", "m.sh", *format_settings(*settings))
    assert read_output().decode() == f"{value}\t\n"


def test_empty_setting_has_its_default():
    run(
        "--mapper",
        "cat",
        *format_settings("mapred.textoutputformat.separator=", "mapred.task.timeout="),
    )
    assert read_output() == b"a\t2\nb\t1\nc\t3\n"


def test_only_side_files_of_tasks_last_attempt_are_kept():
    attempt = "${mapred_task_id##*_}"
    write_file(
        "m.sh", f'cat > "${{mapreduce_task_output_dir#file:}}/side-{attempt}"; test {attempt} = 1'
    )
    run("--mapper", "m.sh", "-lazyOutput")
    assert read_files("out") == {"_SUCCESS": b"", "side-1": Path("in/a").read_bytes()}


def test_mapper_gets_text_of_field():
    write_file("in/a", '{"text": "fig", "id": 1}\n{"id": 2}\n{"text": "pear"}\n')
    run("--mapper", "tr a-z A-Z", "--field", "text")
    assert read_output() == b"FIG\t\nPEAR\t\n"


def test_each_task_gets_its_number_of_lines():
    settings = format_settings(
        "mapred.line.input.format.linespermap=2", "stream.map.input.ignoreKey=true"
    )
    run("-inputformat", f"{LIB}.NLineInputFormat", *settings, "-mapper", "cat", "-reducer", "NONE")
    parts = {"part-00000": b"b\t1\na\t2\n", "part-00001": b"c\t3\n"}
    assert read_files("out") == {"_SUCCESS": b"", **parts}


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["-io", "typedbytes"], "-io"),
        (["-reducer", "org.example.MyReducer"], "MyReducer"),
        (["-mapper", f"{LIB}.IdentityMapper"], "--mapper cat"),
        (["-partitioner", "org.example.MyPartitioner"], "-partitioner"),
        (["-inputreader", "StreamXmlRecord"], "-inputreader"),
        (format_settings("x=${hadoop.tmp.dir}"), "${hadoop.tmp.dir}"),
        (format_settings("a=${b}", "b=${a}"), "refer to each other"),
        *(
            (format_settings(setting), setting.partition("=")[0])
            for setting in (
                "textinputformat.record.delimiter=;",
                "stream.map.output=rawbytes",
                "stream.map.output=keyonlytext",
                "mapred.input.dir=more",
                "mapred.skip.map.max.skip.records=1",
                "mapred.max.map.failures.percent=5",
                "mapred.cache.archives=a.zip",
                "mapreduce.fileoutputcommitter.marksuccessfuljobs=false",
                "aggregate.max.num.unique.values=2",
            )
        ),
    ],
)
def test_local_runner_refuses_unsupported_option_by_name(arguments, name):
    assert name in run("-mapper", "cat", *arguments, code=2).stderr
    assert os.listdir() == ["in"]


@given(st.lists(st.text("a\r\n", max_size=4).map(str.encode)))
def test_lines_do_not_depend_on_where_blocks_are_cut(blocks):
    lines = [line for some in split_lines(blocks) for line in some]
    assert lines == b"".join(blocks).splitlines(keepends=True)


def test_very_long_line_with_its_offset_takes_linear_time():
    write_file("in/a", b"x" * 100_000_000 + b"\ny\n")
    started = time.process_time()
    run("-inputformat", f"{LIB}.CombineTextInputFormat", "-mapper", "wc -c", "--workers", 1)
    assert time.process_time() - started < 5
    assert sum(map(int, read_output().split())) == len("0\t\n100000001\ty\n") + 100_000_000
