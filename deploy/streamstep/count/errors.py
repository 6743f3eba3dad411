"""The errors that the count's engine raises."""

from streamstep.model.errors import JobFailed


class CountError(JobFailed):
    """The text or the count lines are invalid, or exceed a limit. The caller adds the `path`."""


def decode_utf8(data: bytes) -> str:
    """Decode `data`, or raise a CountError that shows the invalid bytes in their context."""
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        before = data[max(error.start - 20, 0) : error.start].rpartition(b"\n")[2]
        context = before + data[error.start : error.end + 20].partition(b"\n")[0]
        raise CountError(
            f"The input is not UTF-8: it has the bytes "
            f"{data[error.start : error.end].hex(' ').upper()} in {repr(context)[1:]}.",
            "Name its encoding with --encoding NAME, or replace such bytes with --errors replace.",
            code="invalid_encoding",
        ) from None
