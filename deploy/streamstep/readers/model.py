"""The options that readers take, and the buffers that they give to the count."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

MAX_RECORD_BYTES = 16 << 20
BATCH_BYTES = 1 << 20
HEAD_BYTES = 64 << 10  # The prefix of a file in which a signature is looked for.
TEXT_FIELD = "text"  # A line of plain text, or the body of a WET record.
PATH_FIELD = "_path"

type GroupName = bytes | tuple[bytes, ...]  # A tuple if there are several group fields.


class ReadOptions(NamedTuple):
    """What to read from each file, and how."""

    fields: tuple[str, ...] = ()
    group_field: str | tuple[str, ...] | None = None  # --by, once or several times
    encoding: str = "utf-8"
    errors: str = "strict"
    raw: bool = False
    input_format: str | None = None  # --input-format
    csv: Mapping[str, str] = frozendict()  # --csv
    as_json: bool = False  # A user's mapper gets the fields as JSON objects.
    where: tuple[str, ...] = ()  # --where: Python expressions that must all be true.
    add_fields: tuple[str, ...] = ()  # --add-field: each is NAME=EXPRESSION.
    extra_fields: tuple[str, ...] = ()  # Decoded too, but a file need not have them.
    whole_records: bool = False  # Read every field, also those that are not named.
    as_records: bool = False  # Set by `read_records`: no text is extracted.
    is_fragment: bool = False  # Each file is part of a larger one, so it may lack `fields`.
    field_option: str = "--field"  # How the user names `fields`, for error messages.

    @property
    def all_fields(self) -> tuple[str, ...]:
        """Each field that must be decoded, once."""
        return tuple(dict.fromkeys((*self.fields, *self.group_fields, *self.extra_fields)))

    @property
    def group_fields(self) -> tuple[str, ...]:
        """`group_field` as a tuple."""
        fields = self.group_field
        return (fields,) if isinstance(fields, str) else tuple(fields or ())

    @property
    def added_fields(self) -> list[str]:
        """The names in `add_fields`."""
        return [definition.partition("=")[0].strip() for definition in self.add_fields]

    @property
    def has_expressions(self) -> bool:
        """Whether there is a `where` or an `add_fields`."""
        return bool(self.where or self.add_fields)

    @property
    def lacks_fields(self) -> bool:
        """Whether nothing says what to read from a record that has no default field."""
        return not (self.fields or self.group_field or self.as_records)

    @property
    def text_fields(self) -> tuple[str, ...]:
        """The distinct fields that make up a document."""
        return tuple(dict.fromkeys(self.fields)) or (TEXT_FIELD,)


class Text(NamedTuple):
    """One plain-text document, or some whole lines of it, as blocks of UTF-8.

    The blocks must be consumed before the next document is requested.
    """

    name: str
    blocks: Iterator[bytes]


class Batch(NamedTuple):
    """Documents from records, with a newline after each document and between its fields."""

    name: str
    text: bytes | memoryview
    ends: memoryview  # int64: the offset just past each document
    group_names: Sequence[GroupName] = ()
    group_of: memoryview | None = None  # int32: each document's index into `group_names`
    has_text: bool = True  # False for --by without --field: each document is an empty line.
    mask: Sequence[bool] | None = None  # Which records have a document. None if all do.

    def __bool__(self) -> bool:
        return bool(self.ends)
