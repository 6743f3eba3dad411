"""The facts of a failure are found in Hadoop's logs, whatever other lines lie between them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamstep import JobFailed
from streamstep.streaming import client_log, diagnosis
from streamstep.streaming.diagnosis import get_stderr_tail
from streamstep.streaming.task_reports import format_task_error

TIME = "2025-01-01 10:00:00,000 INFO "
NOISE = [
    f"{TIME}MapTask: soft limit at 83886080",
    f"{TIME}Job: Task Id : attempt_1_1_m_000009_0, Status : FAILED: subprocess failed with code 99",
    "\tat org.apache.hadoop.streaming.PipeMapRed.waitOutputThreads(PipeMapRed.java:326)",
    "log4j:WARN No appenders could be found",
    "",
]
noise = st.lists(st.sampled_from(NOISE), max_size=4).map("\n".join)


def diagnose(task_log, code=1, kind="m", between=""):
    task = f"1_1_{kind}_000003"
    step_log = [
        f"{TIME}Job: Running job: job_1_1",
        f"{TIME}Job: Task Id : attempt_{task}_0, Status : FAILED\n"
        f"subprocess failed with code {code}",
        f"{TIME}Job: Job job_1_1 failed with state FAILED due to: Task failed task_{task}",
    ]
    logs = {
        "container_000001": f"{TIME}Assigned container container_2 to attempt_{task}_0",
        "container_2": f"\n{between}\n".join(task_log),
        "container_3": "Traceback (most recent call last):\nKeyError: of another task",
    }
    return diagnosis.diagnose_step(f"\n{between}\n".join(step_log), list(logs), logs.__getitem__)


def build_mapper_log(split):
    return [
        f"{TIME}MapTask: Processing split: {split}",
        f"{TIME}PipeMapRed: PipeMapRed exec [/usr/bin/python3, m.py]",
        "ValueError: no number",
    ]


@given(noise, st.integers(1, 98))
def test_failed_tasks_program_input_and_stderr_are_found(between, code):
    result = diagnose(build_mapper_log("s3://b/a,1.gz:0+17"), code, between=between)
    assert result.cause == (
        f"The program `python3 m.py` ended with exit code {code}.\n"
        "Input: s3://b/a,1.gz\nIts stderr:\n    ValueError: no number"
    )
    assert result.container == "container_2"


@pytest.mark.parametrize(
    ("split", "kind", "step", "step_input", "value"),
    [
        ("s3://b/a:10+17", "m", 1, "", "map:s3://b/a:10+17"),
        (
            "Paths:s3://b/a:0+1,s3://b/c:0+2InputFormatClass: x",
            "m",
            2,
            "",
            "2:map:s3://b/a:0+1,s3://b/c:0+2",
        ),
        ("s3://b/manifest-1.txt:0+17", "m", 1, "", ""),
        ("", "r", 1, "", "reduce"),
        ("", "r", 2, "s3://b/kept", "2:reduce:s3://b/kept"),
        ("", "r", 2, "", ""),
    ],
)
def test_replay_is_offered_where_tasks_input_is_known(split, kind, step, step_input, value):
    replay = diagnose(build_mapper_log(split), kind=kind).to_error(step, step_input).replay
    assert str(replay or "") == value


def test_in_local_mode_jobs_counters_are_not_taken_for_last_tasks_stderr():
    log = [
        f"{TIME}Job: Running job: job_local1_1",
        f"{TIME}LocalJobRunner: Starting task: attempt_local1_1_m_000001_0",
        *build_mapper_log("file:/a:0+17"),
        f"{TIME}LocalJobRunner: map task executor complete.",
        "java.lang.Exception: subprocess failed with code 1",
        f"{TIME}Job: Counters: 20",
        *["\t\tBytes Read=17"] * 20,
    ]
    result = diagnosis.diagnose_step("\n".join(log), [], str)
    assert result.cause.endswith("Its stderr:\n    ValueError: no number")


@pytest.mark.parametrize("mode", ["yarn", "local"])
def test_diagnose_step_returns_fields_that_task_reported(mode):
    error = JobFailed("é\n\udcff", "fix", code="corrupt_file", path="s3://b/a", record_number=7)
    task_log = [*build_mapper_log("s3://b/manifest-1.txt:0+9"), format_task_error(error), NOISE[0]]
    other_task = f"{TIME}LocalJobRunner: Starting task: attempt_local1_1_m_000001_0"
    client = "\n".join([f"{TIME}Job: Running job: job_local1_1", *task_log, other_task])

    found = diagnose(task_log) if mode == "yarn" else diagnosis.diagnose_step(client, [], str)

    assert vars(found.to_error(2)) == vars(error.replace(step=2))


@given(noise, st.integers(0, 100), st.integers(-5, 10**18))
def test_last_progress_and_counters_are_read(between, percent, amount):
    log = f"\n{between}\n".join(
        [
            f"{TIME}Job:  map 1% reduce 0%",
            f"{TIME}Job: Counters: 1\n\tmine\n\t\tearlier=1\n{TIME}",
            f"{TIME}Job:  map 100% reduce {percent}%",
            f"{TIME}Job: Counters: 1\n\tmine\n\t\ta=b={amount}\n{TIME}",
        ]
    )
    assert client_log.parse_progress(log) == {"map": 1, "reduce": percent / 100}
    assert client_log.parse_counters(log) == {"mine": {"a=b": amount}}


def test_stderr_tail_omits_hadoop_context_lines():
    context = (
        "R/W/S=1/0/0 in:NA [rec/s] out:NA [rec/s]\n"
        "minRecWrittenToEnableSkip_=9223372036854775807 HOST=null\n"
        "USER=null\nHADOOP_USER=null\nlast tool output: |null|\n"
    )
    assert get_stderr_tail(f"ValueError: x\n{context}") == "    ValueError: x"
