"""Reads a pasted Hadoop Streaming command line as our own options."""

import re
from collections.abc import Collection, Mapping
lazy from xml.etree import ElementTree

from streamstep.model.errors import Refused
from streamstep.storage import get_scheme

# Hadoop takes several values after each of these.
_TAKE_SEVERAL = ("-file", "-cacheFile", "-cacheArchive", "-cmdenv", "-jobconf")
_SAME_AS_A_SETTING = {
    "-mapdebug": "mapreduce.map.debug.script",
    "-reducedebug": "mapreduce.reduce.debug.script",
    "-tokenCacheFile": "mapreduce.job.credentials.binary",
}
_ONLY_CHANGE_THE_LOG = ("-verbose", "-debug")
_DEFAULT_FS = "fs.defaultFS"
_SECRET = re.compile(r"secret|password|session[._-]?token|account\.key", re.IGNORECASE)
HADOOP_OPTIONS = (*_SAME_AS_A_SETTING, "-conf", "-additionalconfspec", "-fs", "-dfs", "-jt")


def translate_hadoop_options(
    argv: list[str], flags_with_value: Collection[str]
) -> tuple[list[str], str]:
    """Return the argv for our parser, and the default file system if the line names one."""
    if re.match(r"(\S*/)?(hadoop|yarn) jar ", " ".join(argv[:3])):
        argv = argv[3:]
    elif argv[:2] == ["mapred", "streaming"] or argv[:1] == ["hadoop-streaming"]:
        argv = argv[2:] if argv[0] == "mapred" else argv[1:]
    translated: list[str] = []
    from_files: dict[str, str] = {}
    settings: dict[str, str] = {}
    remaining, repeating = iter(argv), ""
    for argument in remaining:
        if repeating and not argument.startswith("-"):
            translated += [repeating, argument]
            continue
        repeating = argument if argument in _TAKE_SEVERAL else ""
        if argument in HADOOP_OPTIONS:
            if (value := next(remaining, None)) is None:
                raise Refused(
                    f"{argument} needs a value.",
                    "See `streamstep --help-all`.",
                    code="invalid_option",
                )
            if "conf" in argument:
                from_files |= _read_configuration(value)
            else:
                settings |= _convert_to_settings(argument, value)
        elif argument in ("--sort-by", "--partition-by"):  # The value may start with -k.
            translated.append(f"{argument}={next(remaining, '')}")
        elif argument in flags_with_value:
            translated += [argument, *([] if (value := next(remaining, None)) is None else [value])]
        elif re.fullmatch(r"-D[^=]+=.*", argument, re.DOTALL):
            translated += ["-D", argument[2:]]
        elif argument == "-background":
            raise Refused(
                "streamstep does not take -background, as it cleans up after the job.",
                "On EMR, use --no-wait. Elsewhere, run it in the shell's background.",
                code="invalid_option",
            )
        elif argument not in _ONLY_CHANGE_THE_LOG:
            translated.append("--help" if argument in ("-help", "-info") else argument)
    settings = from_files | settings
    # They come first, so that -D wins, as it does in Hadoop.
    first = [f"--conf={name}={value}" for name, value in settings.items()]
    return [*first, *translated], settings.get(_DEFAULT_FS, "")


def _convert_to_settings(option: str, value: str) -> Mapping[str, str]:
    if option == "-jt":
        if value.lower() == "local":
            return {"mapreduce.framework.name": "local"}
        return {"yarn.resourcemanager.address": value}
    if option in _SAME_AS_A_SETTING:
        return {_SAME_AS_A_SETTING[option]: value}
    if value == "local":
        return {_DEFAULT_FS: "file:///"}
    return {_DEFAULT_FS: value if "/" in value else f"hdfs://{value}"}


def _read_configuration(path: str) -> dict[str, str]:
    """The file's properties become -D settings, so that every runner sees them."""
    try:
        root = ElementTree.parse(path).getroot()
    except (OSError, ValueError, ElementTree.ParseError) as error:
        raise Refused(
            f"Cannot read {path}: {error}.", "Give -conf a Hadoop XML file.", code="invalid_option"
        ) from None
    settings = {}
    for entry in root:
        name = (entry.findtext("name") or entry.get("name") or "").strip()
        if entry.tag != "property" or not name:
            raise Refused(
                f"{path} has a <{entry.tag}> that is not a property with a name.",
                "Keep only <property> elements in it, and give each included file its own -conf.",
                code="invalid_option",
            )
        if _SECRET.search(name):
            raise Refused(
                f"{path} sets {name}, which would be visible on Hadoop's command line.",
                "Move that property to the cluster's own configuration.",
                code="invalid_option",
            )
        if value := entry.findtext("value") or entry.get("value"):
            settings[_DEFAULT_FS if name == "fs.default.name" else name] = value
    return settings


def resolve_on_file_system(path: str, default_fs: str) -> str:
    """With -fs, Hadoop looks for a path without a scheme there, and not on this machine."""
    if not get_scheme(default_fs) or path == "-":
        return path
    root = "/".join(default_fs.split("/")[:3])
    if path.startswith("hdfs:///") and root.startswith("hdfs://"):
        return root + path.removeprefix("hdfs://")
    if re.match(r"\w+:/", path):
        return path
    if not path.startswith("/"):
        raise Refused(
            f"With the file system {default_fs}, the relative path {path} is ambiguous.",
            f"Write it in full: {root}/user/NAME/{path}, or file:///... for a local file.",
            code="invalid_option",
        )
    return root + path
