"""What a cluster's nodes have, and whether they can do a sweep's work."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from doubledip.errors import InputError
from doubledip.runner.growth import declared_workers
from doubledip.runner.resources import Cluster, Node
from doubledip.storage.store import Store

T = TypeVar("T")


def present_nodes() -> list[Node]:
    return [_node(each) for each in _alive()]


def survey(*, private: bool) -> Cluster:
    def smallest_gpu() -> int | None:
        """Asked of the driver's own library, since starting CUDA would itself take memory."""
        from ray._private.thirdparty import pynvml

        try:
            pynvml.nvmlInit()
            gpus = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            return min((pynvml.nvmlDeviceGetMemoryInfo(gpu).total for gpu in gpus), default=None)
        except pynvml.NVMLError:
            return None

    kinds = [] if private else declared_workers()
    sizes = _ask_nodes("GPU", smallest_gpu)
    nodes = [replace(_node(each), gpu_bytes=sizes.get(each["NodeID"])) for each in _alive()]
    return Cluster(nodes, kinds, private)


def request_node(need: Node, waiting: Callable[[], object]) -> None:
    """Show the autoscaler a demand, and call `waiting` every second for as long as it returns something."""
    demand = ray.util.placement_group([{"CPU": need.cpus, "GPU": need.gpus}])
    try:
        while waiting():
            demand.wait(1)
    finally:
        ray.util.remove_placement_group(demand)


def check_store(store: Store) -> None:
    """Refuse a cluster whose workers cannot import doubledip, or cannot see the store."""
    location = store.location

    def look() -> str | None:
        node = f"node {ray.util.get_node_ip_address()} cannot use {location}"
        try:
            from doubledip.storage.store import Store

            return None if Store(location).format() else f"{node}: it is not there"
        except (ImportError, OSError) as error:
            return f"{node}: {error}"

    for problem in filter(None, _ask_nodes("CPU", look).values()):
        raise InputError(
            f"--store: {problem}; every node needs doubledip installed, and a store on NFS or S3"
        )


def _ask_nodes(resource: str, question: Callable[[], T]) -> dict[str, T]:
    """The answer of each node that has the resource, by its id.

    `question` must be a local function, which Ray sends whole: the node may not have doubledip installed.
    """
    task = ray.remote(num_cpus=0, max_retries=0)(question)
    ids = [each["NodeID"] for each in _alive() if each["Resources"].get(resource)]
    asked = {
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(): node
        for node in ids
    }
    answers = {}
    for answer in ray.wait(list(asked), num_returns=len(asked), timeout=60)[0] if asked else []:
        with contextlib.suppress(ray.exceptions.RayError):  # A node may be lost at any time.
            answers[asked[answer]] = ray.get(answer)
    return answers


def _alive() -> list[dict[str, Any]]:
    return [each for each in ray.nodes() if each["Alive"]]


def _node(described: dict[str, Any]) -> Node:
    return Node(described["Resources"].get("CPU", 0), described["Resources"].get("GPU", 0))
