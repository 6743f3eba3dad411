"""DocumentCounter, which drives the against a naive count."""

import random
import time
import unicodedata
from array import array
from collections import Counter
from contextlib import nullcontext
from itertools import accumulate, product

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from scripts.test_mapper import texts as unicode_texts
from streamstep.count.counter import DEFAULT_MEMORY, DocumentCounter
from streamstep.count.errors import CountError
from streamstep.count.options import parse_count_options
from streamstep.count.rule import TokenRule
from streamstep.count.word_lists import resolve_word_lists
from support import compute_reference_counts, parse_counts, split_reference_words, write_file

PARTS = [*"abAéÉ東   \n\r’", "ab", "a\1", "a'b", "x" * 40]
ESCAPED_GROUPS = {
    "": "",
    "en": "en",
    "e": "e",
    "e\1": "e\1",
    "a\tb\r\n": r"a\tb\r\n",
    "\\t": r"\\t",
}
texts = st.lists(st.sampled_from(PARTS), max_size=40).map("".join)


def create_counter(emit, memory=DEFAULT_MEMORY, emit_sorted=None, **options):
    return DocumentCounter(
        resolve_word_lists(parse_count_options(options)), emit, memory, emit_sorted
    )


def count_naively(documents, phrases=None, by=None, count="occurrences", ngram=1, **rule):
    targets = {tuple(split_reference_words(phrase, **rule)) for phrase in phrases or ()} - {()}
    counts = Counter({} if by else dict.fromkeys(map(" ".join, targets), 0))
    for group, text in documents:
        if phrases:
            words = split_reference_words(text, **rule)
            runs = (
                tuple(words[start : start + size])
                for size in set(map(len, targets))
                for start in range(len(words) - size + 1)
            )
            found = Counter(" ".join(run) for run in runs if run in targets)
        else:
            found = compute_reference_counts(text, ngram, **rule)
        for key, times in found.items():
            name = f"{ESCAPED_GROUPS.get(group, group)}\t{key}" if by else key
            counts[name] += 1 if count == "documents" else times
    return dict(counts)


def count_on_kernel(documents, phrases=None, stopwords="", as_streams=False, **options):
    """Return the counts and the number of sorted runs, whose order is checked."""
    blocks, runs = [], []
    counter = create_counter(
        blocks.append,
        emit_sorted=lambda run: runs.append(b"".join(run)),
        phrases=phrases and write_file("phrases.txt", "\r\n".join(phrases)),
        stopwords=write_file("stop.txt", stopwords) if stopwords else None,
        **options,
    )
    if as_streams:
        for group, text in documents:
            counter.add_stream([text.encode()], group.encode())
    else:
        data = [text.encode() + b"\n" for _, text in documents]
        names = {group: index for index, group in enumerate(dict(documents))}
        counter.add_documents(
            b"".join(data),
            array("q", accumulate(map(len, data))),
            [name.encode() for name in names],
            array("i", [names[group] for group, _ in documents]),
        )
    counter.flush()
    for run in runs:
        keys = [line.rpartition(b"\t")[0] for line in run.split(b"\n")[:-1]]
        assert keys == sorted(set(keys))
    return dict(parse_counts(b"".join(blocks + runs))), len(runs)


@settings(max_examples=100)
@given(
    documents=st.lists(st.tuples(st.sampled_from(list(ESCAPED_GROUPS)), texts), max_size=6),
    key_options=st.fixed_dictionaries(
        {"ngram": st.sampled_from([1, 1, 2, 3, 4, 7]), "stopwords": st.sampled_from(["", "ab É"])}
    )
    | st.fixed_dictionaries(
        {"phrases": st.lists(st.text("abé ", max_size=7), max_size=8).map(["a A", "b"].__add__)}
    ),
    options=st.fixed_dictionaries(
        {
            "by": st.sampled_from([None, "site"]),
            "count": st.sampled_from(["occurrences", "documents"]),
            "tokens": st.sampled_from(["words", "whitespace"]),
        }
    ),
    as_streams=st.booleans(),
)
def test_every_key_options_matches_a_count_naively(documents, key_options, options, as_streams):
    counts, _ = count_on_kernel(documents, as_streams=as_streams, **key_options, **options)
    assert counts == count_naively(documents, **key_options, **options)


@pytest.mark.parametrize("max_entries", [1 << 30, 100], ids=["kept", "forgotten"])
@pytest.mark.parametrize("key_options", [{"count": "documents"}, {"by": "site"}], ids=str)
def test_repeats_are_exact_across_chunks(key_options, max_entries, monkeypatch):
    monkeypatch.setattr("streamstep_kernel.key_counting.SMALL_CHUNK", 300)
    monkeypatch.setattr("streamstep_kernel.vocabulary.MAX_ENTRIES", max_entries)
    rng = random.Random(2)
    spellings = ["a", "A", "'a'", "é", "É", "e\u0301", "a«é", "«»", "the", "東京", "y" * 20]
    documents = [
        (rng.choice(["en", "e"]), " ".join(rng.choices(spellings, k=rng.choice([0, 2, 9, 200]))))
        for _ in range(60)
    ]
    counts, _ = count_on_kernel(documents, stopwords="the", **key_options)
    assert counts == count_naively(documents, stopwords="the", **key_options)


@pytest.mark.parametrize(
    "key_options",
    [
        {"count": "documents"},
        {"count": "documents", "ngram": 2, "by": "site"},
        {"ngram": 3},
        {"by": "site"},
        {"ngram": 9, "tokens": "whitespace"},
        {"phrases": [f"w{n} é{n % 7}" for n in range(5000)] + ["é1"], "count": "documents"},
    ],
    ids=lambda key_options: "-".join(key_options),
)
def test_counts_are_exact_when_document_exceeds_memory(key_options):
    rng = random.Random(1)
    large = " ".join(f"w{rng.randrange(50_000)} é{rng.randrange(7)}" for _ in range(60_000))
    documents = [("en", large[:999]), ("e", large), *((str(n), f"w{n} é1") for n in range(2000))]

    counts, runs = count_on_kernel(documents, memory=1 << 20, **key_options)

    assert counts == count_naively(documents, **key_options)
    assert runs > 1


def test_phrases_overlap_and_span_lines_but_not_documents():
    phrases = ["\ufeffHa ha", "", "ha, HA!", "ha ha ha", "ha end", "end ha", "never"]
    counts, _ = count_on_kernel([("", "ha ha\nha. Ha end"), ("", "ha")], phrases)
    assert counts == {"ha ha": 3, "ha ha ha": 2, "ha end": 1, "end ha": 0, "never": 0}


def test_self_overlapping_phrase_takes_linear_time():
    counts, _ = count_on_kernel([("", "a " * 200_000)], ["a " * 100_000 + "b", "a"])
    assert counts == {"a " * 100_000 + "b": 0, "a": 200_000}


def test_group_name_that_is_not_utf8_is_escaped():
    blocks = []
    counter = create_counter(blocks.append, by_file=True)
    for name in (b"caf\xe9", b"\\xe9"):
        counter.add_stream([b"a"], name)
    counter.flush()
    assert parse_counts(b"".join(blocks)) == {"caf\\xe9\ta": 1, "\\\\xe9\ta": 1}


def test_flush_is_repeatable():
    blocks = []
    counter = create_counter(blocks.append, ngram=2)
    for _ in range(70):
        counter.add_stream([b"a b"])
        counter.flush()
    assert parse_counts(b"".join(blocks)) == {"a b": 70}


@settings(max_examples=150)
@given(
    parts=st.lists(
        st.binary(max_size=3) | st.sampled_from([b"\xe5", b"\xe2\x80", b" ", b"\xf0\x9f"])
    ),
    options=st.sampled_from([{}, {"ngram": 2}, {"tokens": "whitespace", "count": "documents"}]),
)
def test_counter_accepts_exactly_valid_utf8(parts, options):
    data, counter = b"".join(parts), create_counter([].append, **options)
    is_valid = data.decode(errors="replace").encode() == data
    with nullcontext() if is_valid else pytest.raises(CountError):
        counter.add_stream([data])


@pytest.mark.parametrize("ngram", [1, 2])
@pytest.mark.parametrize(
    "invalid", ["e083a9", "c1a1", "eda080", "c3", "a9", "f08fbfbf", "f4908080", "f09f98"]
)
def test_invalid_utf8_fails_the_call_that_adds_it(invalid, ngram):
    counter = create_counter([].append, tokens="whitespace", ngram=ngram)
    counter.add_stream(["aé 😀".encode()])
    counter.flush()
    with pytest.raises(CountError) as error:
        counter.add_stream([b"a" * 20 + bytes.fromhex(invalid)])
    assert error.value.code == "invalid_encoding"


@settings(max_examples=120)
@given(
    text=unicode_texts,
    block_size=st.sampled_from([1, 2, 5, 17, 64, 1000]),
    ngram=st.sampled_from([1, 1, 2, 3]),
    stopwords=st.sampled_from(["", "", "A\n東 z"]),
    tokens=st.sampled_from(["words", "words", "whitespace"]),
    case=st.sampled_from(["lower", "fold", "keep"]),
)
@example("a" * 62 + "、b" + "c" * 60 + "、d", 1000, 1, "", "words", "lower")
@example("İlk ilk ארה״ב", 1000, 1, "", "words", "fold")
def test_counts_do_not_depend_on_block_boundaries(text, block_size, ngram, stopwords, tokens, case):
    options, blocks, data = {"ngram": ngram, "tokens": tokens, "case": case}, [], text.encode()
    counter = create_counter(blocks.append, stopwords=write_file("stop.txt", stopwords), **options)
    counter.add_stream(data[start:][:block_size] for start in range(0, len(data), block_size))
    counter.flush()

    assert counter.word_count == len(split_reference_words(text, tokens))
    expected = compute_reference_counts(text, stopwords=stopwords, **options)
    assert parse_counts(b"".join(blocks)) == expected


def test_token_too_long_for_kernel_is_counted():
    token, blocks = "é" * 600_000, []
    counter = create_counter(blocks.append, stopwords=write_file("stop.txt", "the"))
    counter.add_stream([f"a {token.upper()} the\nb {token} a".encode()])
    counter.flush()
    assert (parse_counts(b"".join(blocks)), counter.word_count) == ({"a": 2, "b": 1, token: 2}, 6)


def test_full_table_is_drained():
    text, blocks = " ".join(f"é{number % 70_000}" for number in range(150_000)), []
    counter = create_counter(blocks.append, memory=1 << 20)
    counter.add_stream([text.encode()])
    assert blocks
    counter.flush()
    assert parse_counts(b"".join(blocks)) == Counter(text.split())


def test_input_in_hash_order_takes_linear_time():
    def count_keys(text):
        blocks, start = [], time.process_time()
        counter = create_counter(blocks.append)
        counter.add_stream([text])
        counter.flush()
        return b"".join(blocks).replace(b"\t1", b""), time.process_time() - start

    in_table_order, first_time = count_keys(" ".join(map(str, range(1_500_000))).encode())
    in_another_order, second_time = count_keys(in_table_order)

    assert in_another_order != in_table_order
    assert second_time < 5 * first_time + 0.5


def count_twice(monkeypatch, samples, **options):
    """Return the second pass's counts, and the tokens that the kernel then left to the rule."""
    lines, seen, normalize = [], [], TokenRule.normalize
    monkeypatch.setattr(
        TokenRule, "normalize", lambda rule, data: seen.append(data) or normalize(rule, data)
    )
    counter = create_counter(lines.append, **options)
    for _ in range(2):
        lines.clear()
        seen.clear()
        counter.add_stream([" ".join(samples).encode()])
        counter.flush()
    return parse_counts(b"".join(lines)), b"".join(seen).decode().split()


@pytest.mark.parametrize(
    ("tokens", "case"),
    [
        ("words", "lower"),
        *(
            pytest.param(*options, marks=pytest.mark.slow)
            for options in [*product(["words", "whitespace"], ["lower", "fold", "keep"])][1:]
        ),
    ],
)
def test_kernel_normalizes_characters_as_the_rule_does(monkeypatch, tokens, case):
    chars = [c for c in map(chr, range(0x80, 0x10000)) if unicodedata.category(c) != "Cs"]
    samples = [
        sample
        for char, neighbour in zip(chars, [*chars[1:], "Σ"], strict=True)
        for sample in (f"{char}{neighbour}", f"E{char}", f"\u1102{char}", f"나{char}Ж")
    ]

    counts, seen = count_twice(monkeypatch, samples, tokens=tokens, case=case)

    assert counts == compute_reference_counts(" ".join(samples), tokens=tokens, case=case)
    assert not {"ЖЗ", "나ÉЖ", "아악"} & set(seen)


def test_rule_sees_only_possible_stopwords(monkeypatch):
    stopwords = write_file("stop.txt", "the это " + "x" * 40)
    samples = ["The", "toe", "thee", "Это", "этот", "т", "о", "X" * 40, "x" * 41]

    counts, seen = count_twice(monkeypatch, samples, stopwords=stopwords)

    assert counts == {"toe": 1, "thee": 1, "этот": 1, "т": 1, "о": 1, "x" * 41: 1}
    assert sorted(seen) == ["the", "toe", "x" * 40, "Это"]
