"""One Hadoop Streaming job that runs on all local cores, on Hadoop or on Amazon EMR."""

from streamstep.model.version import __version__ as __version__
lazy from streamstep.api import run
lazy from streamstep.config.loading import Job
lazy from streamstep.count.step import word_count
lazy from streamstep.count.word_counter import WordCounter
lazy from streamstep.functions.api import batched, increment_counter
lazy from streamstep.model.errors import JobFailed, Refused, StreamstepError
lazy from streamstep.model.job import Step
lazy from streamstep.model.listener import Listener
lazy from streamstep.mrjob_compat.script import mrjob_steps, replace_mrjob_runners
lazy from streamstep.parallel import map_reduce
lazy from streamstep.results import Result, open_result
lazy from streamstep.results.emr_run import EmrRun
lazy from streamstep.runners import Emr, Hadoop, Local
lazy from streamstep.select.step import select_records

__all__ = [
    "Emr",
    "EmrRun",
    "Hadoop",
    "Job",
    "JobFailed",
    "Listener",
    "Local",
    "Refused",
    "Result",
    "Step",
    "StreamstepError",
    "WordCounter",
    "batched",
    "increment_counter",
    "map_reduce",
    "mrjob_steps",
    "open_result",
    "replace_mrjob_runners",
    "run",
    "select_records",
    "word_count",
]
