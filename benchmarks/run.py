"""Times streamstep beside its peers, and checks their answers: python run.py [TEXT ...]

Only the cases whose group or name contains one of the texts are run. The table goes to stdout, and
the timings and a chart to .bench/.
"""

import json
import logging
import os
import re
import shutil
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import published
import report
from comparison import Case, compute_agreement
from corpora import DIRECTORY

ROOT = Path(__file__).resolve().parent.parent
WORK_DIRECTORY = DIRECTORY / "work"
MAX_RUNS, MAX_REPEAT_SECONDS = 3, 6
for name in ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(name, None)
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    HADOOP_HOME=str(ROOT / ".hadoop"),
    JOBS=str(ROOT / "benchmarks/jobs"),
    PATH=os.pathsep.join(
        [os.path.dirname(sys.executable), f"{ROOT}/.hadoop/bin", os.environ["PATH"]]
    ),
    ROOT=str(ROOT),
)


class CaseFailed(Exception):
    """A command failed or disagreed. The other cases still run, and the exit code is 1."""


def time_command(command: str, source: Path) -> dict[str, float]:
    """Return the wall time of `command`, or the time that it prints, and its peak memory."""
    shutil.rmtree(WORK_DIRECTORY, ignore_errors=True)
    WORK_DIRECTORY.mkdir()
    files = f"{source}/*" if source.is_dir() else str(source)
    env = {**os.environ, "IN": str(source), "GLOB": files, "OUT": str(WORK_DIRECTORY / "out")}
    if "$PHRASES" in command or command.endswith(" phrases"):
        env["PHRASES"] = str(published.build_phrases(source.name.partition("-1GB")[0]))
    argv = ["/usr/bin/time", "-f", "peak=%M", "bash", "-o", "pipefail", "-c", command]
    started = time.perf_counter()
    process = subprocess.run(argv, cwd=WORK_DIRECTORY, env=env, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if process.returncode:
        raise CaseFailed(f"{command} failed:\n{process.stderr[-3000:]}")
    reported = re.search(r"seconds=(\S+)", process.stdout)
    peak = int(process.stderr.rpartition("peak=")[2]) / 1000
    return {"seconds": float(reported[1]) if reported else seconds, "peak_mb": peak}


def measure_case(case: Case) -> dict:
    """Time each command of `case`, and check its output against that of the first."""
    source, timings, expected = case.source(), {}, None
    for path in filter(Path.is_file, [source, *source.rglob("*")]):
        with path.open("rb") as file:  # Warm the page cache for every command.
            while file.read(1 << 24):
                pass
    for name, command in {**case.commands, **case.peers}.items():
        runs = [time_command(command, source)]
        actual = case.read_result(WORK_DIRECTORY / "out")
        expected = actual if expected is None else expected
        agreement = compute_agreement(expected, actual)
        min_agreement = case.min_agreement if name in case.peers else 1
        if agreement < min_agreement:
            raise CaseFailed(
                f"{case.name}: {name} has agreement {agreement:.2%}, below {min_agreement:.2%}"
            )
        while len(runs) < MAX_RUNS and sum(run["seconds"] for run in runs) < MAX_REPEAT_SECONDS:
            runs.append(time_command(command, source))
        timings[name] = {**min(runs, key=lambda run: run["seconds"]), "agreement": agreement}
        print(
            f"{case.group}: {case.name}: {name}: {timings[name]['seconds']:.2f} s", file=sys.stderr
        )
    return {
        "group": case.group,
        "name": case.name,
        "commands": {name: timings[name] for name in case.commands},
        "peers": {name: timings[name] for name in case.peers},
    }


def load_cases() -> list[Case]:
    """Return the CASES of each module in this directory that is named `*_cases.py`."""
    paths = sorted(Path(__file__).parent.glob("*_cases.py"))
    return [case for path in paths for case in import_module(path.stem).CASES]


def main() -> None:
    """Run the cases that the command line selects, and write the report."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    filters = sys.argv[1:] or [""]
    subprocess.run([sys.executable, "-m", "streamstep_kernel"], check=True)
    results, failures = [], []
    for case in load_cases():
        if any(text in f"{case.group}: {case.name}" for text in filters):
            try:
                results.append(measure_case(case))
            except CaseFailed as failure:
                failures.append(case.name)
                print(failure, file=sys.stderr)
            (DIRECTORY / "results.json").write_text(json.dumps(results, indent=1))
    shutil.rmtree(WORK_DIRECTORY, ignore_errors=True)
    print(report.format_table(results))
    report.save_chart(results, DIRECTORY / "speed.svg")
    if failures:
        sys.exit(f"These cases failed: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
