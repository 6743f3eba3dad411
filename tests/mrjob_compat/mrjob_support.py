"""Helpers that write and run MRJob scripts."""

import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

from support import ROOT, run_streamstep, write_file

EXAMPLES = Path(find_spec("mrjob").origin).parent / "examples"
WORD_COUNT = EXAMPLES / "mr_word_freq_count.py"
SAMPLE = ROOT / "examples/sample.txt"
DRIVER = ROOT / "examples/mrjob/driver.py", ROOT / "examples/mrjob/numbers.txt"
ROUNDS = "1 {'a': 3, 'b': 1}\n2 {'a': 1, 'b': 0}\n"
POOL_FUNCTION = "import multiprocessing\ndef square(text): return int(text) ** 2"
POOL_MAPPER = """
    def mapper(self, _, line):
        with multiprocessing.Pool(1) as pool:
            yield sum(pool.map(square, line.split())), None
"""


def write_job_script(body, name="job.py", top=""):
    imports = "import os\nfrom mrjob.job import MRJob\nfrom mrjob.protocol import *\n"
    imports += "from mrjob.step import MRStep\n"
    body = textwrap.indent(textwrap.dedent(body), "    ")
    end = 'if __name__ == "__main__":\n    Job.run()\n'
    return write_file(name, f"{imports}{top}\nclass Job(MRJob):\n{body}\n{end}")


def run_mrjob_command(*arguments, **options):
    return run_streamstep("mrjob", *arguments, **options)


def assert_same_as_mrjob(script, *arguments):
    arguments = [script, "--no-conf", "--num-cores", "1", *arguments]
    expected = subprocess.check_output([sys.executable, *arguments], text=True)
    assert expected
    assert sorted(run_mrjob_command(*arguments).stdout.splitlines()) == sorted(
        expected.splitlines()
    )
