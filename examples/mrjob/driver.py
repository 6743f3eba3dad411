"""Runs MRHalve on its own output until no number is above 1: driver.py INPUT DIRECTORY [OPTIONS]"""

import itertools
import sys

from mr_halve import MRHalve

source, directory, *options = sys.argv[1:]
for number in itertools.count(1):
    job = MRHalve([source, "-o", f"{directory}/{number}", *options])
    with job.make_runner() as runner:
        runner.run()
        source = runner.get_output_dir()
        print(number, dict(job.parse_output(runner.cat_output())))
        if not runner.counters()[0].get("halve", {}).get("above 1"):
            break
