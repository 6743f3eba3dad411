"""Checks a request against EMR's limits."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from streamstep.model.errors import Refused
from streamstep.runners.emr.names import Json

MAX_STEP_CHARACTERS, MAX_STEPS, MAX_BOOTSTRAP_ACTIONS, MAX_NAME = 10_240, 256, 16, 256
MAX_TAG_KEY, MAX_TAG_VALUE = 128, 256
_build_error = partial(Refused, code="invalid_request")
_SECRET = re.compile(r"(secret|access)[._-]?(access[._-]?)?key|session[._-]?token|password", re.I)


def find_exceeded_limits(request: Json) -> Iterator[Refused]:
    """Yield an error for each exceeded limit. botocore checks none, and EMR checks some late."""
    name = request.get("Name", "")
    if len(name) > MAX_NAME or re.search(r"[<>$|`\x00-\x1f]", name):
        yield _build_error(
            "EMR takes no cluster name that is this long or has any of < > $ | ` in it.",
            "Choose a --name of up to 200 characters.",
        )
    if len(request["Steps"]) > MAX_STEPS:
        yield _build_error(f"EMR takes at most {MAX_STEPS} steps.", "Split the job in two.")
    if len(request.get("BootstrapActions", ())) > MAX_BOOTSTRAP_ACTIONS:
        yield _build_error(
            f"EMR takes {MAX_BOOTSTRAP_ACTIONS} bootstrap actions, including streamstep's own.",
            "Combine some scripts into one.",
        )
    for tag in request.get("Tags", ()):
        if not 0 < len(tag["Key"]) <= MAX_TAG_KEY or len(tag["Value"]) > MAX_TAG_VALUE:
            yield _build_error(
                f"The tag {tag['Key'][:40]!r} is empty or too long.",
                f"A key has 1 to {MAX_TAG_KEY} characters, and a value up to {MAX_TAG_VALUE}.",
            )
    for step in request["Steps"]:
        yield from _check_step_arguments(
            [step["HadoopJarStep"]["Jar"], *step["HadoopJarStep"].get("Args", ())]
        )


def _check_step_arguments(arguments: list[str]) -> Iterator[Refused]:
    if (size := sum(map(len, arguments))) > MAX_STEP_CHARACTERS:
        yield _build_error(
            f"A step's arguments have {size:,} characters, and EMR takes {MAX_STEP_CHARACTERS:,}.",
            "Name directories or patterns in --input and --files, not files or an --input-list.",
        )
    for flag, argument in pairwise(arguments):
        name = argument.partition("=")[0]
        if flag in ("-D", "-cmdenv") and _SECRET.search(name):
            yield _build_error(
                f"{name} looks like a credential, and EMR shows a step's arguments in its logs.",
                "Leave it out: the nodes get their access from their role.",
            )
        elif re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", argument):
            yield _build_error(
                f"EMR takes no control character in an argument: {argument!r}.",
                "Use a printable separator, or a tab.",
            )
