"""One row for each format: how it is recognized, and the module that reads it or why none does.

A format that is read has an entry in INPUT_FORMATS. Its module has `read(source, options, counts)`,
which yields `Records` (see text.py), and `read_sample(source, size, options)`. With `splits`, it
also has `can_split(source, options)`. It may have `check(source, options)` as a cheaper `read`.
"""

import codecs
import re
from collections.abc import Mapping
from functools import cache, reduce
from importlib import import_module
from typing import Any, NamedTuple
lazy import json

from streamstep.model.errors import Refused
from streamstep.readers.blocks import is_line_splittable, is_utf8
from streamstep.readers.model import ReadOptions
from streamstep.readers.source import Source
from streamstep.storage import Entry, get_basename, get_scheme
lazy from streamstep.readers.csv_dialect import parse_csv_options


class Format(NamedTuple):
    """A file format, a codec or an archive format."""

    title: str
    signature: str = ""  # A pattern for the first bytes.
    suffixes: tuple[str, ...] = ()
    fix: str = ""  # Only a format that is refused has one.
    module: str = ""  # The reader, in this package.
    splits: tuple[str, ...] = ()  # The codecs in which it can be split; "" for none.
    expansion: int = 1  # The assumed bytes of text for each stored byte.
    is_binary: bool = False  # For INPUT_FORMATS: it is detected before text is decoded.
    has_default_field: bool = False  # The count needs no --field.

    def load_reader(self) -> Any:
        """Import and return the format's module."""
        return import_module(f"streamstep.readers.{self.module}")


_EXPORT = "Export it as Parquet, CSV or JSON Lines, or remove it from --input."
_REPACK = "Unpack it, or compress it with gzip, bzip2, zstd or xz."
_EXCLUDE = "Exclude it, for example with a pattern such as --input 'directory/*.txt'."
_EXTRACT = "Extract its text, or remove it from --input."
RAW_HINT = "To count it as plain text, markup included, add --raw."
_COMMENTS = r"(<!--([^-]|-(?!->))*-->\s*)*"
_LINES = ("", ".bz2")

TEXT = Format(
    "plain text", "", (".txt", ".text"), module="text", splits=_LINES, has_default_field=True
)
LINES = TEXT._replace(title="lines of text", suffixes=())
JSON = Format("JSON", "", (".jsonl", ".ndjson", ".json"), module="json", splits=_LINES)
CSV = Format("CSV", "", (".csv", ".tsv"), module="csv", splits=("",))
WARC = Format(
    "WARC", r"WARC/\d\.\d+\r?\n", (".warc", ".wet", ".wat"), module="warc", has_default_field=True
)
PARQUET = Format(
    "Parquet", r"PAR1[^\t\n\r -\xff]", (".parquet",), "", "parquet", ("",), 3, is_binary=True
)
ARROW = Format(
    "Arrow", r"ARROW1\x00|\xff{4}...\x00", (".arrow", ".feather"), module="arrow", is_binary=True
)
INPUT_FORMATS = frozendict(
    text=TEXT, lines=LINES, json=JSON, csv=CSV, parquet=PARQUET, arrow=ARROW, warc=WARC
)

CODECS = (
    Format("gzip", r"\x1f\x8b\x08", (".gz", ".gzip", ".bgz", ".tgz"), expansion=3),
    Format(
        "bzip2", r"BZh[1-9](1AY&SY|\x17rE8P\x90)", (".bz2", ".bz", ".tbz", ".tbz2"), expansion=3
    ),
    Format(
        "zstd", r"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", (".zst", ".zstd", ".tzst"), expansion=3
    ),
    Format("xz", r"\xfd7zXZ\x00", (".xz", ".txz"), expansion=3),
    Format("deflate", "", (".deflate",), expansion=3),
)
ZIP = Format("zip", r"PK(\x03\x04|\x05\x06)", (".zip",), expansion=3)
TAR = Format("tar", r".{257}ustar(\x00|  \x00)", (".tar",))

_BINARY_FORMATS = (
    Format(
        "an office document or e-book",
        r"PK\x03\x04.{26}(\[Content_Types\]\.xml|mimetypeapplication/|_rels/)|\xd0\xcf\x11\xe0",
        (".docx", ".xlsx", ".pptx", ".odt", ".ods", ".epub"),
        "Save it as plain text or CSV, or remove it from --input.",
    ),
    *(*CODECS, ZIP, TAR),
    *(row for row in INPUT_FORMATS.values() if row.is_binary),
    Format("a PDF", r"%PDF-\d\.\d", (".pdf",), "Extract its text, for example with pdftotext."),
    Format("an image", r"\x89PNG|\xff\xd8\xff|GIF8[79]a.{0,7}[\x00-\x08]", (), _EXCLUDE),
    Format("a compiled program", r"\x7fELF", (), _EXCLUDE),
    Format("an SQLite database", r"SQLite format 3\x00", (), _EXPORT),
    Format("an Avro file", r"Obj\x01", (".avro",), _EXPORT),
    Format("an ORC file", "", (".orc",), _EXPORT),
    Format("a Hadoop SequenceFile", r"SEQ\x06", (), "Convert it to text with `hadoop fs -text`."),
    Format("encrypted Parquet", r"PARE[^\t\n\r -\xff]", (), _EXPORT),
    Format("a 7z or RAR archive", r"7z\xbc\xaf|Rar!\x1a", (".7z", ".rar"), _REPACK),
    Format(
        "compressed with an unsupported codec",
        r"\x04\x22\x4d\x18|\x89LZO",
        (".snappy", ".lz4", ".lzo", ".lzma", ".br"),
        _REPACK,
    ),
)
_LFS_POINTER = Format(
    "a Git LFS pointer, not the data itself",
    r"version https://git-lfs\.github\.com/spec/",
    (),
    f"Download the data with `git lfs pull`. {RAW_HINT}",
)
_TEXT_FORMATS = (
    *(row for row in INPUT_FORMATS.values() if not row.is_binary),
    Format(
        "an S3 error response, not the data itself",
        r"<\?xml\s[^>]*>\s*<Error>\s*<Code>",
        (),
        f"Download it again. {RAW_HINT}",
    ),
    Format(
        "HTML",
        _COMMENTS + r"<(?i:!doctype\s+html|html|head|body)[\s>]",
        (".html", ".htm", ".xhtml"),
        f"{_EXTRACT} {RAW_HINT}",
    ),
    Format(
        "XML",
        _COMMENTS + r"<(\?xml\s|(?i:!doctype)\s|mediawiki[\s>]|doc id=\"|[\w:]+\s[^<>]*xmlns[:=])",
        (".xml",),
        f"Extract its text: for a Wikipedia dump, with `wikiextractor --json`. {RAW_HINT}",
    ),
    Format("an ARC web archive", r"filedesc://\S+\.arc", (), f"{_EXTRACT} {RAW_HINT}"),
    Format("RTF", r"\{\\rtf\d", (".rtf",), f"Save it as plain text. {RAW_HINT}"),
    Format(
        "a subtitle file",
        r"WEBVTT\s|\d+\r?\n\d+:\d\d:\d\d,\d+ --> ",
        (".srt", ".vtt"),
        f"{_EXTRACT} {RAW_HINT}",
    ),
    _LFS_POINTER,
)
_HIVE_TABLE = Format(
    "a Hive text table",
    fix="Add --csv 'delimiter=\\x01' --csv header=none --csv quote=none, and name a column's "
    f"number with --field. {RAW_HINT}",
)
_BINARY = Format("a binary file", fix=_EXCLUDE)
_CONTROL_BYTES = bytes([0, *range(2, 8), *range(14, 27), *range(28, 32)])
_JSON_START = re.compile(rb'(\[\s*)?\{\s*("([^"\\\n]|\\.)*"\s*:|\}\s*[{,\]]|\}\s*$)')
_PART_FILE = re.compile(r"part-([mr]-)?\d{5}")
_PREFIX_BYTES = 4 << 10


def validate_options(input_format: str | None, csv: Mapping[str, str]) -> None:
    """Raise Refused unless `--input-format` names a reader and `--csv` is valid with it."""
    if input_format is not None and input_format not in INPUT_FORMATS:
        raise Refused(
            f"--input-format {input_format} is not a format that streamstep reads.",
            f"Use one of {', '.join(INPUT_FORMATS)}.",
            code="invalid_input_format",
        )
    if csv and parse_csv_options(csv) and input_format not in (None, "csv"):
        raise Refused(
            f"--csv does not apply to --input-format {input_format}.",
            "Remove one of the two options.",
            code="invalid_csv_option",
        )


@cache
def _index_formats(is_binary: bool) -> tuple[re.Pattern[bytes], dict[str, Format]]:
    """Return one pattern for all signatures, and the format of each of its groups and suffixes."""
    rows = {f"f{n}": row for n, row in enumerate(_BINARY_FORMATS if is_binary else _TEXT_FORMATS)}
    groups = (f"(?P<{group}>{row.signature})" for group, row in rows.items() if row.signature)
    by_suffix = {suffix: row for row in rows.values() for suffix in row.suffixes}
    return re.compile("|".join(groups).encode(), re.DOTALL), rows | by_suffix


def _match_signature(head: bytes, is_binary: bool) -> Format | None:
    pattern, formats = _index_formats(is_binary)
    return formats[str(match.lastgroup)] if (match := pattern.match(head)) else None


def match_suffix(name: str, is_binary: bool) -> Format | None:
    """Return the binary or the textual format that the suffix of `name` stands for."""
    return _index_formats(is_binary)[1].get(name[name.rfind(".") :].lower())


def strip_codec_suffix(name: str, codec: Format) -> str:
    """Return the name that the file `name` has once it is decompressed."""
    stem, _, suffix = name.rpartition(".")
    if f".{suffix.lower()}" not in codec.suffixes:
        return name
    return stem + ".tar" * suffix.lower().startswith("t")


def is_archive_name(name: str) -> bool:
    """Return whether `name` has the suffix of a zip or tar file, compressed or not."""
    return match_suffix(reduce(strip_codec_suffix, CODECS, name), True) in (ZIP, TAR)


def detect_binary_format(name: str, head: bytes) -> Format | None:
    """Return a file's codec, archive or binary format, by its signature or else its suffix."""
    by_signature, by_suffix = _match_signature(head, True), match_suffix(name, True)
    if by_signature is ZIP and by_suffix and by_suffix.fix:
        return by_suffix  # Office documents are zip files.
    if by_suffix and not by_signature and _match_signature(head, False) in (WARC, _LFS_POINTER):
        return None  # Their signatures take precedence over the suffix.
    return by_signature or by_suffix


def lacks_signature(found: Format, head: bytes) -> bool:
    """Return whether `found` requires a signature that `head` does not start with."""
    return found in (*CODECS, PARQUET) and not re.match(found.signature.encode(), head)


def detect_format(source: Source, options: ReadOptions) -> Format:
    """Return the format of `source`: from `options`, else its signature, else its suffix."""
    requested = INPUT_FORMATS.get(options.input_format or "")
    if options.raw and not options.all_fields:
        requested = requested or TEXT
    if requested and (requested.is_binary or requested is WARC):
        return requested
    if binary := detect_binary_format(source.name, source.head):
        return (
            binary._replace(fix=binary.fix or "Remove --input-format.")
            if options.input_format
            else binary
        )
    head = source.head[:_PREFIX_BYTES]
    # A crawled page may hold any bytes.
    if not head.startswith(b"WARC/") and (refused := _detect_non_text(head, options)):
        return refused
    if requested:
        return requested
    if not is_utf8(options.encoding):
        head = head.decode(options.encoding, "replace").encode(errors="replace")
    head = head.removeprefix(codecs.BOM_UTF8).lstrip()
    known = _match_signature(head, False) or match_suffix(source.name, False)
    if known and known is not TEXT:
        return known
    if (options.fields and not known and head[:1] in b"{[") or _starts_with_json(head, options):
        return JSON
    if options.csv:
        return CSV
    if b"\x01" in source.head.partition(b"\n")[0] and is_line_splittable(options.encoding):
        return _HIVE_TABLE
    if (options.fields or options.group_field) and not known:
        return CSV
    return LINES if _PART_FILE.fullmatch(source.name) else TEXT


def _starts_with_json(prefix: bytes, options: ReadOptions) -> bool:
    """Return whether `prefix` starts with a JSON object, and is not text that merely quotes one."""
    if not _JSON_START.match(prefix):
        return False
    text = prefix.decode(errors="replace")
    try:
        return text[json.JSONDecoder().raw_decode(text)[1] :].lstrip()[:1] in "{["
    except json.JSONDecodeError as error:
        is_truncated = error.pos > len(text) - 16 or error.msg.startswith("Unterminated")
        return is_truncated or bool(options.fields)


def _detect_non_text(prefix: bytes, options: ReadOptions) -> Format | None:
    """Return the refusal for UTF-16, UTF-32 or binary data, unless `options` allow it."""
    control_count = len(prefix) - len(prefix.translate(None, _CONTROL_BYTES))
    if (not control_count and prefix.isascii()) or not is_line_splittable(options.encoding):
        return None
    if prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32" if b"\0\0" in prefix[:4] else "utf-16"
        return Format(f"text in {encoding.upper()}", fix=f"Add --encoding {encoding}.")
    if control_count >= 4 and control_count * 50 > len(prefix):
        if options.raw and prefix.isascii() and b"\0" not in prefix:
            return None
        hint = "If it is UTF-16, add --encoding utf-16-le or --encoding utf-16-be."
        return _BINARY._replace(fix=f"{_EXCLUDE} {hint}")
    text = prefix.decode(options.encoding, "replace")
    invalid_count = text.count("\ufffd") - prefix.count("\ufffd".encode())
    if invalid_count >= 16 and invalid_count * 3 > len(text):
        fix = "Name its encoding with --encoding NAME, or remove it from --input."
        return Format(f"not text in {options.encoding.upper()}", fix=fix)
    return None


def may_split(file: Entry, options: ReadOptions) -> bool:
    """Predict from its name whether tasks can share `file`. Any split is read correctly."""
    if file.estimated or get_scheme(file.uri) == "hdfs":
        return False
    name, codec_suffix = get_basename(file.uri), ""
    if (codec := match_suffix(name, True)) in CODECS and codec:
        name, codec_suffix = strip_codec_suffix(name, codec), codec.suffixes[0]
    predicted = match_suffix(name, True) or INPUT_FORMATS.get(options.input_format or "")
    predicted = predicted or match_suffix(name, False) or TEXT
    splits = TEXT.splits if options.raw and predicted in _TEXT_FORMATS else predicted.splits
    return codec_suffix in splits and is_line_splittable(options.encoding)


def estimate_expansion(file: Entry) -> int:
    """Return the assumed bytes of text for each byte of `file`, from its name."""
    return (match_suffix(file.uri, True) or TEXT).expansion
