"""Mappers for Common Crawl's WARC and WAT files."""


def map_server(record):
    """Yield the Server header of each HTTP response in a WARC file."""
    if record["WARC-Type"] == "response":
        headers = {name.lower(): value for name, value in record["http_headers"].items()}
        yield headers.get("server"), 1


def map_links(record):
    """Yield the host of each absolute link on the pages that a WAT file describes."""
    payload = (record.get("json") or {}).get("Envelope", {}).get("Payload-Metadata", {})
    html = payload.get("HTTP-Response-Metadata", {}).get("HTML-Metadata", {})
    for link in html.get("Links", ()):
        if link.get("url", "").startswith(("http://", "https://")):
            yield link["url"].split("/")[2], 1
