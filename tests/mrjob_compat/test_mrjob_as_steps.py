"""`--mrjob SCRIPT` and mrjob_steps(): an MRJob under streamstep's own options."""

import zipfile
from pathlib import Path

import pytest
from mrjob.examples.mr_word_freq_count import MRWordFreqCount
from mrjob_support import EXAMPLES, SAMPLE, WORD_COUNT, write_job_script

from streamstep import Job, Refused, mrjob_steps, run
from support import launch_on_emr, read_output, run_streamstep, write_file

IN_OUT = ["--input", SAMPLE, "--output", "out"]
ALL_FEATURES = """from mrjob.job import MRJob
from mrjob.protocol import RawProtocol
from mrjob.step import MRStep
from mrjob.compat import jobconf_from_env

class AllFeatures(MRJob):
    SORT_VALUES = True
    JOBCONF = {"mapreduce.job.reduces": 2, "my.setting": True}
    OUTPUT_PROTOCOL = RawProtocol

    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--suffix")
        self.add_file_arg("--side")

    def mapper(self, _, line):
        self.increment_counter("mine", "lines")
        for word in line.split():
            yield len(word), word

    def reducer(self, length, words):
        side = open(self.options.side).read()
        extras = [self.options.suffix, side, jobconf_from_env("my.setting")]
        yield str(length), " ".join([*words, *extras])

    def steps(self):
        keep = "grep -v 'drop me'"
        first = MRStep(mapper_pre_filter=keep, mapper=self.mapper, reducer=self.reducer)
        return [first, MRStep(mapper_cmd="sed 's/^/> /'")]

if __name__ == "__main__":
    AllFeatures.run()
"""
ARGUMENTS = ["--", "--suffix", 'it\'s "odd" $(x)', "--side", "data/side.txt"]
EXPECTED = [f'> {words} it\'s "odd" $(x) side true'.encode() for words in ("1\ta b c", "2\tyy zz")]


@pytest.fixture
def all_features():
    write_file("my job.py", ALL_FEATURES)
    write_file("data/side.txt", "side")
    return write_file("in/a", "c zz a\ndrop me\nyy b\n")


def test_mrjob_option_supports_all_job_features(all_features):
    process = run_streamstep("--mrjob", "my job.py", "--input", "in", "--output", "out", *ARGUMENTS)
    assert sorted(read_output().splitlines()) == EXPECTED
    assert "mine: lines" in process.stderr


def test_mrjob_option_runs_on_nodes_without_mrjob(real_emr, all_features):
    real_emr.put("s3://jobs/in/a.txt", all_features.read_bytes())
    launch_on_emr("--mrjob", "my job.py", *ARGUMENTS)
    run_streamstep("fetch", "s3://jobs/out", "out", in_process=True)
    assert sorted(read_output().splitlines()) == EXPECTED


@pytest.mark.parametrize(
    ("name", "step_type"),
    [
        ("mr_spark_wordcount", "spark"),
        ("mr_jar_step_example", "jar"),
    ],
)
def test_mrjob_option_refuses_spark_and_jar_steps(name, step_type):
    job = ["--mrjob", EXAMPLES / f"{name}.py", "--input", SAMPLE, "--output", "out"]
    error = run_streamstep(*job, code=2, in_process=True).error
    assert error.code == "unsupported_step" and step_type in error.cause


def test_mrjob_option_shows_task_traceback():
    job = ["--mrjob", EXAMPLES / "mr_boom.py", "--input", SAMPLE, "--output", "out"]
    assert "Exception: BOOM" in run_streamstep(*job, code=1).stderr


def test_mrjob_option_honours_step_jobconf_and_run_job_override():
    write_file("sibling.py", "from builtins import max")
    write_file("m.sh", "#!/bin/sh\ncut -f2\n")
    body = """
        FILES = ["m.sh"]

        def run_job(self):
            print("before", self.options.runner)
            super().run_job()
            print("after", sorted(os.listdir(self.options.output_dir)))

        def lengths(self, _, line):
            yield len(line), len(line)

        def keep(self, _, values):
            self.longest = sibling.max(getattr(self, "longest", 0), *values)

        def longest_of_all(self):
            yield "maximum", self.longest

        def steps(self):
            one = {"mapred.reduce.tasks": 1}
            longest = {"reducer": self.keep, "reducer_final": self.longest_of_all}
            return [MRStep(mapper=self.lengths, jobconf=one, **longest), MRStep(mapper_cmd="m.sh")]
    """
    job = ["--mrjob", write_job_script(body, top="import sibling"), "-D", "mapreduce.job.reduces=3"]
    process = run_streamstep(*job, "--input", write_file("in", "a\nbb\nccc\n"), "--output", "out")
    assert read_output() == b"3\t\n"
    assert process.stdout == "before local\nafter ['_SUCCESS', 'part-00000']\n"


@pytest.mark.parametrize(
    ("arguments", "option_name"),
    [
        ("-c /dev/null", "-c"),
        ("--num-core-instances 20", "num_core_instances"),
        ("--hadoop-args=-Da=b", "hadoop_extra_args"),
        ("--step-output-dir kept", "step_output_dir"),
        ("--python-bin no-such-python", "no-such-python"),
        ("other.txt", "input"),
    ],
)
def test_mrjob_option_ignores_no_runner_option(arguments, option_name):
    code = 1 if "python" in option_name else 2
    process = run_streamstep("--mrjob", WORD_COUNT, *IN_OUT, "--", *arguments.split(), code=code)
    assert option_name in process.stderr


def test_mrjob_option_refuses_driver_script():
    driver = f"""from mrjob.examples.mr_wc import MRWordCountUtility
MRWordCountUtility([{str(SAMPLE)!r}, "-o", "driver-out"]).make_runner().run()
"""
    process = run_streamstep(
        "--mrjob", write_file("driver.py", driver), *IN_OUT, "--dry-run", code=2
    )
    assert "streamstep mrjob driver.py" in process.stderr
    assert not Path("driver-out").exists()


@pytest.mark.slow
def test_pip_option_installs_top_level_import_of_script():
    with zipfile.ZipFile("tide-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tide.py", "WORD = 'high'")
        wheel.writestr("tide-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tide\nVersion: 1")
        wheel.writestr("tide-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tide-1.dist-info/RECORD", "")
    script = write_job_script(
        "def mapper(self, _, line):\n    yield line, tide.WORD", top="import tide"
    )
    job = ["--mrjob", script, "--input", write_file("in", "a"), "--output", "out"]
    assert "--pip" in run_streamstep(*job, code=2).stderr
    run_streamstep(*job, "--pip", f"./{wheel.filename}")
    assert read_output() == b'"a"\t"high"\n'


@pytest.mark.parametrize("job", [MRWordFreqCount, WORD_COUNT], ids=["class", "script"])
def test_mrjob_steps_accepts_class_or_script(job):
    assert dict(run(Job(write_file("in", "a b a"), "out", mrjob_steps(job)))) == {
        '"a"': "2",
        '"b"': "1",
    }
    with pytest.raises(Refused, match="num_cores"):
        mrjob_steps(job, ["--num-cores", "2"])


def test_field_option_feeds_only_the_first_step():
    body = """
        def count_user(self, _, user):
            yield user, 1

        def add(self, user, counts):
            yield user, sum(counts)

        def steps(self):
            return [MRStep(mapper=self.count_user), MRStep(reducer=self.add)]
    """
    source = write_file("in.jsonl", '{"user": "ann", "n": 1}\n{"n": 2, "user": "ann"}\n')
    job = "--mrjob", write_job_script(body), "--input", source, "--output", "out"
    run_streamstep(*job, "--field", "user", "--errors", "replace")
    assert read_output() == b'"ann"\t2\n'
