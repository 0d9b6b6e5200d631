"""How a sweep names a dataset, and what every reader makes of one before decoding it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import numpy as np
from pydantic import ConfigDict, Field

from doubledip.errors import InputError
from doubledip.spec.settings import Settings

Shape = tuple[int, int]
T = TypeVar("T")

#: The longest side at which images keep their own size unless `image_size` is set.
LARGEST_DEFAULT_SIDE = 224


class DataSettings(Settings):
    """How a dataset is read. Whatever is left out is worked out from the data."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    #: Columns of a manifest, or arrays of an .npz file.
    image_column: str | None = None
    #: One column, or several one-hot columns.
    label_column: str | tuple[str, ...] | None = None
    #: "none" ignores the groups that the data names.
    group_column: str | None = None
    #: Where a manifest's images are, starting at the manifest's folder.
    image_folder: str | None = None
    #: Of data that is published in splits, use only this one, or pool them all.
    split: Literal["train", "validation", "test", "all"] | None = None
    #: How many bits of its 16-bit images are in use.
    bits: int | None = Field(default=None, ge=8, le=16)
    #: GTSRB's official layout only: keep the frames of one physical sign together.
    group_by_track: bool = False
    #: CelebA's official layout only. These have about 30 photographs each, so 4 x 1,000 images fit.
    identities: int = Field(default=150, ge=2)

    def for_reading(self) -> dict[str, Any]:
        """Those of these settings that were given, out of an object that may hold others too."""
        return self.model_dump(include=set(DataSettings.model_fields), exclude_unset=True)


class DataOptions(DataSettings):
    #: The side of the square that attacks and smoothing work on.
    image_size: int | None = Field(default=None, ge=1, le=4096)


class Source(DataOptions):
    #: A built-in name, or a path as the user typed it.
    name: str
    #: Where the data is. A built-in dataset without one is downloaded.
    path: Path | None = None
    #: Where its test set is, if that lies apart.
    test: Path | None = None


class Picture(NamedTuple):
    """A decoded image at its own size."""

    #: [H, W, 1] or [H, W, 3]: whole numbers as they were stored, or floats from 0 to 1.
    pixels: np.ndarray
    #: The patient that a DICOM file names.
    patient: str = ""


class Pixels(Protocol):
    """The images of a dataset, by their row in the user's own order."""

    def name(self, row: int) -> str: ...

    def each(self, rows: np.ndarray, use: Callable[[Picture], T]) -> Iterator[T]:
        """`use` of each of these ascending rows, with only a few images in memory at once."""


@dataclass(frozen=True)
class Listing:
    pixels: Pixels
    labels: Sequence[str]
    #: Every file whose content determines the dataset.
    files: Sequence[str | Path] = ()
    #: Each row's group ("" if unknown), under the name of each column that gives one.
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: Each row's published split: train, validation or test.
    splits: Sequence[str] | None = None
    declared_classes: tuple[str, ...] | None = None
    #: The default working size, where the dataset has its own.
    shape: Shape | None = None
    #: Where the labels come from, in words.
    labelled_by: str = ""
    #: Files that were passed over.
    skipped: Sequence[str] = ()
    warnings: Sequence[str] = ()


class Unlabelled(InputError):
    """Images without labels: an error in training data, and usual in a competition's test set."""


def some(items: Sequence[str], shown: int = 5) -> str:
    """The first few of a list, one per line, for the end of an error message."""
    return "".join(f"\n  {item}" for item in _first(items, shown))


def a_few(items: Sequence[str], shown: int = 3) -> str:
    """The first few of a list, on one line."""
    return ", ".join(_first(items, shown))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _first(items: Sequence[str], shown: int) -> list[str]:
    return [*items[:shown], *([f"and {len(items) - shown:,} more"] if len(items) > shown else [])]
