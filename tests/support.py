"""What the tests share: ways to run the product, and a plain reading of the word rule."""

import contextlib
import io
import os
import random
import signal
import subprocess
import sys
import threading
import time
import unicodedata
from collections import Counter
from pathlib import Path
from unittest import mock

from streamstep import Listener

ROOT = Path(__file__).resolve().parent.parent
LAUNCH = [sys.executable, str(ROOT / "deploy/launch.py")]
ON_EMR = ["--input", "s3://jobs/in/", "--output", "s3://jobs/out/", "--poll-seconds", "0.05"]
FRUIT = {"apple": 2, "cherry": 1, "orange": 3}
ALONE = [(0x3040, 0x309F), (0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x3FFFF)]


def run_streamstep(*arguments, code=0, in_process=False, **how):
    """Run the command, and check its exit code.

    `in_process` spares the import of boto3, and puts the exception that was shown in `.error`.
    """
    argv = list(map(str, arguments))
    if in_process:
        from streamstep.cli import main
        from streamstep.cli.display import Display

        out, err = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            mock.patch.object(
                Display, "error", autospec=True, side_effect=Display.error
            ) as show_error,
        ):
            exit_code = main(argv)
        done = subprocess.CompletedProcess(
            argv, exit_code, out.buffer.getvalue().decode(), err.getvalue()
        )
        done.error = show_error.call_args and show_error.call_args.args[1]
    else:
        done = subprocess.run([*LAUNCH, *argv], capture_output=True, errors="replace", **how)
    assert done.returncode == code, done.stderr
    assert "/streamstep/cli/" not in done.stderr, "a traceback of our own"
    return done


def launch_on_emr(*arguments, code=0):
    return run_streamstep(*ON_EMR, *arguments, code=code, in_process=True)


@contextlib.contextmanager
def start_streamstep(*arguments, seconds=240):
    with subprocess.Popen(
        [*LAUNCH, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background of a shell would pass on an ignored Ctrl-C.
        preexec_fn=lambda: [
            signal.signal(n, signal.SIG_DFL) for n in (signal.SIGINT, signal.SIGHUP)
        ],
    ) as process:
        watchdog = threading.Timer(seconds, process.kill)
        watchdog.start()
        try:
            yield process
            process.wait()
        finally:
            watchdog.cancel()
            process.kill()


WITHOUT_KERNEL = ["-S", "-P"]  # Python then sees only its standard library.


def run_script(name, data, *arguments, code=0, kernel=True, env=None):
    """Run mapper.py or reducer.py."""
    command = [sys.executable, *([] if kernel else WITHOUT_KERNEL), ROOT / name, *arguments]
    data = data.encode() if isinstance(data, str) else data
    done = subprocess.run(
        command, input=data, capture_output=True, env={**os.environ, **(env or {})}
    )
    assert done.returncode == code, done.stderr
    assert b"Traceback" not in done.stderr
    return done


def parse_counts(lines):
    counts = Counter()
    for line in lines.split(b"\n")[:-1]:
        word, count = line.rsplit(b"\t", 1)
        counts[word.decode()] += int(count)
    return counts


def count_in_pipe(data, *arguments, **how):
    return parse_counts(run_script("mapper.py", data, *arguments, **how).stdout)


def read_output(directory="out"):
    return b"".join(path.read_bytes() for path in sorted(Path(directory).glob("part-*")))


def read_files(directory):
    return {p.name: p.read_bytes() for p in Path(directory).iterdir() if not p.name.startswith(".")}


def write_file(name, data):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"{condition} was still false after {seconds} s"
        time.sleep(0.02)


def split_reference_words(text, tokens="words", case="lower"):
    """The word rule, one character at a time, as docs/word-count.md states it."""
    recase = {"lower": str.lower, "fold": str.casefold, "keep": str}[case]
    if tokens == "whitespace":
        return [recase(word) for word in text.replace("\ufeff", "").split()]
    text = "".join(char for char in text if char not in "\u00ad\u2060\ufeff").replace("’", "'")

    def classify(char):
        category = unicodedata.category(char)
        in_blocks = any(first <= ord(char) <= last for first, last in ALONE)
        if in_blocks and (category[0] == "L" or (category == "Cn" and ord(char) > 0x309F)):
            return "alone"
        return {"L": "letter", "N": "letter", "M": "mark"}.get(category[0])

    words, state = [], None
    for char, following in zip(text, text[1:] + " ", strict=False):
        joins = char in "'\u200c\u200d\u05f3\u05f4" and classify(following) in ("letter", "mark")
        if (classify(char) == "mark" and state) or (
            state == "letter" and (classify(char) == state or joins)
        ):
            words[-1] += char
        elif classify(char) in ("letter", "alone"):
            words.append(char)
            state = classify(char)
        else:
            state = None
    dotted_i = "i" if case == "keep" else "i\u0307"
    return [unicodedata.normalize("NFC", recase(word).replace(dotted_i, "i")) for word in words]


def compute_reference_counts(text, ngram=1, stopwords="", **rule):
    stop, counts = set(split_reference_words(stopwords, **rule)), Counter()
    for line, times in Counter(text.replace("\r", "\n").split("\n")).items():
        words = split_reference_words(line, **rule)
        for start in range(len(words) - ngram + 1):
            if not stop.intersection(words[start : start + ngram]):
                counts[" ".join(words[start : start + ngram])] += times
    return counts


def generate_text(size, seed=1):
    """At least `size` bytes of lines in several scripts."""
    rng = random.Random(seed)
    vocabulary = [
        "the",
        "The",
        "of",
        "and",
        "Don’t",
        "it's",
        "café",
        "CAFÉ",
        "Straße",
        "ΟΔΟΣ",
        "слово",
        "हिन्दी",
        "東京はカフェ",
        "3.14",
    ]
    vocabulary += ["".join(rng.choices("abcdefghé", k=rng.randint(1, 24))) for _ in range(300)]
    lines = [
        "".join(
            rng.choice(vocabulary) + rng.choice(" " * 8 + ",-。\t")
            for _ in range(rng.randint(0, 12))
        )
        for _ in range(500)
    ]
    return "\n".join(rng.choices(lines, k=size // 60)) + "\n"


class Transcript(Listener):
    """Collects the notes and warnings of a run."""

    def __init__(self):
        self.text = ""

    def note(self, message):
        self.text += f"{message}\n"

    warn = note
