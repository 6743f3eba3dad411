"""The options of the local runner."""

from dataclasses import dataclass, field
from typing import NamedTuple

from streamstep.model.errors import Refused
from streamstep.model.options import declare_option


class ShuffleVariation(NamedTuple):
    """What Hadoop leaves open. A rehearsal varies these to see whether the result changes."""

    combiner_runs: int = 1
    reverse_values: bool = False


@dataclass(frozen=True)
class LocalOptions:
    """The fields of the runner `Local`."""

    workers: int | None = declare_option(None, "tasks at once (default: all usable cores)", "N")
    sort_mb: int | None = declare_option(
        None, "memory for each worker's sort; the rest goes to disk", "N"
    )
    variation: ShuffleVariation = field(default=ShuffleVariation(), repr=False)

    def __post_init__(self) -> None:
        if any(number is not None and number < 1 for number in (self.workers, self.sort_mb)):
            raise Refused("--workers and --sort-mb must be 1 or more.", code="invalid_value")
