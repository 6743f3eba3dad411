"""Prints the launcher's estimate beside the time on the YARN mini cluster: `make bench-estimate`.

It runs under pytest, for the fixture that starts the cluster.
"""

import time
from pathlib import Path

import pytest

import corpora
from streamstep import Hadoop, Job, Step, run, word_count
from streamstep.runners import pipeline
from streamstep.runners.emr.checks.diagnostics import Diagnostics
from streamstep.runners.emr.checks.rehearsal import rehearse
from streamstep.runners.emr.sizing.estimate import SPREAD, Workers, estimate_steps
from streamstep.runners.machine import count_usable_cores
from streamstep.storage.context import Context

JOBS = Path(__file__).with_name("jobs")
CASES = {
    "words": ("1GB", word_count()),
    "trigrams": ("1GB", word_count(ngram=3)),
    "own job": ("100MB", Step(f"{JOBS}/print_per_word.py", f"{JOBS}/sum_adjacent.py")),
}


@pytest.mark.parametrize("name", CASES)
def test_estimate_range_contains_measured_time(yarn, name):
    size, step = CASES[name]
    job, context = Job(corpora.build_text("mixed", size), Path("out").absolute(), step), Context()
    inputs, diagnostics = pipeline.check_input(job, context), Diagnostics(context.listener)
    work = rehearse(job, inputs, False, Path("rehearsal").absolute(), context, diagnostics)
    this_machine = Workers(
        1, count_usable_cores(), network_bytes_per_second=1e9, disk_bytes_per_second=3e8
    )
    estimated = estimate_steps(work, this_machine).seconds
    started = time.monotonic()
    run(job, Hadoop(map_slots=count_usable_cores()))
    measured = time.monotonic() - started
    print(f"\n{name}, {size}: estimated {estimated:.0f} s, measured {measured:.0f} s")
    assert estimated / SPREAD <= measured <= estimated * SPREAD
