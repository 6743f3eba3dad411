#!/usr/bin/env python3
"""Count the words on standard input, and print `word<TAB>count` lines in no order.

A word may be printed more than once. To sum the lines: ./mapper.py < book.txt | ./reducer.py
"""

# Edit this file freely: Rule defines a word, and main() has the loop over the input.
# It runs alone, on the standard library of Python 3.9.
from __future__ import annotations

import argparse
import io
import json
import os
import re
import signal
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import islice

# One of these between two letters is part of the word: ', ZWNJ, ZWJ, geresh and gershayim.
JOINERS = "'\u200c\u200d\u05f3\u05f4"
# Soft hyphens, word joiners and byte order marks are dropped. A curly apostrophe becomes '.
REPLACEMENTS = {"\u00ad": "", "\u2060": "", "\ufeff": "", "\u2019": "'"}
CASES: dict[str, Callable[[str], str]] = {"lower": str.lower, "fold": str.casefold, "keep": str}

MAX_LINE_CHARS = 1 << 20  # A longer line is read in parts.
MAX_WORD_CHARS, MAX_RECORD_CHARS = 2 << 20, 16 << 20
MAX_TABLE_BYTES = 96 << 20


class Simplifier(dict[int, str]):
    """A table for str.translate that turns each separator into a space. It fills on demand."""

    # Each character in these ranges, Hiragana and Han, is a word by itself.
    SINGLE_CHARACTER_WORDS: tuple[range, ...] = (
        *(range(0x3041, 0x3097), range(0x309D, 0x30A0), range(0x3400, 0x4DC0)),
        *(range(0x4E00, 0xA000), range(0xF900, 0xFB00), range(0x20000, 0x40000)),
    )

    def __missing__(self, code: int) -> str:
        char = chr(code)
        if char in REPLACEMENTS:
            char = REPLACEMENTS[char]
        elif any(code in block for block in self.SINGLE_CHARACTER_WORDS):
            char = "\x01" + char
        elif char not in JOINERS + "\n" and unicodedata.category(char)[0] not in "LNM":
            char = " "  # It is not a letter, a number or a combining mark.
        self[code] = char
        return char


class Rule:
    """Defines the words of a text."""

    def __init__(self, tokens: str = "words", case: str = "lower") -> None:
        self.splits_on_whitespace = tokens == "whitespace"
        self.change_case = CASES[case]
        self.simplifier = Simplifier()
        # These match simplified text, in which \x01 precedes each single-character word.
        joiners = re.escape(JOINERS)
        letter, mark = rf"[^ \n\x01{joiners}]", rf"[^\w \n\x01{joiners}]"
        self.stray_joiner = re.compile(rf"[{joiners}](?:(?<!{letter}.)|(?!{letter}))")
        self.word_or_newline = re.compile(rf"\w[^ \n\x01]*|\x01.{mark}*|\n")

    def words(self, text: str) -> list[str]:
        """Return the words of `text`. No word can span whitespace."""
        return self.normalize(text).split()

    def normalize(self, text: str) -> str:
        """Return the words and the newlines of `text`, each followed by a space."""
        if self.splits_on_whitespace:
            words = re.findall(r"\S+|\n", text.replace("\ufeff", ""))
            return self.change_case(" ".join([*words, ""]))
        text = self.stray_joiner.sub(" ", text.translate(self.simplifier))
        words = self.word_or_newline.findall(text)
        text = self.change_case(" ".join([*words, ""]).replace("\x01", ""))
        if self.change_case is not str:
            text = text.replace("i\u0307", "i")  # Turkish İ becomes i and a combining dot.
        return unicodedata.normalize("NFC", text)

    def is_separator(self, char: str) -> bool:
        """Return whether `char` is never part of a word."""
        return (char if self.splits_on_whitespace else self.simplifier[ord(char)]).isspace()


class KeyCounter:
    """Counts words or n-grams, and prints the counts whenever its table is full."""

    def __init__(self, rule: Rule, ngram: int, stopwords: str) -> None:
        self.rule, self.ngram, self.stopwords = rule, ngram, set(rule.words(stopwords))
        self.counts: Counter[bytes] = Counter()  # of n-grams, or of whitespace-separated tokens
        self.batch: list[str] = []
        self.previous_words: list[str] = []  # of a line that is read in parts
        self.batch_chars = self.table_bytes = 0

    def add(self, line: str) -> None:
        """Count `line`, or a part of it from read_lines()."""
        self.batch.append(line)
        self.batch_chars += len(line)
        if self.batch_chars > 1 << 16:
            self._count_batch()
            if len(line) < MAX_LINE_CHARS:
                self.previous_words = []
            if self.table_bytes > MAX_TABLE_BYTES:
                self.flush()

    def flush(self) -> None:
        """Print the counts, and empty the table."""
        self._count_batch()
        if self.ngram == 1:
            counts = self._count_words().items()
            lines = (f"{key}\t{count}\n" for key, count in counts if key not in self.stopwords)
        else:
            lines = (f"{key.decode()}\t{count}\n" for key, count in self.counts.items())
        while text := "".join(islice(lines, 1000)):
            sys.stdout.write(text)
        self.counts, self.table_bytes = Counter(), 0

    def _count_batch(self) -> None:
        text, old_size = "\n".join(self.batch), len(self.counts)
        self.counts.update(text.encode().split() if self.ngram == 1 else self._find_ngrams(text))
        new_keys = list(islice(reversed(self.counts.keys()), len(self.counts) - old_size))
        self.table_bytes += 100 * len(new_keys) + sum(map(len, new_keys))
        self.batch, self.batch_chars = [], 0

    def _count_words(self) -> dict[str, int]:
        """Apply the rule to the table's tokens. Once for each distinct token is faster."""
        tokens_by_count = defaultdict(list)
        for token, count in self.counts.items():
            tokens_by_count[count, token.isascii()].append(token)  # ASCII alone is faster.
        word_counts: dict[str, int] = {}
        for (count, _), tokens in tokens_by_count.items():
            stream = io.TextIOWrapper(io.BytesIO(b" ".join(tokens)), "utf-8")
            for words in map(self.rule.words, read_lines(stream, self.rule)):
                for word in words:
                    word_counts[word] = word_counts.get(word, 0) + count
        return word_counts

    def _find_ngrams(self, text: str) -> Iterator[bytes]:
        for index, line in enumerate(re.split("[\r\n]", text)):
            words = ([] if index else self.previous_words) + self.rule.words(line)
            self.previous_words = words[1 - self.ngram :]
            ngrams = zip(*[words[offset:] for offset in range(self.ngram)])
            yield from map(str.encode, map(" ".join, filter(self.stopwords.isdisjoint, ngrams)))


def read_lines(stream: io.TextIOBase, rule: Rule) -> Iterator[str]:
    """Yield the lines of `stream`. A very long line is cut into parts, between two words."""
    while line := stream.readline(MAX_LINE_CHARS):
        if len(line) == MAX_LINE_CHARS:
            while not rule.is_separator(line[-1]) and (char := stream.read(1)):
                line += char
                if len(line) > MAX_LINE_CHARS + MAX_WORD_CHARS:
                    sys.exit(f"mapper.py: A word is longer than {MAX_WORD_CHARS:,} characters.")
        yield line


def read_fields(stream: io.TextIOBase, options: argparse.Namespace) -> Iterator[str]:
    """Yield the text of --field in each line of JSON."""
    line_number = value_count = 0
    for line_number, line in enumerate(iter(lambda: stream.readline(MAX_RECORD_CHARS), ""), 1):
        try:
            record = json.loads(line.lstrip("\ufeff").strip() or "{}")
            if not isinstance(record, (dict, list)):
                raise TypeError("it is not a JSON object")
            values = [value for name in set(options.field) for value in get_values(record, name)]
            text = "\n".join([*values, ""])  # type: ignore[list-item]
            # The round trip through UTF-16 rejects or replaces an unpaired surrogate.
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", options.errors)
        except (ValueError, TypeError, RecursionError) as error:
            if options.errors == "strict" or len(line) == MAX_RECORD_CHARS:
                sys.exit(f"mapper.py: Line {line_number} is not a valid record: {error}")
            print("reporter:counter:streamstep,Malformed records skipped,1", file=sys.stderr)
        else:
            value_count += len(values)
            yield text  # Filter on `record` here.
    if line_number and not value_count and "mapreduce_task_id" not in os.environ:
        sys.exit(f"mapper.py: No record has the field {options.field[0]!r}. Check --field.")


def get_values(value: object, path: str) -> list[object]:
    """Return the values other than null at a `path` such as `a.b`, `a.0.b` or `a.*.b`."""
    key, _, rest = path.partition(".")
    if not path:
        return [] if value is None else [value]
    if isinstance(value, dict):
        return get_values(value.get(key), rest) or get_values(value.get(path), "")
    if isinstance(value, list) and (key == "*" or key.isdecimal()):
        items = value if key == "*" else value[int(key) : int(key) + 1]
        return [found for item in items for found in get_values(item, rest)]
    return []


def parse_options() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", choices=("words", "whitespace"), default="words")
    parser.add_argument("--case", choices=CASES, default="lower")
    parser.add_argument("--ngram", type=int, choices=range(1, 33), default=1, metavar="N")
    parser.add_argument("--stopwords", default=os.devnull, metavar="FILE")
    parser.add_argument("--encoding", default="utf-8", metavar="NAME")
    parser.add_argument("--errors", choices=("strict", "replace"), default="strict")
    parser.add_argument("--field", action="append", metavar="NAME", help="of JSON Lines")
    options, unknown = parser.parse_known_args()
    if unknown:
        parser.error(f"{unknown[0]} needs the streamstep package and an unmodified mapper.py")
    try:
        "".encode(options.encoding)
    except LookupError as error:
        parser.error(f"--encoding: {error}")
    return options


def main() -> None:
    """Count the lines on standard input."""
    options = parse_options()
    rule = Rule(options.tokens, options.case)
    with open(options.stopwords, encoding="utf-8") as file:
        counter = KeyCounter(rule, options.ngram, file.read())
    newline = "\n" if options.field else None  # In JSON, a CR is whitespace.
    stdin = io.TextIOWrapper(sys.stdin.buffer, options.encoding, options.errors, newline)

    for line in read_fields(stdin, options) if options.field else read_lines(stdin, rule):
        counter.add(line)
    counter.flush()


def delegate_to_package() -> None:
    """Run streamstep's compiled count and exit, if it is installed and this file is unmodified."""
    try:
        from streamstep.count import pipe
    except (ModuleNotFoundError, SyntaxError):  # The package needs a newer Python than 3.9.
        return
    if pipe.is_unmodified(__file__):
        sys.exit(pipe.run_mapper(Rule, KeyCounter, __doc__))


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # `| head` ends the script quietly.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        with sys.stdout:  # Closing it here reports a full disk.
            delegate_to_package()
            main()
    except UnicodeError as error:
        sys.exit(f"mapper.py: {error}. Name the input's --encoding, or add --errors replace.")
    except OSError as error:
        sys.exit(f"mapper.py: {error}")
