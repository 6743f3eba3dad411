"""Runs the preflight checks, sizes the cluster, and builds the request. Changes nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from streamstep.model.errors import Refused
from streamstep.model.job import Job
from streamstep.model.listener import Silent
from streamstep.runners import pipeline, shipping
from streamstep.runners.emr.checks import account, resources, running_cluster, scripts
from streamstep.runners.emr.checks.buckets import Bucket, describe_buckets
from streamstep.runners.emr.checks.diagnostics import Diagnostics
from streamstep.runners.emr.checks.measurement import estimate_planned_work, is_built_in
from streamstep.runners.emr.checks.rehearsal import rehearse
from streamstep.runners.emr.launch import request, watchdog
from streamstep.runners.emr.launch.extra import merge_requests
from streamstep.runners.emr.launch.limits import find_exceeded_limits
from streamstep.runners.emr.launch.locations import resolve_locations
from streamstep.runners.emr.launch.staging import NODE_HOME, Staging, gather_bootstrap, stage
from streamstep.runners.emr.launch.steps import add_step_timeout, build_steps
from streamstep.runners.emr.launch.summary import format_plan
from streamstep.runners.emr.launch.target import NewCluster, RunningCluster
from streamstep.runners.emr.names import Json
from streamstep.runners.emr.options import EmrOptions
from streamstep.runners.emr.sizing.containers import size_containers
from streamstep.runners.emr.sizing.estimate import SPREAD, StepWork
from streamstep.runners.emr.sizing.forecast import Forecast
from streamstep.runners.emr.sizing.nodes import select_workers
from streamstep.runners.runtime.interpreters import check_python_option
from streamstep.runners.runtime.nodes import NodeEnvironment
from streamstep.runners.shipping import ShippedStep
from streamstep.runners.workflow import get_steps_directory
from streamstep.storage import get_scheme, normalize_uri
from streamstep.storage.context import Context
from streamstep.storage.inputs import Inputs, find_inputs

# About what one laptop processes while a cluster starts.
SMALL_BUILT_IN_INPUT, SMALL_INPUT = 20 << 30, 1 << 30
LARGE_FOR_ONE_REDUCER = 10 << 30


class Plan(NamedTuple):
    """The request of a launch, and what must be uploaded before it is sent."""

    request: Json
    staging: Staging
    input_bytes: int | None


@pipeline.refuse_on_error()
def make_plan(
    job: Job, emr: EmrOptions, scratch: Path, context: Context, is_dry: bool = False
) -> Plan:
    """Return the plan of `job`, or raise Refused with every error that the checks found."""
    return _Preflight(job, emr, scratch, context, is_dry).plan()


class _Preflight:
    def __init__(
        self, job: Job, emr: EmrOptions, scratch: Path, context: Context, is_dry: bool
    ) -> None:
        self.job, self.emr, self.scratch, self.context = job, emr, scratch, context
        self.diagnostics = Diagnostics(context.listener)
        # With --skip-checks these still choose the roles and subnets, but report nothing.
        self.optional = Diagnostics(Silent()) if emr.skip_checks else self.diagnostics
        self.locations = resolve_locations(job, emr, self.diagnostics)
        credentials = Diagnostics(context.listener) if is_dry else self.diagnostics
        self.is_online = account.check_credentials(context.aws, credentials)
        if is_dry and not self.is_online:
            reason = credentials.errors[0].cause
            context.listener.warn(f"The account and S3 are not checked. {reason}")
        if emr.cluster_id:
            running_cluster.check_options(emr, self.diagnostics)
        kind = RunningCluster if emr.cluster_id else NewCluster
        self.cluster = kind(emr, context.aws, self.is_online, self.optional)

    def plan(self) -> Plan:
        job, emr, context, diagnostics = self.job, self.emr, self.context, self.diagnostics
        inputs = self._check_input()
        self._check_output()
        work, environment, bootstrap = None, NodeEnvironment(), []
        with diagnostics.collect_errors("the programs", required=True):
            bootstrap = [] if emr.cluster_id else gather_bootstrap(emr, self.scratch, context)
            work, environment = self._prepare_programs(inputs, [path for path, _ in bootstrap])
        buckets = self._describe_buckets(inputs)
        self.cluster.check(job, work, buckets)
        forecast = self.cluster.forecast(work)
        task_mb = max(step.task_mb for step in work) if work else 0
        containers = size_containers(forecast.groups, task_mb, self.cluster.yarn_mb)
        resources.check_memory(job, containers, self.optional)
        region = context.aws.session.region_name
        traffic = resources.estimate_s3_traffic(buckets, work)
        transfer_usd = resources.check_regions(traffic, region, forecast, self.optional)
        transfer_usd += resources.check_nat(
            traffic, region, self.cluster.nat, forecast, self.optional
        )
        with diagnostics.collect_errors("the request", required=True):
            listed = inputs or self._list_local_input()
            staging = stage(
                job, emr, listed, self.locations, containers, environment, self.scratch, context
            )
            staging.bootstrap += [
                [staging.add(path.name, path), *arguments] for path, arguments in bootstrap
            ]
            api_request = self._build_request(staging, forecast, buckets)
            diagnostics.errors += find_exceeded_limits(api_request)
        diagnostics.refuse_if_any()
        extra_steps = len(api_request["Steps"]) - len(staging.commands)
        text = format_plan(
            emr, self.cluster.release, inputs, staging, extra_steps, forecast, transfer_usd
        )
        context.listener.note(text)
        if inputs:
            self._report_advice(inputs, forecast, containers.slots)
        return Plan(api_request, staging, inputs.size if inputs else None)

    def _check_input(self) -> Inputs | None:
        named = [*self.job.inputs, *filter(None, [self.job.input_list])]
        if not set(map(get_scheme, named)) <= ({"", "s3"} if self.is_online else {""}):
            return None
        with self.diagnostics.collect_errors("the input", required=True):
            try:
                return pipeline.check_input(self.job, self.context)
            except Refused as error:
                if error.code != "AccessDenied" or self.job.input_list:
                    raise
                self.optional.add_error(
                    error.cause, f"{error.fix} If only the nodes may list it, add --skip-checks."
                )
        return None

    def _check_output(self) -> None:
        with self.diagnostics.collect_errors("the output"):
            if self.is_online:
                pipeline.check_output(self.job, self.context)

    def _list_local_input(self) -> Inputs:
        """List only the local input. Hadoop lists the rest, or reports why it cannot."""
        job = self.job
        if job.input_list:
            raise Refused(
                "The files of --input-list cannot be found without access to them.",
                code="input_not_listable",
            )
        local = [named for named in job.inputs if not get_scheme(named)]
        files = find_inputs(local, job.steps[0], self.context).files if local else []
        return Inputs(files, [normalize_uri(named) for named in job.inputs if get_scheme(named)])

    def _describe_buckets(self, inputs: Inputs | None) -> list[Bucket]:
        files = list(inputs.files) if inputs else []
        with self.diagnostics.collect_errors("the later steps' input"):
            for later in (
                pipeline.list_step_inputs(self.job, inputs, self.context)[1:] if inputs else ()
            ):
                files += later.files
        read, written = [f"{self.locations.uploads}/a"], [f"{self.job.output}/part-00000"]
        if not self.emr.cluster_id:
            written.append(f"{self.locations.logs}/a")
        if len(self.job.steps) > 1:
            between = f"{get_steps_directory(self.job.output)}/a"
            read, written = [*read, between], [*written, between]
        diagnostics = self.optional if self.is_online else None
        return describe_buckets(files, read, written, self.context.aws, diagnostics)

    def _get_processor(self) -> str:
        return select_workers(self.cluster.groups())[0].type.processor

    def _prepare_programs(
        self, inputs: Inputs | None, bootstrap: Sequence[Path]
    ) -> tuple[Sequence[StepWork] | None, NodeEnvironment]:
        """Check and measure the programs, size the cluster for them, and build their packages."""
        job, scratch, context = self.job, self.scratch, self.context
        shipped = [
            shipping.gather_files(step, scratch / f"checked-{number}", context)
            for number, step in enumerate(job.steps, 1)
            if not is_built_in(step)
        ]
        check_python_option(job.python)
        extra = self.cluster.extra if isinstance(self.cluster, NewCluster) else {}
        has_bootstrap = bool(self.emr.bootstrap or "BootstrapActions" in extra)
        environment = NodeEnvironment(
            job.python,
            scripts.SYSTEM_PYTHON,
            keeps_system_python=has_bootstrap and not job.python,
            directory="" if self.emr.cluster_id else NODE_HOME,
        ).add_packages(job, shipped, self._get_processor(), scratch, context.listener)
        work: Sequence[StepWork] | None = estimate_planned_work(job, inputs) if inputs else None
        if not self.emr.skip_checks:
            is_customized = has_bootstrap or bool({"CustomAmiId", "Applications"} & set(extra))
            has_more_installed = is_customized or bool(self.emr.cluster_id)
            node = scripts.Node(self._get_processor(), has_more_installed, environment)
            work = self._check_programs(shipped, bootstrap, node, inputs) or work
        if not self.diagnostics.errors:
            self.cluster.choose_size(work, not shipped and not environment.packages)
        environment = environment.add_runtime(job, shipped, self._get_processor(), context.listener)
        groups = self.cluster.groups()
        if environment.archives:
            resources.check_one_processor(select_workers(groups) if self.emr.cluster_id else groups)
        return work, environment

    def _check_programs(
        self,
        shipped: Sequence[ShippedStep],
        bootstrap: Sequence[Path],
        node: scripts.Node,
        inputs: Inputs | None,
    ) -> Sequence[StepWork] | None:
        emr = self.emr
        errors = [error for step in shipped for error in scripts.find_step_errors(step, node)]
        for number, path in enumerate(bootstrap):
            location = f"The #! line of {emr.bootstrap[number]}"
            errors += scripts.find_interpreter_errors(
                shipping.read_shebang(path), location, number > 0
            )
        self.diagnostics.errors += errors
        if errors or not inputs:
            return None
        directory = self.scratch / "rehearsal"
        return rehearse(self.job, shipped, inputs, node, directory, self.context, self.diagnostics)

    def _build_request(
        self, staging: Staging, forecast: Forecast, buckets: Sequence[Bucket]
    ) -> Json:
        emr, cluster, run_id = self.emr, self.cluster, self.locations.run_id
        steps = build_steps(emr, run_id, staging.commands)
        if isinstance(cluster, RunningCluster):
            return {"JobFlowId": emr.cluster_id, "Steps": steps}
        base_request = request.build_cluster_request(
            emr, self.job.name, run_id, self.locations.logs, cluster.roles, forecast.usd_per_hour
        )
        base_request |= {
            "BootstrapActions": request.build_bootstrap_actions(staging.bootstrap),
            "Steps": steps,
        }
        base_request |= request.build_log_settings(buckets, self.locations.logs)
        api_request: Json = merge_requests(base_request, cluster.extra) | {
            "Name": base_request["Name"]
        }
        extra_steps = api_request["Steps"][len(steps) :]
        api_request["Steps"][len(steps) :] = [add_step_timeout(step, emr) for step in extra_steps]
        api_request |= request.add_disks(cluster.nodes(), forecast.added_disk_gb, cluster.catalog)
        actions = api_request["BootstrapActions"]
        if actions:
            wrapper = staging.add_our_script("time-limit.sh", self.scratch)
            actions = [request.add_time_limit(action, wrapper) for action in actions]
        script = staging.add_our_script("watchdog.sh", self.scratch)
        arguments = watchdog.build_arguments(emr, self.locations.logs, run_id)
        api_request["BootstrapActions"] = [
            *request.build_bootstrap_actions([[script, *arguments]]),
            *actions,
        ]
        return api_request

    def _report_advice(self, inputs: Inputs, forecast: Forecast, slots: int) -> None:
        first, listener = self.job.steps[0], self.context.listener
        if inputs.size < (SMALL_BUILT_IN_INPUT if is_built_in(first) else SMALL_INPUT):
            listener.note("This input is small enough to run here, with no cluster: --runner local")
        if (
            inputs.size > LARGE_FOR_ONE_REDUCER
            and first.reducers is None
            and not is_built_in(first)
        ):
            listener.warn(
                "One reducer will get all of the mappers' output, as is Hadoop's default. Unless "
                f"it must see every key, add --reducers {max(slots, 2)}."
            )
        if not self.emr.cluster_id and not forecast.fits_time_limit(self.emr.max_hours, SPREAD):
            listener.warn(
                "At the upper end of the estimate, a step would reach its time limit. "
                "Consider a higher --max-hours or more --instances."
            )
