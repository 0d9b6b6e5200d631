"""A cluster that can grow: the workers that it can add, and the wait for them."""

import os
import time
from collections.abc import Callable, Iterable

from pydantic import Field, ValidationError

from doubledip.errors import InputError
from doubledip.pipeline.cost import clock
from doubledip.pipeline.memory import GIB
from doubledip.runner.resources import Node
from doubledip.spec.settings import Settings

#: Ray does not tell a driver what its autoscaler can add, so the cluster's recipe does.
WORKERS = "DOUBLEDIP_WORKERS"


class _Shape(Settings):
    cpu: float = Field(gt=0)
    gpu: float = Field(0, ge=0)
    gpu_gib: float | None = Field(None, gt=0)


def declared_workers() -> list[Node] | None:
    """The kinds of worker that the cluster can add; None if nobody has said."""
    text = os.environ.get(WORKERS, "").strip()
    if not text:
        return None
    if text == "none":
        return []
    try:
        shape = _Shape.model_validate(dict(part.strip().partition("=")[::2] for part in text.split(",")))
    except ValidationError:
        raise InputError(
            f'{WORKERS}: "{text}" does not describe a worker; write it as cpu=48,gpu=4,gpu_gib=22, '
            "or as none if the cluster adds no workers"
        ) from None
    return [Node(shape.cpu, shape.gpu, shape.gpu_gib and shape.gpu_gib * GIB)]


class NodeWait:
    """Counts the time for which no node could hold a waiting job. Waiting for a busy node has no limit."""

    def __init__(self, seconds: float, say: Callable[[str], None]) -> None:
        self.seconds, self.say = seconds, say
        self._since: float | None = None

    def check(self, wanted: Iterable[Node], nodes: list[Node]) -> str | None:
        """What is being waited for, if anything. Raises InputError once the time is up."""
        wanted = sorted(wanted, key=lambda need: (need.gpus, need.cpus))
        if not wanted or any(node.holds(need.cpus, need.gpus) for need in wanted for node in nodes):
            self._since = None
            return None
        node = f"node with {wanted[0].cpus:g} CPUs and {wanted[0].gpus:g} GPUs"
        first = self._since is None
        self._since = self._since or time.monotonic()
        left = self.seconds - (time.monotonic() - self._since)
        if left <= 0:
            raise InputError(
                f"no {node} joined the cluster in {clock(self.seconds)}; see why with `ray status`, "
                "ask for less under `resources`, or raise resources.wait_seconds"
            )
        waiting = f"Waiting for the cluster to add a {node}; giving up in {clock(left)}"
        if first:
            self.say(waiting)
        return waiting
