"""Reading and validating --phrases and --stopwords."""

import json
from hashlib import sha256

import pyarrow
import pyarrow.parquet
import pytest

from streamstep import Job, Refused, run, word_count
from streamstep.count.options import parse_count_options
from streamstep.count.word_lists import resolve_word_lists
from support import parse_counts, read_output, write_file

TEXT = "So, how many eggs? Two.\n"


def count_text(text=TEXT, output="out", **options):
    run(Job(write_file("in.txt", text), output, word_count(**options), overwrite=True))
    return dict(parse_counts(read_output(output)))


@pytest.mark.parametrize("name", ["bench.jsonl", "bench.parquet", "bench.csv"])
def test_phrases_come_from_field_of_records(name):
    questions = ["How many\neggs?", "how few"]
    write_file("bench.jsonl", "".join(f"{json.dumps({'question': q})}\n" for q in questions))
    write_file("bench.csv", "id,question\n" + "".join(f'1,"{q}"\n' for q in questions))
    pyarrow.parquet.write_table(pyarrow.table({"question": questions}), "bench.parquet")

    assert count_text(phrases=f"{name}:question") == {"how many eggs": 1, "how few": 0}
    for source in (name, f"{name}:answer"):
        with pytest.raises(Refused) as error:
            word_count(phrases=source)
        assert error.value.code == "unreadable_word_list"


def test_each_item_of_list_field_is_entry():
    write_file("bench.jsonl", '{"answers": ["many eggs", "two"]}\n')
    assert count_text(phrases="bench.jsonl:answers.*") == {"many eggs": 1, "two": 1}


@pytest.mark.parametrize("source", ["bigrams", "bigrams/part-00000"])
def test_phrases_come_from_count(source):
    count_text("many eggs here", "bigrams", ngram=2)
    assert count_text(phrases=source) == {"many eggs": 1, "eggs here": 0}


def test_word_count_takes_python_lists():
    assert count_text(stopwords=["so", "How", "two"]) == {"many": 1, "eggs": 1}
    assert count_text(phrases=("eggs two",)) == {"eggs two": 1}
    run(Job(write_file("in.jsonl", '{"a": "x", "b": "y"}'), "fields", word_count(fields=["a"])))
    assert read_output("fields") == b"x\t1\n"


@pytest.mark.parametrize(
    ("option", "entry", "tokens"),
    [
        *(("phrases", e, "whitespace") for e in ("C++", "C#", ".NET", "😀", "C++ code", "- - - -")),
        ("phrases", "อร่อย", "icu"),
        ("stopwords", "大家", "icu"),
        ("stopwords", "e-mail", "whitespace"),
        ("stopwords", ",", "whitespace"),
    ],
)
def test_entry_that_would_change_meaning_is_refused_by_line(option, entry, tokens):
    path = write_file("list.txt", f"fine\n\n{entry}\n")
    with pytest.raises(Refused) as error:
        word_count(**{option: path})
    assert (error.value.code, error.value.record_number) == ("invalid_list_entry", 3)
    assert f"--tokens {tokens}" in error.value.fix
    word_count(**{option: path}, tokens=tokens)


def test_punctuation_and_symbols_in_sentences_are_accepted():
    phrases = ["Two.", "“many eggs?”", "She paid $2 + 5% tax."]
    assert count_text(phrases=phrases) == {"two": 1, "many eggs": 1, "she paid 2 5 tax": 0}


def test_grouped_count_is_refused():
    with pytest.raises(Refused) as error:
        word_count(phrases=write_file("part", "en\tegg\t3\n"))
    assert (error.value.code, error.value.record_number) == ("invalid_list_entry", 1)


def test_digest_of_list_ignores_order_and_line_endings():
    count_text(stopwords=write_file("stop.txt", "\ufeffthe\r\n\r\n and\r\n"))
    with open("out/_streamstep.json") as file:
        digest = json.load(file)["options"]["stopwords"]
    assert digest == f"sha256:{sha256(b'and\nthe').hexdigest()}"  # as stored results have it


@pytest.mark.parametrize("source", ["missing.txt", []])
def test_list_error_names_given_flag(source):
    with pytest.raises(Refused) as error:
        resolve_word_lists(parse_count_options({"phrases": source}), flag="without-phrases")
    assert "--without-phrases" in str(error.value) and "--phrases" not in str(error.value)
