"""A step as hadoop-streaming arguments. Hadoop, EMR and a dry run share them."""

from collections.abc import Sequence

from streamstep.model.errors import Refused
from streamstep.model.job import Step

# Hadoop gives each task all input paths in one variable, and Linux limits a variable to 128 KiB.
MAX_INPUT_CHARACTERS = 100_000


def build_streaming_arguments(
    step: Step, inputs: Sequence[str], output: str, files: Sequence[str], archives: Sequence[str]
) -> list[str]:
    """Return the arguments that run `step`. Each of `files` and `archives` is URI#name."""
    if sum(len(uri) + 1 for uri in inputs) > MAX_INPUT_CHARACTERS:
        raise Refused(
            f"Hadoop Streaming cannot pass {len(inputs):,} separate input paths to its tasks.",
            "Name their directory or a pattern with --input.",
            code="unsupported_path",
        )
    for uri in (*inputs, output):
        if "${" in uri:
            raise Refused(
                f"Hadoop would take {uri} for a variable.",
                "Choose a name without ${.",
                code="unsupported_path",
            )
    # Hadoop stops reading generic options at the first streaming one, and takes only one -files.
    arguments = [item for pair in step.settings.items() for item in ("-D", "=".join(pair))]
    lists = {"-files": files, "-archives": archives, "-libjars": step.libjars}
    commands = step.commands
    if step.plan.mapper_wrapper:
        commands["mapper"] = f"{step.plan.mapper_wrapper} {step.mapper}"
    options = [
        *((flag, ",".join(items)) for flag, items in lists.items()),
        # A bare bucket needs its slash.
        *(("-input", uri if uri.count("/") > 2 else f"{uri}/") for uri in inputs),
        ("-output", output),
        *((f"-{role}", command) for role, command in commands.items()),
        ("-numReduceTasks", str(step.reduce_tasks)),
        ("-partitioner", step.partitioner),
        ("-inputformat", step.input_format),
        ("-outputformat", step.output_format),
        ("-io", step.io),
        ("-inputreader", step.input_reader),
        *(("-cmdenv", "=".join(pair)) for pair in step.env.items()),
    ]
    arguments += [item for flag, value in options if value for item in (flag, value)]
    return [*arguments, "-lazyOutput"] if step.lazy_output else arguments
