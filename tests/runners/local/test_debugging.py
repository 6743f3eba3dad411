"""A failure names the record that causes it, and what tasks write to stderr can be read."""

import gzip
import os
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamstep import Job, JobFailed, Refused, Step, run
from streamstep.cli.replay_command import add_replay_command
from streamstep.model import replay
from streamstep.runners.local import bad_record, feeding, task_logs
from streamstep.runners.local.bisection import find_failing_record
from support import launch_on_emr, read_files, run_streamstep, write_file

ONCE = ["-D", "mapreduce.map.maxattempts=1", "-D", "mapreduce.reduce.maxattempts=1"]
IN_OUT = ["--input", "in", "--output", "out", *ONCE]
REJECT = """awk '/bad/ { print "not a number, at " NR > "/dev/stderr"; exit 3 }' """


def generate_lines(count, bad_line, end="\n"):
    return "".join(f"{'bad' if n == bad_line else n} and more{end}" for n in range(1, count + 1))


def run_failing(*arguments):
    return run_streamstep(*IN_OUT, *arguments, code=1, in_process=True).stderr


def parse_replay_arguments(message):
    """Return the arguments of the command that the message offers."""
    argv = shlex.split(
        message.partition("To repeat the failure on this machine:\n")[2].split("\n")[0]
    )
    return argv[argv.index("--input") :]


def test_line_of_gzip_file_is_named_and_command_repeats_failure():
    write_file("in/it's here.gz", gzip.compress(generate_lines(400_000, 123_457).encode(), 1))
    write_file("m.py", "import sys\nfor line in sys.stdin: int(line.split()[0])\n")
    message = run_failing("--mapper", "m.py")
    assert (
        f"""line 123,457 of {Path("in/it's here.gz").absolute()}:\n    bad and more\n""" in message
    )

    again = run_streamstep(*parse_replay_arguments(message), code=1, in_process=True).stderr
    assert again.count('File "m.py", line 2') == 1
    assert "ValueError: invalid literal for int() with base 10: 'bad'" in again
    write_file("m.py", "print(input().upper())\n")
    assert (
        "BAD AND MORE" in run_streamstep(*parse_replay_arguments(message), in_process=True).stderr
    )
    assert not os.path.exists("out")


@pytest.mark.parametrize(
    ("bad_line", "end", "options"),
    [
        (1, "\n", []),
        (3000, "\r\n", ["-D", "mapred.map.tasks=7"]),
        (1777, "\r", ["-D", "mapred.map.tasks=7"]),
        (1777, "\n", ["-inputformat", "org.apache.hadoop.mapred.lib.CombineTextInputFormat"]),
    ],
)
def test_line_number_counts_from_start_of_its_own_file(bad_line, end, options):
    write_file("in/a", generate_lines(500, 0))
    write_file("in/b", "\ufeff" + generate_lines(3000, bad_line, end))
    error = run_streamstep(*IN_OUT, "--mapper", REJECT, *options, code=1, in_process=True).error
    assert (error.path, error.record_number) == (os.path.abspath("in/b"), bad_line)


def test_program_that_reads_everything_first_gets_its_line_too(monkeypatch):
    monkeypatch.setattr(feeding, "RECENT_BYTES", 1)
    monkeypatch.setattr(bad_record, "RECENT_BYTES", 100_000)
    write_file("in/a", generate_lines(60_000, 20_001))
    done = run_streamstep(*IN_OUT, "--mapper", "sh -c '! grep bad'", code=1, in_process=True)
    assert done.error.record_number == 20_001


@pytest.mark.parametrize(
    ("mapper", "finding"),
    [
        ("false", "it also fails with no input"),
        ("awk 'NR == 70 { exit 1 }'", "with earlier input, it fails at line 70 of"),
        ("sh -c 'cat; ! mkdir $ONCE 2>/dev/null'", "the failure does not repeat"),
    ],
)
def test_failure_that_depends_on_no_one_line_says_so(mapper, finding, tmp_path):
    write_file("in/a", generate_lines(100, 0))
    message = run_failing("--mapper", mapper, "--env", f"ONCE={tmp_path}/once")
    assert f"No single line causes it: {finding}" in message


def test_search_ends_at_its_time_limit_with_what_it_knows(monkeypatch, tmp_path):
    monkeypatch.setattr(bad_record, "SEARCH_SECONDS", 1.5)
    write_file("in/a", "1\n2\n3\nbad\n")
    write_file("m.sh", 'text=$(cat); test "$text" = 3 && sleep 600; ! echo "$text" | grep bad')
    message = run_failing("--mapper", "m.sh")
    assert f"within 1.5 seconds. It is among the 2 lines from line 3 of {tmp_path}/in/a." in message
    assert parse_replay_arguments(message)[-1] == f"map:{tmp_path}/in/a:0+10"


def test_reducer_that_fails_when_next_key_arrives_gets_right_key():
    write_file("in/a", "".join(f"k{k:03}\t{v - (k == 57)}\n" for k in range(99) for v in (0, 1, 2)))
    write_file(
        "r.awk",
        "$1 != key { if (key && !sum) exit 1; key = $1; sum = 0 } { sum += $2 } "
        "END { if (key && !sum) exit 1 }",
    )
    assert "It fails on the key 'k057':\n    k057\t" in run_failing("--reducer", "awk -f r.awk")


def test_in_secondary_sort_key_is_what_chooses_reducer():
    write_file("in/a", "ann\t1\tok\nbob\t1\tok\nbob\t2\tbad\ncy\t1\tok\n")
    message = run_failing("--reducer", REJECT, "--key-fields", 2, "--partition-by", "1,1")
    assert "It fails on the key 'bob':\n    bob\t1\tok\n    bob\t2\tbad\n" in message


def test_later_steps_line_can_be_replayed_too():
    write_file("in/a", generate_lines(9, 4))
    write_file(
        "job.toml", f"[[step]]\nmapper = 'cat'\nreducers = 0\n[[step]]\nmapper = '''{REJECT}'''"
    )
    argv = parse_replay_arguments(
        run_streamstep("run", "job.toml", *IN_OUT, code=1, in_process=True).stderr
    )
    again = run_streamstep("run", "job.toml", *argv, code=1, in_process=True).stderr
    assert (argv[-1][:6], "bad and more" in again) == ("2:map:", True)


def write_a_join_whose_reducer_fails():
    write_file("in/a", "good\n")
    write_file("side, [1]", "bad\n")
    second = f"input = ['step:1', 'side*']\nreducer = '''{REJECT}'''"
    write_file("job.toml", f"[[step]]\nmapper = 'cat'\n[[step]]\n{second}")


def test_later_steps_reducer_can_be_replayed():
    write_a_join_whose_reducer_fails()
    argv = parse_replay_arguments(
        run_streamstep("job.toml", *IN_OUT, code=1, in_process=True).stderr
    )
    again = run_streamstep("job.toml", *argv, code=1, in_process=True).stderr
    assert "It fails on the key 'bad'" in again


@pytest.mark.slow
def test_replay_after_emr_reads_users_files_because_their_uploads_are_gone(real_emr):
    write_a_join_whose_reducer_fails()
    job = ["job.toml", "--input", "in", "--output", "s3://jobs/out", "--poll-seconds", 0.05]
    argv = parse_replay_arguments(run_streamstep(*job, "--skip-checks", code=1).stderr)
    again = run_streamstep("job.toml", *argv, code=1, in_process=True).stderr
    assert "It fails on the key 'bad'" in again


def test_only_grep_is_advised_to_ignore_its_exit_code():
    write_file("in/a", "x\n")
    assert "exit.is.run_failing" not in run_failing("--mapper", "false")


def test_python_api_gets_line():
    write_file("in/a", generate_lines(9, 4))
    with pytest.raises(JobFailed) as error:
        run(Job("in", "out", Step(REJECT)))
    location = (error.value.step, error.value.path, error.value.record_number)
    assert (error.value.code, location) == ("program_failed", (1, os.path.abspath("in/a"), 4))


@pytest.mark.parametrize("role", ["--mapper", "--reducer"])
def test_replay_repeats_failure_from_hadoop(hadoop, role):
    write_file("in/a café.txt", generate_lines(900, 456))
    argv = parse_replay_arguments(run_failing(role, REJECT, "--runner", "hadoop"))
    again = run_streamstep(*argv, code=1, in_process=True).stderr
    location = f"line 456 of {Path('in/a café.txt').absolute()}"
    assert f"It fails on {location if role == '--mapper' else 'the key '}" in again


def test_rehearsal_names_line_on_s3_and_its_command_starts_no_cluster(aws):
    aws.put("s3://jobs/in/b.gz", gzip.compress(generate_lines(900, 456).encode()))
    message = launch_on_emr("--mapper", REJECT, code=2).stderr
    assert "It fails on line 456 of s3://jobs/in/b.gz:" in message
    assert (
        "bad and more"
        in run_streamstep(*parse_replay_arguments(message), code=1, in_process=True).stderr
    )
    assert "RunJobFlow" not in [call.action for call in aws.calls]


def test_replay_repeats_failure_from_emr(real_emr):
    real_emr.put("s3://jobs/in/b.gz", gzip.compress(generate_lines(900, 456).encode()))
    argv = parse_replay_arguments(launch_on_emr("--mapper", REJECT, "--skip-checks", code=1).stderr)
    again = run_streamstep(*argv, code=1, in_process=True).stderr
    assert "It fails on line 456 of s3://jobs/in/b.gz:" in again
    assert [call.action for call in real_emr.calls].count("RunJobFlow") == 1


def test_replay_shows_what_program_printed_before_its_traceback():
    write_file("in/a", "x\n")
    write_file("m.py", "import sys\nprint('got', input(), file=sys.stderr)\nraise KeyError\n")
    assert "got x\n" in run_failing("--mapper", "m.py", "--replay", "map:in/a:1")


@pytest.mark.parametrize("value", ["x", "map", "map:in/a", "map:in/b:1", "map:in/a:2", "2:reduce"])
def test_replay_refuses_input_that_does_not_exist(value):
    write_file("in/a", "x\n")
    done = run_streamstep(*IN_OUT, "--mapper", "cat", "--replay", value, code=2, in_process=True)
    assert done.error.code == "invalid_replay"


@given(st.text("a '\"$:,+\n;", min_size=1))
def test_any_file_name_reaches_offered_command_as_text(name):
    error = JobFailed("", replay=replay.Replay(2, "map", "copy:7"))
    error = error.rename_paths(lambda text: text.replace("copy", name))
    command = add_replay_command(error, ["s", "--replay", "old", "-x", "--", "-y"]).fix
    argv = shlex.split(command.partition("\n")[2])
    assert argv == ["s", "-x", "--replay", f"2:map:{name}:7", "--", "-y"]
    assert replay.Replay.parse(argv[3]).line == (name, 7)


@given(st.integers(1, 200).flatmap(lambda n: st.tuples(st.just(n), *[st.integers(0, n - 1)] * 2)))
def test_bisection_finds_record_that_completes_failure(case):
    size, *needed = case
    failing_record = find_failing_record(
        size, lambda start, end: all(start <= n < end for n in needed)
    )
    assert failing_record == (max(needed), len(set(needed)) == 1)


def test_stderr_of_tasks_that_succeed_is_kept_outside_output():
    write_file("in/a", "x\n")
    write_file("m.sh", "echo looking >&2; echo reporter:status:busy >&2; cat\n")
    job = ["--mapper", "m.sh", "--reducer", "sh -c 'cat; echo adding >&2'"]
    assert "streamstep logs" in run_streamstep(*IN_OUT, *job, in_process=True).stderr
    logs = run_streamstep("logs", "out", in_process=True).stdout
    assert logs.endswith(
        "==> step 1, map task 0, mapper <==\nlooking\n\n"
        "==> step 1, reduce task 0, reducer <==\nadding\n"
    )
    assert sorted(os.listdir("out")) == sorted(read_files("out")) == ["_SUCCESS", "part-00000"]
    assert sorted(os.listdir()) == ["in", "m.sh", "out"]


def test_quiet_run_removes_logs_of_failed_one():
    write_file("in/a", "x\n")
    run_failing("--mapper", "sh -c 'echo so far >&2; exit 1'")
    assert "mapper (failed) <==\nso far" in task_logs.read_logs("out")
    assert "logs" not in run_streamstep(*IN_OUT, "--mapper", "cat", in_process=True).stderr.split()
    with pytest.raises(Refused) as error:
        task_logs.read_logs("out")
    assert error.value.code == "no_logs"


def test_logs_are_bounded_and_keep_start_and_end_of_task():
    for number in range(14):
        write_file(f"in/{number}", "x\n")
    write_file("m.sh", "cat; { echo first; yes noise | head -c 300000; echo last; } >&2\n")
    run_streamstep(*IN_OUT, "--mapper", "m.sh", in_process=True)
    logs = task_logs.read_logs("out")
    assert len(logs) < task_logs.MAX_CHARACTERS
    assert (
        logs.count("<==\nfirst\n")
        == logs.count("noise\nlast\n")
        == logs.count("bytes omitted")
        == 10
    )
    assert logs.endswith("[4 more logs omitted]")
