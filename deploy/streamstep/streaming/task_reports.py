"""How our own tasks report through Hadoop's logs, and how the launcher reads the reports."""

import re
from contextlib import suppress
lazy import json

from streamstep.model.errors import JobFailed, StreamstepError
from streamstep.model.replay import Replay

COUNTER_GROUP = "streamstep"
METADATA_FILE = "_streamstep.json"
_ERROR_PREFIX = "streamstep task error: "
_ERROR_FIELDS = ("cause", "fix", "code", "path", "record_number", "replay")


def format_task_error(error: StreamstepError) -> str:
    """Return `error` as one line of ASCII, which other tasks' log lines cannot split."""
    return _ERROR_PREFIX + json.dumps({name: getattr(error, name) for name in _ERROR_FIELDS})


def parse_task_error(log: str) -> JobFailed | None:
    """Return the last error in `log` that `format_task_error` wrote."""
    for report in reversed(re.findall(f"{_ERROR_PREFIX}(.*)", log)):
        with suppress(ValueError):  # The log may be truncated.
            values = json.loads(report)
            return JobFailed(**values | {"replay": values["replay"] and Replay(*values["replay"])})
    return None
