"""What training asks of whoever runs it: somewhere to keep checkpoints, and someone to tell of progress."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")


class Session:
    """Keeps nothing and tells no one. A subclass serves one call of `fit`, and its retries."""

    #: How many images go through the frozen trunk at once.
    batch: int = 32

    def each(self, work: Callable[[int], T], starts: Iterable[int]) -> Generator[T, None, None]:
        """The results, in order, of pieces of work that do not depend on one another."""
        yield from map(work, starts)

    def load(self, name: str) -> dict[str, Tensor] | None:
        """What was last saved as `name`, if anything."""
        return None

    def save(self, name: str, tensors: dict[str, Tensor]) -> None:
        """Keep contiguous CPU tensors, in place of any that were saved as `name` before."""

    def due(self) -> bool:
        """Whether it is time for a checkpoint. Asked after every step."""
        return False

    def advance(self, fraction: float) -> None:
        """Hear what share of the fit is done."""
