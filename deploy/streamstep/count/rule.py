"""Derives the kernel's tables from the word rule in mapper.py."""

from functools import cached_property
from itertools import chain

from streamstep.count.errors import decode_utf8
from streamstep.count.options import CountOptions
from streamstep.model.errors import Refused
from streamstep.model.scripts import is_unmodified
from streamstep_kernel.layout import JOINS, SEPARATES, STANDS_ALONE
lazy from streamstep.count import icu
lazy from streamstep.count.scripts import mapper
lazy from streamstep.storage.bundle import ROOT

# The spaces and punctuation that are common in scripts that do not use ASCII spaces.
_WIDE_SEPARATORS = (range(0x2000, 0x2070), range(0x3000, 0x3100), range(0xFF00, 0xFF66))


class TokenRule:
    """Adapts mapper.Rule to the kernel, which splits UTF-8 into tokens at separators.

    Most tokens are words as they stand. `normalize` turns each other one into any number of words.
    """

    def __init__(self, rule: mapper.Rule, stopwords: bytes, uses_icu: bool) -> None:
        self._rule, self._uses_icu = rule, uses_icu
        if uses_icu or rule.splits_on_whitespace:
            rule.simplifier.SINGLE_CHARACTER_WORDS = ()
        self.stopwords = frozenset[bytes]()
        self.stopwords = frozenset(self.normalize(stopwords).split())
        chars = [*map(chr, range(128))]
        folded = "".join(" " if rule.is_separator(c) else rule.change_case(c) for c in chars)
        self.fold = folded.encode() + bytes(range(128, 256))  # a table for bytes.translate
        self.needs_normalizing = bytes(
            not (rule.splits_on_whitespace or c.isalnum()) for c in chars
        )

    @cached_property
    def kinds(self) -> bytes:
        """For each character up to U+FFFF: whether text may be cut at it, or before it."""
        kinds = bytearray(0x10000)
        for code in chain(*_WIDE_SEPARATORS):
            kinds[code] = SEPARATES if self._rule.is_separator(chr(code)) else JOINS
        for block in self._rule.simplifier.SINGLE_CHARACTER_WORDS:
            if block.stop <= len(kinds):
                kinds[block.start : block.stop] = bytes([STANDS_ALONE]) * len(block)
        return bytes(kinds)

    def get_spellings(self, chars: list[str]) -> list[str]:
        """Return what each of `chars` becomes anywhere in a word, or "" if context matters.

        Each is tried twice in a row, to catch a final sigma, and after Hangul, which NFC composes.
        """
        build_probe = "{0}{0} \u1100{0} \uac00{0} ".format
        text = "\n".join(map(build_probe, chars))
        text = icu.DICTIONARY_CHARACTER.sub("", text) if self._uses_icu else text
        lines = self._rule.normalize(text).split("\n ")
        return [line[:1] if line == build_probe(line[:1]) else "" for line in lines]

    def normalize(self, data: bytes) -> bytes:
        """Return each word and newline of `data` with a space after it. A stop word is empty."""
        text = self._rule.normalize(decode_utf8(data).replace("\r", "\n"))
        data = (icu.segment_words(text) if self._uses_icu else text).encode()
        if self.stopwords:
            data = b" ".join([b"" if word in self.stopwords else word for word in data.split(b" ")])
        return data


def create_rule(options: CountOptions, rule_class: type[mapper.Rule] | None = None) -> TokenRule:
    """Return the word rule for `options`. `rule_class` defaults to the bundled mapper.Rule."""
    # In a clone the bundled script is the one that users edit, and the kernel assumes its rule.
    if not rule_class and not is_unmodified(ROOT / "mapper.py"):
        raise Refused(
            f"{ROOT / 'mapper.py'} was modified, and the compiled count needs the original rule.",
            "Restore it, or run it as an ordinary program with word_count().",
            code="modified_script",
            path=str(ROOT / "mapper.py"),
        )
    tokens, case = ("whitespace", "keep") if options.tokenizer else (options.tokens, options.case)
    rule = (rule_class or mapper.Rule)(tokens, case)
    return TokenRule(rule, options.word_lists.get("stopwords", b""), uses_icu=tokens == "icu")
