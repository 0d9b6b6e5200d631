"""What a long computation needs from whoever runs it: threads, checkpoints and a progress report."""

from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from doubledip.models.file_format import State

T = TypeVar("T")


class Runtime:
    """This base class runs work in order, saves no checkpoints and reports no progress."""

    #: How many images go through the frozen trunk at once.
    batch: int = 32
    #: The bytes that the trunk's cached output may take on a GPU, and in main memory.
    gpu_room: float = 2**30
    memory_room: float = 2**30

    def map(self, work: Callable[[int], T], starts: Iterable[int]) -> Generator[T, None, None]:
        """The results, in order, of pieces of work that do not depend on one another."""
        yield from map(work, starts)

    def load(self, name: str) -> State | None:
        """The checkpoint that was last saved as `name`, if there is one."""
        return None

    def save(self, name: str, tensors: State) -> None:
        """Keep a checkpoint of CPU tensors, replacing any earlier one of that name."""

    def checkpoint_due(self) -> bool:
        """Whether it is time for a checkpoint. Asked after every step."""
        return False

    def report_progress(self, fraction: float) -> None:
        """Called with the share of the work that is done."""
