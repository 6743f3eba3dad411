"""The errors that several readers raise."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from streamstep.model.errors import JobFailed, StreamstepError
from streamstep.readers.model import MAX_RECORD_BYTES, ReadOptions

MAX_LISTED_FIELDS = 50
SKIP_HINT = "Fix the record, or skip such records with --errors replace."


def format_names(names: Iterable[str]) -> str:
    """Return the distinct `names`, quoted, up to MAX_LISTED_FIELDS of them."""
    distinct = list(dict.fromkeys(names))
    preview = ", ".join(repr(name[:80]) for name in distinct[:MAX_LISTED_FIELDS]) or "none"
    return preview + (", ..." if len(distinct) > MAX_LISTED_FIELDS else "")


def build_field_error(
    path: str, title: str, names: Iterable[str], options: ReadOptions, hint: str = ""
) -> JobFailed:
    """Return the error for a file with the fields `names`, of which `options` names none."""
    if options.fields:
        problem = f"has no field {' or '.join(map(repr, options.text_fields))}"
    else:
        problem = f"needs {options.field_option}"
    return JobFailed(
        f"{path} is {title}, and {problem}. Its fields are: {format_names(names)}.",
        f"Name one of them with {options.field_option}, or remove the file from --input. "
        f"{hint}".strip(),
        code="missing_field" if options.fields else "field_required",
        path=path,
    )


def build_record_size_error(path: str, hint: str = "") -> JobFailed:
    """Return the error for a record of more than MAX_RECORD_BYTES."""
    return JobFailed(
        f"{path} has a record that exceeds the limit of {MAX_RECORD_BYTES >> 20} MiB.",
        hint or "Shorten the record, or remove the file from --input.",
        code="record_too_large",
        path=path,
    )


@contextmanager
def translate_errors(path: str) -> Iterator[None]:
    """Convert any error in reading to a JobFailed that names `path`."""
    try:
        yield
    except StreamstepError as error:
        raise JobFailed.from_error(error, path=error.path or path) from error.__cause__
    except UnicodeDecodeError as error:
        context = bytes(error.object[max(error.start - 20, 0) : error.end + 20])
        raise JobFailed(
            f"{path} is not {error.encoding.upper()}: it has the bytes "
            f"{error.object[error.start : error.end].hex(' ').upper()} in {repr(context)[1:]}.",
            "Name its encoding with --encoding NAME, or replace such bytes with --errors replace.",
            code="invalid_encoding",
            path=path,
        ) from None
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        raise JobFailed(
            f"Reading {path} needs the package {package}, which this Python lacks.",
            f"Run `python3 -m pip install {package}` on each machine that runs tasks.",
            code="missing_package",
            path=path,
        ) from None
    except (OSError, ValueError, RecursionError) as error:
        raise JobFailed(
            f"Cannot read {path}: {error}.",
            "Fix that, or remove the file from --input.",
            code="read_error",
            path=path,
        ) from error
