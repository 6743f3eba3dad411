"""The Hadoop settings that streamstep reads or sets, and their names before Hadoop 2."""

import os
import re
from collections.abc import Mapping

from streamstep.model.errors import Refused

REDUCES = "mapreduce.job.reduces"
MAPS = "mapreduce.job.maps"
JOB_NAME = "mapreduce.job.name"
TIMEOUT = "mapreduce.task.timeout"
RECURSIVE = "mapreduce.input.fileinputformat.input.dir.recursive"
IGNORE_SUBDIRECTORIES = "mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs"
MIN_SPLIT = "mapreduce.input.fileinputformat.split.minsize"
MAX_SPLIT = "mapreduce.input.fileinputformat.split.maxsize"
IGNORE_KEY = "stream.map.input.ignoreKey"
COMPARATOR = "mapreduce.job.output.key.comparator.class"
COMPARATOR_OPTIONS = "mapreduce.partition.keycomparator.options"
PARTITIONER_OPTIONS = "mapreduce.partition.keypartitioner.options"
FIELD_SEPARATOR = "mapreduce.map.output.key.field.separator"
KEY_VALUE_SEPARATOR = "mapreduce.input.keyvaluelinerecordreader.key.value.separator"
OUTPUT_SEPARATOR = "mapreduce.output.textoutputformat.separator"
COMPRESS = "mapreduce.output.fileoutputformat.compress"
CODEC = "mapreduce.output.fileoutputformat.compress.codec"
LINES_PER_MAP = "mapreduce.input.lineinputformat.linespermap"
INPUT_DIR = "mapreduce.input.fileinputformat.inputdir"
OUTPUT_DIR = "mapreduce.output.fileoutputformat.outputdir"
TASK_OUTPUT_DIR = "mapreduce.task.output.dir"
SPLIT_SETTINGS = tuple(f"mapreduce.map.input.{name}" for name in ("file", "start", "length"))

NLINE_FORMAT = "org.apache.hadoop.mapred.lib.NLineInputFormat"
COMBINE_FORMAT = "org.apache.hadoop.mapred.lib.CombineTextInputFormat"
KEY_FIELD_PARTITIONER = "org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"
FRAMEWORK_COUNTERS = "Map-Reduce Framework"

OLD_NAMES = {
    REDUCES: "mapred.reduce.tasks",
    MAPS: "mapred.map.tasks",
    JOB_NAME: "mapred.job.name",
    TIMEOUT: "mapred.task.timeout",
    RECURSIVE: "mapred.input.dir.recursive",
    MIN_SPLIT: "mapred.min.split.size",
    MAX_SPLIT: "mapred.max.split.size",
    COMPARATOR: "mapred.output.key.comparator.class",
    COMPARATOR_OPTIONS: "mapred.text.key.comparator.options",
    PARTITIONER_OPTIONS: "mapred.text.key.partitioner.options",
    FIELD_SEPARATOR: "map.output.key.field.separator",
    KEY_VALUE_SEPARATOR: "key.value.separator.in.input.line",
    OUTPUT_SEPARATOR: "mapred.textoutputformat.separator",
    COMPRESS: "mapred.output.compress",
    CODEC: "mapred.output.compression.codec",
    LINES_PER_MAP: "mapred.line.input.format.linespermap",
    INPUT_DIR: "mapred.input.dir",
    OUTPUT_DIR: "mapred.output.dir",
    TASK_OUTPUT_DIR: "mapred.work.output.dir",
    "mapreduce.input.pathFilter.class": "mapred.input.pathFilter.class",
    "mapreduce.job.cache.archives": "mapred.cache.archives",
    "mapreduce.job.cache.files": "mapred.cache.files",
    "mapreduce.job.counters.max": "mapreduce.job.counters.limit",
    "mapreduce.job.priority": "mapred.job.priority",
    "mapreduce.job.queuename": "mapred.job.queue.name",
    "mapreduce.job.skiprecords": "mapred.skip.on",
    "mapreduce.job.user.name": "user.name",
    "mapreduce.job.working.dir": "mapred.working.dir",
    "mapreduce.map.env": "mapred.map.child.env",
    "mapreduce.reduce.env": "mapred.reduce.child.env",
    "mapreduce.map.memory.mb": "mapred.job.map.memory.mb",
    "mapreduce.reduce.memory.mb": "mapred.job.reduce.memory.mb",
    "mapreduce.map.java.opts": "mapred.map.child.java.opts",
    "mapreduce.reduce.java.opts": "mapred.reduce.child.java.opts",
    "mapreduce.map.output.compress": "mapred.compress.map.output",
    "mapreduce.map.output.compress.codec": "mapred.map.output.compression.codec",
    "mapreduce.map.skip.maxrecords": "mapred.skip.map.max.skip.records",
    "mapreduce.reduce.skip.maxgroups": "mapred.skip.reduce.max.skip.groups",
    "mapreduce.map.speculative": "mapred.map.tasks.speculative.execution",
    "mapreduce.reduce.speculative": "mapred.reduce.tasks.speculative.execution",
    "mapreduce.task.io.sort.mb": "io.sort.mb",
    "mapreduce.map.maxattempts": "mapred.map.max.attempts",
    "mapreduce.reduce.maxattempts": "mapred.reduce.max.attempts",
    "mapreduce.map.failures.maxpercent": "mapred.max.map.failures.percent",
    "mapreduce.reduce.failures.maxpercent": "mapred.max.reduce.failures.percent",
    "mapreduce.input.linerecordreader.line.maxlength": "mapred.linerecordreader.maxlength",
    "mapreduce.job.id": "mapred.job.id",
    "mapreduce.task.id": "mapred.tip.id",
    "mapreduce.task.attempt.id": "mapred.task.id",
    "mapreduce.task.ismap": "mapred.task.is.map",
    "mapreduce.task.partition": "mapred.task.partition",
    "mapreduce.map.input.file": "map.input.file",
    "mapreduce.map.input.start": "map.input.start",
    "mapreduce.map.input.length": "map.input.length",
}
VARIABLE = re.compile(r"\$\{([^}$ ]+)}")
MAX_SUBSTITUTIONS = 20
_CURRENT_NAMES = {old: current for current, old in OLD_NAMES.items()}


def rename_deprecated_keys(settings: Mapping[str, object]) -> dict[str, str]:
    """Return `settings` under their current names, with the values as Hadoop spells them."""
    return {
        _CURRENT_NAMES.get(name, name): str(value).lower()
        if isinstance(value, bool)
        else str(value)
        for name, value in settings.items()
    }


def expand_variables(text: str, settings: Mapping[str, str]) -> str:
    """Replace `${setting}` and `${env.NAME}`. As in Hadoop, stop at the first unknown name."""
    expanded = text
    for _ in range(MAX_SUBSTITUTIONS):
        match = VARIABLE.search(expanded)
        if not match or (found := _get_variable(match[1], settings)) is None:
            return expanded
        if match[0] in found:
            return text
        expanded = expanded[: match.start()] + found + expanded[match.end() :]
    raise Refused(
        f"Hadoop replaces at most {MAX_SUBSTITUTIONS - 1} variables in a value, and {text!r} "
        "needs more.",
        "Check for settings that refer to each other.",
        code="invalid_setting",
    )


def _get_variable(name: str, settings: Mapping[str, str]) -> str | None:
    if not (match := re.fullmatch(r"env\.(.+?)(?:(:?-)(.*))?", name)):
        return settings.get(_CURRENT_NAMES.get(name, name)) or None
    found = os.environ.get(match[1])
    return (found or match[3]) if match[2] == ":-" or found is None else found


def get_string(settings: Mapping[str, str], name: str, default: str = "") -> str:
    """Return a setting. An empty one gives `default`, since Hadoop drops empty values."""
    return expand_variables(settings.get(name) or default, settings)


def get_int(settings: Mapping[str, str], name: str, default: int) -> int:
    """Return a decimal or hexadecimal setting, or raise Refused."""
    text = get_string(settings, name, str(default))
    try:
        return int(text, 16 if "0x" in text.lower() else 10)
    except ValueError:
        raise Refused(
            f"{name} is {text!r}.", "Set it to an integer.", code="invalid_setting"
        ) from None


def get_bool(settings: Mapping[str, str], name: str, default: bool = False) -> bool:
    """Return a boolean setting. As in Hadoop, any other value gives `default`."""
    return {"true": True, "false": False}.get(get_string(settings, name).strip().lower(), default)
