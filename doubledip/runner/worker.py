"""The Tune trainable: it runs one job on a thread, and reports on it every second."""

import errno
import gc
import pickle
import re
import traceback
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import ray
from ray import tune

from doubledip.runner.resources import Allocation
from doubledip.runner.schedule import Ending
from doubledip.spec import code
from doubledip.storage.store import Store
from doubledip.sweep.inputs import read_code
from doubledip.sweep.jobs import Job

if TYPE_CHECKING:
    from doubledip.pipeline.context import Context

LARGE_PARAMETERS = 10**6
#: cuBLAS and cuDNN have their own words for running out of memory.
OUT_OF_MEMORY = re.compile(
    "out of memory|can't allocate memory|_ALLOC_FAILED|_ALLOCATION_FAILED"
    "|unable to find (an engine|a valid cudnn)",
    re.IGNORECASE,
)
#: Such as an illegal access or an ECC error, which may not happen again in a new process.
GPU_FAULT = re.compile("CUDA (driver )?error|CUBLAS_STATUS_|CUDNN_STATUS_")


@dataclass(frozen=True)
class Assignment:
    #: The pickled `Job`. It can be unpickled only once the users' files in `code` have been imported.
    job: bytes
    code: frozenset[str]
    allocation: Allocation
    store: str
    checkpoint_seconds: float


def classify(error: BaseException) -> Ending:
    if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(str(error)):
        return Ending.OUT_OF_MEMORY
    if GPU_FAULT.search(str(error)):
        return Ending.LOST
    lasting = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)
    if isinstance(error, OSError) and not isinstance(error, FileNotFoundError) and error.errno not in lasting:
        return Ending.LOST
    return Ending.FAILED


class Worker(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([{"CPU": config["cpus"], "GPU": config["gpus"]}])

    def setup(self, config: dict[str, Any]) -> None:
        self.thread = ThreadPoolExecutor(1)
        self.spoilt = False
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.context: Context | None = None
        self.work: Future[None] | None = None
        return True

    def step(self) -> dict[str, Any]:
        if self.spoilt:
            # Tune gives a worker another job unless its trial ends in an error.
            raise RuntimeError("this worker's last job failed on a GPU, so it takes no other")
        if self.work is None:
            self.work = self.thread.submit(self._run, pickle.loads(self.config["assignment"]))
        ended = bool(wait([self.work], timeout=1).done)
        result: dict[str, Any] = {"done": ended, "activity": "starting", "progress": 0.0, "notes": []}
        if context := self.context:
            result |= {"activity": context.activity, "progress": context.done}
            result["notes"] = context.store.take_reports() if context.store else []
        if ended:
            error = self.work.exception()
            result["ending"] = (classify(error) if error else Ending.FINISHED).value
            if error:
                result["cause"] = f"{type(error).__name__}: {error}"
                result["traceback"] = "".join(traceback.format_exception(error))
                # After a CUDA fault, every later call in the process fails too.
                self.spoilt = bool(self.config["gpus"])
                result["done"] = not self.spoilt
            self.work = None
        return result

    def _run(self, assignment: Assignment) -> None:
        _import_pipeline()
        import torch

        from doubledip.pipeline.context import Context
        from doubledip.pipeline.run_trial import run_trial, train_stored
        from doubledip.runner import gpu

        store, allocation = Store(assignment.store), assignment.allocation
        for file in assignment.code:
            code.import_file(code.register(read_code(store, file)))
        job: Job = pickle.loads(assignment.job)
        device, limit = gpu.claim(allocation.gpus)
        self.context = Context(
            device,
            store,
            batch=allocation.batch,
            threads=allocation.threads,
            workers=allocation.workers,
            checkpoint_seconds=assignment.checkpoint_seconds,
            # Half of what is spare, since the need is only an estimate.
            gpu_room=max(0, limit - allocation.gpu_bytes) / 2,
            memory_room=_memory_share(allocation.cpus) / 2,
        )
        try:
            if not job.trials:
                train_stored(self.context, job.model)
            for trial in job.trials:
                run_trial(self.context, trial)
        finally:
            # Traced networks hold reference cycles. Free their weights before the next job loads its own.
            if job.model.facts.parameters > LARGE_PARAMETERS:
                gc.collect()
        if limit:
            torch.cuda.empty_cache()


@cache
def _import_pipeline() -> None:
    """The garbage collector is kept away from the imported objects, which it would spend seconds on."""
    gc.disable()
    try:
        import_module("doubledip.pipeline.run_trial")
        gc.freeze()
    finally:
        gc.enable()


def _memory_share(cpus: float) -> float:
    """The bytes of this node's memory that go with so many of its cores."""
    here = ray.get_runtime_context().get_node_id()
    (resources,) = [node["Resources"] for node in ray.nodes() if node["NodeID"] == here]
    return resources["memory"] * cpus / resources["CPU"]
