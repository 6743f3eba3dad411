"""Launches a job: plan, upload, claim the output, submit and watch. A retry attaches instead."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from streamstep.model.errors import JobFailed, Refused, StreamstepError
from streamstep.model.job import Job, Result
from streamstep.runners import output, pipeline, reruns
from streamstep.runners.claims import Claim, ClaimFile, build_in_use_error
from streamstep.runners.emr.launch.plan import Plan, make_plan
from streamstep.runners.emr.launch.steps import get_fingerprint_uri
from streamstep.runners.emr.launch.submit import retry_lookup, submit_request
from streamstep.runners.emr.monitoring.handle import EmrRun
from streamstep.runners.emr.monitoring.runs import Run, find_cluster_ids
from streamstep.runners.emr.monitoring.watch import Watcher
from streamstep.runners.emr.names import Json
from streamstep.runners.emr.options import EmrOptions
from streamstep.storage import get_scheme, normalize_uri, results
from streamstep.storage.aws import AwsError, translate_aws_errors
from streamstep.storage.context import Context
from streamstep.storage.inputs import Inputs
from streamstep.storage.s3 import split_s3_uri

UPLOAD_THREADS = 8
REUSE_PACKAGES_FOR = timedelta(days=20)  # The bucket's lifecycle rule deletes them after 30.


def describe_job(job: Job, emr: EmrOptions, context: Context) -> Json:
    """Return the request that a launch of `job` would send."""
    with tempfile.TemporaryDirectory(prefix="streamstep-") as scratch:
        return make_plan(job, emr, Path(scratch), context, is_dry=True).request


def launch_job(job: Job, emr: EmrOptions, context: Context) -> Result:
    """Run `job` on EMR, unless a run of the same job is writing its output or has written it."""
    started = time.monotonic()
    if not (run := _find_same_run(job, started, context)):
        try:
            return _start_run(job, emr, started, context)
        except Refused:  # A simultaneous launch may have claimed the output.
            if not (run := _find_same_run(job, started, context)):
                raise
    if isinstance(run, Result):
        return run
    context.listener.note(f"Nothing new was started: this job is {run.name} ({run.state}).")
    if emr.no_wait:
        return _build_pending_result(job, run.name, None, started, context)
    handle = EmrRun(
        run.name, listener=context.listener, region=run.aws.region, profile=run.aws.profile
    )
    try:
        return handle.wait(poll_seconds=emr.poll_seconds)
    except KeyboardInterrupt, SystemExit:
        context.listener.warn(
            f"The run continues on EMR. End it with `streamstep stop {run.name}`."
        )
        raise


@pipeline.refuse_on_error()
def _find_same_run(job: Job, started: float, context: Context) -> Run | Result | None:
    """Return the job's active run, or its finished one for --resume. Refuse another job's run.

    If the output is finished but its latest run did not write it, return only the result.
    """
    if get_scheme(job.output) != "s3":
        return None
    try:
        claim, _ = ClaimFile(job.output, context).read()
        run = claim.find_run(context) if claim else None
    except AwsError:  # The preflight checks report it, with all other errors.
        return None
    if not (claim and claim.region and (job.resume or (run and run.is_active))):
        return None
    # As in the plan, Hadoop lists the input that cannot be listed from here.
    inputs = Inputs([], [normalize_uri(uri) for uri in job.inputs if get_scheme(uri)])
    with suppress(StreamstepError):
        inputs = pipeline.list_input(job, context)
    step_inputs = pipeline.list_step_inputs(job, inputs, context)
    fingerprint = reruns.compute_job_fingerprint(job, step_inputs, False, context)
    is_same = claim.fingerprint == fingerprint
    if run and run.is_active:
        if not is_same:
            raise build_in_use_error(job.output, run)
        return run
    is_complete = reruns.can_skip_job(job, fingerprint, context)
    # Without --overwrite, the marker is written by the clean-up, which may still be running.
    is_finishing = run and run.active_step_ids and not (job.overwrite or run.cluster_has_ended)
    if run and is_same and run.state == "succeeded" and (is_complete or is_finishing):
        return run
    return reruns.skip_job(job, "emr", started, inputs, context) if is_complete else None


def _start_run(job: Job, emr: EmrOptions, started: float, context: Context) -> Result:
    plan, claim = _plan_and_upload(job, emr, context)
    claim_file, name, is_sent = ClaimFile(job.output, context), None, False
    try:
        with claim_file.hold(claim):
            with pipeline.refuse_on_error():  # These delete files, so they need the claim.
                if not job.overwrite:
                    output.clear_empty_output(job.output, context)
                plan.staging.submission.workflow.prepare()
            is_sent = True
            cluster_id = submit_request(plan.request, claim.run_id, context, emr.poll_seconds)
            name = _format_run_name(cluster_id, claim)
            context.listener.note(
                f"Started {name}. From any shell: streamstep watch|logs|stop {name}"
            )
        _record_cluster(claim_file, claim._replace(cluster_id=cluster_id), name, context)
        if emr.no_wait:
            return _build_pending_result(job, name, plan.input_bytes, started, context)
        return _wait_for_result(name, plan, emr, context)
    except Refused:
        _remove_directory(plan.staging.locations.uploads, context)
        raise
    except KeyboardInterrupt:
        if is_sent:
            _stop_after_interrupt(name, claim, emr, context)
        _remove_copied_input(plan, context)
        raise
    except SystemExit:  # SIGTERM or SIGHUP
        context.listener.warn(
            f"The run continues on EMR. End it with `streamstep stop {name}`."
            if name
            else "The job may have started. Look for it with `streamstep list`."
        )
        raise


@pipeline.refuse_on_error()
def _plan_and_upload(job: Job, emr: EmrOptions, context: Context) -> tuple[Plan, Claim]:
    with tempfile.TemporaryDirectory(prefix="streamstep-") as scratch:
        plan = make_plan(job, emr, Path(scratch), context)
        step_inputs = [step.inputs for step in plan.staging.submission.workflow.steps]
        fingerprint = reruns.compute_job_fingerprint(job, step_inputs, False, context)
        if job.resume:
            (path := Path(scratch, "fingerprint")).write_text(fingerprint)
            plan.staging.submission.upload(get_fingerprint_uri(plan.staging.locations), path)
        try:
            _upload(plan, context)
        except BaseException:
            _remove_directory(plan.staging.locations.uploads, context)
            raise
    region = context.aws.session.region_name
    return plan, Claim(plan.staging.locations.run_id, fingerprint, region, emr.cluster_id or "")


def _record_cluster(claim_file: ClaimFile, claim: Claim, name: str, context: Context) -> None:
    """Store the cluster's id. Stop the run if the lease expired, as when this machine slept."""
    with suppress(AwsError):  # Without the id, the cluster is found by its name.
        if not claim_file.update(claim.run_id, claim._replace(renewed_at=time.time())):
            _stop_run(name, context)
            raise JobFailed(
                f"Another launch claimed the output while {name} was being submitted.",
                "Repeat this command to attach to that run.",
                code="claim_lost",
            )


def _build_pending_result(
    job: Job, name: str, input_bytes: int | None, started: float, context: Context
) -> Result:
    read_lines = partial(results.read_output_lines, job.output, context)
    seconds = time.monotonic() - started
    return Result(job.output, "emr", seconds, input_bytes, [], read_lines, name, finished=False)


def _wait_for_result(name: str, plan: Plan, emr: EmrOptions, context: Context) -> Result:
    watcher = Watcher(name, context, emr.poll_seconds, is_known_to_exist=True)
    run, submission = watcher.wait(), plan.staging.submission
    _remove_copied_input(plan, context)
    if emr.keep_cluster and not run.cluster_has_ended:
        context.listener.note(
            f"The cluster stays until it is idle for {emr.idle_minutes} minutes. "
            f"Use it with --cluster-id {name}, or end it with `streamstep stop {name}`."
        )
    with submission.workflow.keep_steps_on_failure():
        try:
            return watcher.get_result(run, plan.input_bytes)
        except JobFailed as failure:
            raise submission.restore_original_names(failure) from None


def _format_run_name(cluster_id: str, claim: Claim) -> str:
    return f"{cluster_id}/{claim.run_id}" if claim.cluster_id else cluster_id


def _is_recent_upload(uri: str, context: Context) -> bool:
    bucket, key = split_s3_uri(uri)
    with suppress(AwsError), translate_aws_errors(f"find {uri}"):
        modified = context.aws.client("s3").head_object(Bucket=bucket, Key=key)["LastModified"]
        return bool(datetime.now(UTC) - modified < REUSE_PACKAGES_FOR)
    return False


def _upload(plan: Plan, context: Context) -> None:
    store = context.get_store(plan.staging.locations.uploads)
    uploads = plan.staging.submission.uploads | {
        uri: packages.pack()
        for uri, packages in plan.staging.packages.items()
        if not _is_recent_upload(uri, context)
    }
    pool = ThreadPoolExecutor(UPLOAD_THREADS)
    try:
        futures = [pool.submit(store.put, path, uri) for uri, path in uploads.items()]
        for count, future in enumerate(as_completed(futures), 1):
            future.result()
            context.listener.progress("upload", count / len(futures))
    except OSError as error:
        raise Refused(
            f"Cannot upload: {error}.", "Check that file.", code="upload_failed"
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _remove_directory(directory: str, context: Context) -> None:
    with suppress(StreamstepError):  # The bucket's lifecycle rule removes it in the end.
        context.get_store(directory).remove(directory)


def _remove_copied_input(plan: Plan, context: Context) -> None:
    _remove_directory(f"{plan.staging.locations.uploads}/input", context)


def _stop_run(name: str, context: Context) -> None:
    try:
        Run.find(name, context.aws).stop(context.listener)
    except (StreamstepError, KeyboardInterrupt) as error:
        context.listener.warn(f"The job may still be running: `streamstep stop {name}`. {error}")


def _stop_after_interrupt(
    name: str | None, claim: Claim, emr: EmrOptions, context: Context
) -> None:
    try:
        if not name:  # The request may be in flight.
            context.listener.note("Checking whether EMR has accepted the job.")
            lookup = partial(
                find_cluster_ids, claim.run_id, emr.cluster_id, time.time(), context.aws
            )
            cluster_ids = retry_lookup(lookup, min(emr.poll_seconds, 3))
            name = _format_run_name(cluster_ids[0], claim) if cluster_ids else None
    except (StreamstepError, KeyboardInterrupt) as error:
        context.listener.warn(f"The job may be running: see `streamstep list`. {error}")
        return
    if name:
        _stop_run(name, context)
    else:
        context.listener.note("Nothing was started.")
