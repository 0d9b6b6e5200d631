"""A head and two workers that share no files, with token authentication, S3 and an MLflow server."""

import contextlib
import io
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from harness import (
    COMMAND,
    Launched,
    assert_tracked,
    cli,
    mlflow_server,
    numbers,
    run_bare,
    runs,
    write_sweep,
)
from hosts import ADDRESSES, Hosts

import doubledip
from doubledip.runner.submission import check_destinations
from doubledip.storage.workspace import Workspace

RECIPES = Path(__file__).parents[2] / "cluster/manual"
SERVERS, HEAD = ADDRESSES["servers"], ADDRESSES["head"]
PLACES = ["--store", "s3://sweeps/store", "--tracking-uri", f"http://{SERVERS}:5000"]
JOBS = ["--address", f"http://{HEAD}:8265"]
BUCKET = f"""
from pyarrow import fs
fs.S3FileSystem(allow_bucket_creation=True, endpoint_override="http://{SERVERS}:8333").create_dir("sweeps")
print("made")
"""
#: Every object of the store, with the time that it was written.
LIST = """
import json
from pyarrow import fs
files, root = fs.FileSystem.from_uri("s3://sweeps/store")
found = files.get_file_info(fs.FileSelector(root, recursive=True, allow_not_found=True))
print(json.dumps({file.path: file.mtime_ns for file in found if file.is_file}))
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if os.geteuid() != 0 or not shutil.which("weed"):
        pytest.skip("needs root, for network namespaces, and SeaweedFS's `weed` on the PATH")
    folder = tmp_path_factory.mktemp("cluster")
    with contextlib.ExitStack() as stack:
        hosts, scratch = (
            stack.enter_context(Hosts().network()),
            stack.enter_context(tempfile.TemporaryDirectory()),
        )
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_ENDPOINT_URL": f"http://{SERVERS}:8333",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "DOUBLEDIP_LOGICAL_GPUS": "1",
        }

        def node(host, script, *options):
            command = [
                *hosts.machine(host, [tmp_path_factory.getbasetemp(), scratch]),
                "bash",
                RECIPES / script,
            ]
            own = {
                "NODE_IP": ADDRESSES[host],
                "HEAD_IP": HEAD,
                "HOME": scratch,
                "TMPDIR": scratch,
                "RAY_TMPDIR": scratch,
            }
            options = [*options, "--object-store-memory=100000000"]
            started = Launched([*command, *options], folder / f"{host}.log", env=environment | own, cwd="/")
            stack.enter_context(started).until(lambda: "Ray runtime started" in started.log.read_text())
            return started

        def python(code):
            command = [*hosts.on("desk"), sys.executable, "-c", code]
            return subprocess.run(command, env=environment, capture_output=True, text=True).stdout

        (folder / "s3").mkdir()
        weed = [
            "weed",
            "server",
            "-s3",
            f"-ip={SERVERS}",
            f"-dir={folder}/s3",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=32",
            "-master.telemetry=false",
        ]
        s3 = stack.enter_context(
            Launched([*hosts.on("servers"), *weed], folder / "s3.log", env=environment, cwd=folder)
        )
        mlflow = stack.enter_context(mlflow_server(folder / "mlflow", 5000, SERVERS, hosts.on("servers")))
        (head,) = node("head", "head.sh", "--num-cpus=0").process.children()
        s3.until(lambda: python(BUCKET))
        mlflow.until(lambda: "Application startup complete" in mlflow.log.read_text())
        yield SimpleNamespace(
            node=node,
            desk={"prefix": hosts.on("desk"), "env": environment},
            head={
                "prefix": ["nsenter", "--all", f"--target={head.pid}"],
                "env": environment
                | {"DOUBLEDIP_HOME": f"{scratch}/home", "TMPDIR": scratch, "RAY_TMPDIR": scratch},
            },
            objects=lambda: json.loads(python(LIST)),
            database=f"sqlite:///{folder}/mlflow/server.db",
        )


@pytest.mark.parametrize(
    ("arguments", "missing"),
    [(PLACES[2:] + JOBS, "--store"), (PLACES[:2] + JOBS, "--tracking-uri"), (PLACES, "--address")],
)
def test_submit_needs_a_durable_store_a_tracking_server_and_a_cluster(tmp_path, arguments, missing):
    options = dict(zip(arguments[::2], arguments[1::2], strict=True))
    places = {name[2:].replace("-", "_"): value for name, value in options.items()}
    with pytest.raises(doubledip.InputError, match=missing):
        doubledip.submit(
            "quickstart", home=tmp_path, **places | ({"store": tmp_path} if "store" in places else {})
        )


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST.", "127.0.0.2", "[::1]", "0.0.0.0"])
def test_a_tracking_server_on_localhost_is_refused_for_a_remote_cluster(tmp_path, host):
    """Only the addresses' text is looked at."""
    workspace, notes = Workspace(tmp_path, tmp_path, f"http://{host}:5000"), []
    with pytest.raises(doubledip.InputError, match="not on this machine"):
        check_destinations(workspace, JOBS[1], notes.append)
    check_destinations(workspace, "http://127.0.0.1:8265", notes.append)
    check_destinations(Workspace(tmp_path, tmp_path, PLACES[3]), JOBS[1], notes.append)
    assert len(notes) == 1 and "on the cluster's head" in notes[0]


@pytest.mark.cluster
def test_a_submitted_sweep_outlives_a_node(cluster, inputs, tmp_path):
    file = write_sweep(
        tmp_path,
        inputs,
        grid={"frozen": 0, "seed": [0, 1]},
        training={"epochs": 150},
        resources={"checkpoint_seconds": 1, "batch": 64},
    )
    first, second = (cluster.node(host, "worker.sh", "--num-cpus=1") for host in ("first", "second"))
    stranger = cluster.desk | {"env": cluster.desk["env"] | {"RAY_AUTH_TOKEN": "0" * 64}}
    assert "token" in cli("submit", file, *JOBS, *PLACES, status=2, cwd=tmp_path, **stranger).stderr

    command = [*cluster.desk["prefix"], *COMMAND, "submit", file, *JOBS, *PLACES]
    with first, second, Launched(command, tmp_path / "log", env=cluster.desk["env"], cwd=tmp_path) as job:
        job.until(lambda: sum("/checkpoints/" in name for name in cluster.objects()) == 2)
        second.process.kill()
        before = {
            name: time for name, time in cluster.objects().items() if "/models/" in name or "/rows/" in name
        }
        assert job.wait() == 0, job.log.read_text()
    assert "doubledip-" in job.log.read_text() and "was lost" in job.log.read_text()
    assert before.items() <= cluster.objects().items()

    # From a machine that has neither the sweep file nor the data.
    (elsewhere := tmp_path / "elsewhere").mkdir()
    printed = cli("results", "sweep", "--format", "csv", *PLACES, cwd=elsewhere, **cluster.desk).stdout
    calm = run_bare(file, tmp_path / "calm")
    assert numbers(pd.read_csv(io.StringIO(printed))) == numbers(calm)
    assert_tracked(found := runs(cluster.database), calm)
    assert {run.data.tags["doubledip.host"] for run in found} == {"first"}


@pytest.mark.cluster
def test_trials_are_packed_onto_gpus_and_see_only_their_own(cluster, inputs, tmp_path):
    file = write_sweep(
        tmp_path, inputs, "packed", {"seed": [2, 3, 4, 5], "frozen": 0}, training={"epochs": 30}
    )
    with cluster.node("first", "worker.sh", "--num-cpus=4", "--num-gpus=2"):
        here = {"cwd": tmp_path, **cluster.desk}
        refused = cli("submit", file, *JOBS, *PLACES, "--set", "resources.cpu=64", status=2, **here)
        assert "needs 64 CPUs" in refused.stderr
        unshared = cli("submit", file, *JOBS, *PLACES, "--store", tmp_path / "store", status=2, **here)
        assert "no such sweep" in unshared.stderr
        cli("submit", file, *JOBS, *PLACES, **here)
    devices = Counter(run.data.tags["doubledip.gpus"] for run in runs(cluster.database, "packed"))
    assert devices == {"0": 2, "1": 2}


@pytest.mark.cluster
def test_run_on_a_cluster_needs_its_token_a_node_and_a_shared_store(cluster, tmp_path):
    tiny = ["backbone=timm/test_resnet", "frozen=scratch", "defense=none", "size=8", "training.epochs=1"]
    run = ["run", "quickstart", "--address", f"{HEAD}:6379", *(f"--set={setting}" for setting in tiny)]
    stranger = cluster.head | {"env": cluster.head["env"] | {"RAY_AUTH_TOKEN": "0" * 64}}
    with cluster.node("second", "worker.sh", "--num-cpus=1"):
        assert "RAY_AUTH_TOKEN" in cli(*run, status=2, **stranger).stderr
        assert "doubledip submit" in cli(*run, status=2, cwd=tmp_path, **cluster.desk).stderr
        assert f"node {ADDRESSES['second']} cannot use" in cli(*run, status=2, **cluster.head).stderr
