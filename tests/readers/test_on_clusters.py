"""One corpus in every format gives the same counts on each runner."""

import gzip
import re

import pytest
from corpus import FORMATS, count_words, generate_texts

from support import (
    ROOT,
    compute_reference_counts,
    launch_on_emr,
    parse_counts,
    read_output,
    run_streamstep,
    write_file,
)

TEXTS = generate_texts(200)
EXPECTED = {
    word: n * len(FORMATS) for word, n in compute_reference_counts("\n".join(TEXTS)).items()
}


def test_count_reads_every_format_on_hadoop(hadoop):
    for name, save in FORMATS.items():
        write_file(f"in/{name}", save(TEXTS))

    run_streamstep("--runner=hadoop", "--input=in", "--output=out", "--field=text", in_process=True)

    assert parse_counts(read_output()) == EXPECTED


@pytest.mark.slow
def test_count_reads_every_format_on_emr(real_emr, package_index):
    real_emr.client("s3").delete_object(Bucket="jobs", Key="in/a.txt")
    for name, save in FORMATS.items():
        real_emr.put(f"s3://jobs/in/{name}", save(TEXTS))

    launch_on_emr("--field=text")

    assert parse_counts(real_emr.get("s3://jobs/out/part-00000")) == EXPECTED


def test_documented_commands_read_common_crawl_and_parquet(s3):
    crawl = "crawl-data/CC-MAIN-2024-22"
    page = f"{crawl}/segments/1715971057216.39/wet/00000.warc.wet.gz"
    for bucket in ("commoncrawl", "my-jobs"):
        s3.client("s3").create_bucket(Bucket=bucket)
    s3.put(f"s3://commoncrawl/{page}", FORMATS["a.warc.wet.gz"](["red fox"]))
    s3.put(f"s3://commoncrawl/{crawl}/wet.paths.gz", gzip.compress(f"{page}\n".encode()))
    write_file("fineweb/000.parquet", FORMATS["a.parquet"](["red fox"]))
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/input.md").read_text(), re.DOTALL)

    for command in "".join(blocks).replace("\\\n", "").splitlines():
        run_streamstep(*command.split()[1:], "--runner=local", in_process=True)

    on_s3 = [s3.get(f"s3://my-jobs/{name}/part-00000") for name in ("crawl",)]
    assert [*on_s3, read_output("counts")] == [b"fox\t1\nred\t1\n"] * 2


def test_count_on_hadoop_filters_partitions_and_reads_underscore_names(hadoop):
    write_file("in/lang=de/_posts/_a.jsonl", '{"text": "Fuchs", "n": 2}\n{"text": "Huhn", "n": 1}')
    write_file("in/lang=en/a.csv", "n;text\n5;fox\n")
    write_file("in/README.md", "# Animals")

    count_words("in", "--runner=hadoop", "--field=text", "--by=lang", "--where=int(n) > 1")

    assert read_output() == b"de\tfuchs\t1\nen\tfox\t1\n"


def test_count_on_hadoop_fails_on_split_file_without_field(hadoop):
    write_file("in/a.jsonl", '{"text": "fox"}\n')
    path = write_file("in/b.jsonl", '{"content": "hen"}\n' * 300_000)

    done = count_words("in", "--runner=hadoop", "--field=text", code=1)

    assert (done.error.code, done.error.path) == ("missing_field", str(path.resolve()))
