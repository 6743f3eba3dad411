"""What this machine offers: its cores, its memory, and the compiled kernel."""

import math
import os
from contextlib import suppress
from pathlib import Path

from streamstep.model.errors import Refused
from streamstep.model.listener import Listener
lazy from streamstep_kernel import cache, loader


def count_usable_cores() -> int:
    """Return the number of cores that this process may use."""
    cores = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):  # A container's quota, where there is one.
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def get_usable_memory() -> int:
    """Return the machine's memory in bytes, or the container's limit if that is lower."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            memory = min(memory, int(Path("/sys/fs/cgroup", limit).read_text()))
    return memory


def load_kernel(listener: Listener) -> str:
    """Load the kernel, compiling it if need be, and return its cache directory."""
    try:
        if not (path := cache.find_cached_kernel()):
            listener.note("Compiling the kernel for this machine. That happens once.")
            path = cache.ensure_compiled()
            if path.endswith(cache.OBJECT):
                listener.note(cache.SLOW_START.format(path=path))
        loader.native.load()
    except cache.KernelError as error:
        raise Refused(f"Cannot start: {error}", code="kernel_unavailable") from error
    return os.path.dirname(path)
