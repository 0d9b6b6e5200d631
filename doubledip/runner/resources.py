"""How much of the cluster each job gets."""

import math
from dataclasses import dataclass, replace

from doubledip.errors import InputError
from doubledip.pipeline import cost
from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.settings import Resources

#: Training longer than this on one core is given several, up to the count at which they stop paying.
LONG_TRAINING_SECONDS = 120
TRAINING_THREADS = 4
#: Ray does not know how much memory a GPU has, so shares assume a small one.
GPU_BYTES = 16 * 2**30
GPU_SHARES = (0.125, 0.25, 0.5, 1.0)


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float = 0

    def holds(self, cpus: float, gpus: float) -> bool:
        return cpus <= self.cpus and gpus <= self.gpus and self.cpus > 0


@dataclass(frozen=True)
class Cluster:
    nodes: list[Node]
    #: The kinds of node that an autoscaler can add.
    kinds: list[Node]
    #: Started for this sweep alone.
    private: bool = False

    @property
    def possible(self) -> list[Node]:
        return [node for node in self.nodes + self.kinds if node.cpus]

    @property
    def cpus(self) -> float:
        return sum(node.cpus for node in self.nodes)

    @property
    def gpus(self) -> float:
        return sum(node.gpus for node in self.nodes)


@dataclass(frozen=True)
class Allocation:
    cpus: float
    gpus: float
    batch: int
    threads: int
    workers: int

    def after_out_of_memory(self, cluster: Cluster) -> "Allocation | None":
        """Smaller inference batches and more room, or None when there is nothing left to try."""
        gpus = min(1.0, 2 * self.gpus)
        cpus = self.cpus if gpus else min(2 * self.cpus, max(node.cpus for node in cluster.possible))
        roomier = replace(self, cpus=cpus, gpus=gpus, batch=max(1, self.batch // 4), workers=1)
        return None if roomier == self else roomier


def inference_batch(forward_seconds: float, *, gpu: bool) -> int:
    """On a CPU, enough to reuse the weights while activations stay near the cache."""
    fitting = (8 if gpu else 0.35) / forward_seconds
    return 2 ** int(math.log2(min(max(fitting, 4), 1024 if gpu else 64)))


def allocate(spec: ModelSpec, asked: Resources, cluster: Cluster, *, jobs: int) -> Allocation:
    """`threads` and `batch` can change results, so they do not depend on how many `jobs` are left."""
    batch = asked.batch or inference_batch(cost.forward_seconds(spec), gpu=_on_gpu(asked, cluster))
    if _on_gpu(asked, cluster):
        gpus = asked.gpu or _gpu_share(spec, batch, cluster.gpus / jobs)
        per_gpu = min((node.cpus / node.gpus for node in cluster.possible if node.gpus), default=1)
        chosen = Allocation(
            asked.cpu or min(max(1, math.floor(per_gpu * gpus)), per_gpu * gpus), gpus, batch, 1, 1
        )
    else:
        smallest = max(1, int(min((node.cpus for node in cluster.possible), default=1)))
        long = cost.training_seconds(spec) > LONG_TRAINING_SECONDS and not spec.head_only
        threads = max(1, int(asked.cpu)) if asked.cpu else min(TRAINING_THREADS, smallest) if long else 1
        cpus = asked.cpu or max(threads, min(smallest, cluster.cpus // jobs))
        # On our own machine, spare threads take up the cores that finished trials leave.
        workers = min(2 * cpus, cluster.cpus) if cluster.private and not asked.cpu else cpus
        chosen = Allocation(cpus, 0, batch, threads, max(1, int(workers)))
    if not any(node.holds(chosen.cpus, chosen.gpus) for node in cluster.possible):
        largest = max(cluster.possible, key=lambda node: (node.gpus, node.cpus), default=Node(0))
        raise InputError(
            f"a trial needs {chosen.cpus:g} CPUs and {chosen.gpus:g} GPUs, but the largest node that this "
            f"cluster has or can add has {largest.cpus:g} and {largest.gpus:g}; ask for less, or add a node"
        )
    return chosen


def _on_gpu(asked: Resources, cluster: Cluster) -> bool:
    return any(node.gpus for node in cluster.possible) if asked.gpu is None else asked.gpu > 0


def _gpu_share(spec: ModelSpec, batch: int, free_share: float) -> float:
    """The least share that holds the job, or a larger one when there are GPUs to spare."""
    activations = 1000 * spec.architecture.resolution**2 * math.sqrt(spec.facts.macs / 2e9)
    weights = 4 * spec.facts.parameters * (2 + 4 * cost.trained_share(spec))
    needed = (2**30 + weights + activations * max(batch / 4, spec.recipe.batch_size or 32)) / GPU_BYTES
    holds = min((size for size in GPU_SHARES if size >= needed), default=1.0)
    return max([holds, *(size for size in GPU_SHARES if size <= free_share)])
