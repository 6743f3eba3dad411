"""Copies to the task's own disk the input that only Hadoop can reach, such as files on HDFS."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import batched, groupby
from typing import BinaryIO

from streamstep.model.errors import JobFailed
from streamstep.model.listener import Listener
from streamstep.storage import Entry, Store, get_scheme, to_s3a_uri
from streamstep.storage.aws import Aws
from streamstep.storage.context import Context
from streamstep.storage.splits import Split, build_truncated_error
from streamstep.tasks.attempt import TaskInput
lazy from streamstep.storage.hdfs import HdfsStore

BLOCK_BYTES = 1 << 20
FILES_PER_COMMAND = 200
type Advance = Callable[[int], None]


class NodeContext(Context):
    """Reaches storage outside `direct_schemes` through Hadoop, which has its endpoint or keys."""

    def __init__(self, listener: Listener, aws: Aws, direct_schemes: Sequence[str]) -> None:
        super().__init__(listener, aws)
        self._direct_schemes = ("", *direct_schemes)

    def get_store(self, uri: str) -> Store:
        is_direct = get_scheme(uri) in self._direct_schemes
        return super().get_store(uri) if is_direct else create_hadoop_store(self)


def create_hadoop_store(context: Context) -> HdfsStore:
    """Return a store with the job's settings, which YARN leaves in the task's directory."""
    return HdfsStore(context.hadoop, ["-conf", "job.xml"] if os.path.exists("job.xml") else [])


def spool_indirect_files(
    share: TaskInput, direct_schemes: Sequence[str], context: Context, advance: Advance
) -> Iterator[TaskInput]:
    """Yield `share` in pieces, with local copies of the files outside `direct_schemes`."""

    def get_source(split: Split) -> Entry:
        return share.copies.get(split.file.uri, split.file)

    for is_direct, group in groupby(
        share.splits, lambda split: get_scheme(get_source(split).uri) in direct_schemes
    ):
        splits = list(group)
        if is_direct:
            yield share._replace(splits=splits)
            continue
        # Each `hadoop fs -cat` starts a JVM, so one sends many files. Only sizes tell them apart.
        batch_size = 1 if any(split.file.estimated for split in splits) else FILES_PER_COMMAND
        for batch in batched(splits, batch_size, strict=False):
            sources = [file._replace(uri=to_s3a_uri(file.uri)) for file in map(get_source, batch)]
            with create_hadoop_store(context).open_joined(sources) as stream:
                for file, _, _ in batch:
                    yield from spool_stream(stream, file, advance)
                if stream.read(1):
                    raise JobFailed(
                        f"{batch[-1].file.uri}, or a file before it, grew while the job ran.",
                        "Run the job again.",
                        code="file_changed",
                    )


def spool_stream(stream: BinaryIO, file: Entry, advance: Advance) -> Iterator[TaskInput]:
    """Yield a temporary copy of `file`, read from `stream`. An estimated size reads to the end."""
    limit = 1 << 62 if file.estimated else file.size
    with tempfile.NamedTemporaryFile() as copy:
        while block := stream.read(min(BLOCK_BYTES, limit - copy.tell())):
            copy.write(block)
            advance(0)
        copy.flush()
        if not file.estimated and copy.tell() < file.size:
            raise build_truncated_error(file)
        split = Split.from_file(Entry(file.uri, copy.tell()))
        yield TaskInput([split], {file.uri: Entry(os.path.abspath(copy.name), copy.tell())})
