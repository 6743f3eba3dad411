"""The tasks on the Graviton runtime, under emulation."""

import os
import shutil
import subprocess
import tarfile

import pytest

from rig.fake_hadoop import run_count_step
from rig.hadoops import TOOLS
from rig.runtimes import get_built_archive
from support import ROOT, generate_text, launch_on_emr, read_output, run_streamstep, write_file

pytestmark = pytest.mark.slow
SYSROOT = TOOLS / "sysroot-aarch64/aarch64-conda-linux-gnu/sysroot"
JOBS = [["--reducers", 2], ["--ngram", 3], ["--tokens", "whitespace", "--count", "documents"]]


def test_graviton_runtime_counts_like_local_runner(aws, needs, tmp_path, monkeypatch):
    archive = get_built_archive("aarch64")
    has_tools = shutil.which("qemu-aarch64-static") and SYSROOT.exists() and archive.exists()
    needs(has_tools, "qemu and `make tools`")
    with tarfile.open(archive) as tar:
        tar.extractall(runtime := tmp_path / "runtime")
    # pyarrow loads the system's libstdc++, which a node has and the sysroot lacks.
    qemu = (
        f"exec qemu-aarch64-static -cpu neoverse-n1 -L {SYSROOT} -E LD_LIBRARY_PATH={runtime}/lib"
    )
    write_file("bin/ld", f'#!/bin/sh\n{qemu} {runtime}/bin/ld "$@"\n').chmod(0o755)
    # With -0, sys.executable is this script, so the emulated Python can start another Python.
    python = write_file(
        "bin/python3",
        f"#!/bin/sh\nexport PYTHONHOME={runtime} PATH={tmp_path}/bin:$PATH\n"
        f"export XDG_CACHE_HOME={tmp_path} STREAMSTEP_CACHE={tmp_path}/cache\n"
        f'{qemu} -0 "$0" {runtime}/bin/python3 "$@"\n',
    ).absolute()
    python.chmod(0o755)
    code = "import platform, streamstep_kernel.__main__; print(platform.machine())"
    env = {**os.environ, "PYTHONPATH": str(ROOT), "STREAMSTEP_BOUNDS_CHECKS": "0"}
    assert subprocess.check_output([python, "-c", code], env=env) == b"aarch64\n"
    monkeypatch.setenv("STREAMSTEP_BOUNDS_CHECKS", "0")
    aws.put("s3://jobs/in/a.txt", generate_text(3_000_000).encode())
    aws.emr.node.run_step = lambda cluster, step: run_count_step(
        aws, step["HadoopJarStep"]["Args"], python
    )
    for number, job in enumerate(JOBS):
        launch_on_emr(*job, "--output", f"s3://jobs/{number}", "--skip-checks")
        run_streamstep("fetch", f"s3://jobs/{number}", f"arm-{number}", in_process=True)
        run_streamstep(
            "--input", "s3://jobs/in", "--output", f"here-{number}", *job, in_process=True
        )
        assert read_output(f"arm-{number}") == read_output(f"here-{number}") != b""
    assert list(tmp_path.glob("cache/kernel-*.so"))
    shutil.rmtree(runtime)
