"""Determines why a run on EMR failed, from its states and its logs."""

import re
from collections import Counter

from streamstep.model.errors import JobFailed
from streamstep.runners.emr.monitoring.logs import ClusterLogs
from streamstep.runners.emr.monitoring.runs import Run, get_option_values
from streamstep.runners.emr.names import COMMIT_STEP, Json, parse_step_number, strip_run_id
from streamstep.runners.overwrite import describe_recovery
from streamstep.streaming import client_log, diagnosis

_FIXES = (
    (
        r"QUOTA|vCPU|limit exceeded",
        "Use fewer --instances, or raise the EC2 vCPU quota in the Service Quotas console.",
    ),
    (
        r"CAPACITY|SPOT_PRICE|FLEET_TIMEOUT",
        "Try another --instance-type or a --subnet in another zone, or try again later.",
    ),
    (
        r"Service-linked role",
        "Have an administrator run `streamstep setup`, which creates the service-linked roles.",
    ),
    (
        r"insufficient EC2 permissions",
        "The subnet or a security group lacks the service role's tag: run `streamstep setup`.",
    ),
    (
        r"Instance ?Profile|service role",
        "Run `streamstep setup --bucket NAME`, or name roles with --service-role and --node-role.",
    ),
    (
        r"instance.type|release label",
        "Choose another --instance-type or --release, or a --subnet in another zone.",
    ),
    (r"subnet|VPC", "Name a --subnet that has a route to S3, in a VPC that has DNS turned on."),
    (r"SSH.KEY", "Check --key-name, and its region."),
    (r"SubscriptionRequired", "This account's plan does not include EMR. Upgrade it."),
    (r"USER_REQUEST|INSTANCE_FAILURE|INTERNAL_ERROR", "Run the job again."),
)
_TIMEOUT_LINE = "timeout: sending signal KILL"  # from coreutils' `timeout --verbose`
_MORE_DISK = "Raise --disk-gb, or spread the data over more --instances and --reducers."


def suggest_fix(reason: str) -> str:
    """Return the fix for an error message of EMR's, or an empty string."""
    return next((fix for pattern, fix in _FIXES if re.search(pattern, reason, re.IGNORECASE)), "")


def _format_reason(cluster: Json) -> str:
    status = cluster["Status"]
    change = status.get("StateChangeReason", {})
    parts = [change.get("Code"), change.get("Message")]
    for detail in status.get("ErrorDetails", ()):
        parts += [detail.get("ErrorCode"), detail.get("ErrorMessage")]
    return ": ".join(dict.fromkeys(filter(None, parts))) or "EMR gave no reason"


def diagnose_run(run: Run, logs: ClusterLogs) -> tuple[JobFailed, bool]:
    """Return the best explanation so far, and whether later logs could improve it."""
    step = run.current_step
    state, reason = run.cluster["Status"]["State"], _format_reason(run.cluster)
    if step and strip_run_id(step["Name"]) == COMMIT_STEP:
        (staged,) = get_option_values("-output", run.streaming_steps[-1])
        cause = f"The run was stopped before its result had replaced {run.output}."
        if run.state != "stopped":
            stderr = diagnosis.get_stderr_tail(logs.read_step_log(step))
            cause = f"The job finished, but its result did not replace {run.output}.\n{stderr}"
        fix = describe_recovery(staged, run.output)
        return JobFailed(cause.strip(), fix, code="commit_failed", path=staged), False
    if step and step["Status"]["State"] == "FAILED":
        return _diagnose_step(run, step, logs)
    if step and not state.startswith("TERMINAT"):
        cause = f"The step was {step['Status']['State'].lower()}."
        return JobFailed(cause, "Run the job again.", code="step_cancelled"), False
    cause = f"The cluster ended before the job did. {reason}"
    if "BOOTSTRAP_FAILURE" not in reason:
        fix = suggest_fix(reason) or "Fix the error above and retry."
        return JobFailed(cause, fix, code="cluster_terminated"), False
    fix = "Fix the action. It runs before Hadoop is installed, and needs a route to its downloads."
    for directory in reversed(logs.list_bootstrap_actions(reason)):
        if stderr := diagnosis.get_stderr_tail(logs.read(directory, "stderr")):
            fix += f"\nLog: {logs.directory}/{directory}/"
            return JobFailed(f"{cause}\nIts stderr:\n{stderr}", fix, code="bootstrap_failed"), False
    return JobFailed(cause, f"{fix}\nLogs: {logs.directory}/node/", code="bootstrap_failed"), True


def _diagnose_stall(name: str, report: str) -> JobFailed:
    """Explain the watchdog's `report`: the list of nodes, and then the application's status."""
    states = Counter(re.findall(r"(?m)^\s*\S+:\d+\s+([A-Z]+)\s", report))
    nodes = ", ".join(f"{count} {state}" for state, count in states.items()) or "none"
    cause = f"{name} was stopped because no task could start. YARN's nodes: {nodes}."
    if diagnostics := re.search(r"Diagnostics : (.+)", report):
        cause += f"\nYARN reports: {diagnostics[1][:600]}"
    if "UNHEALTHY" in states:
        return JobFailed(
            cause, f"A node is unhealthy when its disks are full. {_MORE_DISK}", code="job_stalled"
        )
    return JobFailed(
        cause,
        "Use more --instances or a larger --instance-type, or lower any "
        "-D mapreduce.map.memory.mb and mapreduce.reduce.memory.mb.",
        code="job_stalled",
    )


def _diagnose_timeout(name: str, step_log: str, directory: str) -> JobFailed:
    """Explain a step that `timeout` killed. YARN usually stops a running job before that."""
    cause = f"{name} reached its time limit, and the cluster stopped it."
    fix = "Raise --max-hours, or use more --instances."
    if not client_log.parse_application_id(step_log) and not client_log.parse_job_id(step_log):
        cause += " Its log so far shows that it had not submitted its Hadoop job."
        fix = "Check the nodes' route to S3. If the input is slow to list, raise --max-hours."
    elif "completed successfully" in step_log:
        cause += " Its Hadoop job had succeeded, but Hadoop's client did not exit."
        fix = "After a last step, the output is complete. After any other, go on with --resume."
    return JobFailed(cause, f"{fix}\nLog: {directory}", code="time_limit")


def _diagnose_step(run: Run, step: Json, logs: ClusterLogs) -> tuple[JobFailed, bool]:
    name = strip_run_id(step["Name"]).capitalize()
    step_log = logs.read_step_log(step)
    directory = f"{logs.directory}/steps/{step['Id']}/"
    if _TIMEOUT_LINE in step_log:
        return _diagnose_timeout(name, step_log, directory), False
    report = logs.read_watchdog_report(run.cluster_run_id) if run.cluster_run_id else ""
    application = client_log.parse_application_id(step_log)
    if report and (application in report if application else run.owns_cluster):
        return _diagnose_stall(name, report), False
    if not re.search(r"Streaming Command Failed|Exception in thread|Job not successful", step_log):
        details = step["Status"].get("FailureDetails", {})
        reason = " ".join(filter(None, (details.get("Reason"), details.get("Message"))))
        fix = f"Its logs have not arrived. Look later in {directory}" if logs.directory else ""
        return JobFailed(f"{name} failed. {reason}".strip(), fix, code="step_failed"), bool(
            logs.directory
        )
    containers = logs.list_containers(step_log)
    result = diagnosis.diagnose_step(
        step_log, list(containers), lambda name: logs.read(containers[name], "syslog", "stderr")
    )
    if result.container:
        directory = f"{logs.directory}/{containers[result.container]}/"
    fix = _MORE_DISK if result.code == "disk_full" else result.fix
    awaits_task_logs = bool(application) and "Task failed" in step_log
    number, inputs = parse_step_number(step["Name"]), get_option_values("-input", step)
    failure = result.to_error(number, ",".join(inputs) if number > 1 else "").replace(
        cause=f"{name} failed. {result.cause}", fix=f"{fix}\nLog: {directory}".strip()
    )
    if number > 1 and not all(uri.startswith("s3://") for uri in inputs):
        failure.replay = None
    return failure, awaits_task_logs and not result.container
