"""The Tune trainable: it runs one job on a thread, and reports on it every second."""

import errno
import gc
import pickle
import traceback
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Assignment:
    #: The pickled `Job`. It can be unpickled only once the users' files in `code` have been imported.
    job: bytes
    code: frozenset[str]
    allocation: Allocation
    store: str
    checkpoint_seconds: float


def classify(error: BaseException) -> Ending:
    words = str(error).lower()
    if isinstance(error, MemoryError) or "out of memory" in words or "can't allocate memory" in words:
        return Ending.OUT_OF_MEMORY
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
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.context: Context | None = None
        self.work: Future[None] | None = None
        self.notes: list[str] = []
        return True

    def step(self) -> dict[str, Any]:
        if self.work is None:
            self.work = self.thread.submit(self._run, pickle.loads(self.config["assignment"]))
        ended = bool(wait([self.work], timeout=1).done)
        result: dict[str, Any] = {"done": ended, "activity": "starting", "progress": 0.0}
        if context := self.context:
            result |= {"activity": context.activity, "progress": context.done}
            self.notes += context.store.take_reports() if context.store else []
        result["notes"], self.notes = self.notes, []
        if ended:
            error = self.work.exception()
            result["ending"] = (classify(error) if error else Ending.FINISHED).value
            if error:
                result["cause"] = f"{type(error).__name__}: {error}"
                result["traceback"] = "".join(traceback.format_exception(error))
            self.work = None
        return result

    def _run(self, assignment: Assignment) -> None:
        import torch

        from doubledip.pipeline.context import Context, exact_device
        from doubledip.pipeline.run_trial import run_trial, train_stored

        store, allocation = Store(assignment.store), assignment.allocation
        for file in assignment.code:
            code.import_file(code.register(read_code(store, file)))
        job: Job = pickle.loads(assignment.job)
        cuda = bool(ray.get_gpu_ids()) and torch.cuda.is_available()
        if allocation.gpus and not cuda:
            self.notes.append("a node declares GPUs that torch cannot use, so its trials run on the CPU")
        self.context = Context(
            exact_device(cuda=cuda),
            store,
            batch=allocation.batch,
            threads=allocation.threads,
            workers=allocation.workers,
            checkpoint_seconds=assignment.checkpoint_seconds,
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
            if cuda:
                torch.cuda.empty_cache()
