"""A manifest has one line of JSON for each map task, which says what that task reads."""

import json
from collections.abc import Iterable, Mapping, Sequence

from streamstep.model.job import Step
from streamstep.model.settings import RECURSIVE
from streamstep.storage import Entry, get_scheme
from streamstep.storage.context import Context
from streamstep.storage.splits import Split
from streamstep.tasks.attempt import TaskInput
from streamstep.tasks.protocol import Task
from streamstep.tasks.shares import plan_shares
lazy from streamstep.storage.inputs import find_inputs


def format_share(splits: Iterable[Split], copies: Mapping[str, str]) -> str:
    """Return the line for `splits`. `copies` has the URI of each local file's upload."""
    rows = [[*split, copies.get(split.file.uri)] for split in splits]
    return json.dumps(rows, separators=(",", ":"))


def format_unlisted_share(patterns: Sequence[str], index: int, share_count: int) -> str:
    """Return the line for share `index` of files that only a running task can list."""
    return json.dumps({"patterns": patterns, "index": index, "share_count": share_count})


def parse_share(
    line: bytes, task: Task, context: Context, direct_schemes: Sequence[str]
) -> TaskInput:
    """Return the input that the manifest's `line` stands for."""
    share = json.loads(line)
    if isinstance(share, dict):
        step = Step(settings={RECURSIVE: "true"}).replace_plan(lists_input=True)
        files = find_inputs(share["patterns"], step, context).files
        shares = plan_shares(
            files,
            share["share_count"],
            lambda file: get_scheme(file.uri) in direct_schemes and task.is_splittable(file),
        )
        return TaskInput(shares[share["index"]] if share["index"] < len(shares) else [])
    splits = [Split(Entry(*file), start, length) for file, start, length, _ in share]
    return TaskInput(splits, {file[0]: Entry(copy, file[1]) for file, _, _, copy in share if copy})
