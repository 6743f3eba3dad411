"""A kind of task that is not the count, to show that the transports do not depend on it."""

import os
from dataclasses import dataclass

from streamstep import Step, readers
from streamstep.tasks.attempt import MAP_OUTPUT
from streamstep.tasks.planner import TaskPlanner
from streamstep.tasks.protocol import Block, Task


@dataclass(frozen=True)
class LineTask(Task):
    """Sorts lines, or with no reducers copies them. It dies once if `crash_marker` is named."""

    name = "line task"

    suffix: str = ""
    crash_marker: str = ""

    def get_part_suffix(self):
        return self.suffix

    def transform(self, attempt):
        print("printed by the task")
        if self.crash_marker and not os.path.exists(self.crash_marker):
            os.mkdir(self.crash_marker)
            os.kill(os.getpid(), 9)
        for _, documents in attempt.read_input(readers.read_splits):
            for document in documents:
                for line in b"".join(document.blocks).splitlines(keepends=True):
                    attempt.counters.update({"Lines": 1, MAP_OUTPUT: 1})
                    yield line

    def map(self, attempt, emit):
        for line in self.transform(attempt):
            emit(Block(line[0] % attempt.reducer_count, line, line, line))

    def reduce(self, attempt, blocks):
        yield from blocks


def build_line_step(reducers, **options):
    planner = TaskPlanner(LineTask(readers.ReadOptions(), **options))
    return Step(reducers=reducers, files=[__file__]).replace_plan(planner=planner)
