"""Lists and reads a job's output directory in any store."""

from collections.abc import Iterator

from streamstep.model.errors import Refused
from streamstep.storage import Entry, compression, get_basename, is_hidden, normalize_uri
from streamstep.storage.context import Context
from streamstep.streaming.lines import align_to_lines

SUCCESS = "_SUCCESS"


def list_output_files(output: str, context: Context) -> tuple[list[Entry], dict[str, Entry]]:
    """Return the parts of `output` in order, and its hidden files by name. A file is one part."""
    output = normalize_uri(output)
    store = context.get_store(output)
    if not (entry := store.stat(output)):
        raise Refused(
            f"{output} does not exist.",
            "Name the --output of a job.",
            code="result_not_found",
            path=output,
        )
    if not entry.is_directory:
        return [entry], {}
    files = {
        get_basename(child.uri): child
        for child in store.list_children(output)
        if not child.is_directory
    }
    if SUCCESS not in files:
        raise Refused(
            f"{output} has no {SUCCESS} file: its job is still running, or it failed.",
            "Wait for the job, or run it again.",
            code="unfinished_result",
            path=output,
        )
    parts = [file for name, file in files.items() if name.startswith("part-")]
    return parts, {name: file for name, file in files.items() if is_hidden(name)}


def read_part_blocks(part: Entry, context: Context) -> Iterator[bytes]:
    """Yield the decompressed contents of `part`."""
    with context.get_store(part.uri).open(part) as stream:
        yield from compression.read_blocks(stream, part.uri)


def read_output_lines(output: str, context: Context) -> Iterator[bytes]:
    """Yield the lines of each part of `output`, without their line endings."""
    for part in list_output_files(output, context)[0]:
        for block in align_to_lines(read_part_blocks(part, context)):
            yield from block.splitlines()
