"""The hidden file beside a count's part files that records its options and totals."""

import json
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

from streamstep.model.errors import Refused
from streamstep.streaming.task_reports import METADATA_FILE

FILE_NAME = METADATA_FILE
FORMAT = 1
# Only results that agree on these can be merged. How the text was read (its encoding, its
# fields) does not change what a key means.
KEY_OPTIONS = ("tokens", "case", "ngram", "stopwords", "phrases", "count", "by", "by_file")
FILE_OPTIONS = ("stopwords", "phrases")


class ResultMetadata(NamedTuple):
    """The contents of FILE_NAME."""

    options: dict[str, Any]  # from get_key_options()
    min_count: int  # 0 if no key was omitted
    is_sample: bool
    documents: int
    words: int
    total: int  # the sum of all counts, before --min-count
    parts: int  # the number of part files
    unicode_version: str = unicodedata.unidata_version  # of the word rule
    counts_records: bool = False  # The keys are groups alone, and the counts are of records.

    @property
    def group_names(self) -> list[str]:
        """The name of each group that a key starts with."""
        by = self.options.get("by") or ["file"] * bool(self.options.get("by_file"))
        return [by] if isinstance(by, str) else list(by)

    @property
    def is_grouped(self) -> bool:
        """Whether each key is a word within a group."""
        return bool(self.group_names) and not self.counts_records

    def to_bytes(self) -> bytes:
        """Serialize as JSON."""
        return f"{json.dumps({'format': FORMAT, **self._asdict()}, indent=2)}\n".encode()

    @classmethod
    def from_bytes(cls, data: bytes, uri: str) -> ResultMetadata:
        """Parse `data`, which was read from `uri`. Raise Refused if it is corrupt or too new."""
        corrupt = Refused(
            f"{uri} is corrupt.",
            "Restore it, or remove it to use the part files alone.",
            code="corrupt_metadata",
            path=uri,
        )
        try:
            # Results that record no Unicode version were counted with Unicode 13.
            stored = {"unicode_version": "13.0.0", "counts_records": False} | json.loads(data)
            if stored["format"] > FORMAT:
                raise Refused(
                    f"{uri} has format {stored['format']}, and this streamstep reads up to "
                    f"format {FORMAT}.",
                    "Upgrade streamstep.",
                    code="unsupported_metadata_format",
                    path=uri,
                )
            metadata = cls(*(stored[name] for name in cls._fields))
        except ValueError, KeyError, TypeError, RecursionError:
            raise corrupt from None
        if [*map(type, metadata)] != [dict, int, bool, int, int, int, int, str, bool]:
            raise corrupt
        return metadata


def get_key_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the KEY_OPTIONS of resolved `options`. A single --by field is stored as a string."""
    by = [*dict.fromkeys(options["by"] or ())]
    stored = {name: options[name] for name in KEY_OPTIONS}
    return stored | {"by": by if len(by) > 1 else next(iter(by), None)}
