"""The file in a task's directory through which the launcher tells the task what to do."""

import json
from pathlib import Path
from typing import Any

from streamstep.storage.aws import Aws
from streamstep.storage.context import Context

FILE_NAME = "streamstep-task.json"


def load_configuration() -> tuple[dict[str, Any], Context]:
    """Return the values that `add_task_code` wrote for this task, and a context for its storage."""
    values = json.loads(Path(FILE_NAME).read_bytes())
    return values, Context(aws=Aws(**values["aws"]))
