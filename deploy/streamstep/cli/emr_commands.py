"""The commands for EMR."""

import json
from argparse import ArgumentParser, Namespace
from functools import partial

from streamstep.cli.command import Command, build_context
from streamstep.cli.display import Display, escape_control_characters
from streamstep.cli.summary import show_summary
from streamstep.config import declared
from streamstep.model.errors import JobFailed, Refused, StreamstepError
from streamstep.model.units import format_duration
from streamstep.runners.emr.names import is_run_name, parse_run_id, strip_run_id
from streamstep.runners.emr.options import EmrOptions
from streamstep.storage import get_scheme
lazy from streamstep.runners.emr.monitoring.handle import EmrRun
lazy from streamstep.runners.emr.monitoring.runs import (
    Run,
    estimate_cost,
    get_elapsed_seconds,
    list_recent_clusters,
)
lazy from streamstep.runners.emr.setup.changes import SetupOptions, apply_changes, plan_changes
lazy from streamstep.runners.local.task_logs import has_logs, read_logs


def _add_setup_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_repeated = partial(add, action="append", default=[], metavar="NAME")
    add_repeated("--bucket", help="for output, uploads and logs; created if it does not exist")
    add_repeated("--read-bucket", help="a bucket that the nodes may only read")
    add_repeated(
        "--kms-key", metavar="ARN", help="a key for the nodes, beside the buckets' default keys"
    )
    add("--subnet", metavar="A,B", help="default: those of the default VPC")
    add("--permissions-boundary", metavar="ARN", help="a policy that limits both roles")
    add("--dry-run", action="store_true", help="list the changes and make none")


def _add_run_argument(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's name, or its --output")


def _add_json_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _add_status_arguments(parser: ArgumentParser) -> None:
    _add_run_argument(parser)
    _add_json_argument(parser)


def _add_watch_arguments(parser: ArgumentParser) -> None:
    _add_status_arguments(parser)
    poll = declared.ALL["poll-seconds"]
    parser.add_argument(
        "--poll-seconds",
        type=float,
        default=EmrOptions.poll_seconds,
        metavar=poll.metavar,
        help=poll.help,
    )


def set_up_account(options: Namespace, display: Display) -> None:
    """Create the buckets, roles and tags that a launch needs."""
    settings = (options.kms_key, options.subnet, options.permissions_boundary)
    if not (options.bucket or options.read_bucket or any(settings)):
        raise Refused("There is nothing to set up.", "Name a bucket for your jobs: --bucket NAME")
    context = build_context(options, display)
    buckets, read_buckets = (
        [name.removeprefix("s3://").rstrip("/") for name in names]
        for names in (options.bucket, options.read_bucket)
    )
    changes, errors = plan_changes(SetupOptions(buckets, read_buckets, *settings), context)
    if options.dry_run:
        print("\n".join(f"Would {change.what}" for change in changes) or "Nothing to change.")
        for error in errors:
            display.warn(str(error))
        return
    apply_changes(changes, context)
    if errors:
        combined = Refused.combine(errors)
        cause = f"The rest is set up, but a launch needs more. {combined.cause}"
        raise JobFailed.from_error(combined, cause=cause)
    display.note("The account is ready." if changes else "The account was ready already.")


def list_runs(options: Namespace, display: Display) -> None:
    """Print our recent clusters, as a table or as JSON."""
    aws = build_context(options, display).aws
    described = list_recent_clusters(aws)
    clusters = [
        {
            "run_id": cluster["Id"],
            "cluster_state": cluster["Status"]["State"],
            "seconds": get_elapsed_seconds(cluster["Status"]),
            "cost": estimate_cost(cluster),
            "name": strip_run_id(cluster["Name"]),
        }
        for cluster in described
    ]
    if options.json:  # The table omits these fields, because ListSteps has a low quota.
        for fields, cluster in zip(clusters, described, strict=True):
            run = Run.find(f"{cluster['Id']}/{parse_run_id(cluster['Name'])}", aws)
            fields |= {"state": run.state, "output": run.output}
        print(json.dumps(clusters, indent=2))
        return
    rows = [("RUN", "STATE", "AGE", "COST", "NAME")]
    for run_id, state, seconds, cost, name in (cluster.values() for cluster in clusters):
        price = "unknown" if cost is None else f"${cost:,.2f}"
        rows.append(
            (run_id, state, format_duration(seconds), price, escape_control_characters(name))
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths, strict=False)).rstrip())


def _open_run(options: Namespace, display: Display) -> EmrRun:
    return EmrRun(options.run, listener=display, region=options.region, profile=options.profile)


def print_status(options: Namespace, display: Display) -> None:
    """Print a run's state and any error, or with --json its description."""
    description = _open_run(options, display).describe()
    print(json.dumps(description, indent=2) if options.json else description["state"])
    if not options.json and (error := description["error"]):
        display.note(f"{error['cause']}\n{error['fix']}".strip())


def watch_run(options: Namespace, display: Display) -> None:
    """Wait for a run, and print its summary."""
    run = _open_run(options, display)
    try:
        result = run.wait(poll_seconds=options.poll_seconds)
    except KeyboardInterrupt:
        display.note(f"The run continues. To end it: streamstep stop {run.run_id}")
        raise
    except JobFailed as failure:
        if options.json and failure.code != "watch_failed":
            print(json.dumps(run.describe(), indent=2))
        raise
    show_summary(result, display, options.json)


def print_logs(options: Namespace, display: Display) -> None:
    """Print the logs of a run on EMR, or of a local run, whose output may be on S3 too."""
    text = None
    if is_run_name(options.run) or get_scheme(options.run) == "s3":
        try:
            text = _open_run(options, display).logs()
        except StreamstepError:
            if not has_logs(options.run):
                raise
    print(escape_control_characters(text or read_logs(options.run)))


def stop_run(options: Namespace, display: Display) -> None:
    """Terminate a run's cluster, or cancel its steps."""
    run = _open_run(options, display)
    try:
        run.stop()
    except KeyboardInterrupt:
        display.note(f"The run may continue. To end it: streamstep stop {run.run_id}")
        raise


COMMANDS = {
    "setup": Command(
        set_up_account, _add_setup_arguments, "--bucket my-jobs --read-bucket my-corpus"
    ),
    "list": Command(list_runs, _add_json_argument, "--json"),
    "status": Command(print_status, _add_status_arguments, "s3://my-jobs/counts/ --json"),
    "watch": Command(watch_run, _add_watch_arguments, "j-2AXXXXXXGAPLF"),
    "logs": Command(print_logs, _add_run_argument, "j-2AXXXXXXGAPLF"),
    "stop": Command(stop_run, _add_run_argument, "j-2AXXXXXXGAPLF"),
}
