"""Each of mrjob's runner options is supported, ignored, or refused by name."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from mrjob.examples.mr_word_freq_count import MRWordFreqCount
from mrjob.runner import _runner_class

from streamstep import Refused
from streamstep.mrjob_compat import options
from streamstep.mrjob_compat.patching import RunnerPatch
from streamstep.mrjob_compat.runners import Hooks
from support import write_file

OPTIONS_BY_RUNNER = {name: _runner_class(name).OPT_NAMES for name in ("emr", "hadoop", "local")}
EXAMPLES = {
    "applications": ["Hive"],
    "bootstrap": ["sudo dnf install -y x"],
    "bootstrap_actions": ["s3://jobs/b.sh"],
    "bootstrap_mrjob": False,
    "cleanup": "NONE",
    "cleanup_on_failure": "ALL",
    "cloud_log_dir": "s3://jobs/logs",
    "cloud_tmp_dir": "s3://jobs/tmp",
    "emr_configurations": [{"Classification": "core-site", "Properties": {"a": "b"}}],
    "hadoop_bin": "hadoop/bin/hadoop",
    "hadoop_extra_args": ["-Da=b"],
    "image_version": "7.13.0",
    "instance_fleets": [{"InstanceFleetType": "MASTER", "TargetOnDemandCapacity": 1}],
    "instance_groups": [{"InstanceRole": "MASTER", "InstanceType": "m6g.xlarge"}],
    "release_label": "emr-7.13.0",
    "setup": ["make"],
    **dict.fromkeys(["cmdenv", "jobconf", "tags", "extra_cluster_params"], {"A": "b"}),  # noqa: RUF024
    **dict.fromkeys(["libjars", "py_files", "upload_archives", "upload_files"], ["a.zip"]),  # noqa: RUF024
    "upload_dirs": ["hadoop"],
    **dict.fromkeys(["check_cluster_every", "ebs_root_volume_gb", "max_mins_idle"], 77),
    **dict.fromkeys(["num_core_instances", "num_task_instances", "num_cores"], 7),
}
# These matter only together with others.
COMPANIONS = {
    "aws_secret_access_key": {"aws_access_key_id": "dummy"},
    "aws_session_token": {"aws_access_key_id": "dummy"},
    "bootstrap_mrjob": {"python_bin": "python3"},
    "sh_bin": {"setup": ["make"]},
    "pool_name": {"pool_clusters": True},
    "pool_wait_minutes": {"pool_clusters": True},
}
TWO_OF_EACH = {"num_core_instances": 2, "num_task_instances": 2}


class Stopped(Exception):  # noqa: N818
    pass


@pytest.fixture
def describe_launch(monkeypatch, tmp_path):
    """Return a function that describes a job's launch under a mrjob.conf, without launching it."""
    write_file("hadoop/bin/hadoop", "").chmod(0o755)
    write_file("a.zip", "")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    recorded = []
    monkeypatch.setattr(
        "streamstep.mrjob_compat.emr._find_idle_cluster",
        lambda *arguments: recorded.append(arguments[2]),
    )

    monkeypatch.setattr("streamstep.mrjob_compat.emr._count_running_workers", lambda *_: 2)

    def stop(*arguments):
        scripts = [
            Path(p).read_text() for p in getattr(arguments[1], "bootstrap", ()) if p[0] == "/"
        ]
        recorded.extend([*arguments, scripts, dict(os.environ)])
        raise Stopped

    def launch(alias, conf):
        recorded.clear()
        write_file("my.conf", json.dumps({"runners": {alias: conf}}))
        output = ["-o", "s3://jobs/out"] if alias == "emr" else []
        job = MRWordFreqCount(["-r", alias, "-c", "my.conf", "a.zip", *output])
        with pytest.raises(Stopped), job.make_runner() as runner:
            runner.run()
        recorded.append([runner._opts["cleanup"], runner._opts["cleanup_on_failure"]])
        shutil.rmtree(runner._local_tmp_dir or "none", ignore_errors=True)
        return re.sub(r"\d{8}\.\d{6}\.\d{6}", "TIME", repr(recorded))

    with RunnerPatch(Hooks(run=stop)):
        yield launch


def find_runner_alias(name):
    return next(alias for alias, names in OPTIONS_BY_RUNNER.items() if name in names)


def test_option_lists_partition_all_runner_options():
    listed = [*options.SUPPORTED, *options.IGNORED, *options.REFUSED]
    assert sorted(listed) == sorted(set().union(*OPTIONS_BY_RUNNER.values()))


@pytest.mark.parametrize("name", sorted(options.SUPPORTED))
def test_supported_option_changes_launch(name, describe_launch):
    alias = {"hadoop_streaming_jar": "hadoop", "local_tmp_dir": "local"}.get(
        name, find_runner_alias(name)
    )
    others = COMPANIONS.get(name, TWO_OF_EACH if re.search("type|bid", name) else {})
    value = EXAMPLES.get(name, "other")
    before = describe_launch(alias, others)
    assert describe_launch(alias, others) == before
    assert describe_launch(alias, {**others, name: value}) != before


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, 5) for name in options.REFUSED),
        ("release_label", "emr-5.36.0"),
        ("image_version", "6.0.0"),
        ("hadoop_streaming_jar", "my.jar"),
        ("hadoop_extra_args", ["-jt", "local"]),
        ("hadoop_bin", "hadoop/bin/hadoop --config x"),
    ],
)
def test_refused_option_is_named_with_fix(name, value, describe_launch):
    conf = {name: "sort -r" if name == "sort_bin" else value}
    if name.startswith("min_available"):  # mrjob insists on these.
        conf |= {"ec2_key_pair": "key", "ec2_key_pair_file": "key.pem"}
    with pytest.raises(Refused, match=name) as refusal:
        describe_launch(find_runner_alias(name), conf)
    assert refusal.value.fix and refusal.value.code == "unsupported_option"
