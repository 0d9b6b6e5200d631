"""Where a trial runs, and how it reports its progress and keeps its checkpoints."""

import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import safetensors.torch
import torch

from doubledip.storage.store import Store
from doubledip.training.session import Session, T


def exact_device(*, cuda: bool) -> torch.device:
    """The device, set to repeat its results: cuDNN picks its algorithms by rule, among deterministic ones."""
    if cuda:
        torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = False, True
    return torch.device("cuda" if cuda else "cpu")


@dataclass
class Context:
    store: Store
    device: torch.device
    #: Images in one forward pass, outside training.
    batch: int = 64
    #: Torch's threads in training. Sums are ordered by thread, so this is part of "the same hardware".
    threads: int = 1
    #: Batches or chunks of records worked on at once, each on one thread, which changes no result.
    workers: int = 1
    checkpoint_seconds: float = 20
    #: What is being done, and the estimated cost of all that is done so far.
    activity: str = "starting"
    done: float = 0.0


class Stage(Session):
    """One stage's checkpoints and progress."""

    def __init__(self, context: Context, name: str, *, activity: str, cost: float) -> None:
        self.context, self.cost, self.batch = context, cost, context.batch
        self.folder = f"checkpoints/{name.rpartition('/')[2]}"
        self.before, self.saved = context.done, time.monotonic()
        context.activity = activity

    def each(self, work: Callable[[int], T], starts: Iterable[int]) -> Generator[T, None, None]:
        pool = ThreadPoolExecutor(self.context.workers, initializer=torch.set_num_threads, initargs=(1,))
        try:
            yield from pool.map(work, starts)
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(self.context.threads)

    def load(self, name: str) -> dict[str, torch.Tensor] | None:
        payload = self.context.store.read(self._path(name))
        return None if payload is None else safetensors.torch.load(payload)

    def save(self, name: str, tensors: dict[str, torch.Tensor]) -> None:
        self.context.store.write(self._path(name), to_bytes(tensors))
        self.saved = time.monotonic()

    def due(self) -> bool:
        return time.monotonic() - self.saved >= self.context.checkpoint_seconds

    def advance(self, fraction: float) -> None:
        self.context.done = self.before + fraction * self.cost

    def finish(self) -> None:
        self.advance(1)
        self.context.store.delete_folder(self.folder)

    def _path(self, name: str) -> str:
        return f"{self.folder}/{name.replace('/', '-')}"


def to_bytes(tensors: dict[str, torch.Tensor]) -> bytes:
    copies = {
        name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()
    }
    return safetensors.torch.save(copies)
