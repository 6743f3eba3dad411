"""Simulates Hadoop for a task step with no Java: runs its tasks, and shuffles their blocks."""

import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from rig.server import RIG_KEY


def is_count_step(arguments):
    return any(re.search(r" -m streamstep\.\S+ reduce$", word) for word in arguments)


def _get_values(arguments, flag):
    return [value for name, value in zip(arguments, arguments[1:], strict=False) if name == flag]


def _split_fields(data, typed):
    at = 0
    while at < len(data):
        (size,) = struct.unpack_from(">i", data, at + typed)
        at += typed + 4 + size
        yield data[at - size : at]


def _split_pairs(data, typed=False):
    fields = _split_fields(data, typed)
    return zip(fields, fields, strict=True)


def run_count_step(server, arguments, python=sys.executable):
    """Run the tasks of the step that `arguments` describe on `python`. Return its exit code."""
    (manifest,), (output,) = _get_values(arguments, "-input"), _get_values(arguments, "-output")
    module = _get_values(arguments, "-mapper")[0].split()[-2]
    reducers = int(_get_values(arguments, "-numReduceTasks")[0])
    settings = dict(pair.split("=", 1) for pair in _get_values(arguments, "-D"))
    env = {name.replace(".", "_"): value for name, value in settings.items()}
    env |= dict(pair.split("=", 1) for pair in _get_values(arguments, "-cmdenv"))
    env = {
        **os.environ,
        **env,
        "AWS_ACCESS_KEY_ID": RIG_KEY,
        "mapreduce_job_reduces": str(reducers),
    }
    with tempfile.TemporaryDirectory() as directory:
        for flag in ("-files", "-archives"):
            for item in ",".join(_get_values(arguments, flag)).split(","):
                uri, name = item.split("#")
                Path(directory, "download").write_bytes(server.get(uri))
                if flag == "-files":
                    Path(directory, "download").rename(Path(directory, name))
                else:
                    shutil.unpack_archive(
                        Path(directory, "download"),
                        Path(directory, name),
                        "zip" if uri.endswith(".zip") else "tar",
                    )

        def run(phase, data, task):
            command = [python, "-m", module, phase]
            own = {"mapreduce_task_partition": str(task), "mapreduce_task_output_dir": output}
            process = subprocess.run(
                command, input=data, cwd=directory, env=env | own, capture_output=True
            )
            print(process.stderr.decode(), file=sys.__stderr__)
            process.check_returncode()
            return process.stdout

        shuffled, parts = defaultdict(list), []
        try:
            for task, line in enumerate(server.get(manifest).splitlines()):
                for key, value in _split_pairs(run("map", line, task)):
                    code = 1
                    for byte in key[:4]:
                        code = 31 * code + byte
                    shuffled[code % reducers].append((key, value))
            for task in range(reducers):
                fields = (field for record in sorted(shuffled[task]) for field in record)
                data = b"".join(struct.pack(">i", len(field)) + field for field in fields)
                pairs = _split_pairs(run("reduce", data, task), typed=True)
                parts.append(b"".join(b"%b\t%b\n" % pair for pair in pairs))
        except subprocess.CalledProcessError:
            return 1
    for task, part in enumerate(parts):
        server.put(f"{output}/part-{task:05}", part)
    server.put(f"{output}/_SUCCESS", b"")
    return 0
