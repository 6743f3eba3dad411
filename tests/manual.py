"""Runs the ```console and ```python blocks of a page, and compares what they print."""

import os
import re
import shutil
import subprocess

from support import ROOT, write_file

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*/README.md"))
PAGES_WITH_COMMANDS = [p for p in PAGES if re.search("```(console|python)", p.read_text())]


def run_page(page, needs, prelude="", in_checkout=True):
    text = page.read_text()
    for program in ("dotnet", "mcs"):
        needs(f"$ {program} " not in text or shutil.which(program), program)
    shutil.copytree(ROOT / "examples", "examples")
    for name in ("mapper.py", "reducer.py", "deploy", "bootstrap") if in_checkout else ():
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, name)
    # A launch asks EMR every 15 seconds, which the rig does not need.
    short_sleeps = write_file(
        "short_sleeps/sitecustomize.py",
        "import time\nsleep = time.sleep\ntime.sleep = lambda s: sleep(min(s, 0.2))\n",
    )
    blocks = re.findall(r"```(console|python)\n(.*?)```", text, re.DOTALL)
    for kind, block in blocks:
        lines = block.replace("\\\n", "").splitlines()
        commands = "\n".join(line[2:] for line in lines if line.startswith("$ "))
        process = subprocess.run(
            ["bash", "-ec", prelude + commands] if kind == "console" else ["python", "-c", block],
            cwd=page.parent.relative_to(ROOT) if page in EXAMPLES else None,
            env={
                **os.environ,
                "PYTHONPATH": str(short_sleeps.parent.absolute()),
                "LC_ALL": "C.UTF-8",
            },
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, f"{block}\n{process.stdout}\n{process.stderr}"
        expected = [line for line in lines if not line.startswith("$ ")]
        if kind == "python":
            expected = re.findall(r"(?m)^ *print\(.*  # (.*)$", block)
        assert not expected or [line.rstrip() for line in process.stdout.splitlines()] == expected
    return blocks
