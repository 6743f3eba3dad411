"""Builds the command that starts one of our tasks on a cluster, and its configuration file."""

import json
from collections.abc import Mapping
from typing import Any

from streamstep.model.capacity import Capacity
from streamstep.model.job import Step
from streamstep.storage.context import Context
from streamstep.streaming.commands import join_command
from streamstep.tasks.configuration import FILE_NAME


def build_python_command(capacity: Capacity, module: str, *arguments: str) -> str:
    """Return the streaming command that runs `module` with `arguments` on the tasks' Python."""
    # Behind `env`, the interpreter is not taken for a program that has to be shipped.
    return join_command(["env", *capacity.python, "-m", module, *arguments])


def add_task_code(
    step: Step, configuration: Mapping[str, Any], capacity: Capacity, context: Context
) -> Step:
    """Return `step` with no planner, and with the file from which a task reads `configuration`."""
    aws = context.aws
    values = {
        **configuration,
        "direct_schemes": list(capacity.direct_schemes),
        "aws": {"requester_pays": aws.requester_pays, "no_sign_request": aws.no_sign_request},
    }
    if "s3" in capacity.direct_schemes:
        values["aws"]["region"] = aws.session.region_name
    return step.replace_plan(
        planner=None, generated_files={**step.plan.generated_files, FILE_NAME: json.dumps(values)}
    )
