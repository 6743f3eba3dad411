"""What map_reduce does with its items, its workers and its shared memory."""

import os
import resource
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from streamstep import JobFailed, map_reduce
from support import wait_until, write_file


def test_map_reduce_pickles_each_item_when_yielded():
    def reuse_list():
        item = [0]
        for item[0] in range(8):
            yield item

    assert map_reduce(lambda item: item[0], list, reuse_list(), workers=2) == [*range(8)]


def test_map_reduce_iterates_database_cursor():
    rows = sqlite3.connect(":memory:").execute("values (1), (2), (3)")
    assert map_reduce(lambda row: row[0], sum, rows, workers=2) == 6


def test_map_reduce_flushes_open_files_of_workers(tmp_path):
    files = []

    def log(number):
        if not files:
            files.append((tmp_path / "log").open("w"))
        files[0].write(f"{number}\n")

    map_reduce(log, len, range(3), workers=1)
    assert (tmp_path / "log").read_text() == "0\n1\n2\n"


def test_reducer_modifies_more_arrays_than_descriptor_limit():
    def add(arrays):
        for array in arrays[1:]:
            arrays[0] += array
            array += 1
        return int(arrays[0][0])

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    descriptor_limit = 128 + max(
        map(int, os.listdir("/dev/fd"))
    )  # Earlier tests may hold connections.
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptor_limit, limits[1]))
    try:
        assert (
            map_reduce(lambda _: np.ones(1 << 17), add, range(descriptor_limit), workers=1)
            == descriptor_limit
        )
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_map_reduce_reports_sys_exit():
    with pytest.raises(JobFailed) as raised:
        map_reduce(sys.exit, list, [3], retries=0)
    assert raised.value.code == "function_exited"


def has_ended(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True).stdout.strip()
    return state[:1] in (b"", b"Z")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_workers_clean_up_when_caller_is_killed(number, tmp_path):
    script = """import os, time, numpy, streamstep
def mapper(array):
    print(os.getpid(), flush=True)
    time.sleep(60)
streamstep.map_reduce(mapper, list, [numpy.ones(1 << 18)])
"""

    def list_arrays():
        return {*Path("/dev/shm").glob("streamstep-*"), *tmp_path.glob("streamstep-*")}

    before = list_arrays()
    command, env = (
        [sys.executable, write_file("a.py", script)],
        {**os.environ, "TMPDIR": str(tmp_path)},
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as caller:
        worker, created = caller.stdout.readline().strip(), list_arrays() - before
        assert created
        caller.send_signal(number)
    wait_until(lambda: has_ended(worker))
    assert not created & list_arrays()


def test_map_reduce_resolves_lazy_imports_of_a_script():
    script = """import streamstep
lazy import xml.sax.saxutils
lazy import xml.dom.minidom
lazy from math import prod

def mapper(text):
    return sum(len(xml.sax.saxutils.escape(character)) for character in text)

def parse(text):
    return xml.dom.minidom.parseString(text).firstChild.tagName

print(streamstep.map_reduce(mapper, lambda sizes: prod(sizes), ["<", "ab"], workers=1))
mapper("")  # The package is now loaded, and one of its submodules is still lazy.
print(streamstep.map_reduce(parse, list, ["<a/>"], workers=1))
"""
    assert subprocess.check_output([sys.executable, write_file("a.py", script)]) == b"8\n['a']\n"
