"""How a sweep names a dataset, and what every reader makes of one before decoding it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from pydantic import Field

from doubledip.spec.settings import Settings

Shape = tuple[int, int]

#: The longest side at which images keep their own size unless `image_size` is set.
LARGEST_DEFAULT_SIDE = 224


class Source(Settings):
    #: A built-in name, or a path as the user typed it.
    name: str
    #: Where the data is. A built-in dataset without one is downloaded.
    path: Path | None = None
    #: The side of the square that attacks and smoothing work on.
    image_size: int | None = Field(default=None, ge=1, le=4096)
    #: GTSRB's official layout only: keep the frames of one physical sign together.
    group_by_track: bool = False
    #: CelebA's official layout only. These have about 30 photographs each, so 4 x 1,000 images fit.
    identities: int = Field(default=150, ge=2)


class Pixels(Protocol):
    """The images of a dataset, by their row in the user's own order."""

    def name(self, row: int) -> str: ...

    def shapes(self) -> np.ndarray:
        """The images' own heights and widths, as [n, 2]; one row may stand for all."""

    def stream(self, rows: np.ndarray, shape: Shape) -> Iterator[np.ndarray]:
        """These ascending rows as uint8 [n, H, W, 3], a few at a time."""


@dataclass(frozen=True)
class Listing:
    pixels: Pixels
    labels: Sequence[str]
    #: Every file whose content determines the dataset.
    files: Sequence[str | Path] = ()
    groups: Sequence[str] | None = None
    declared_classes: tuple[str, ...] | None = None
    #: The default working size, where the dataset has its own.
    shape: Shape | None = None


def some(items: Sequence[str], shown: int = 5) -> str:
    """The first few of a list, one per line, for the end of an error message."""
    rest = [f"and {len(items) - shown:,} more"] if len(items) > shown else []
    return "".join(f"\n  {item}" for item in [*items[:shown], *rest])
