"""WARC, WET and WAT."""

import gzip

from corpus import encode_warc_record, encode_wet, read_all, read_dicts, read_error, save_file

HTTP = "application/http; msgtype=response"
RESPONSE = b"HTTP/1.1 200 OK\r\nserver: nginx\r\nContent-Encoding: gzip\r\n\r\n"
WARC = encode_warc_record("warcinfo", b"") + encode_warc_record(
    "response", RESPONSE + gzip.compress(b"<p>fox"), content_type=HTTP
)


def test_wet_reader_needs_no_field_and_gives_headers():
    file = save_file("a.wet", encode_wet(["one", "two"]))

    assert read_all(file) == ["one", "two"]
    assert read_all(file, group_field="warc-target-uri")[0] == (b"http://example.com/", "one")


def test_wet_reader_accepts_40_kb_url():
    uri = "http://example.com/" + "a" * 40_000
    file = save_file("a.wet", encode_warc_record("conversion", b"fox", uri))

    assert read_dicts(file, "WARC-Target-URI", "text") == [{"WARC-Target-URI": uri, "text": "fox"}]


def test_warc_reader_gives_http_fields():
    file = save_file("a.warc.gz", gzip.compress(WARC))

    [record] = read_dicts(file)

    assert (record["http_status"], record["content"]) == (200, b"<p>fox")
    assert record["http_headers"]["server"] == "nginx"
    assert read_all(file, "http_headers.Server", "content") == ["nginx\n<p>fox"]
    assert read_error(file).code == "field_required"
    assert read_error(file, "url").code == "missing_field"


def test_wat_reader_gives_json():
    body = b'{"Envelope": {"Links": [{"url": "a"}, {"url": "b"}]}}'
    file = save_file("a.wat", encode_warc_record("metadata", body, content_type="application/json"))

    assert read_all(file, "json.Envelope.Links.*.url") == ["a\nb"]
