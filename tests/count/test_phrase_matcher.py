"""PhraseMatcher against a naive search."""

import random
from array import array
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamstep.count.options import parse_count_options
from streamstep.count.phrase_matcher import PhraseMatcher
from streamstep.count.word_lists import resolve_word_lists
from support import split_reference_words, write_file


def create_matcher(phrases, **options):
    options = parse_count_options({"phrases": phrases, **options}, is_count=False)
    return PhraseMatcher(resolve_word_lists(options))


def match_documents(matcher, documents):
    encoded = [f"{document}\n".encode() for document in documents]
    return matcher.match(b"".join(encoded), array("q", accumulate(map(len, encoded))))


def match_naively(phrases, documents, ngram, split=split_reference_words):
    targets = set()
    for words in map(split, phrases):
        size = min(ngram, len(words)) if ngram > 1 else len(words)
        targets.update(tuple(words[start : start + size]) for start in range(len(words) - size + 1))
    sizes = set(map(len, targets))
    return [
        any(tuple(words[i : i + size]) in targets for size in sizes for i in range(len(words)))
        for words in map(split, documents)
    ]


def build_texts(words, min_size):
    return st.lists(st.sampled_from(words), min_size=min_size, max_size=9).map(" ".join)


@settings(max_examples=200)
@given(
    phrases=st.lists(build_texts(["a", "B", "é", "東"], 1), min_size=1, max_size=4),
    documents=st.lists(build_texts(["A", "b,", "É", "東東", "x", "\n"], 0), max_size=8),
    ngram=st.sampled_from([1, 2, 3, 5]),
)
def test_match_agrees_with_naive_search(phrases, documents, ngram):
    matcher = create_matcher(phrases, ngram=ngram)
    expected = match_naively(phrases, documents, ngram)
    assert match_documents(matcher, documents) == expected == match_documents(matcher, documents)


@pytest.mark.parametrize("ngram", [1, 13, 32])
def test_match_is_exact_across_chunks_and_vocabulary_resets(ngram, monkeypatch):
    monkeypatch.setattr("streamstep_kernel.vocabulary.Vocabulary.is_full", lambda _: True)
    rng = random.Random(ngram)
    phrases = [[f"w{rng.randrange(300)}" for _ in range(rng.randint(3, 50))] for _ in range(200)]
    documents = [
        " ".join(
            [f"n{rng.getrandbits(60)}" * 40, *words[rng.randrange(2) :][: rng.choice([12, 31, 99])]]
        )
        for words in rng.choices(phrases, k=1500)
    ]
    phrases = [*map(" ".join, phrases)]

    matches = match_documents(create_matcher(phrases, ngram=ngram), documents)

    assert matches == match_naively(phrases, documents, ngram, str.split)
    assert 0 < sum(matches) < 1500


def test_ngram_that_spans_chunk_boundary_matches():
    phrase = " ".join(f"w{number}" for number in range(13))
    matcher = create_matcher([phrase], ngram=13)
    padding = "x " * 100_000  # The chunks are of equal size, so they meet inside the phrase.
    assert match_documents(matcher, [f"{padding}{phrase} {padding}", "x"]) == [True, False]


def test_match_uses_tokenizer_function():
    write_file("tokens.py", "def split(text):\n    return text.split(',')")
    matcher = create_matcher(["a b,c"], tokens="tokens.py:split")
    assert match_documents(matcher, ["x,a b,c", "a,b,c", ""]) == [True, False, False]
