"""mapper.py as a program: alone, and with the package."""

import json
import os
import shutil
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamstep.count.options import OPTIONS
from streamstep.count.scripts import mapper
from support import (
    ROOT,
    compute_reference_counts,
    count_in_pipe,
    generate_text,
    parse_counts,
    run_script,
    split_reference_words,
    write_file,
)

HADOOP_ENV = {"mapreduce_task_id": "task_1", "mapreduce_map_input_file": "s3://b/a.txt"}
EDGE_CHARS = "aiZ09 \n\r\t'’_-\0\x1c\u00ad\u2060\ufeff\u200c\u200d\u0301\u0307\u093f\u3099"
EDGE_CHARS += "éÉßİΣσǅ²Ⅷ한각東は゛カ、\u3000\u2028«𠀀😀\U000e0100א״"
texts = st.lists(st.text(EDGE_CHARS, max_size=12) | st.text(max_size=3) | st.just("Long" * 9)).map(
    "".join
)
modes = pytest.mark.parametrize("kernel", [False, True], ids=["alone", "package"])
PADDING = " " * 100_000  # With the package, this much input goes to the kernel.


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Orange orange apple\ncherry", "orange orange apple cherry"),
        ("Don't, don’t! 'quoted' _x_ well-known 3.14", "don't don't quoted x well known 3 14"),
        ("Café CAFE\u0301", "café café"),
        ("हिन्दी भाषा", "हिन्दी भाषा"),
        ("ΟΔΟΣ.Α οδος", "οδος α οδος"),
        ("東京はTokyoカフェ", "東 京 は tokyoカフェ"),
        ("\ufeffone\n\ufeffone", "one one"),
        ("İlk ilk I\u0307lk", "ilk ilk ilk"),
        ("ארה״ב צ׳יפס ״שלום״", "ארה״ב צ׳יפס שלום"),
        ("A\u2c2fB", "a\u2c5fb"),  # a letter of Unicode 14
        ("", ""),
    ],
)
def test_rule_splits_words(text, expected):
    assert mapper.Rule().words(text) == expected.split()


@settings(max_examples=200)
@given(texts, st.sampled_from(["words", "whitespace"]), st.sampled_from(list(mapper.CASES)))
def test_rule_matches_reference(text, tokens, case):
    assert mapper.Rule(tokens, case).words(text) == split_reference_words(text, tokens, case)


@pytest.mark.slow
@pytest.mark.parametrize("tokens", ["words", "whitespace"])
def test_every_character_is_counted_as_in_reference(tokens):
    chars = (c for c in map(chr, range(0x20400)) if unicodedata.category(c) not in ("Cs", "Co"))
    text = "".join(f"a{char}b {char}\n" for char in chars)
    expected = compute_reference_counts(text, tokens=tokens)
    assert count_in_pipe(text, "--tokens", tokens, "--raw") == expected


@modes
@pytest.mark.parametrize("ngram", [1, 3])
def test_counts_match_reference(kernel, ngram):
    text = generate_text(300_000)
    process = run_script("mapper.py", text, f"--ngram={ngram}", kernel=kernel)
    assert parse_counts(process.stdout) == compute_reference_counts(text, ngram)
    assert process.stderr == b""


@pytest.mark.parametrize("ngram", [1, 3])
def test_script_loop_is_exact_across_line_parts_and_flushes(ngram, monkeypatch, capsysbinary):
    monkeypatch.setattr(mapper, "MAX_LINE_CHARS", 70_000)
    monkeypatch.setattr(mapper, "MAX_TABLE_BYTES", 1000)
    text = f"{generate_text(300_000).replace('\n', ' ')}\n{generate_text(200_000)}"
    rule = mapper.Rule()
    counter = mapper.KeyCounter(rule, ngram, "the")
    with write_file("in", text).open() as file:
        for line in mapper.read_lines(file, rule):
            counter.add(line)
    flushed_early = capsysbinary.readouterr().out
    counter.flush()

    counts = parse_counts(flushed_early + capsysbinary.readouterr().out)
    assert flushed_early and counts == compute_reference_counts(text, ngram, "the")


@pytest.mark.parametrize("python_path", ["", f"{ROOT / 'deploy'}"], ids=["alone", "beside package"])
def test_scripts_run_on_python_3_9(needs, python_path):
    python = ROOT / ".tools/python3.9/bin/python3"
    needs(python.exists(), "Python 3.9")
    assert subprocess.check_output([python, "--version"]).startswith(b"Python 3.9.")
    for name in ("mapper.py", "reducer.py"):
        shutil.copy(ROOT / name, name)
    text = generate_text(300_000)
    env = {"PATH": os.defpath, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONPATH": python_path}
    pipe = f"'{python}' -B mapper.py | sort | '{python}' -B reducer.py --sorted"
    output = subprocess.check_output(pipe, shell=True, input=text.encode(), env=env)
    assert parse_counts(output) == compute_reference_counts(text)


@modes
@pytest.mark.parametrize("padding", ["", PADDING], ids=["small", "large"])
def test_invalid_bytes_follow_errors_option(kernel, padding):
    data = padding.encode() + b"caf\xc3\xa9\ncaf\xc3\xa9\xff\n"
    stderr = run_script("mapper.py", data, code=1, kernel=kernel).stderr
    assert b"--encoding" in stderr and b"--errors replace" in stderr
    assert count_in_pipe(data, "--errors=replace", kernel=kernel) == {"café": 2}


def test_hadoop_task_reports_counters_and_file_name():
    replaced = run_script("mapper.py", b"a\xff", "--errors=replace", env=HADOOP_ENV)
    assert b"reporter:counter:streamstep,Invalid characters replaced,1" in replaced.stderr
    assert b"a.txt" in run_script("mapper.py", b"a\xff", env=HADOOP_ENV, code=1).stderr


@modes
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_encoding_option_decodes_input(kernel, encoding):
    data = "Café café".encode(encoding)
    assert count_in_pipe(data, "--encoding", encoding, kernel=kernel) == {"café": 2}


@pytest.mark.parametrize(
    "arguments",
    [
        *(["--encoding", name] for name in ("nope", "hex", "idna")),
        ["--ngram", "0"],
        ["--stopwords", "missing"],
        ["--phrases", "missing"],
        ["--phrases", "p", "--ngram", "2"],
        ["--phrases", "p", "--stopwords", "s"],
        ["--by", "site", "--by-file"],
        ["--raw", "--field", "text"],
    ],
)
def test_invalid_option_is_named(arguments):
    assert arguments[0].encode() in run_script("mapper.py", "a", *arguments, code=1).stderr


@pytest.mark.parametrize("argument", ["--encoding=nope", "--ngram=0", "--phrases=p"])
def test_script_alone_names_invalid_option(argument):
    stderr = run_script("mapper.py", "a", argument, code=2, kernel=False).stderr
    assert argument.partition("=")[0].encode() in stderr.splitlines()[-1]


@pytest.mark.parametrize("flags", ["", "-S"], ids=["package", "alone"])
def test_closed_pipe_exits_quietly(flags):
    write_file("big", " ".join(map(str, range(50_000))))
    run = f"{sys.executable} {flags} {ROOT}"
    for pipe in (f"{run}/mapper.py < big", f"{run}/mapper.py < big | {run}/reducer.py"):
        process = subprocess.run(f"{pipe} | head -1", shell=True, capture_output=True)
        assert (process.stdout.count(b"\n"), process.stderr) == (1, b"")


@modes
def test_stopwords_follow_word_rule_and_break_ngrams(kernel):
    write_file("stop.txt", "\ufeffTHE\r\ndon’t\r\n")
    arguments = ["--ngram=2", "--stopwords=stop.txt"]
    counts = count_in_pipe("Ships don't sail the open sea", *arguments, kernel=kernel)
    assert counts == {"open sea": 1}


@modes
def test_field_is_read_with_any_line_ending(kernel):
    lines = '\ufeff{"a": {"b": "One\\ntwo"}}\r\n\r\n{"a": {"b": null}}\n{"a.b": "two"}'
    assert count_in_pipe(lines, "--field=a.b", kernel=kernel) == {"one": 1, "two": 2}


@modes
def test_carriage_return_within_record_is_whitespace(kernel):
    assert count_in_pipe('{"text":"a",\r"x":1}\n', "--field=text", kernel=kernel) == {"a": 1}


@modes
def test_field_option_repeats_and_indexes_lists(kernel):
    record = {"t": "a b", "messages": [{"content": "c d"}, {}, {"content": "e"}], "n": ["f", "g"]}
    data, fields = json.dumps(record), ["--field=t", "--field=messages.*.content", "--field=n.1"]
    assert count_in_pipe(data, *fields, kernel=kernel) == dict.fromkeys("abcdeg", 1)
    assert count_in_pipe(data, *fields, "--ngram=2", kernel=kernel) == {"a b": 1, "c d": 1}


@modes
@pytest.mark.parametrize("data", ['{"body": "x"}', '{"text": 5}', "plain\ntext\n"])
def test_input_without_usable_field_fails_even_with_errors_replace(kernel, data):
    run_script("mapper.py", data, "--field=word", "--errors=replace", code=1, kernel=kernel)


@modes
@pytest.mark.parametrize("line", ['{"text": "cut', '{"text": "\\ud800"}', '{"text": 5}', '"str"'])
def test_malformed_record_follows_errors_option(kernel, line):
    data = f'{{"text": "fine"}}\n{line}\n'
    run_script("mapper.py", data, "--field=text", code=1, kernel=kernel)
    assert count_in_pipe(data, "--field=text", "--errors=replace", kernel=kernel) == {"fine": 1}


def test_json_is_counted_as_text_only_with_raw():
    data = '{"m": [{"text": "a"}]}\n' * 3
    assert b"--field" in run_script("mapper.py", data, code=1).stderr
    assert count_in_pipe(data, "--raw") == compute_reference_counts(data)


def test_help_names_every_option():
    stdout = subprocess.check_output([sys.executable, ROOT / "mapper.py", "--help"], text=True)
    assert all(f"--{name}" in stdout for name in OPTIONS.keys() - {"min-count"})


def test_by_option_groups_on_any_scalar():
    sites = ["a\tb", 7, True, None, "a\tb"]
    lines = "\n".join(json.dumps({"text": "x x", "meta": {"site": site}}) for site in sites)
    counts = count_in_pipe(lines, "--field=text", "--by=meta.site", "--count=documents")
    assert counts == {"a\\tb\tx": 2, "7\tx": 1, "true\tx": 1, "\tx": 1}


def test_plain_text_is_one_document():
    assert b"site" in run_script("mapper.py", "a\nb\n", "--by=site", code=1).stderr
    assert count_in_pipe("a b\na", "--count=documents", "--by-file") == {"-\ta": 1, "-\tb": 1}


def test_count_documents_rejects_hadoop_split():
    env = {**HADOOP_ENV, "mapreduce_map_input_start": "1000"}
    run_script("mapper.py", "a", "--count=documents", env=env, code=1)
    assert count_in_pipe('{"a": 1}\n', env=env) == {"a": 1, "1": 1}


@pytest.mark.parametrize("content", [b"", b"...\n", "a b".encode("utf-16-le"), b"caf\xe9"])
def test_unusable_phrases_file_is_named(content):
    write_file("phrases.txt", content)
    assert b"phrases.txt" in run_script("mapper.py", "a", "--phrases=phrases.txt", code=1).stderr
