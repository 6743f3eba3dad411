"""Derives the cause of a failure, and its fix, from the text of logs. It does no I/O."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from streamstep.model import settings
from streamstep.model.errors import JobFailed
from streamstep.model.replay import Replay, parse_byte_ranges
from streamstep.streaming import client_log
from streamstep.streaming.commands import split_command
from streamstep.streaming.task_reports import parse_task_error

MAX_STDERR_LINES = 14
MAX_CONTAINERS_READ = 20
_NOISE = re.compile(
    r"\s+at [\w.$/]+.*\(.*\)$|\s+\.\.\. \d+ more|(Caused by: |Error: )?(java|org\.apache)\.[\w.$]+"
    r"|log4j:|SLF4J:|WARNING: |reporter:|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d+ |\s*$"
    r"|[A-Z][a-z]{2} \d+, \d{4} .* com\.|INFO: (Regist|Init|Bind)|Streaming Command Failed!"
    r"|R/W/S=\d|minRecWrittenToEnableSkip_=|(HOST|USER|HADOOP_USER)=\S*$|last tool output: \|"
)

_MANIFEST = re.compile(r"/manifest-\d+\.txt$")
_FULL_DISK = re.compile(r"No space left on device|Could not find any valid local directory.*")
_MISSING_FILE = (
    r"(?i)No such file|can(not|'t|no?t) (open|find|read)|could not (open|find)|FileNotFound"
    r"|ENOENT|does not exist|: not found"
)


class Diagnosis(NamedTuple):
    """Why a step failed. `code`, `path` and `record_number` are as in StreamstepError."""

    cause: str
    fix: str
    code: str = ""
    container: str = ""  # the container whose log shows the failure
    path: str | None = None
    record_number: int | None = None
    replay: Replay | None = None  # the failed task's input

    def to_error(self, step: int, step_input: str = "") -> JobFailed:
        """Return the failure of step number `step`, whose input is readable as `step_input`."""
        return JobFailed(
            self.cause,
            self.fix,
            code=self.code,
            step=step,
            path=self.path,
            record_number=self.record_number,
            replay=self.replay and self.replay.assign_step(step, step_input),
        )


def format_file_list(uris: Iterable[str]) -> str:
    """Return the first three distinct `uris`, and how many more there are."""
    files = list(dict.fromkeys(uris))
    return ", ".join(files[:3]) + (f" and {len(files) - 3:,} more files" if files[3:] else "")


def get_stderr_tail(stderr: str) -> str:
    """Return the last traceback in `stderr`, or else its last lines, without Hadoop's lines."""
    stderr = stderr[max(stderr.rfind("Traceback (most recent call last)"), 0) :]
    lines = [line[:400] for line in stderr.splitlines() if not _NOISE.match(line)]
    return "\n".join(f"    {line}" for line in lines[-MAX_STDERR_LINES:])


def _suggest_fix(program: str, exit_code: int | None, stderr: str) -> str:
    if module := re.search(r"No module named '([\w-]+)", stderr):
        return f"Ship the module or package {module[1]} with --files, or install it with --pip."
    if re.search(r"(mapper|reducer)\.py: .*(--\w+|Leave that file out)", stderr):
        return ""  # Our scripts name their own fix.
    if exit_code in (126, 127):
        return (
            "Check that the program, and the interpreter in its #! line, is installed where the "
            "tasks run. If it is a file of yours, ship it with --files."
        )
    if {"|", "&&", ">", "<"} & set(split_command(program)):
        return (
            "Hadoop runs no shell, so | and > are ordinary arguments. Use a script, or sh -c '...'."
        )
    if re.search(_MISSING_FILE, stderr):
        return "A task sees only the files that are shipped: add the missing one to --files."
    if exit_code == 1 and not get_stderr_tail(stderr):
        if re.search(r"\b[efz]?grep\b", program):
            return (
                "grep exits with 1 when nothing matches, which Hadoop takes for a failure. "
                "To allow it, add -D stream.non.zero.exit.is.failure=false"
            )
        return (
            "It printed no error. If it is a script that ends with grep, note that grep exits "
            "with 1 when nothing matches."
        )
    if exit_code == 137:
        return "Code 137 means that it was killed, most often for using too much memory."
    return "Fix the program or its input, and retry."


def diagnose_program(
    program: str,
    exit_code: int | None,
    stderr: str,
    source: str,
    *,
    timed_out: bool = False,
    has_unread_input: bool = False,
) -> Diagnosis:
    """Diagnose the failure of `program`, which read `source` and exited with `exit_code`."""
    if timed_out:
        code, description = (
            "task_timeout",
            "exceeded mapreduce.task.timeout: it read no input and printed nothing",
        )
        fix = (
            "Have it print `reporter:status:working` to stderr now and then, "
            f"or raise -D {settings.TIMEOUT} (in milliseconds)."
        )
    elif has_unread_input:
        code = "unread_input"
        description = "ended without reading all of its input, which Hadoop takes for a failure"
        fix = "Have it read to the end; in a shell script, finish with `cat >/dev/null`."
    else:
        code, description = "program_failed", f"ended with exit code {exit_code}"
        if exit_code in (126, 127):
            code, description = "program_not_started", "could not be started"
        fix = _suggest_fix(program, exit_code, stderr)
    tail = get_stderr_tail(stderr)
    lines = [
        f"{program} {description}.",
        source and f"Input: {source}",
        tail and f"Its stderr:\n{tail}",
    ]
    return Diagnosis("\n".join(filter(None, lines)), fix, code)


_SUBMISSION_ERRORS = (
    (
        r"getSubject is (not )?supported.*",
        "This Hadoop needs Java 17 or earlier, and Java 23 or later is running it. "
        "Set JAVA_HOME to Java 17, or use Hadoop 3.5.",
    ),
    (r"Output directory \S+ already exists", "Choose another --output."),
    (r"Input path does not exist: .*|Input Pattern .* matches 0 files", "Check --input."),
    (r"Not a file: .*", f"Add -D {settings.RECURSIVE}=true"),
    (
        r"(AccessDenied|Access Denied|Status Code: 403).*",
        "The nodes' role may not use that bucket: add it with `streamstep setup --bucket`.",
    ),
    (r"(?i)Error launching job ?[:,].*|-\w+ : class not found : .*", "Check the job's options."),
    (r"(?m)^Exception in thread .*|ERROR.*", "Check the job's options."),
)


def _diagnose_limits(log: str, phase: str) -> Diagnosis | None:
    if re.search(r"exceeding its lifetime|Application is killed by ResourceManager", log):
        return Diagnosis(
            "The step reached its time limit, and the cluster stopped it.",
            "Raise --max-hours, or use more --instances.",
            "time_limit",
        )
    if memory := re.search(
        r"beyond the '\w+' memory limit\. Current usage: (.+?) of (.+? \w+) ", log
    ):
        return Diagnosis(
            f"A {phase} task was killed for memory: it used {memory[1]}, and may use {memory[2]}.",
            f"Raise -D mapreduce.{phase}.memory.mb, or have the program hold less.",
            "out_of_memory",
        )
    if "OutOfMemoryError" in log:
        return Diagnosis(
            f"A {phase} task's JVM ran out of memory, which a very long line can cause.",
            f"Raise -D mapreduce.{phase}.memory.mb and the -Xmx in mapreduce.{phase}.java.opts.",
            "out_of_memory",
        )
    if re.search("LimitExceededException|Too many counters", log):
        return Diagnosis(
            "The job has more counters than Hadoop allows.",
            "Print them as output.",
            "too_many_counters",
        )
    if re.search(r"KILLED due to|killed by user|Kill job \S+ received", log):
        return Diagnosis("Someone killed the job.", "Run it again.", "killed")
    return None


def diagnose_step(
    step_log: str, containers: Sequence[str], read: Callable[[str], str]
) -> Diagnosis:
    """Diagnose a failed step from the client's output. `read` returns one container's logs."""
    if not client_log.parse_job_id(step_log):
        for pattern, fix in _SUBMISSION_ERRORS:
            if match := re.search(pattern, step_log):
                return Diagnosis(
                    f"Hadoop did not start the job: {match[0][:600]}", fix, "not_submitted"
                )
        return Diagnosis("Hadoop did not start the job.", "Read the step's log.", "not_submitted")
    failed = re.search(r"Task failed task_(\w+_([mr])_\d+)", step_log)
    task, kind = failed.groups() if failed else ("", "r" if "PipeReducer" in step_log else "m")
    master_log = "".join(read(name) for name in containers if name.endswith("_000001"))
    container, task_log = _find_failed_task_log(task, master_log, containers, read)
    # Hadoop's local mode has no containers: every task writes into the client's log.
    tasks_log = step_log.rpartition(" task executor complete.")[0] or step_log
    in_client = re.split(r"Starting task: \S*", tasks_log)[1:]
    task_log = task_log or next((log for log in in_client if "Finishing task" not in log), "")
    # Other tasks may have failed too, for other reasons, and then succeeded. And only the
    # application master reports on a task's last attempt.
    reports = re.split(r"(?m)^(?=\d+[-/]\d\d[-/]\d\d )", f"{step_log}\n{master_log}")
    about_task = "".join(r for r in reports if task in r.partition("\n")[0]) if task else step_log
    diagnosis = _diagnose_limits(about_task, "reduce" if kind == "r" else "map")
    if not diagnosis and (error := parse_task_error(task_log if containers else step_log)):
        diagnosis = Diagnosis(error.cause, error.fix, error.code)._replace(
            path=error.path, record_number=error.record_number, replay=error.replay
        )
    diagnosis = diagnosis or _diagnose_task(about_task + task_log, task_log, is_reduce=kind == "r")
    return diagnosis._replace(container=container)


def _find_failed_task_log(
    task: str, master_log: str, containers: Sequence[str], read: Callable[[str], str]
) -> tuple[str, str]:
    assigned = re.findall(rf"Assigned container (container_\w+) to attempt_{task}_\d+", master_log)
    for name in reversed(assigned):
        if name in containers:
            return name, read(name)
    masters = [name for name in containers if name.endswith("_000001")]
    for name in sorted(set(containers) - set(masters), reverse=True)[:MAX_CONTAINERS_READ]:
        if re.search(r"subprocess failed with code (?!143)|Traceback \(most", log := read(name)):
            return name, log
    return "", ""


def _diagnose_task(evidence: str, task_log: str, is_reduce: bool) -> Diagnosis:
    if "Traceback (most" not in task_log and (full := _FULL_DISK.search(evidence)):
        return Diagnosis(
            f"The disk that Hadoop's tasks write to is full: {full[0]}",
            "Free space in the nodes' local directories (hadoop.tmp.dir), and beside the output.",
            "disk_full",
        )
    commands = re.findall(r"PipeMapRed exec \[(.*)\]", task_log)
    program = "The reducer" if is_reduce else "The mapper"
    if commands:
        first, *rest = commands[-1].split(", ")
        program = f"The program `{shlex.join([first.rpartition('/')[2], *rest])}`"
    logged = re.findall(r"Processing split: (?:Paths:)?(.*\d\+\d+)", "" if is_reduce else task_log)
    splits = parse_byte_ranges("".join(logged[-1:]))
    source = format_file_list(split.uri for split in splits)

    def add_failed_input(diagnosis: Diagnosis) -> Diagnosis:
        if any(_MANIFEST.search(split.uri) for split in splits):
            return diagnosis  # That task read its own input, and its message names the file.
        replay = Replay.from_ranges(1, splits) if splits else None
        return diagnosis._replace(replay=Replay(1, "reduce") if is_reduce else replay)

    if re.search(r"taskTimedOut: true|Timed out after \d+ secs", evidence):
        return add_failed_input(diagnose_program(program, None, task_log, source, timed_out=True))
    if start_error := re.search(r"Cannot run program .*", evidence):
        return diagnose_program(program, 127, start_error[0], source)
    corruption = re.search(
        r"EOFException: .*|(incorrect header|invalid (block|code|dist|stored)|not a gzip).*",
        evidence,
    )
    if corruption:
        return Diagnosis(
            f"{source or 'An input file'} is corrupt or truncated: {corruption[0]}",
            "Replace it with an intact copy, or remove it from --input.",
            "corrupt_file",
        )
    if code := re.search(r"subprocess failed with code (\d{1,3})", evidence):
        return add_failed_input(diagnose_program(program, int(code[1]), task_log, source))
    if re.search("Broken pipe|Stream closed", evidence):
        return add_failed_input(
            diagnose_program(program, 0, task_log, source, has_unread_input=True)
        )
    errors = re.findall(
        r"(?m)^(?:Error|Caused by|java\.lang\.Exception): (.*)|failed with state \w+ due to: (.*)",
        evidence,
    )
    reason = next((error for error, _ in reversed(errors) if error), "") or "".join(
        *errors[-1:] or [""]
    )
    return Diagnosis(
        f"The job failed: {reason[:600] or 'Hadoop gave no reason'}", "", "task_failed"
    )
