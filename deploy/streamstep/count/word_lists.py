"""Reads and validates --phrases and --stopwords once, so that tasks get plain entries."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
lazy from hashlib import sha256

from streamstep.count.errors import decode_utf8
from streamstep.count.lines import split_at_newlines
from streamstep.count.options import WORD_LIST_OPTIONS, CountOptions
from streamstep.count.rule import TokenRule, create_rule
from streamstep.model.errors import Refused, StreamstepError
lazy from streamstep import readers
lazy from streamstep.count.function_tokens import load_tokenizer, resolve_tokenizer
lazy from streamstep.count.scripts import mapper
lazy from streamstep.storage import Entry
lazy from streamstep.storage.context import Context
lazy from streamstep.storage.splits import Split

MAX_BYTES = 256 << 20
MAX_WORDS = 16_000_000
# In a longer phrase, the other words identify it even if a symbol is dropped.
MAX_WORDS_WITH_SYMBOL = 3
_COUNT_LINE = r"(.*)\t\d+"
_UNSPACED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"  # Thai, Lao, Burmese and Khmer
_WORD_STARTS = b" \n" + bytes(range(0xE3, 0xEA))  # Each Han character is a word.


def resolve_word_lists(
    options: CountOptions, rule_class: type[mapper.Rule] | None = None, flag: str = ""
) -> CountOptions:
    """Return `options` with the entries of its lists and its tokenizer, and digests for paths.

    Errors name `flag`, such as without-phrases, in place of the list's option.
    """
    options = CountOptions(**vars(options))
    if ":" in options.tokens:
        resolve_tokenizer(options)
    elif options.tokens == "icu":
        options.packages = ["icu4py"]
    rule = create_rule(options, rule_class)
    for option in WORD_LIST_OPTIONS:
        if (source := getattr(options, option)) is None:
            continue
        entries = read_entries(source, flag or option, accepts_counts=not options.tokenizer)
        if options.tokenizer:
            entries = _tokenize_entries(entries, option, options, source)
        elif options.tokens != "whitespace":
            _check_entries(entries, option, options, rule, source)
        text = "\n".join(entries)
        if text.count("\n") >= len(entries) or "\r" in text:  # A record may have several lines.
            text = "\n".join([re.sub("[\r\n]", " ", entry) for entry in entries])
        data = text.encode()
        if option == "phrases":
            _check_phrase_count(data, source, flag or option)
        # For `merge`, a count's digest ignores the order of the entries.
        lines = sorted({*map(bytes.strip, data.splitlines())} - {b""}) if options.is_count else None
        setattr(options, option, f"sha256:{sha256(b'\n'.join(lines or [data])).hexdigest()}")
        options.word_lists = {**options.word_lists, option: data}
    return options


def read_entries(source: str | list[str], option: str, accepts_counts: bool = True) -> list[str]:
    """Return the entries of `source`: a list, FILE, FILE:FIELD, or a stored or fetched count."""
    if not isinstance(source, str):
        return source
    path, field = source, ""
    if ":" in source and not os.path.exists(source):
        path, _, field = source.rpartition(":")
    try:
        entries, size = [], 0
        for batch in _read_file_entries(path, field):
            entries += batch
            if (size := size + sum(map(len, batch))) > MAX_BYTES:
                raise Refused(f"It exceeds the limit of {MAX_BYTES >> 20} MiB.")
    except (StreamstepError, OSError) as error:
        raise Refused(
            f"Cannot read --{option} {source}. {getattr(error, 'cause', error)}",
            f"Give --{option} a local UTF-8 file with one entry on each line, a count, "
            "or FILE:FIELD for a file of records.",
            code="unreadable_word_list",
            path=path,
        ) from None
    if field or not re.fullmatch(_COUNT_LINE, next(filter(None, entries), "")):
        return entries
    keys = [entry.rpartition("\t")[0] for entry in entries]
    for number, (key, entry) in enumerate(zip(keys, entries, strict=True), 1):
        if entry and not (accepts_counts and key and "\t" not in key):
            problem = "is not a line of an ungrouped count of words, as the file's first line is"
            raise _build_entry_error(source, number, entry, problem, "Keep only the entries.")
    return keys


def _read_file_entries(path: str, field: str) -> Iterator[list[str]]:
    """Yield the lines of `path` or of its part files, or the `field` of its records, in batches."""
    options = readers.ReadOptions((field,) if field else (), field_option=f"{path}:FIELD")
    counters = Counter[str]()
    parts = sorted(Path(path).glob("part-*")) if os.path.exists(f"{path}/_SUCCESS") else [path]
    for name in map(os.path.abspath, parts):
        with open(name, "rb") as file:
            if os.path.isfile(name) and field:  # Parquet needs random access.
                split = Split.from_file(Entry(name, os.path.getsize(name)))
                _, items = next(
                    readers.read_splits([split], Context().get_store, options, counters)
                )
            else:
                blocks = iter(lambda: file.read(1 << 20), b"")  # noqa: B023
                items = readers.read_stream(name, blocks, options, counters)
            for item in items:
                if isinstance(item, readers.Text):
                    for block in split_at_newlines(item.blocks):
                        if b"\0" in block:
                            raise Refused("It has NUL bytes, as UTF-16 does.")
                        yield decode_utf8(block).removeprefix("\ufeff").split("\n")[:-1]
                elif "*" in field:  # Each item of the list is an entry.
                    yield decode_utf8(bytes(item.text)).split("\n")[:-1]
                else:
                    text, bounds = bytes(item.text), pairwise([0, *item.ends])
                    yield [decode_utf8(text[start : end - 1]) for start, end in bounds]


def _check_entries(
    entries: list[str], option: str, options: CountOptions, rule: TokenRule, source: str | list[str]
) -> None:
    """Raise Refused for the first entry that the word rule would empty or change in meaning."""
    is_unspaced, tokens = re.compile(_UNSPACED).search, options.tokens
    # Such a match may start or end at any word of an entry, and ignores symbols by definition.
    matches_ngrams = option == "phrases" and options.ngram > 1
    for number, entry in enumerate(map(str.strip, entries), 1):
        if not entry:
            continue
        boundaries = entry if matches_ngrams else entry[0] + entry[-1]
        if tokens == "words" and not entry.isascii() and is_unspaced(boundaries):
            problem, better = "is in a script that has no spaces between words", "icu"
        elif (
            option == "phrases"
            and entry[0].isalnum()
            and (entry.count(" ") >= MAX_WORDS_WITH_SYMBOL or entry.replace(" ", "").isalnum())
        ):
            continue
        elif not (words := rule.normalize(entry.encode()).decode().split()):
            problem, better = "has no words", "whitespace"
        elif len(words) <= (1 if matches_ngrams else MAX_WORDS_WITH_SYMBOL) and _has_symbol(entry):
            problem, better = f"would be read as {' '.join(words)!r}", "whitespace"
        elif option == "stopwords" and len(words) > len(entry.split()):
            problem = f"would remove each of {', '.join(map(repr, words))}"
            better = "icu" if entry.isalnum() and tokens == "words" else "whitespace"
        else:
            continue
        fix = f"Remove that entry, or keep it intact with --tokens {better}."
        raise _build_entry_error(source, number, entry, problem, fix)


def _has_symbol(entry: str) -> bool:
    """Return whether `entry` has a non-word character that is not mere punctuation."""
    has_sign = re.search(r"[#%&*@]|(?<!\S)\.\w", entry)
    return bool(has_sign) or any(unicodedata.category(char)[0] == "S" for char in entry)


def _tokenize_entries(
    entries: list[str], option: str, options: CountOptions, source: str | list[str]
) -> list[str]:
    """Return each entry as the escaped tokens that the user's function makes of it."""
    tokenize = load_tokenizer(options)
    lines = [tokenize(entry).decode() if entry else "" for entry in entries]
    for number, (entry, line) in enumerate(zip(entries, lines, strict=True), 1):
        if entry.strip() and (not line or (option == "stopwords" and " " in line)):
            problem = f"has {len(line.split())} tokens"
            raise _build_entry_error(source, number, entry, problem, "Remove that entry.")
    return lines


def _check_phrase_count(data: bytes, source: str | list[str], flag: str) -> None:
    if not data or data.isspace():
        raise Refused(
            f"--{flag} {source} has no entries.", "Give it one on each line.", code="no_phrases"
        )
    if len(data) - len(data.translate(None, _WORD_STARTS)) > MAX_WORDS:
        raise Refused(
            f"The phrases exceed the limit of {MAX_WORDS:,} words.",
            "Split the list, and run the job once for each part.",
            code="too_many_phrases",
        )


def _build_entry_error(
    source: str | list[str], number: int, entry: str, problem: str, fix: str
) -> Refused:
    path = source if isinstance(source, str) else None
    return Refused(
        f"Entry {number} of {path or 'the list'}, {entry[:80]!r}, {problem}.",
        fix,
        code="invalid_list_entry",
        path=path,
        record_number=number,
    )
