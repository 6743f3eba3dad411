"""Refuses, by name, the Java classes and settings that only Hadoop can honour.

A setting that is neither refused here nor read in semantics.py or environment.py cannot change
what a streaming job writes. It tunes Hadoop, and tasks see it as a variable.
"""

import re

from streamstep.model import settings as names
from streamstep.model.errors import Refused
from streamstep.model.job import Step
from streamstep.storage import compression
from streamstep.streaming.commands import is_java_class

_LIB = "org.apache.hadoop.mapred.lib."
IDENTITY_MAPPER, IDENTITY_REDUCER = f"{_LIB}IdentityMapper", f"{_LIB}IdentityReducer"
KEY_ONLY = "keyonlytext"
INPUT_FORMATS = {
    "TextInputFormat": "text",
    "org.apache.hadoop.mapred.TextInputFormat": "text",
    "KeyValueTextInputFormat": "key-value",
    "org.apache.hadoop.mapred.KeyValueTextInputFormat": "key-value",
    names.COMBINE_FORMAT: "combine",
    names.NLINE_FORMAT: "lines",
}
_COMPARATORS = (
    f"{_LIB}KeyFieldBasedComparator",
    "org.apache.hadoop.mapreduce.lib.partition.KeyFieldBasedComparator",
)
# Each pattern of names, with the values that the local runner can honour.
_SETTINGS = {
    # Java classes, and the formats in which Hadoop talks to the programs
    re.escape(names.COMPARATOR): _COMPARATORS,
    re.escape(names.CODEC): tuple(compression.CODECS),
    r"(mapred|mapreduce|stream)\..*\.class|mapred\.(mapper|reducer)\.new-api": (),
    r"stream\.(map|reduce)\.input": ("text",),
    r"stream\.(map|reduce)\.output": ("text", KEY_ONLY),
    r"stream\.(map|combine|reduce)\.streamprocessor|stream\.recordreader\..*": (),
    r"aggregator\.descriptor\..*|aggregate\.max\.num\.unique\.values": (),
    r"io\.compression\.codecs|io\.serializations": (),
    r"stream\.stderr\.reporter\.prefix": ("reporter:",),
    # Which input is read, and what a record is
    rf"{re.escape(names.INPUT_DIR)}|mapreduce\.job\.working\.dir": (),
    r"textinputformat\.record\.delimiter|mapreduce\.input\.linerecordreader\.line\.maxlength": (),
    # Jobs that succeed without some of their input
    r"mapreduce\.(map|reduce)\.(failures\.maxpercent|skip\.max\w+)": ("0",),
    r"mapreduce\.job\.skiprecords": ("false",),
    r"stream\.minRecWrittenToEnableSkip_": (),
    # What a task finds around it, and what the job leaves
    r"mapreduce\.job\.cache\.(files|archives)|tmpfiles|tmparchives": (),
    r"stream\.addenvironment|mapreduce\.admin\.user\.env.*": (),
    r"mapreduce\.fileoutputcommitter\.marksuccessfuljobs": ("true",),
}
_OWN_OPTIONS = {
    names.INPUT_DIR: "--input",
    "mapreduce.job.cache.files": "--files",
    "mapreduce.job.cache.archives": "--archives",
    "stream.addenvironment": "--env",
}


def build_unsupported_error(feature: str, alternative: str = "Remove it") -> Refused:
    """Return the refusal of a `feature` that needs Hadoop."""
    return Refused(
        f"The local runner cannot honour {feature}.",
        f"{alternative}, or run the job with --runner hadoop or on EMR.",
        code="needs_hadoop",
    )


def check_local_support(step: Step) -> None:
    """Raise Refused if `step` names a class or a setting that the local runner cannot honour."""
    identities = {"mapper": IDENTITY_MAPPER, "reducer": IDENTITY_REDUCER}
    for role, command in step.commands.items():
        if is_java_class(command) and command != identities.get(role):
            raise build_unsupported_error(f"the Java class {command}")
    options = {
        "-partitioner": (step.partitioner, (names.KEY_FIELD_PARTITIONER, f"{_LIB}HashPartitioner")),
        "-inputformat": (step.input_format, INPUT_FORMATS),
        "-inputreader": (step.input_reader, ()),
        "-outputformat": (step.output_format, ["org.apache.hadoop.mapred.TextOutputFormat"]),
        "-io": (step.io, ["text"]),
    }
    for option, (value, honoured) in options.items():
        if value is not None and value not in honoured:
            raise build_unsupported_error(f"{option} {value}")
    for name in step.settings:
        value = names.get_string(step.settings, name)
        values = next((v for pattern, v in _SETTINGS.items() if re.fullmatch(pattern, name)), None)
        if value and values is not None and value not in values:
            old_name = f" ({names.OLD_NAMES[name]})" if name in names.OLD_NAMES else ""
            alternative = f"Use {_OWN_OPTIONS[name]}" if name in _OWN_OPTIONS else "Remove it"
            raise build_unsupported_error(f"the setting {name}={value}{old_name}", alternative)
    if step.reduce_tasks and names.get_string(step.settings, "stream.map.output") == KEY_ONLY:
        raise build_unsupported_error(f"stream.map.output={KEY_ONLY} in a step with reducers")
    if step.combiner and names.get_string(step.settings, "stream.reduce.output") == KEY_ONLY:
        raise Refused(
            f"Hadoop fails a step that has a combiner and stream.reduce.output={KEY_ONLY}.",
            "Remove one of them.",
            code="conflicting_options",
        )
