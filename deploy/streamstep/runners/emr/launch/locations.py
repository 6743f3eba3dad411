"""Where a run's uploads and logs go."""

from secrets import token_hex
from typing import NamedTuple

from streamstep.model.errors import Refused
from streamstep.model.job import Job
from streamstep.runners.emr import policies
from streamstep.runners.emr.checks.diagnostics import Diagnostics
from streamstep.runners.emr.options import EmrOptions
from streamstep.runners.overwrite import get_staged_output
from streamstep.storage import get_scheme, is_hidden_below, is_within, normalize_uri
from streamstep.storage.s3 import check_bucket_name, split_s3_uri


class Locations(NamedTuple):
    """A new run's id and its URIs on S3."""

    run_id: str
    staging_root: str
    logs: str
    output: str  # where the last Hadoop step writes

    @property
    def uploads(self) -> str:
        """The directory of this run's programs and copied input."""
        return f"{self.staging_root}/{self.run_id}"

    @property
    def packages(self) -> str:
        """Runs share this directory, because a set of packages is named after its content."""
        return f"{self.staging_root}/packages"


def resolve_locations(job: Job, emr: EmrOptions, diagnostics: Diagnostics) -> Locations:
    """Return the locations of a new run of `job`, and report those that overlap its data."""
    if get_scheme(job.output) != "s3":
        raise Refused("A job on EMR writes to S3.", "Give --output an s3:// URI.", code="not_s3")
    root = f"s3://{split_s3_uri(job.output)[0]}"
    uris = {
        "--staging": normalize_uri(emr.staging or f"{root}/{policies.RUNS_PREFIX}"),
        "--log-uri": normalize_uri(emr.log_uri or f"{root}/{policies.LOGS_PREFIX}"),
    }
    for flag, uri in uris.items():
        if get_scheme(uri) != "s3":
            raise Refused(f"{flag} must be an s3:// URI.", code="not_s3")
        if is_within(uri, job.output):
            diagnostics.add_error(
                f"{uri} is inside the output, which must not exist when the job starts.",
                f"Choose another --output or {flag}.",
            )
        if not job.input_list and any(_is_read_from(uri, normalize_uri(i)) for i in job.inputs):
            diagnostics.add_error(
                f"{uri} is inside the input, and would be read.", f"Choose another {flag}."
            )
    for uri in (job.output, *uris.values(), *map(normalize_uri, job.inputs)):
        with diagnostics.collect_errors("the buckets' names"):
            if get_scheme(uri) == "s3":
                check_bucket_name(split_s3_uri(uri)[0])
    run_id = token_hex(4)
    output = get_staged_output(job.output, run_id) if job.overwrite else job.output
    return Locations(run_id, uris["--staging"], uris["--log-uri"], output)


def _is_read_from(uri: str, directory: str) -> bool:
    return is_within(uri, directory) and not is_hidden_below(directory, uri)
