"""--tokens icu: the word rule, with ICU's dictionaries for scripts that have no spaces."""

import re

from streamstep.model.errors import Refused

try:
    from icu4py.breakers import WordBreaker  # type: ignore[import-not-found, unused-ignore]
except ModuleNotFoundError:
    raise Refused(
        "--tokens icu needs the package icu4py.",
        "Install it: pip install icu4py",
        code="missing_package",
    ) from None

# Thai, Lao, Burmese, Khmer, Kana and Han.
DICTIONARY_CHARACTER = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff"
    "\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]"
)
_RUN = re.compile(f"(?<![^ ])([^ ]*{DICTIONARY_CHARACTER.pattern}[^ ]*)")


def segment_words(text: str) -> str:
    """Split those words of `text` that need a dictionary. ICU, which is slow, sees only them."""
    parts = _RUN.split(text)
    if runs := parts[1::2]:
        segments = WordBreaker("\n".join(runs), "en")
        words = [word for word in segments if word == "\n" or any(map(str.isalnum, word))]
        parts[1::2] = " ".join(words).split(" \n ")
    return "".join(parts)
