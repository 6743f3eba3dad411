"""The public Job, which can be loaded from a job file."""

import os
from collections.abc import Mapping
from typing import Any, Self

from streamstep.model import job as model
from streamstep.model.errors import Refused
lazy from streamstep.config import declared, job_file
lazy from streamstep.config.assembly import assemble
lazy from streamstep.runners import Runner


class Job(model.Job):
    """Steps that run one after the other. With no steps, the job is the word count."""

    # A job file may also name these. `run` uses them unless it gets others.
    runner: Runner | None = None
    aws: Mapping[str, Any] = frozendict()

    @classmethod
    def load(cls, path: model.PathLike, **overrides: Any) -> Self:
        """Read the job file `path`. `overrides` are its keys, with `_` for `-`, and win over it."""
        values = {}
        for key, value in overrides.items():
            name = "input" if key == "inputs" else key.replace("_", "-")
            option = job_file.get_option(name, declared.ALL, "")
            if isinstance(value, os.PathLike | list | tuple):
                value = list(model.as_tuple(value)) if option.kind is list else os.fspath(value)  # type: ignore[arg-type]
            values[name] = job_file.parse_value(option, value, key)
        assembly = assemble(os.fspath(path), values)
        if assembly.mrjob_script:
            raise Refused(
                f"{path} sets `mrjob`, which only the command line takes.",
                "Build the job with Job(inputs, output, mrjob_steps(script)).",
                code="conflicting_options",
            )
        job = cls(**vars(assembly.job))
        vars(job).update(runner=assembly.runner, aws=assembly.aws)
        return job
