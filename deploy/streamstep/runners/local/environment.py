"""The variables that a task's programs see, built in the order in which Hadoop builds them."""

import os
import re
from collections.abc import Mapping

from streamstep.model import settings as names
from streamstep.runners.local.refusals import build_unsupported_error

# Only the settings that a task's own JVM makes appear under their deprecated names too.
_ALSO_BY_OLD_NAME = (
    *(f"mapreduce.task.{name}" for name in ("id", "attempt.id", "partition", "ismap")),
    *("mapreduce.job.id", "mapreduce.job.user.name", names.TASK_OUTPUT_DIR, *names.SPLIT_SETTINGS),
)
_ASSIGNMENT = re.compile(r"(?:^|,)([A-Za-z_]\w*)=([^,]*)", re.ASCII)
_SHELL_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)", re.ASCII)


def build_task_variables(
    settings: Mapping[str, str], cmdenv: Mapping[str, str], phase: str
) -> dict[str, str]:
    """Return a task's environment. `settings` holds the job's settings and the task's own."""
    expanded = {name: _expand_variables(text, settings) for name, text in settings.items() if text}
    # No node sets PYTHONUNBUFFERED, and with it a Python mapper is three times slower.
    variables = {name: text for name, text in os.environ.items() if name != "PYTHONUNBUFFERED"}
    variables |= _get_container_variables(expanded, phase)
    expanded |= {names.OLD_NAMES[n]: expanded[n] for n in _ALSO_BY_OLD_NAME if n in expanded}
    limit = names.get_int(settings, "stream.jobconf.truncate.limit", -1)
    for name, text in expanded.items():
        variables[re.sub("[^A-Za-z0-9]", "_", name)] = text if limit < 0 else text[:limit]
    for name, text in cmdenv.items():
        # Hadoop joins these with spaces before it replaces variables, and then splits them again.
        replaced = _expand_variables(text, settings)
        variables[name] = text if replaced == text else replaced.partition(" ")[0]
    return variables


def _expand_variables(text: str, settings: Mapping[str, str]) -> str:
    expanded = names.expand_variables(text, settings)
    unknown = names.VARIABLE.search(expanded)
    # Only a cluster knows its own settings and Java's properties. Their names all have a dot.
    if unknown and "." in unknown[1] and not unknown[1].startswith("env."):
        raise build_unsupported_error(unknown[0], f"Set it with -D {unknown[1]}=VALUE")
    return expanded


def _get_container_variables(settings: Mapping[str, str], phase: str) -> dict[str, str]:
    """Return what `mapreduce.map.env=A=1,B=$HOME` and `mapreduce.map.env.A=1` set on YARN."""
    name = f"mapreduce.{phase}.env"
    variables = dict(_ASSIGNMENT.findall(settings.get(name, settings.get("mapred.child.env", ""))))
    for setting, text in settings.items():
        if setting.startswith(f"{name}."):
            variables[setting.removeprefix(f"{name}.")] = text
    return {
        variable: _SHELL_VARIABLE.sub(lambda match: os.environ.get(match[1], ""), text)
        for variable, text in variables.items()
    }
