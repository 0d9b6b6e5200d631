"""The Tune trainable: it runs one job beside its own loop, and reports on it every second."""

import errno
import gc
import pickle
import traceback
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ray
from ray import tune

from doubledip.orchestration.resources import Share
from doubledip.orchestration.schedule import Ending
from doubledip.planning.state import Job
from doubledip.storage.store import Store

if TYPE_CHECKING:
    from doubledip.trial.context import Context

LARGE_PARAMETERS = 10**6


@dataclass(frozen=True)
class Ticket:
    job: Job
    share: Share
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
            self.work = self.thread.submit(self._run, pickle.loads(self.config["ticket"]))
        ended = bool(wait([self.work], timeout=1).done)
        result: dict[str, Any] = {"done": ended, "activity": "starting", "progress": 0.0}
        if context := self.context:
            result |= {"activity": context.activity, "progress": context.done}
            self.notes += context.store.take_reports()
        result["notes"], self.notes = self.notes, []
        if ended:
            error = self.work.exception()
            result["ending"] = (classify(error) if error else Ending.FINISHED).value
            if error:
                result["cause"] = f"{type(error).__name__}: {error}"
                result["traceback"] = "".join(traceback.format_exception(error))
            self.work = None
        return result

    def _run(self, ticket: Ticket) -> None:
        import torch

        from doubledip.trial.context import Context, exact_device
        from doubledip.trial.fitting import Workshop
        from doubledip.trial.run import run_trial

        job, share = ticket.job, ticket.share
        cuda = bool(ray.get_gpu_ids()) and torch.cuda.is_available()
        if share.gpus and not cuda:
            self.notes.append("a node declares GPUs that torch cannot use, so its trials run on the CPU")
        self.context = Context(
            Store(ticket.store),
            exact_device(cuda=cuda),
            batch=share.batch,
            threads=share.threads,
            workers=share.workers,
            checkpoint_seconds=ticket.checkpoint_seconds,
        )
        try:
            if not job.trials:
                Workshop(self.context, job.fit).trained(job.fit)
            for trial in job.trials:
                run_trial(self.context, trial)
        finally:
            # Traced networks refer to themselves, and the next job must not start beside their weights.
            if job.fit.facts.parameters > LARGE_PARAMETERS:
                gc.collect()
            if cuda:
                torch.cuda.empty_cache()
