"""A run's external resources: a listener, AWS clients, and a store for each URI scheme."""

from functools import cached_property

from streamstep.model.listener import Listener
from streamstep.storage import Store, get_scheme
from streamstep.storage.aws import Aws
from streamstep.storage.local import LocalStore
lazy from streamstep.storage.hdfs import HdfsStore
lazy from streamstep.storage.installation import Installation
lazy from streamstep.storage.s3 import S3Store


class Context:
    """Contexts may share `aws`. It reports its retries to the listener of the first."""

    def __init__(self, listener: Listener | None = None, aws: Aws | None = None) -> None:
        self.listener = listener or Listener()
        self.aws = aws or Aws()
        self.aws.listener = self.aws.listener or self.listener

    @cached_property
    def hadoop(self) -> Installation:
        """The Hadoop installation on this machine."""
        return Installation.find()

    @cached_property
    def s3(self) -> S3Store:
        """The store for s3:// URIs."""
        return S3Store(self.aws)

    def get_store(self, uri: str) -> Store:
        """Return the store for the scheme of `uri`."""
        if not (scheme := get_scheme(uri)):
            return LocalStore()
        return self.s3 if scheme == "s3" else HdfsStore(self.hadoop)
