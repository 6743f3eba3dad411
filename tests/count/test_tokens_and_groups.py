"""--tokens icu, --tokens FILE.py:FUNCTION, and --by."""

import json
import os

import pytest

from streamstep import Job, JobFailed, Refused, run, word_count
from support import count_in_pipe, parse_counts, read_output, run_streamstep, write_file

TOKENIZER = """import re
PATTERN = re.compile(r" ?\\w+|\\W")
def split(text):
    return PATTERN.findall(text)
def odd(text):
    return [b"\\xff", b"a", 7, "", "\\\\x20", "\\u2028\\ufeff", "\\t"]
def fail(text):
    return 1 / 0
"""
RECORDS = [
    {"lang": "en", "year": 1, "text": "a b"},
    {"lang": "en", "year": 1, "text": "a"},
    {"lang": "n\tl", "year": 2, "text": "a"},
    {"year": 2, "text": "b"},
]


def count_records(records, output="out", **options):
    path = write_file("in.jsonl", "".join(f"{json.dumps(record)}\n" for record in records))
    run(Job(path, output, word_count(**options), overwrite=True))
    return dict(parse_counts(read_output(output)))


def count_texts(texts, **options):
    write_file("tokens.py", TOKENIZER)
    return count_records([{"text": text, "g": "x"} for text in texts], field="text", **options)


@pytest.mark.parametrize("repeats", [1, 20_000])
def test_icu_splits_scripts_without_spaces(repeats):
    counts = count_in_pipe("ไก่อร่อยมาก 大家好，Don’t 因为'A\n" * repeats, "--tokens=icu")
    expected = ["ไก่", "อร่อย", "มาก", "大家", "好", "don't", "因为", "a"]
    assert counts == dict.fromkeys(expected, repeats)


def test_icu_combines_with_other_options():
    texts = ["ไก่อร่อยมาก", "大家好 大家好"]
    assert count_texts(texts, tokens="icu", phrases=["อร่อย"]) == {"อร่อย": 1}
    assert count_texts(["大家好 大"], tokens="icu", stopwords=["大家"]) == {"好": 1, "大": 1}
    assert count_texts(texts, tokens="icu", ngram=2, count="documents", by="g") == dict.fromkeys(
        ["x\tไก่ อร่อย", "x\tอร่อย มาก", "x\t大家 好", "x\t好 大家"], 1
    )


def test_icu_receives_only_words_that_need_it(monkeypatch):
    from streamstep.count import icu

    seen, breaker = [], icu.WordBreaker
    monkeypatch.setattr(icu, "WordBreaker", lambda *a: seen.append(a[0]) or breaker(*a))
    assert icu.segment_words("café 大家好 слово ") == "café 大家 好 слово "
    assert seen == ["大家好"]


def test_function_tokens_stay_intact():
    assert count_texts(["A b\nb"], tokens="tokens.py:split") == dict.fromkeys(
        ["A", r"\x20b", r"\n", "b"], 1
    )
    assert count_texts(["x"], tokens="tokens.py:odd") == dict.fromkeys(
        [r"\xff", "a", "7", r"\\x20", r"\u2028\ufeff", r"\t"], 1
    )


def test_function_tokens_combine_with_other_options():
    texts, tokens = ["a b b", "a b\n"], "tokens.py:split"
    assert count_texts(texts, tokens=tokens, phrases=[" b\n"]) == {r"\x20b \n": 1}
    assert count_texts(texts, tokens=tokens, stopwords=[" b"]) == {"a": 2, r"\n": 1}
    assert count_texts(texts, tokens=tokens, ngram=2, count="documents", by="g") == {
        "x\ta \\x20b": 2,
        "x\t\\x20b \\x20b": 1,
        "x\t\\x20b \\n": 1,
    }


def test_function_gets_each_line_of_plain_text():
    write_file("tokens.py", TOKENIZER)
    assert count_in_pipe("a\r\nb", "--tokens=tokens.py:split") == dict.fromkeys(
        ["a", r"\r", r"\n", "b"], 1
    )


def test_function_runs_in_worker_process_without_its_file(monkeypatch):
    monkeypatch.setattr("streamstep.tasks.local.scheduling.MAX_WORK_IN_THREADS", 0)
    step = word_count(tokens=f"{write_file('gone.py', TOKENIZER)}:split")
    os.remove("gone.py")
    assert dict(run(Job(write_file("in", "a b"), "out", step))) == {"a": "1", r"\x20b": "1"}


def test_function_imports_numpy_in_worker_process(monkeypatch):
    monkeypatch.setattr("streamstep.tasks.local.scheduling.MAX_WORK_IN_THREADS", 0)
    source = "def split(text):\n    import numpy\n    return numpy.arange(2).tolist()\n"
    step = word_count(tokens=f"{write_file('tokens.py', source)}:split")
    assert dict(run(Job(write_file("in", "a"), "out", step))) == {"0": "1", "1": "1"}


def test_tokenizer_errors_have_codes():
    with pytest.raises(JobFailed) as failure:
        count_texts(["a"], tokens="tokens.py:fail")
    with pytest.raises(Refused) as refusal:
        count_texts(["a"], tokens="tokens.py:missing")
    assert (failure.value.code, refusal.value.code) == ("tokenizer_failed", "invalid_tokenizer")


def test_merge_refuses_different_tokenizers():
    for name, tokens in [("a", "icu"), ("b", "tokens.py:split"), ("c", "tokens.py:odd")]:
        count_texts(["a"], output=name, tokens=tokens)
    for pair in ("ab", "bc"):
        run_streamstep("merge", *pair, "--output", "sum", code=2, in_process=True)


def test_by_repeats():
    assert count_records(RECORDS, field="text", by=["lang", "year"], reducers=2) == {
        "en\t1\ta": 2,
        "en\t1\tb": 1,
        "n\\tl\t2\ta": 1,
        "\t2\tb": 1,
    }


def test_by_without_field_counts_records():
    assert count_records(RECORDS, by="year") == {"1": 2, "2": 2}
    assert count_records(RECORDS, by=["lang", "year"]) == {"en\t1": 2, "n\\tl\t2": 1, "\t2": 1}
    with open("out/_streamstep.json") as file:
        assert json.load(file)["counts_records"] is True
    with pytest.raises(JobFailed) as error:
        count_records(RECORDS, by="year", ngram=2)
    assert error.value.code == "field_required"


@pytest.mark.hadoop
def test_hadoop_gets_tokenizer_lists_and_groups(hadoop):
    write_file("tokens.py", TOKENIZER)
    expected = count_records(
        RECORDS, field="text", by=["lang", "year"], stopwords=[" b"], tokens="tokens.py:split"
    )
    options = ["--field=text", "--by=lang", "--by=year", "--tokens=tokens.py:split"]
    options += [f"--stopwords={write_file('stop.txt', ' b')}", "--runner=hadoop"]
    run_streamstep("--input", "in.jsonl", "--output", "on-hadoop", *options, in_process=True)
    assert parse_counts(read_output("on-hadoop")) == expected and expected["en\t1\ta"] == 2


def test_word_count_filters_records_from_python():
    write_file("in.jsonl", '{"n":1,"text":"a"}\n{"n":2,"text":"b"}\n')
    step = word_count(fields="text", add_field="m=n*2", where="m > 2")
    assert dict(run(Job("in.jsonl", "out", step))) == {"b": "1"}
