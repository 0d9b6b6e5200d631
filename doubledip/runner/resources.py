"""How much of the cluster each job gets."""

import math
from dataclasses import dataclass, replace

from doubledip.errors import InputError
from doubledip.pipeline import cost, memory
from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.settings import Resources
from doubledip.sweep.jobs import Job

#: Training longer than this on one core is given several, up to the count at which they stop paying.
LONG_TRAINING_SECONDS = 120
TRAINING_THREADS = 4
#: A GPU that could not be asked, and that nobody has described, is taken to be a small one.
SMALL_GPU_BYTES = 15 * memory.GIB
GPU_SHARES = (0.125, 0.25, 0.5, 1.0)


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float = 0
    #: The memory of each of its GPUs, if that is known.
    gpu_bytes: float | None = None

    def holds(self, cpus: float, gpus: float) -> bool:
        return cpus <= self.cpus and gpus <= self.gpus and self.cpus > 0


@dataclass(frozen=True)
class Cluster:
    nodes: list[Node]
    #: The kinds of node that an autoscaler can add; None if that is not known.
    kinds: list[Node] | None
    #: Started for this sweep alone.
    private: bool = False

    @property
    def possible(self) -> list[Node]:
        return [node for node in self.nodes + (self.kinds or []) if node.cpus]

    def holds(self, cpus: float, gpus: float) -> bool:
        return any(node.holds(cpus, gpus) for node in self.possible)

    @property
    def gpu_bytes(self) -> float:
        """Ray may put a share on any GPU, so shares are sized for the smallest."""
        return min((node.gpu_bytes for node in self.possible if node.gpu_bytes), default=SMALL_GPU_BYTES)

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
    #: The GPU memory that the job is expected to need.
    gpu_bytes: float = 0

    def after_out_of_memory(self, cluster: Cluster) -> "Allocation | None":
        """Smaller inference batches and more room, or None when there is nothing left to try."""
        gpus = min(1.0, 2 * self.gpus)
        cpus = self.cpus if gpus else min(2 * self.cpus, max(node.cpus for node in cluster.possible))
        roomier = replace(self, cpus=cpus, gpus=gpus, batch=max(1, self.batch // 4), workers=1)
        return None if roomier == self else roomier


def inference_batch(forward_seconds: float, *, gpu: bool) -> int:
    """On a CPU, enough to reuse the weights while activations stay near the cache. On a GPU, to fill it."""
    seconds, fewest, most = (8, 64, 1024) if gpu else (0.2, 2, 64)
    return 2 ** int(math.log2(min(max(seconds / forward_seconds, fewest), most)))


def allocate(job: Job, asked: Resources, cluster: Cluster, *, jobs: int) -> Allocation:
    """`threads` and `batch` can change results, so they do not depend on how many `jobs` are left."""
    gpu = any(node.gpus for node in cluster.possible) if asked.gpu is None else asked.gpu > 0
    chosen = _on_gpu(job, asked, cluster, jobs) if gpu else _on_cpu(job.model, asked, cluster, jobs)
    if not cluster.holds(chosen.cpus, chosen.gpus):
        largest = max(cluster.possible, key=lambda node: (node.gpus, node.cpus), default=Node(0))
        raise InputError(
            f"a trial needs {chosen.cpus:g} CPUs and {chosen.gpus:g} GPUs, but the largest node that this "
            f"cluster has or can add has {largest.cpus:g} and {largest.gpus:g}; ask for less, or add a node"
        )
    return chosen


def _on_cpu(spec: ModelSpec, asked: Resources, cluster: Cluster, jobs: int) -> Allocation:
    batch = asked.batch or inference_batch(cost.forward_seconds(spec), gpu=False)
    smallest = max(1, int(min((node.cpus for node in cluster.possible), default=1)))
    long = cost.training_seconds(spec) > LONG_TRAINING_SECONDS and not spec.head_only
    threads = max(1, int(asked.cpu)) if asked.cpu else min(TRAINING_THREADS, smallest) if long else 1
    cpus = asked.cpu or max(threads, min(smallest, cluster.cpus // jobs))
    # On our own machine, spare threads take up the cores that finished trials leave.
    workers = min(2 * cpus, cluster.cpus) if cluster.private and not asked.cpu else cpus
    return Allocation(cpus, 0, batch, threads, max(1, int(workers)))


def _on_gpu(job: Job, asked: Resources, cluster: Cluster, jobs: int) -> Allocation:
    """The least share that holds the job, or a larger one when there are GPUs to spare."""

    def needed(batch: int) -> float:
        return memory.gpu_bytes(job.model, job.trials, batch)

    batch = asked.batch or inference_batch(cost.forward_seconds(job.model), gpu=True)
    room = (asked.gpu or 1) * cluster.gpu_bytes
    while not asked.batch and batch > 4 and needed(batch) > room:
        batch //= 2
    least = min((size for size in GPU_SHARES if size * cluster.gpu_bytes >= needed(batch)), default=1.0)
    gpus = asked.gpu or max([least, *(size for size in GPU_SHARES if size <= cluster.gpus / jobs)])
    cores = gpus * min((node.cpus / node.gpus for node in cluster.possible if node.gpus), default=1)
    return Allocation(asked.cpu or math.floor(cores) or cores, gpus, batch, 1, 1, needed(batch))
