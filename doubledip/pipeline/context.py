"""Where the pipeline runs: its device and threads, and the store that keeps its work, if there is one."""

import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch

from doubledip.models.file_format import State, from_bytes, to_bytes
from doubledip.storage import names
from doubledip.storage.store import Store
from doubledip.training.runtime import Runtime, T


@dataclass
class Context:
    device: torch.device
    #: Keeps finished models and attacks, and checkpoints of unfinished ones. Without it nothing is written.
    store: Store | None = None
    #: Images in one forward pass, outside training.
    batch: int = 64
    #: Torch's threads in training. Another number rounds sums differently, and so changes the model.
    threads: int = 1
    #: Batches or chunks of records worked on at once, each on one thread, which changes no result.
    workers: int = 1
    #: The time between checkpoints, for each second that one takes to write.
    checkpoint_seconds: float = 20
    #: The bytes that cached features may take on a GPU, and in main memory.
    gpu_room: float = Runtime.gpu_room
    memory_room: float = Runtime.memory_room
    #: What is being done, and the estimated cost of all that is done so far. A progress display reads these.
    activity: str = "starting"
    done: float = 0.0

    def read(self, name: str) -> bytes | None:
        return self.store.read(name) if self.store else None

    def write(self, name: str, payload: bytes) -> None:
        if self.store:
            self.store.write(name, payload)

    def map(self, work: Callable[[int], T], starts: Iterable[int]) -> Generator[T, None, None]:
        """The results, in order, of pieces of work that each get one thread."""
        pool = ThreadPoolExecutor(self.workers, initializer=torch.set_num_threads, initargs=(1,))
        try:
            yield from pool.map(work, starts)
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(self.threads)


class Step(Runtime):
    """One training or one attack under way, whose result will be stored as `name`."""

    def __init__(self, context: Context, name: str, *, activity: str, cost: float) -> None:
        self.context, self.name, self.cost, self.batch = context, name, cost, context.batch
        self.gpu_room, self.memory_room = context.gpu_room, context.memory_room
        self._done_before, self._due_at = context.done, time.monotonic() + context.checkpoint_seconds
        context.activity = activity

    def map(self, work: Callable[[int], T], starts: Iterable[int]) -> Generator[T, None, None]:
        return self.context.map(work, starts)

    def load(self, name: str) -> State | None:
        payload = self.context.read(f"{names.checkpoints(self.name)}/{name}")
        return None if payload is None else from_bytes(payload)

    def save(self, name: str, tensors: State) -> None:
        began = time.monotonic()
        if self.context.store:
            self.context.store.write(f"{names.checkpoints(self.name)}/{name}", to_bytes(tensors))
        # Work stops while a checkpoint is written, so one that is slow to write is written less often.
        now = time.monotonic()
        self._due_at = now + self.context.checkpoint_seconds * max(1, now - began)

    def checkpoint_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def report_progress(self, fraction: float) -> None:
        self.context.done = self._done_before + fraction * self.cost

    def finish(self, result: bytes) -> None:
        """Store the result, which makes the checkpoints needless."""
        self.report_progress(1)
        if store := self.context.store:
            store.write(self.name, result)
            store.delete_folder(names.checkpoints(self.name))
