"""A job file and an MRJob as commit 62a931d shipped them, which users may have copied."""

import shutil

from support import ROOT, read_output, run_streamstep, write_file

RELEASED = ROOT / "tests/project/released"


def test_job_file_of_format_1_gives_output_that_it_gave_then():
    shutil.copytree(RELEASED, "examples")
    shutil.copy(ROOT / "reducer.py", ".")
    run_streamstep("run", "examples/inverted-index/job.toml", "--output", "out")
    assert read_output() == (RELEASED / "inverted-index/expected").read_bytes()


def test_mrjob_can_still_import_word_rule():
    job = ["--mrjob", RELEASED / "mr_word_count.py", "--input", write_file("in", "Sea, sea")]
    run_streamstep(*job, "--output", "out")
    assert read_output() == b'"sea"\t2\n'
