"""An edit to either script takes effect at every size, in a pipe and in the launcher."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

from streamstep import Job, Refused, run, word_count
from streamstep.count.step import describe_scripts
from streamstep.model.scripts import DIGESTS, compute_digest
from streamstep.readers.counters import DOCUMENTS
from support import ROOT, launch_on_emr, parse_counts, read_output, run_streamstep, write_file

HYPHENS = ("mapper.py", 'JOINERS = "', 'JOINERS = "-')
DOUBLE = ("reducer.py", "yield key, sum(", "yield key, 2 * sum(")
MAXIMUM = ("reducer.py", "yield key, sum(", "yield key, max(")
WORDS_BODY = "return self.normalize(text).split()"
sizes = pytest.mark.parametrize("repeats", [1, 30_000])


def copy_script(name, old="", new="", directory="."):
    source = (ROOT / name).read_text()
    assert not old or source.count(old) == 1
    return write_file(f"{directory}/{name}", source.replace(old, new))


def run_python(*arguments, data=b"", code=0):
    process = subprocess.run([sys.executable, *arguments], input=data, capture_output=True)
    assert process.returncode == code, process.stderr
    return process


def create_clone(*edits):
    for directory in ("deploy", "streamstep_kernel"):
        shutil.copytree(ROOT / directory, f"clone/{directory}")
    for edit in (("mapper.py",), ("reducer.py",), *edits):
        copy_script(*edit, directory="clone")


def launch_clone(*arguments, code=0):
    in_out = ["--input", "in", "--output", "out", "--overwrite"]
    return run_python("clone/deploy/launch.py", *in_out, *arguments, code=code)


def test_recorded_digests_match_scripts():
    assert {name: compute_digest(ROOT / name) for name in DIGESTS} == DIGESTS


@pytest.mark.parametrize(("name", "max_lines"), [("mapper.py", 255), ("reducer.py", 105)])
def test_script_stays_short(name, max_lines):
    assert (ROOT / name).read_text().count("\n") <= max_lines


@sizes
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (*HYPHENS[1:], ["a", "well-known", "tag"]),
        (
            WORDS_BODY,
            "return [w for w in self.normalize(text).split() if w[3:]]",
            ["well", "known"],
        ),
        (WORDS_BODY, r'return re.findall(r"#\w+", text)', ["#tag"]),
        ("counter.add(line)", 'counter.add(line.split("#")[1].strip())', ["tag"]),
    ],
    ids=["joiners", "filter", "regex", "loop"],
)
def test_mapper_edit_takes_effect(repeats, old, new, expected):
    script = copy_script("mapper.py", old, new)
    output = run_python(script, data=b"A well-known -- #tag\n" * repeats).stdout
    assert parse_counts(output) == dict.fromkeys(expected, repeats)


@sizes
@pytest.mark.parametrize("sort_bytes", ["128 << 20", "10_000"], ids=["in memory", "spilled"])
def test_reducer_edit_gives_maximum_in_any_order(repeats, sort_bytes):
    script = copy_script(*MAXIMUM)
    script.write_text(script.read_text().replace("128 << 20", sort_bytes))
    lines = [b"k\t5\n", b"j\t-2\n", b"k\t3\n"] * repeats + [b"k\t7\n", b"j\t-1\n"]
    random.Random(1).shuffle(lines)
    assert run_python(script, data=b"".join(lines)).stdout == b"j\t-1\nk\t7\n"


def test_copy_with_crlf_and_bom_delegates_to_package():
    source = (ROOT / "mapper.py").read_bytes()
    write_file("mapper.py", b"\xef\xbb\xbf" + source.replace(b"\n", b"\r\n"))
    assert run_python("mapper.py", "--count=documents", data=b"a a").stdout == b"a\t1\n"


def test_edited_mapper_refuses_package_option_by_name():
    assert b"--by-file" in run_python(copy_script(*HYPHENS), "--by-file", code=2).stderr


def test_launcher_runs_edited_mapper_with_its_options():
    create_clone(HYPHENS)
    write_file("in/deep/a.jsonl", '{"t": "The well-known fox ran"}\n{"t": "well-known fox sat"}\n')
    write_file("stop words", "the")

    launch_clone("--field=t", "--ngram=2", "--stopwords=stop words", "--min-count=2")

    assert read_output() == b"well-known fox\t2\n"
    assert b"--by-file" in launch_clone("--by-file", code=2).stderr


def test_launcher_runs_edited_reducer():
    create_clone(DOUBLE)
    write_file("in/a", "x " * 200_000)
    write_file("in/b", "x " * 300_000)
    launch_clone()
    assert read_output() == b"x\t1000000\n"


@pytest.fixture
def edit_bundle(monkeypatch):
    """Return a function that makes this process's word count use scripts with the given edits."""

    def apply_edits(*edits):
        for edit in (("mapper.py",), ("reducer.py",), *edits):
            copy_script(*edit, directory="bundle")
        monkeypatch.setattr("streamstep.storage.bundle.ROOT", Path("bundle").resolve())

    return apply_edits


def count_file(path, **options):
    return run(Job(path, "out", word_count(**options), overwrite=True))


@pytest.mark.parametrize("edit", [HYPHENS, DOUBLE], ids=["mapper", "reducer"])
def test_edited_scripts_keep_input_checks(edit_bundle, edit):
    edit_bundle(edit)
    path = write_file("x.jsonl", '{"text": "a"}\n' * 2)
    for options, code in ({"field": "txet"}, "missing_field"), ({}, "field_required"):
        with pytest.raises(Refused) as error:
            count_file(path, **options)
        assert error.value.code == code and not os.path.exists("out")
    assert dict(count_file(path, raw=True)).keys() == {"text", "a"}


@pytest.mark.parametrize("edit", [HYPHENS, DOUBLE], ids=["mapper", "reducer"])
@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.jsonl"])
def test_edited_scripts_read_fields_as_compiled_count(edit_bundle, edit, name):
    rows = [{"t": "a b\nc d", "u": "é f"}, {"t": None, "u": "a b"}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "t.parquet")
    write_file("t.csv", 't,u\n"a b\nc d",é f\n,a b\n')
    write_file("t.jsonl", json.dumps(rows, indent=1))
    compiled = count_file(name, field=["t", "u"], ngram=2)
    expected = {key: int(count) * (1 + (edit is DOUBLE)) for key, count in compiled}
    edit_bundle(edit)

    result = count_file(name, field=["t", "u"], ngram=2)

    assert parse_counts(read_output()) == expected and len(expected) == 3
    assert result.counters["streamstep"][DOCUMENTS] == 2


def test_edited_mapper_gets_decoded_text(edit_bundle):
    edit_bundle(HYPHENS)
    path = write_file("in.txt", "é-a b".encode("utf-16"))
    assert dict(count_file(path, encoding="utf-16")) == {"é-a": "1", "b": "1"}


def test_edited_mapper_gets_whole_json_records(edit_bundle):
    edit_bundle(("mapper.py", "yield text ", 'yield text * (record["lang"] == "en") '))
    path = write_file("x.jsonl", '{"t": "a", "lang": "en"}\n{"t": "b", "lang": "nl"}\n{"x": 1}')
    assert dict(count_file(path, field="t")) == {"a": "1"}


@pytest.mark.slow
def test_edited_scripts_use_runtime_despite_bootstrap(edit_bundle, real_emr):
    edit_bundle(
        ("mapper.py", "counter.add(line)", 'counter.add(f"v{sys.version_info[1]}")'),
        ("reducer.py", "yield key, sum(", "yield key + b'-%d' % sys.version_info[1], sum("),
    )
    launch_on_emr("--bootstrap", write_file("boot.sh", "#!/bin/sh\necho hello\n"))
    minor = sys.version_info[1]
    assert parse_counts(real_emr.get("s3://jobs/out/part-00000")).keys() == {f"v{minor}-{minor}"}


@pytest.mark.parametrize(("edit", "warns"), [(DOUBLE, False), (MAXIMUM, True)])
def test_rehearsal_warns_if_result_depends_on_splits(edit_bundle, aws, edit, warns):
    edit_bundle(edit)
    aws.put("s3://jobs/in/a.txt", b"x\n" * 100)
    assert ("partial counts" in launch_on_emr("--dry-run").stderr) == warns


@pytest.mark.parametrize(
    ("name", "old"), [("mapper.py", "counter.add(line)"), ("reducer.py", "previous_key = key")]
)
def test_value_error_in_edit_keeps_traceback(name, old):
    stderr = run_python(copy_script(name, old, 'int("x")'), data=b"a\t1\n", code=1).stderr
    assert b"Traceback" in stderr and b'int("x")' in stderr


@pytest.mark.hadoop
def test_hadoop_runs_both_edited_scripts(hadoop):
    create_clone(HYPHENS, DOUBLE)
    write_file("in/a", "well-known the " * 20_000)
    write_file("in/b", "well-known " * 30_000)
    launch_clone("--runner=hadoop", f"--stopwords={write_file('stop.txt', 'the')}")
    assert read_output() == b"well-known\t100000\n"


def test_edited_clone_does_not_change_package_rule(monkeypatch):
    create_clone(HYPHENS)
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("clone/deploy"))
    output = run_python(copy_script("mapper.py"), data=b"well-known " * 20_000).stdout
    code = """import streamstep
try: streamstep.WordCounter()
except streamstep.Refused as error: print(error.code)"""

    assert parse_counts(output) == {"well": 20_000, "known": 20_000}
    assert run_python("-c", code).stdout == b"modified_script\n"


def test_describe_scripts_names_ignored_local_edit():
    copy_script("mapper.py")
    assert describe_scripts() is None
    copy_script(*MAXIMUM)
    assert "./reducer.py" in describe_scripts() and str(ROOT) in describe_scripts()


def test_tiny_pipe_does_not_load_kernel():
    for name in DIGESTS:
        imports = run_python("-X", "importtime", Path(ROOT, name), data=b"a\t1\n").stderr
        assert b"streamstep.count.pipe" in imports and b"ctypes" not in imports


def test_group_names_agree_between_pipe_and_launcher():
    values = ["NaN", "1e999", "1.50", str(10**25 + 1), "true"]
    data = write_file("in", "".join(f'{{"t": "a", "g": {value}}}\n' for value in values))
    piped = run_python(ROOT / "mapper.py", "--field=t", "--by=g", data=data.read_bytes()).stdout
    run_streamstep("--input", "in", "--output", "out", "--field=t", "--by=g", in_process=True)
    assert parse_counts(piped) == parse_counts(read_output())
    assert len(parse_counts(piped)) == len(values)
