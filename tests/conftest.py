import functools
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import botocore.session
import pytest
from hypothesis import HealthCheck, settings

from rig import hadoops, runtimes
from rig.clock import FakeClock
from rig.emr import Emr
from rig.nodes import HadoopNode, ScriptedNode
from rig.server import REGION, RIG_KEY, Server
from streamstep.runners.runtime.build import PYTHON_VERSION
from streamstep.storage import retries
from support import run_streamstep

JAVA_17 = hadoops.TOOLS / "java17/bin"
PYTHON_39 = hadoops.TOOLS / "python3.9/bin/python3"
DOTNET = hadoops.TOOLS / "dotnet/lib/dotnet"
# No test may reach real AWS, whatever the developer's own settings are.
for name in [name for name in os.environ if name.startswith(("AWS_", "HADOOP_", "PYTHON"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="dummy-key-id",
    AWS_SECRET_ACCESS_KEY="dummy-secret-key",
    AWS_DEFAULT_REGION=REGION,
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    DOTNET_CLI_TELEMETRY_OPTOUT="1",
    DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE="1",
    MSBUILDDISABLENODEREUSE="1",
    UseSharedCompilation="false",
    PIP_NO_INDEX="1",  # Quick tests need no package index: see the fixture `package_index`.
    PATH=os.pathsep.join(
        [os.path.dirname(sys.executable), str(JAVA_17), os.environ["PATH"], str(DOTNET)]
    ),
)
os.environ.setdefault("STREAMSTEP_BOUNDS_CHECKS", "1")
# Each run in this process makes a new boto3 session, which would parse AWS's models again.
botocore.session.create_loader = functools.cache(botocore.session.create_loader)
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def compiled_kernel():
    subprocess.run([sys.executable, "-m", "streamstep_kernel"], check=True)


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def retry_clock(monkeypatch):
    """Make the waits between AWS retries take no real time, in this process."""
    monkeypatch.setattr(retries, "time", clock := FakeClock())
    return clock


def need(is_available, requirement):
    """Skip the test unless `is_available`. In CI, fail it, so that no test is skipped unnoticed."""
    if not is_available:
        (pytest.fail if os.environ.get("STREAMSTEP_TESTS_NEED_ALL") else pytest.skip)(
            f"needs {requirement}"
        )


@pytest.fixture(scope="session")
def needs():
    return need


@pytest.fixture
def package_index(monkeypatch):
    monkeypatch.delenv("PIP_NO_INDEX")


@pytest.fixture
def version_package(in_empty_directory, monkeypatch):
    """Offer --pip the package `built_for`, whose VERSION is the Python that its wheel is for."""
    for version in ("3.9", "3.12", PYTHON_VERSION):
        tag = f"cp{version.replace('.', '')}-none-any"
        directory = runtimes.write_wheel("built_for", f"VERSION = {version!r}", tag)
    monkeypatch.setenv("PIP_FIND_LINKS", str(directory))


@pytest.fixture(scope="session")
def node_python(tmp_path_factory):
    """Return a directory with EMR's python3, which is 3.9 and has no packages."""
    need(PYTHON_39.exists(), "`make tools`")
    directory = tmp_path_factory.mktemp("python")
    subprocess.run([PYTHON_39, "-m", "venv", "--without-pip", directory], check=True)
    return directory / "bin"


@pytest.fixture(scope="session", autouse=True)
def stub_runtime(tmp_path_factory):
    """Fill the runtime cache with small stubs, so that a launch builds and uploads no Python."""
    os.environ["STREAMSTEP_RUNTIME_CACHE"] = str(tmp_path_factory.mktemp("runtimes"))
    runtimes.write_stubs(tmp_path_factory.mktemp("stub"))


@pytest.fixture
def real_runtime(tmp_path_factory, monkeypatch):
    """Make launches ship the runtimes that `make runtimes` has built."""
    need(runtimes.get_built_archive("x86_64").exists(), "`make runtimes`")
    directory = tmp_path_factory.mktemp("runtimes")
    for archive in runtimes.BUILT.glob("*.tar.gz"):
        (directory / archive.name).symlink_to(archive)
    monkeypatch.setenv("STREAMSTEP_RUNTIME_CACHE", str(directory))


@pytest.fixture(scope="session")
def hadoop_installed():
    need(JAVA_17.exists() and hadoops.LocalHadoop.program.exists(), "`make hadoop`")


@pytest.fixture
def hadoop(hadoop_installed, tmp_path_factory, monkeypatch):
    installed = hadoops.LocalHadoop(tmp_path_factory.mktemp("hadoop"))
    for name, value in installed.env.items():
        monkeypatch.setenv(name, value)
    return installed


@pytest.fixture
def java_25(hadoop, monkeypatch):
    """Make the machine's default Java the one that Hadoop runs on."""
    monkeypatch.setenv("PATH", os.environ["PATH"].replace(f"{JAVA_17}{os.pathsep}", ""))
    output = subprocess.getoutput("java --version")
    need(re.match(r"\w+ (2[5-9]|[3-9]\d)\b", output), "Java 25 or later on PATH")


@pytest.fixture(scope="session")
def mini_cluster(hadoop_installed, node_python, server, tmp_path_factory):
    routes = Path("/proc/net/route")
    is_isolated = routes.exists() and len(routes.read_text().splitlines()) <= 1
    need(is_isolated and socket.gethostname() == "localhost", "the network of `make test-yarn`")
    aws_variables = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    aws_variables |= {"AWS_ENDPOINT_URL": server.url, "AWS_ACCESS_KEY_ID": RIG_KEY}
    cluster = hadoops.MiniCluster(tmp_path_factory.mktemp("yarn"), node_python, aws_variables)
    yield cluster
    cluster.close()


@pytest.fixture
def yarn(mini_cluster, real_runtime, monkeypatch):
    for name, value in mini_cluster.env.items():
        monkeypatch.setenv(name, value)
    return mini_cluster


@pytest.fixture(scope="session")
def server():
    started = Server()
    yield started
    started.close()


@pytest.fixture
def empty_account(server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    server.reset()
    rig = Emr(server, ScriptedNode())
    yield server
    rig.close()


@pytest.fixture
def s3(empty_account):
    empty_account.client("s3").create_bucket(Bucket="jobs")
    return empty_account


@pytest.fixture
def aws(empty_account):
    """An account after `setup`, with one input file."""
    run_streamstep("setup", "--bucket", "jobs", in_process=True)
    empty_account.put("s3://jobs/in/a.txt", b"Orange orange apple\ncherry apple orange\n")
    empty_account.calls.clear()
    return empty_account


@pytest.fixture
def real_emr(hadoop, aws, node_python, tmp_path_factory):
    aws.emr.node = HadoopNode(aws, hadoop, node_python, tmp_path_factory.mktemp("node"))
    return aws


@pytest.fixture
def emr_on_yarn(mini_cluster, aws, node_python, tmp_path_factory, monkeypatch):
    for name, value in mini_cluster.env.items():
        monkeypatch.setenv(name, value)
    aws.emr.node = HadoopNode(aws, mini_cluster, node_python, tmp_path_factory.mktemp("node"))
    return aws


def pytest_collection_modifyitems(items):
    for item in items:
        if "mini_cluster" in item.fixturenames:
            item.add_marker(pytest.mark.yarn)
        elif "hadoop_installed" in item.fixturenames:
            item.add_marker(pytest.mark.hadoop)
