"""Creates a local file or directory that appears complete or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def create_atomically(target: Path) -> Iterator[Path]:
    """Yield a path in a temporary directory, and rename it to `target` if the block succeeds.

    Missing parents of `target` are created only then. An existing file is replaced.
    """
    target = Path(os.path.abspath(target))
    parent = next(path for path in target.parents if path.exists())  # on the same file system
    with tempfile.TemporaryDirectory(dir=parent, prefix=".streamstep-") as directory:
        yield (staged := Path(directory, "staged"))
        target.parent.mkdir(parents=True, exist_ok=True)
        staged.replace(target)
