"""Replaces a job's output on S3, which cannot rename a directory.

The job writes to a hidden directory beside the output, and `plan_commit` lists the operations that
move the result. The launcher runs them with boto3, and EMR's primary node with the AWS CLI.
"""

import shlex
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from streamstep.model.errors import JobFailed, Refused, StreamstepError
from streamstep.storage import get_basename, get_parent_uri
from streamstep.storage.aws import translate_aws_errors
from streamstep.storage.context import Context
from streamstep.storage.results import SUCCESS
from streamstep.storage.s3 import split_s3_uri

THREAD_COUNT = 16


class Operation(NamedTuple):
    """Copies objects from the directory `source` to `target`, or with no target deletes them."""

    source: str
    target: str | None
    is_marker: bool  # whether it applies only to _SUCCESS, or to every other object


def get_staged_output(output: str, run_id: str) -> str:
    """Return where run `run_id` writes the result that will replace `output`."""
    return f"{get_parent_uri(output)}/.streamstep-overwrite-{get_basename(output)}/{run_id}/new"


def _get_backup(staged: str) -> str:
    return f"{get_parent_uri(staged)}/old"


def plan_commit(staged: str, output: str) -> list[Operation]:
    """Return the operations that replace `output` with `staged`, in order.

    _SUCCESS is copied last and deleted first, so a directory that has one is complete. Until the
    new result is at `output`, each result is complete in at least one directory.
    """

    def plan_copy(source: str, target: str) -> list[Operation]:
        return [Operation(source, target, False), Operation(source, target, True)]

    def plan_delete(directory: str) -> list[Operation]:
        return [Operation(directory, None, True), Operation(directory, None, False)]

    return [
        *plan_copy(output, _get_backup(staged)),
        *plan_delete(output),
        *plan_copy(staged, output),
        # This also deletes what failed runs left.
        Operation(get_parent_uri(get_parent_uri(staged)), None, False),
    ]


def describe_recovery(staged: str, output: str) -> str:
    """Return where both results are after a commit that did not finish."""
    return (
        f"Run the job again with --overwrite. If {output} has no {SUCCESS}, the new result is in "
        f"{staged} and the earlier one in {_get_backup(staged)}"
    )


def build_commit_script(staged: str, output: str) -> str:
    """Return a shell script that runs `plan_commit`, if `staged` is complete."""
    if set("*?[") & set(output):  # The AWS CLI reads a filter's directory as part of its pattern.
        raise Refused(
            f"--overwrite on EMR does not support * ? or [ in {output}.",
            "Choose another --output.",
            code="unsupported_output_name",
            path=output,
        )
    commands = [["aws", "s3", "ls", f"{staged}/{SUCCESS}"]]
    for source, target, is_marker in plan_commit(staged, output):
        argv = ["rm", f"{source}/"]
        if target:  # Without a directive the CLI copies tags, which needs more permissions.
            argv = ["cp", f"{source}/", f"{target}/", "--metadata-directive=REPLACE"]
        filters = ["--exclude=*", f"--include={SUCCESS}"] if is_marker else [f"--exclude={SUCCESS}"]
        commands.append(["aws", "s3", *argv, "--recursive", "--only-show-errors", *filters])
    return " && ".join(map(shlex.join, commands))


def commit_output(staged: str, output: str, context: Context) -> None:
    """Run `plan_commit` from this process."""
    try:
        with translate_aws_errors(f"replace {output}"), ThreadPoolExecutor(THREAD_COUNT) as pool:
            client = context.aws.client("s3")
            for operation in plan_commit(staged, output):
                bucket, prefix = split_s3_uri(f"{operation.source}/")
                pages = client.get_paginator("list_objects_v2").paginate(
                    Bucket=bucket, Prefix=prefix
                )
                keys = [key for key in pages.search("Contents[].Key") if key]
                keys = [key for key in keys if (key == prefix + SUCCESS) == operation.is_marker]
                list(pool.map(partial(_apply_operation, client, operation), keys))
    except StreamstepError as error:
        fix = f"{error.fix}\n{describe_recovery(staged, output)}".strip()
        raise JobFailed.from_error(error, fix=fix, code="commit_failed", path=staged) from error
    except BaseException:
        context.listener.warn(describe_recovery(staged, output))
        raise


def _apply_operation(client: Any, operation: Operation, key: str) -> None:
    bucket, prefix = split_s3_uri(operation.source)
    if operation.target:
        target_key = split_s3_uri(operation.target)[1] + key.removeprefix(prefix)
        client.copy({"Bucket": bucket, "Key": key}, bucket, target_key)
    else:
        client.delete_object(Bucket=bucket, Key=key)
