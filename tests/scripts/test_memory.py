"""Each script stays under 512 MB, on worst-case inputs."""

import subprocess
import sys

import pytest

from support import ROOT, WITHOUT_KERNEL

pytestmark = pytest.mark.slow
LIMIT_KB = 500_000
MEASURE = """import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak // 1024 if sys.platform == "darwin" else peak, file=sys.stderr)
sys.exit(code)"""
modes = pytest.mark.parametrize("python", [WITHOUT_KERNEL, []], ids=["alone", "package"])


def run_measured(name, source, target, *arguments, python=(), code=0):
    command = [sys.executable, "-c", MEASURE, sys.executable, *python, ROOT / name, *arguments]
    with open(source, "rb") as stdin, open(target, "wb") as stdout:
        process = subprocess.run(
            command, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE, text=True
        )
    assert process.returncode == code, process.stderr
    assert int(process.stderr.split()[-1]) < LIMIT_KB
    return process.stderr


def count_file(path, *arguments, python=()):
    run_measured("mapper.py", path, "mapped", *arguments, python=python)
    run_measured("reducer.py", "mapped", "reduced", python=python)
    return path.with_name("reduced")


@pytest.mark.parametrize(
    ("python", "words", "ngram"),
    [(WITHOUT_KERNEL, 4_000_000, 1), ([], 30_000_000, 1), ([], 30_000_000, 3)],
)
def test_millions_of_distinct_keys(tmp_path, python, words, ngram):
    with (tmp_path / "in").open("w") as file:
        for start in range(0, words, 100_000):
            file.write(" ".join(map(str, range(start, start + 100_000))) + " ")
    with count_file(tmp_path / "in", "--ngram", str(ngram), python=python).open("rb") as reduced:
        assert sum(line.endswith(b"\t1\n") for line in reduced) == words - ngram + 1


@modes
def test_200_mb_with_no_newline(tmp_path, python):
    (tmp_path / "in").write_bytes(b"some longer words " * 11_200_000)
    expected = "".join(f"{word}\t11200000\n" for word in ("longer", "some", "words"))
    assert count_file(tmp_path / "in", python=python).read_text() == expected


def test_200_mb_of_chinese_with_no_ascii(tmp_path):
    (tmp_path / "in").write_bytes("東京".encode() * 34_000_000)
    assert count_file(tmp_path / "in").read_text() == "京\t34000000\n東\t34000000\n"


@pytest.mark.parametrize(("python", "size"), [(WITHOUT_KERNEL, 2 << 20), ([], 16 << 20)])
@pytest.mark.parametrize("suffix", ["", "𐐀"], ids=["ascii", "wide"])
def test_longest_words_are_counted(tmp_path, python, size, suffix):
    word = b"a" * (size - 5) + suffix.encode()
    (tmp_path / "in").write_bytes(b"".join(b"%d%b " % (n, word) for n in (3, 1, 2, 1)))
    with count_file(tmp_path / "in", python=python).open("rb") as reduced:
        assert [line[:1] + line[-2:-1] for line in reduced] == [b"12", b"21", b"31"]


@modes
@pytest.mark.parametrize("size", [(16 << 20) + 1, 200 << 20])
def test_longer_word_is_refused(tmp_path, python, size):
    (tmp_path / "in").write_bytes(b"b " + b"a" * size + b" b")
    run_measured("mapper.py", "in", "out", python=python, code=1)


@modes
def test_long_json_record_is_read(tmp_path, python):
    (tmp_path / "in").write_bytes('{"text": "😀'.encode() + b"a[1], " * 2_500_000 + b'"}')
    assert count_file(tmp_path / "in", "--field=text", python=python).stat().st_size == 20


def test_chinese_without_spaces_with_script_alone(tmp_path):
    (tmp_path / "in").write_text("".join(f"{'東京' * 5000}{n}。" for n in range(2000)))
    assert "京\t10000000\n" in count_file(tmp_path / "in", python=WITHOUT_KERNEL).read_text()


def test_ngrams_of_long_words_are_counted_up_to_limit(tmp_path):
    (tmp_path / "in").write_bytes(b"".join(b"%d%b " % (n, b"a" * 500_000) for n in range(64)))
    run_measured("mapper.py", "in", "out", "--ngram=32")
    with open("out", "rb") as lines:
        assert sum(1 for _ in lines) == 33
    (tmp_path / "in").write_bytes((b"a" * (8 << 20) + b" ") * 33)
    assert "0.5 MiB" in run_measured("mapper.py", "in", "out", "--ngram=32", code=1)


def test_document_with_more_keys_than_fit(tmp_path, words=6_000_000):
    (tmp_path / "in").write_text(" ".join(map(str, [*range(words), *range(words)])))
    run_measured("mapper.py", "in", "out", "--count=documents")
    lines = (tmp_path / "out").read_bytes()
    assert lines.count(b"\n") == lines.count(b"\t1\n") == words


def test_millions_of_groups(tmp_path, groups=4_000_000):
    (tmp_path / "in").write_text("".join(f'{{"t":"a b","g":"{n}"}}\n' for n in range(groups)))
    run_measured("mapper.py", "in", "out", "--field=t", "--by=g")
    assert (tmp_path / "out").read_bytes().count(b"\t1\n") == 2 * groups


def test_million_phrases(tmp_path):
    phrases = (f"w{n % 1000} x{n // 1000} y{n % 99_991}\n" for n in range(1_000_000))
    (tmp_path / "phrases").write_text("".join(phrases))
    with count_file(tmp_path / "phrases", "--phrases=phrases").open("rb") as reduced:
        assert sum(line.endswith(b"\t1\n") for line in reduced) == 1_000_000
