"""The interfaces that the counters call. streamstep.count implements them."""

from collections.abc import Iterable, Iterator
from typing import Protocol


class Rule(Protocol):
    """The word rule. See streamstep.count.rule.TokenRule."""

    fold: bytes
    needs_normalizing: bytes
    stopwords: frozenset[bytes]

    @property
    def kinds(self) -> bytes: ...
    def normalize(self, data: bytes) -> bytes: ...
    def get_spellings(self, chars: list[str]) -> list[str]: ...


class Output(Protocol):
    """Receives count lines. Open keys are those of a document that has not ended yet."""

    @property
    def has_open_keys(self) -> bool: ...
    def write(self, blocks: Iterable[bytes]) -> None: ...
    def write_sorted(self, blocks: Iterator[bytes]) -> None: ...
    def write_open_keys(self, blocks: Iterable[bytes]) -> None: ...
    def end_document(self) -> None: ...
