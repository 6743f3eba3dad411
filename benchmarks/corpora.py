"""Builds the benchmark's corpora from Debian's packages, in a directory that git ignores."""

import gzip
import random
import re
import subprocess
import tarfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path

DIRECTORY = Path(__file__).resolve().parent.parent / ".bench"
SIZES = {"1KB": 10**3, "10MB": 10**7, "50MB": 5 * 10**7, "100MB": 10**8}
SIZES |= {"500MB": 5 * 10**8, "1GB": 10**9, "10GB": 10**10}
OTHER_LANGUAGES = (
    "cs",
    "de",
    "el",
    "es",
    "fi",
    "fr",
    "hu",
    "it",
    "ko",
    "nl",
    "pl",
    "pt",
    "tr",
    "vi",
)
Source = Callable[[], Iterable[bytes]]


def unpack_package(name: str) -> Path:
    """Download and unpack the Debian package `name` once, and return its directory."""
    unpacked = DIRECTORY / "packages" / name
    if not unpacked.exists():
        unpacked.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "download", "-qq", name], cwd=unpacked.parent, check=True)
        (archive,) = unpacked.parent.glob(f"{name}_*.deb")
        subprocess.run(["dpkg", "-x", archive, unpacked], check=True)
        archive.unlink()
    return unpacked


def read_files(name: str, pattern: str) -> Iterator[bytes]:
    """Yield the decompressed files of the package `name` that match `pattern`."""
    for path in sorted(unpack_package(name).rglob(pattern)):
        if path.is_file() and not path.is_symlink():
            data = path.read_bytes()
            yield gzip.decompress(data) if path.suffix in (".gz", ".dz") else data


def read_source_files(name: str, *suffixes: str) -> Iterator[bytes]:
    """Yield the files with `suffixes` from the tar archive in the source package `name`."""
    archive = max(unpack_package(name).rglob("*.tar.xz"), key=lambda path: path.stat().st_size)
    with tarfile.open(archive, "r|xz") as tar:
        for member in tar:
            if member.name.endswith(suffixes) and member.isfile():
                yield tar.extractfile(member).read()


def read_linux_files(suffix: str) -> Iterator[bytes]:
    """Yield the Linux source files that end in `suffix`."""
    return read_source_files("linux-source-6.1", suffix)


def strip_tags(pages: Iterable[bytes]) -> Iterator[bytes]:
    """Yield `pages` without their HTML tags."""
    return (re.sub(rb"<[^>]*>", b"", page) for page in pages)


def read_bible() -> bytes:
    """Return the King James Bible."""
    program, text = (
        unpack_package("bible-kjv") / "usr/bin/bible",
        unpack_package("bible-kjv-text") / "usr/lib",
    )
    return subprocess.check_output([program, "-p", text, "-l80", "gen1:1-rev22:21"])


def read_mixed() -> Iterator[bytes]:
    """Yield C, dictionaries, manuals in 26 languages and the Bible. No document is repeated."""
    yield from read_linux_files(".c")
    yield from read_files("dict-gcide", "*.dz")
    yield from read_files("dict-wn", "*.dz")
    yield from read_files("linux-doc-6.1", "*.rst.txt")
    yield from strip_tags(read_files("debian-handbook", "*.html"))
    yield read_bible()
    yield from read_linux_files(".h")


def read_held_out() -> Iterator[bytes]:
    """Yield text that no other corpus has, to show whether tuning on those generalizes."""
    for pair in ("deu-eng", "eng-deu", "jpn-eng"):
        yield from read_files(f"dict-freedict-{pair}", "*.dz")
    for language in OTHER_LANGUAGES:
        yield from strip_tags(read_files(f"libreoffice-help-{language}", "*.html"))
    with zipfile.ZipFile(next(unpack_package("openjdk-17-source").rglob("lib/src.zip"))) as java:
        yield from map(java.read, java.namelist())
    yield from read_files("golang-1.19-src", "*.go")
    yield from read_files("rust-src", "*.rs")
    yield from read_source_files(
        "gcc-12-source", ".c", ".cc", ".h", ".adb", ".ads", ".d", ".f90", ".po", ".md"
    )


def read_prose() -> Iterator[bytes]:
    """Yield English manuals, dictionaries and quotations."""
    yield from read_files("perl-doc", "*.pod")
    yield from read_files("python3.11-doc", "*.rst.txt")
    yield from read_files("dict-foldoc", "*.dz")
    yield from read_files("dict-jargon", "*.dz")
    yield from read_files("fortunes", "*[!t8]")
    yield from strip_tags(read_files("postgresql-doc-15", "*.html"))


def create_script_source(letters: str, *sources: tuple[str, str]) -> Source:
    """Return a source of the lines of `sources` that have three consecutive `letters`."""

    def read_lines() -> Iterator[bytes]:
        for name, pattern in sources:
            for page in strip_tags(read_files(name, pattern)):
                text = page.decode(errors="ignore").replace("\0", "\n").splitlines()
                matching = (line.strip() for line in text if re.search(f"[{letters}]{{3}}", line))
                yield "\n".join(matching).encode()

    return read_lines


def generate_logs() -> Iterator[bytes]:
    """Yield web server log lines, each with a new id. Debian ships no large log."""
    rng = random.Random(7)
    words = re.findall("[a-z]{3,}", read_bible().decode())
    for second in range(10**9):
        timestamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(1_800_000_000 + second))
        yield "\n".join(
            f"10.{rng.randrange(4)}.{rng.randrange(256)}.{rng.randrange(256)} {timestamp} "
            f'"GET /{rng.choice(words)}/{rng.choice(words)}?page={rng.randrange(500)} HTTP/1.1" '
            f"{rng.choice((200, 200, 200, 304, 404))} {rng.randrange(90000)} "
            f"request={rng.getrandbits(48):012x}"
            for _ in range(100)
        ).encode()


SOURCES: dict[str, Source] = {
    "mixed": read_mixed,
    "held-out": read_held_out,
    "prose": read_prose,
    "code": lambda: read_linux_files(".h"),
    "logs": generate_logs,
    "russian": create_script_source(
        "а-я", ("fortunes-ru", "*.u8"), ("manpages-ru", "*.gz"), ("libreoffice-help-ru", "*.html")
    ),
    "hindi": create_script_source(
        "\u0900-\u097f",
        ("libreoffice-help-hi", "*.html"),
        ("libreoffice-l10n-hi", "*.mo"),
        ("dict-freedict-eng-hin", "*.dz"),
    ),
    "chinese": create_script_source(
        "\u4e00-\u9fff",
        ("fortunes-zh", "chinese"),
        ("manpages-zh", "*.gz"),
        ("libreoffice-help-zh-cn", "*.html"),
    ),
    "japanese": create_script_source(
        "\u3041-\u30ff", ("manpages-ja", "*.gz"), ("libreoffice-help-ja", "*.html")
    ),
}


def build_once(path: Path, write: Callable[[Path], object]) -> Path:
    """Return `path`, after creating it atomically with `write` if it does not exist."""
    if not path.exists():
        partial = path.with_name(f"{path.name}.partial")
        write(partial)
        partial.rename(path)
    return path


def _write_documents(size: int, documents: Iterable[bytes], path: Path) -> None:
    with path.open("wb") as file:
        for document in documents:
            remaining = size - file.tell()
            # Peers handle invalid bytes, NULs and lone CRs differently.
            clean = document.translate(None, b"\0\r\1")[:remaining].decode(errors="ignore").encode()
            file.write(clean + b"\n")
            if len(document) >= remaining:
                return


def build_corpus(name: str) -> Path:
    """Return a file with up to 1 GB of the corpus `name`, each document once."""
    DIRECTORY.mkdir(exist_ok=True)
    return build_once(
        DIRECTORY / f"{name}.txt", lambda path: _write_documents(10**9, SOURCES[name](), path)
    )


def read_blocks(path: Path, size: int) -> Iterator[bytes]:
    """Yield blocks of whole lines of `path`, of about `size` bytes each."""
    with path.open("rb") as file:
        while lines := file.readlines(size):
            yield b"".join(lines)[:-1]


def build_text(name: str, size: str) -> Path:
    """Return a file of `size` with evenly spaced blocks of the corpus `name`, cycled if short."""

    def write(path: Path) -> None:
        blocks = list(read_blocks(build_corpus(name), 1 << 18))
        step = max(build_corpus(name).stat().st_size // SIZES[size], 1)
        _write_documents(SIZES[size], cycle(blocks[::step]), path)

    return build_once(DIRECTORY / f"{name}-{size}.txt", write)


def build_two_counts() -> Path:
    """Return a directory with two results to merge: the trigrams of two texts."""

    def write(directory: Path) -> None:
        for name in ("mixed", "held-out"):
            argv = ["--input", build_text(name, "1GB"), "--output", directory / name, "--ngram=3"]
            subprocess.run(["streamstep", *argv], check=True)

    return build_once(DIRECTORY / "two-counts", write)


def build_counts(size: str) -> Path:
    """Return a result of `size` in 64 MB parts, sampled from the 5-grams of two texts."""

    def write_ngrams(directory: Path) -> None:
        inputs = [f"--input={build_text(name, '1GB')}" for name in ("mixed", "code")]
        subprocess.run(["streamstep", *inputs, "--output", directory, "--ngram=5"], check=True)

    def write(directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        full_part = build_once(DIRECTORY / "5-grams", write_ngrams) / "part-00000"
        block_size = min(SIZES[size], 10**6)
        step = max(full_part.stat().st_size // SIZES[size], 1)
        blocks = islice(
            read_blocks(full_part, block_size), 0, step * (SIZES[size] // block_size), step
        )
        for number, block in enumerate(blocks):
            with (directory / f"part-{number // 64:05}").open("ab") as part:
                part.write(block + b"\n")
        (directory / "_SUCCESS").touch()

    return build_once(DIRECTORY / f"counts-{size}", write)
