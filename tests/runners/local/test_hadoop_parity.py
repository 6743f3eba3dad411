"""The local runner writes what Hadoop writes: on recorded jobs, and on generated ones."""

import bz2
import gzip
import json
import os
import random
import zlib

import pytest

from support import ROOT, read_files, run_streamstep, write_file

CASES = sorted(path.parent for path in (ROOT / "tests/hadoop-cases").glob("*/case.json"))
LIB = "org.apache.hadoop.mapred.lib"
CODECS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".deflate": zlib.compress}
UNPACK = {"": bytes, ".gz": gzip.decompress, ".bz2": bz2.decompress, ".deflate": zlib.decompress}
# For a longer hunt: STREAMSTEP_PARITY_JOBS=200 pytest tests/runners/local/test_hadoop_parity.py
JOBS = int(os.environ.get("STREAMSTEP_PARITY_JOBS", 24))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_recorded_job(case, tmp_path):
    recorded = json.loads((case / "case.json").read_text())
    arguments = [*recorded["args"], "-output", tmp_path / "out"]
    if recorded["succeeds"]:
        run_streamstep(*arguments, cwd=case)
        assert read_files("out") == read_files(case / "expected")
    else:
        run_streamstep(*arguments, cwd=case, code=2 if case.name == "subfolder-fails" else 1)
        assert os.listdir() == []


def generate_job(rng):
    """Writes the input, and returns the arguments. Keys that tie have equal values."""
    separator = rng.choice([b"\t", b"\t", b",", b"::"])
    key_fields, reducers = rng.randint(1, 3), rng.choice([0, 1, 2, 3, 7])
    texts = [b"", b"a", b"ab", b"B", b"\x01", b"\0", "é".encode(), "😀".encode(), b"\xff", b"x y"]
    texts += [b"\xed\xa0\x80", b"\xe2\x82", b"a-long-shared-prefix-1", b"a-long-shared-prefix-2"]
    numbers = [
        b"0",
        b"7",
        b"-7",
        b"10",
        b"9",
        b"-10",
        b"2.5",
        b"-2.25",
        b"0.125",
        b"123456789012345678901",
    ]
    settings = {
        "stream.map.output.field.separator": separator.decode(),
        "stream.num.map.output.key.fields": key_fields,
        rng.choice(
            ["map.output.key.field.separator", "mapreduce.map.output.key.field.separator"]
        ): (separator.decode()),
    }
    arguments = ["-mapper", "cat", "-numReduceTasks", str(reducers)]
    arguments += rng.choice([["-reducer", "cat"], ["-reducer", "cat"], []])
    compares_fields = rng.random() < 0.4 and len(separator) == 1
    if compares_fields:
        specs = [["-k1,1r", "-k1,1", "-k1.2,1"], ["-k2,2n", "-k2,2nr", "-k 2,2"], ["-k3r", "-k3,3"]]
        # The last key settles every tie, whose order Hadoop leaves open.
        options = [
            *rng.sample([rng.choice(spec) for spec in specs[:key_fields]], key_fields),
            "-k1",
        ]
        settings["mapred.output.key.comparator.class"] = f"{LIB}.KeyFieldBasedComparator"
        settings["mapreduce.partition.keycomparator.options"] = " ".join(options)
    if rng.random() < 0.5:
        arguments += ["-partitioner", f"{LIB}.KeyFieldBasedPartitioner"]
        options = rng.choice(["", "-k1,1", "-k2", "-k2,2 -k1,1", "-k1.2,1.3", "-k1,2.1"])
        settings |= {"mapred.text.key.partitioner.options": options} if options else {}
    for name in (
        "stream.reduce.input.field.separator",
        "mapreduce.output.textoutputformat.separator",
    ):
        settings |= {name: rng.choice(["|", "=>"])} if rng.random() < 0.3 else {}
    if rng.random() < 0.3:
        settings |= {
            "stream.reduce.output.field.separator": "a",
            "stream.num.reduce.output.key.fields": 2,
        }
    if rng.random() < 0.3:
        settings["mapred.output.compress"] = "true"
        codec = rng.choice(["Gzip", "BZip2", None])
        if codec:
            settings["mapred.output.compression.codec"] = (
                f"org.apache.hadoop.io.compress.{codec}Codec"
            )
    if rng.random() < 0.2 and not compares_fields:
        arguments += ["-inputformat", "KeyValueTextInputFormat"] if separator == b"\t" else []
    if combines := reducers and rng.random() < 0.4:
        # Doubling each line shows how often it ran. Its output is split into other keys, whose
        # order across map tasks Hadoop leaves open, so such a job gets one input file.
        arguments += ["-combiner", "sed p"]

    def line():
        key = [rng.choice(texts), rng.choice(numbers), rng.choice(texts)][:key_fields]
        if compares_fields:
            key = [field + b"zz" if index != 1 else field for index, field in enumerate(key)]
        elif rng.random() < 0.2 and key_fields > 1:
            return separator.join(key[:-1])
        return separator.join([*key, b"%d" % zlib.crc32(b"".join(key)), b"more"])

    for number in range(1 if combines else rng.randint(1, 3)):
        lines = (
            line() + rng.choice([b"\n", b"\n", b"\r\n", b"\r"]) for _ in range(40 * number + 30)
        )
        data = rng.choice([b"", b"\xef\xbb\xbf"]) + b"".join(lines) + rng.choice([b"", line()])
        suffix = rng.choice(list(CODECS))
        write_file(f"in/{number}{suffix}", CODECS[suffix](data))
    defined = [word for name, value in settings.items() for word in ("-D", f"{name}={value}")]
    return [*defined, *arguments, "-input", rng.choice(["in", "in/*", "in/{0,1,2}*"])]


def assert_same_as_hadoop(hadoop, arguments):
    done = hadoop.run("jar", hadoop.streaming_jar, *arguments, "-output", "expected")
    assert done.returncode == 0, done.stderr[-3000:]
    run_streamstep(*arguments, "-output", "actual")
    actual, expected = (
        {
            name: UNPACK[os.path.splitext(name)[1]](data)
            for name, data in read_files(directory).items()
        }
        for directory in ("actual", "expected")
    )
    assert actual == expected


@pytest.mark.parametrize("seed", range(JOBS))
def test_generated_job(hadoop, seed):
    assert_same_as_hadoop(hadoop, generate_job(random.Random(seed)))


def test_combiner_that_marks_its_output_gives_hadoops_bytes(hadoop):
    write_file("in/a", "b\t1\na\t2\nb\t3\n")
    job = ["-input", "in", "-mapper", "cat", "-combiner", "sed s/$/c/", "-reducer", "sort"]
    assert_same_as_hadoop(hadoop, job)
    assert read_files("actual")["part-00000"] == b"a\t2c\nb\t1c\nb\t3c\n"


def test_variables_empty_settings_side_files_and_lazy_output(hadoop):
    write_file("in/a", "x\n")
    write_file(
        "m.sh",
        'cat; echo "${x-unset} $y $C $mapred_job_queue_name $mapreduce_task_io_sort_mb"\n'
        'd=${mapred_work_output_dir#file:}; mkdir -p "$d"; echo $mapreduce_job_maps > "$d/side"',
    )
    settings = ["x=", "y=${z}-${mapreduce.task.partition}-${nope}-${z}", "z=5", "io.sort.mb=0x10"]
    settings += ["mapreduce.job.queuename=default", "mapred.textoutputformat.separator="]
    arguments = [word for setting in settings for word in ("-D", setting)]
    arguments += ["-files", "m.sh", "-input", "in", "-mapper", "sh m.sh", "-cmdenv", "C=${z}"]
    assert_same_as_hadoop(hadoop, [*arguments, "-lazyOutput", "-numReduceTasks", "5"])


@pytest.mark.parametrize(
    "arguments",
    [
        "-D mapred.line.input.format.linespermap=2 -D stream.map.output=keyonlytext "
        f"-inputformat {LIB}.NLineInputFormat -mapper cat -reducer NONE",
        f"-mapper {LIB}.IdentityMapper -reducer NONE",
        "-D key.value.separator.in.input.line=, "
        f"-inputformat KeyValueTextInputFormat -mapper {LIB}.IdentityMapper -reducer cat",
        "-D stream.reduce.output=keyonlytext -mapper cat -reducer cat",
    ],
    ids=["lines for each task", "identity with offsets", "identity with keys", "keys only"],
)
def test_input_formats_and_identity_mapper(hadoop, arguments):
    write_file("in/a", "\ufeffb,1\tx\r\n\ra\tlonger,2\nc\nd")
    assert_same_as_hadoop(hadoop, [*arguments.split(), "-input", "in"])


def test_every_aggregator(hadoop):
    kinds = "LongValueSum LongValueMax LongValueMin DoubleValueSum StringValueMax StringValueMin"
    lines = [
        f"{kind}:{key}\t{value}\n"
        for kind in [*kinds.split(), "UniqValueCount", "ValueHistogram"]
        for key, value in [("a", 3), ("a", -12), ("a", 3), ("b:c", 50_000_000), ("é", 0)]
    ]
    write_file(
        "in/a", "".join([*lines, "DoubleValueSum:tiny\t0.00012\n", "ValueHistogram:a\tx\t7\n"])
    )
    arguments = ["-input", "in", "-mapper", "cat", "-reducer", "aggregate", "-numReduceTasks", "2"]
    assert_same_as_hadoop(hadoop, arguments)


def test_offsets_and_combiner_that_changes_keys(hadoop):
    write_file("in/a", "\ufeffb\r\n\ra\nc")
    arguments = ["-D", "stream.map.input.ignoreKey=false", "-input", "in", "-mapper", "cat"]
    assert_same_as_hadoop(hadoop, [*arguments, "-combiner", "tr 0 9", "-reducer", "cat"])


def test_commands_are_split_into_same_arguments(hadoop):
    write_file("in/a", "x\n")
    command = (
        """sh -c 'cat >/dev/null; printf "[%s]\\n" "$@"' - --x='a b'c "" $HOME a\\ b "it's" *"""
    )
    assert_same_as_hadoop(hadoop, ["-input", "in", "-mapper", command, "-reducer", "NONE"])
