"""The launcher's cache, and the detection of a command's Python."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from streamstep import Refused, Step
from streamstep.runners import shipping
from streamstep.runners.runtime.cache import create_once
from streamstep.runners.runtime.interpreters import list_interpreters
from streamstep.storage.context import Context
from support import write_file


def test_create_once_builds_once_for_concurrent_callers(tmp_path):
    builds = []

    def build(path):
        builds.append(path)
        path.write_text("start")
        time.sleep(0.2)
        path.write_text("complete")

    with ThreadPoolExecutor(4) as pool:
        contents = pool.map(lambda _: create_once(tmp_path / "a", build).read_text(), range(4))
    assert (list(contents), len(builds)) == (["complete"] * 4, 1)


def test_create_once_discards_output_of_killed_build(tmp_path):
    write_file("a.partial/a/stale", "")
    assert list(create_once(tmp_path / "a", Path.mkdir).iterdir()) == []


def test_create_once_rejects_unwritable_cache(tmp_path):
    with pytest.raises(Refused) as error:
        create_once(write_file("file", "") / "a", Path.mkdir)
    assert error.value.code == "cache_not_writable"


@pytest.mark.parametrize(
    ("command", "source", "expected"),
    [
        ("m.py", "", {"python3"}),
        ("m.py", "#!/usr/bin/env python", {"python"}),
        ("m.py", "#!/usr/bin/python3 -u", {"/usr/bin/python3"}),
        ("env A=1 python3.11 m.py", "#!/usr/bin/env python3", {"python3.11"}),
        (
            "m.sh",
            "# not python2\ncd python3-tools; python3 a.py|/opt/python3.12 b",
            {"python3", "/opt/python3.12"},
        ),
        ("sh -c 'sort | python -m json.tool'", "", {"python"}),
        ("grep python3", "", set()),
        ("mapper.py", "", set()),
    ],
)
def test_list_interpreters(command, source, expected):
    for name in ("m.py", "m.sh"):
        write_file(name, source)
    shipped = shipping.gather_files(Step(command), Path("gathered"), Context())
    assert list_interpreters(shipped) == expected
