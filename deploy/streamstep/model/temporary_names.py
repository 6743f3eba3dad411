"""The paths of saved stdin and of sample files, which encode the user's own file names."""

import re

DIRECTORY_PREFIX = "streamstep-input-"
STDIN_URI = "/dev/stdin"
_COPY = re.compile(rf"/{DIRECTORY_PREFIX}\w+/(?:stdin|sample)/([a-z0-9]+)=([^/]*)(/.*)", re.DOTALL)


def build_copy_name(uri: str) -> str:
    """Return a relative path for a copy of `uri`. It ends with the original's path."""
    scheme, rest = ("file", uri) if uri.startswith("/") else uri.split("://", 1)
    host, *parts = rest.split("/")
    # An S3 key may hold `..`, which must not lead out of the directory of copies.
    parts = ["__" if part == ".." else part for part in parts]
    return "/".join([f"{scheme}={host.replace(':', '=')}", *parts])


def get_original_uri(path: str) -> str:
    """Return the URI that a temporary copy stands for. Any other path is returned as it is."""
    if not (match := _COPY.search(path)):
        return path
    scheme, host, rest = match.groups()
    return rest if scheme == "file" else f"{scheme}://{host.replace('=', ':')}{rest}"
