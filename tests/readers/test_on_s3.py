"""Reading from S3, with delays and faults added to the server."""

import gzip
import random
import threading
import time
from collections import Counter

import pyarrow as pa
import pytest
from corpus import FORMATS, encode_table, generate_texts, read_all, read_error

from streamstep import readers
from streamstep.model.errors import JobFailed, Refused
from streamstep.storage import ranges
from streamstep.storage.aws import Aws, AwsError
from streamstep.storage.context import Context
from streamstep.storage.splits import Split

LINES = "".join(f"line {n}\n" for n in range(40_000))


@pytest.fixture(autouse=True)
def small_ranges(monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_BYTES", 40_000)


@pytest.fixture
def context(s3):
    return Context()


@pytest.fixture
def put_object(s3, context):
    def put(name, data):
        s3.put(uri := f"s3://jobs/{name}", data)
        return context.get_store(uri).stat(uri)

    return put


class Latency:
    """Delays each read, and notes how many wait at once."""

    def __init__(self, server):
        self.now = self.max_concurrent = 0
        self._lock = threading.Lock()
        server.on("GetObject", self._delay)

    def _delay(self, call):
        with self._lock:
            self.now += 1
            self.max_concurrent = max(self.max_concurrent, self.now)
        time.sleep(0.1)
        with self._lock:
            self.now -= 1


def sum_requested_bytes(server):
    spans = [call.request.range.ranges[0] for call in server.calls if call.action == "GetObject"]
    return sum(end - start for start, end in spans)


def test_read_splits_reads_each_format_in_ranges(put_object, context):
    expected = generate_texts(1500)
    for name in ("a.jsonl", "a.jsonl.bz2", "a.csv", "a.parquet", "a.zip", "a.warc.wet.gz"):
        file = put_object(name, FORMATS[name](expected))
        assert read_all(file, "text", size=file.size // 2 + 1, context=context) == expected


def test_range_reader_bounds_prefetch(s3, put_object, context):
    file, latency = put_object("a.txt", LINES), Latency(s3)

    with context.get_store(file.uri).open(file) as stream:
        first = stream.read(10)
        time.sleep(0.3)
        assert sum_requested_bytes(s3) <= (ranges.RANGES_AHEAD + 1) * ranges.RANGE_BYTES
        assert first + stream.read() == LINES.encode()

    assert 1 < latency.max_concurrent <= ranges.RANGES_AHEAD + 1
    assert sum_requested_bytes(s3) == file.size


def test_read_splits_prefetches_small_files_with_one_request_each(s3, put_object, context):
    splits = [Split.from_file(put_object(f"{n}.gz", gzip.compress(b"%d" % n))) for n in range(8)]
    latency = Latency(s3)

    read = readers.read_splits(splits, context.get_store, readers.ReadOptions(), Counter())

    assert [b"".join(t.blocks) for _, parts in read for t in parts] == [b"%d" % n for n in range(8)]
    assert latency.max_concurrent > 2
    assert len(s3.sent("GetObject")) == 8


def test_parquet_reader_downloads_only_named_columns(s3, put_object, context):
    table = pa.table({"image": [random.randbytes(40_000) for _ in range(100)], "text": ["a"] * 100})
    file = put_object("a.parquet", encode_table(table, row_group_size=10))

    assert read_all(file, "text", context=context) == ["a"] * 100
    assert sum_requested_bytes(s3) < file.size / 20


def test_parquet_reader_prefetches_row_groups(s3, put_object, context):
    rows = [random.randbytes(500).hex() for _ in range(300)]
    file = put_object("a.parquet", encode_table(pa.table({"text": rows}), row_group_size=10))
    latency = Latency(s3)

    assert read_all(file, "text", size=file.size - 1, context=context) == rows
    assert latency.max_concurrent > 2
    assert sum_requested_bytes(s3) < 1.8 * file.size


def test_range_reader_supports_random_access():
    rng = random.Random(1)
    data = rng.randbytes(500_000)
    reader = ranges.RangeReader(lambda start, end: data[start:end], len(data), 0, 90_000)

    for _ in range(300):
        if rng.random() < 0.2:
            reader.expect([sorted(rng.sample(range(600_000), 2)) for _ in range(3)])
        start = reader.seek(rng.randrange(510_000)) if rng.random() < 0.5 else reader.tell()
        size = rng.choice([1, 999, 130_000])
        assert reader.read(size) == data[start : start + size]


def test_read_retries_throttling_and_dropped_connections(s3, put_object, context):
    def truncate_body(call):
        response = call.forward()
        response.response = [response.get_data()[:1000]]
        response.automatically_set_content_length = False
        return response

    file = put_object("a.txt", LINES)
    s3.on("GetObject", lambda call: call.error("SlowDown", 503), times=3)
    s3.on("GetObject", lambda call: call.drop_connection(), times=3)
    s3.on("GetObject", truncate_body, times=3)

    assert read_all(file, context=context) == [LINES]
    assert not any(times for _, _, times in s3.hooks)


def test_read_fails_after_persistent_throttling(s3, put_object, context):
    file = put_object("a.txt", "fox")
    s3.on("GetObject", lambda call: call.error("SlowDown", 503))

    with pytest.raises(JobFailed) as raised:
        read_all(file, context=context)
    assert raised.value.path == file.uri


def test_read_fails_if_object_is_replaced(s3, put_object, context):
    file = put_object("a.txt", "old fox")
    s3.put(file.uri, "new fox")

    assert read_error(file, context=context).code == "file_changed"


def test_requester_pays_is_suggested_and_sent(s3, put_object, context):
    def deny_unless_paid(call):
        if "x-amz-request-payer" not in call.request.headers:
            return call.error("AccessDenied", 403)

    uri = put_object("a.txt", "fox").uri
    s3.on("GetObject", deny_unless_paid)
    s3.on("ListBucket", deny_unless_paid)
    paying = Context(aws=Aws(requester_pays=True))

    with pytest.raises(AwsError, match="--requester-pays") as failure:
        context.get_store(uri).stat(uri)
    assert not isinstance(failure.value, Refused)
    assert read_all(paying.get_store(uri).stat(uri), context=paying) == ["fox"]


def test_no_sign_request_signs_only_private_buckets(s3):
    def deny_unsigned(call):
        if "Authorization" not in call.request.headers and "/jobs" in call.request.path:
            return call.error("AccessDenied", 403)

    s3.client("s3").create_bucket(Bucket="public")
    s3.client("s3").put_object(Bucket="public", Key="a.txt", Body=b"fox", ACL="public-read")
    s3.put("s3://jobs/a.txt", "hen")
    s3.on("ListBucket", deny_unsigned)
    context = Context(aws=Aws(no_sign_request=True))
    store = context.get_store("s3://public")

    assert read_all(store.stat("s3://public/a.txt"), context=context) == ["fox"]
    assert not any("Authorization" in call.request.headers for call in s3.calls)
    assert read_all(store.stat("s3://jobs/a.txt"), context=context) == ["hen"]


def test_csv_reader_downloads_file_about_once(s3, put_object, context, monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_BYTES", 8 << 20)
    rows = [f"{n},{'plain ' * 100}\n" for n in range(20_000)]
    file = put_object("a.csv", "".join(["id,text\n", '0,"one, quoted"\n', *rows]))

    assert len(read_all(file, "text", size=file.size // 8 + 1, context=context)) == 20_001
    assert sum_requested_bytes(s3) < 1.2 * file.size


def test_where_on_partition_field_downloads_no_excluded_file(s3, put_object, context):
    file = put_object("lang=de/a.jsonl", '{"text": "a"}')

    assert read_all(file, "text", where=('lang == "en"',), context=context) == []
    assert not s3.sent("GetObject")
