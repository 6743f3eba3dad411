"""Checks that a job may write its output directory, and publishes only complete output there."""

import os
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
lazy import shlex
lazy import tempfile

from streamstep.model import settings
from streamstep.model.errors import JobFailed, Refused, StreamstepError
from streamstep.model.job import Step
from streamstep.storage import (
    Entry,
    compression,
    escape_pattern,
    get_basename,
    get_parent_uri,
    get_scheme,
)
from streamstep.storage.context import Context
from streamstep.storage.results import SUCCESS
lazy from streamstep.runners.overwrite import commit_output, get_staged_output

SAMPLE_MARKER, JOB_MARKER_PREFIX = "_SAMPLE", ".streamstep-job-"
# What a job writes: parts, markers, our own record, Hadoop's checksums and its work directory.
_WRITTEN_BY_A_JOB = re.compile(
    r"\.?(part-([mr]-)?\d{5,}(\.[a-z0-9_]+)?|_SUCCESS|_SAMPLE|_streamstep\.json)(\.crc)?|_temporary"
    r"|\.streamstep-job-[\w-]+"
)
# These file systems rename a directory in one atomic operation. Object stores copy each file.
_CAN_RENAME = ("/", "hdfs://", "viewfs://", "webhdfs://", "swebhdfs://")


def get_part_suffix(step: Step) -> str:
    """Return the suffix of the part files that the local runner writes, which names their codec."""
    if not settings.get_bool(step.settings, settings.COMPRESS):
        return ""
    default = "org.apache.hadoop.io.compress.DefaultCodec"
    codec = settings.get_string(step.settings, settings.CODEC, default)
    if codec not in compression.CODECS:
        raise Refused(f"The local runner cannot write {codec}.", "Use Gzip, BZip2 or ZStandard.")
    return compression.CODECS[codec]


def check_output(output: str, overwrite: bool, context: Context) -> bool:
    """Refuse an `output` that may not be replaced. Return whether one exists that may."""
    store = context.get_store(output)
    entry = store.stat(output)
    if not entry and not os.path.lexists(output):
        return False
    refuse = partial(Refused, code="output_exists", path=output)
    if not entry or not entry.is_directory or os.path.islink(output):
        raise refuse(
            f"{output} already exists, and is a file or a link.", "Choose another --output."
        )
    if get_scheme(output) and output.count("/") < 3:
        raise refuse(
            f"{output} already exists.", f"Name a new directory in it, such as {output}/out"
        )
    children = store.list_children(output) if overwrite or get_scheme(output) else None
    if get_scheme(output) and not children:
        return True  # A failed job leaves an empty directory, or on S3 a directory marker.
    if not output.startswith((*_CAN_RENAME, "s3://")):
        remove = shlex.join(["hadoop", "fs", "-rm", "-r", escape_pattern(output)])
        raise refuse(
            f"{output} already exists, and --overwrite cannot replace it safely on that store.",
            f"Choose another --output, or remove that directory: {remove}",
        )
    if not overwrite:
        raise refuse(
            f"{output} already exists.",
            "Choose another --output, or add --overwrite to replace an earlier job's output.",
        )
    names = map(get_basename, map(_format_entry, children or ()))
    if foreign := [name for name in names if not _WRITTEN_BY_A_JOB.fullmatch(name)]:
        raise refuse(
            f"--overwrite replaces only a job's output, and {output} contains {foreign[0]}",
            "Move that away, or choose another --output.",
        )
    if not get_scheme(output) and not os.access(output, os.W_OK | os.X_OK):
        raise refuse(
            f"--overwrite has no permission to replace {output}.", "Choose another --output."
        )
    return True


def _format_entry(entry: Entry) -> str:
    """Return the URI, with a suffix for a directory so that it never matches a part file."""
    is_other_directory = entry.is_directory and get_basename(entry.uri) != "_temporary"
    return f"{entry.uri} (a directory)" if is_other_directory else entry.uri


def clear_empty_output(output: str, context: Context) -> None:
    """Remove the empty remote directory that a failed job left, because Hadoop would refuse it."""
    if check_output(output, False, context):
        context.get_store(output).remove(output)


def publish(parts: Path, output: str, context: Context, overwrite: bool = False) -> None:
    """Make the local directory `parts` the job's output. It must be in the run's workspace."""
    (parts / SUCCESS).touch()
    exists = check_output(output, overwrite, context)
    if not get_scheme(output):
        _rename(parts, output, exists)
    elif exists and overwrite and output.startswith((*_CAN_RENAME, "s3://")):
        staged = _get_temporary_sibling(output)
        if get_scheme(output) == "s3":
            staged = get_staged_output(output, os.urandom(4).hex())
        _upload(parts, staged, context)
        replace_output(staged, output, overwrite, context)
    else:
        _upload(parts, output, context)


def mark_as_sample(output: str, size: int, context: Context) -> None:
    """Record in `output` that its job read a sample of `size` bytes."""
    text = f"This is the result for a sample of about {size} bytes of input.\n"
    write_marker(output, SAMPLE_MARKER, text, context)


def write_marker(output: str, name: str, text: str, context: Context) -> None:
    """Write the hidden file `name` beside the part files, or warn. Hadoop and Spark skip it."""
    with tempfile.TemporaryDirectory(prefix="streamstep-") as scratch:
        path = Path(scratch if get_scheme(output) else output, name)
        try:
            path.write_text(text)
            if get_scheme(output):
                context.get_store(output).put(path, f"{output}/{name}")
        except (StreamstepError, OSError) as error:
            context.listener.warn(f"Could not write {output}/{name}. {error}")


def _get_temporary_sibling(output: str) -> str:
    return f"{get_parent_uri(output)}/.streamstep-{os.urandom(4).hex()}"


def _rename(parts: Path, output: str, exists: bool) -> None:
    replaced = parts.with_name("replaced")
    try:
        if exists:
            os.rename(output, replaced)
        parts.rename(output)
    except BaseException:
        if replaced.exists() and not os.path.lexists(output):
            replaced.rename(output)
        raise


def _upload(parts: Path, directory: str, context: Context) -> None:
    store = context.get_store(directory)
    try:
        files = (path for path in parts.rglob("*") if path.is_file())
        for path in sorted(files, key=lambda path: (path == parts / SUCCESS, path)):
            store.put(path, f"{directory}/{path.relative_to(parts)}")
    except BaseException as error:
        with suppress(StreamstepError):  # Without _SUCCESS, nothing takes the parts for a result.
            store.remove(directory)
        if isinstance(error, StreamstepError):
            raise JobFailed.from_error(error) from error
        raise


def get_write_uri(output: str, overwrite: bool, data: str) -> str:
    """Return where Hadoop writes. If that is not `output`, move_into_place or publish follows.

    `data` is the run's own directory on the file system of `output`.
    """
    if get_scheme(output) and not overwrite:
        return output
    if get_scheme(output) == "s3":
        return get_staged_output(output, get_basename(data))
    return f"{data}/output" if output.startswith(_CAN_RENAME) else output


def replace_output(new: str, output: str, overwrite: bool, context: Context) -> None:
    """Make the finished directory `new`, on HDFS or S3, the output. The old one is removed last."""
    if get_scheme(output) == "s3":
        commit_output(new, output, context)
        return
    store, replaced = context.get_store(output), _get_temporary_sibling(output)
    if not check_output(output, overwrite, context):
        store.move(new, output)
        return
    store.move(output, replaced)
    try:
        store.move(new, output)
    except BaseException:
        context.listener.warn(f"The earlier output may have been left in {replaced}")
        raise
    store.remove(replaced)
