"""Ray's own autoscaler, which starts with no workers and adds them as processes of one host."""

import contextlib
import json
from pathlib import Path

import pytest
from harness import COMMAND, assert_tracked, numbers, run_bare, runs, write_sweep
from hosts import Island

import doubledip

pytestmark = pytest.mark.cluster

HEAD_SCRIPT = Path(__file__).parents[2] / "cluster/manual/head.sh"
#: The id that the provider gives the head.
HEAD = "f" * 51 + "00000"
JOIN = ["--address", "127.0.0.1:6379"]


def node_type(most, **resources):
    resources["object_store_memory"] = 10**8
    return {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": most}


CLUSTER = {
    "cluster_name": "test",
    "max_workers": 3,
    "idle_timeout_minutes": 10,
    "provider": {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
        "launch_multiple": True,
        "head_node_id": HEAD,
    },
    "auth": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    **{f"{kind}_commands": [] for kind in ("initialization", "setup", "head_setup", "worker_setup")},
    **{f"{node}_start_ray_commands": [] for node in ("head", "worker")},
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": node_type(0, CPU=0),
        "small": node_type(1, CPU=1, GPU=1),
        "large": node_type(1, CPU=3, GPU=1),
    },
}
#: After its fault every call in the process fails, as CUDA's do.
FAULTY = """
import os
from pathlib import Path
from doubledip.attacks.base import Attack

class Faulty(Attack):
    def measure(self, chunk):
        first = Path({file!r})
        if not first.exists():
            first.write_text(str(os.getpid()))
        if first.read_text() == str(os.getpid()):
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return {{"score": chunk.target.correct(chunk.images)[0]}}
"""


@pytest.fixture(scope="module")
def island(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        island = Island(stack, tmp_path_factory.mktemp("autoscaling"))
        (config := island.scratch / "cluster.yaml").write_text(json.dumps(CLUSTER))
        head = island.start(
            "head",
            "bash",
            HEAD_SCRIPT,
            f"--autoscaling-config={config}",
            "--num-cpus=0",
            "--include-dashboard=false",
            "--object-store-memory=100000000",
            NODE_IP="127.0.0.1",
            DOUBLEDIP_LOGICAL_GPUS="1",
            RAY_FAKE_CLUSTER="1",
            RAY_enable_autoscaler_v2="1",
            RAY_CLOUD_INSTANCE_ID=HEAD,
            RAY_OVERRIDE_NODE_ID_FOR_TESTING=HEAD,
            AUTOSCALER_UPDATE_INTERVAL_S="1",
            RAY_health_check_period_ms="500",
        )
        head.until(lambda: "Ray runtime started" in head.log.read_text())
        yield island


def workers(island):
    raylets = {
        process: line for process, line in island.processes().items() if "--raylet_socket_name" in line
    }
    return [process for process, line in raylets.items() if HEAD not in line]


def test_a_sweep_gives_up_on_workers_that_never_come(island, inputs, tmp_path):
    file = write_sweep(tmp_path, inputs, resources={"cpu": 64, "wait_seconds": 3})
    log = island.cli("run", file, *JOIN, "--home", tmp_path, status=2, DOUBLEDIP_WORKERS="cpu=64").stderr
    assert "Waiting for the cluster to add a node with 64 CPUs and 0 GPUs; giving up in 0:00:03" in log
    assert "joined the cluster in 0:00:03" in log and "Traceback" not in log


def test_a_sweep_grows_the_cluster_from_nothing_and_outlives_a_worker(island, inputs, tmp_path):
    home, resources = tmp_path / "home", {"checkpoint_seconds": 0.2, "batch": 64}
    file = write_sweep(tmp_path, inputs, grid={"frozen": 0}, training={"epochs": 40}, resources=resources)
    assert not workers(island)
    run = island.start("run", *COMMAND, "run", file, *JOIN, "--home", home, DOUBLEDIP_WORKERS="cpu=1,gpu=1")
    run.until(lambda: list(home.glob("store/checkpoints/*/running")))
    (first,) = workers(island)
    for process in [*first.children(), first]:
        process.kill()
    assert run.wait() == 0, run.log.read_text()
    assert "Waiting for the cluster" in run.log.read_text() and "was lost" in run.log.read_text()
    assert workers(island) and first not in workers(island)
    results = doubledip.results(file, home=home)
    assert numbers(results) == numbers(run_bare(file, tmp_path / "calm"))
    assert_tracked(found := runs(home), results)
    assert found[0].data.tags["doubledip.gpus"] == "0"


def test_workers_of_unknown_shape_are_asked_for_and_one_whose_gpu_faults_is_replaced(
    island, inputs, tmp_path
):
    (tmp_path / "faulty.py").write_text(FAULTY.format(file=str(tmp_path / "first")))
    file = write_sweep(tmp_path, inputs, attacks=["faulty.py:Faulty"], resources={"cpu": 3})
    log = island.cli("run", file, *JOIN, "--home", tmp_path / "home").stderr
    assert "add a node with 3 CPUs" in log and log.count("illegal memory access") == 1
