"""Datasets held as arrays."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from doubledip.data.images import channels_last, checked
from doubledip.data.source import Listing, Picture
from doubledip.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class ImageBlocks:
    #: The shape of the whole array.
    extent: tuple[int, ...]
    #: Gives the array from its start, in consecutive blocks of rows.
    blocks: Callable[[], Iterator[np.ndarray]]
    #: What comes before "row 7" in an image's name.
    prefix: str = ""

    @classmethod
    def of(cls, array: np.ndarray) -> "ImageBlocks":
        return cls(array.shape, partial(iter, [array]))

    def name(self, row: int) -> str:
        return f"{self.prefix}row {row}"

    def each(self, rows: np.ndarray, use: Callable[[Picture], T]) -> Iterator[T]:
        start = 0
        for block in map(channels_last, self.blocks()):
            for row in rows[(rows >= start) & (rows < start + len(block))].tolist():
                yield use(Picture(checked(block[row - start])))
            start += len(block)
            if start > rows.max(initial=0):
                return


def list_arrays(pixels: ImageBlocks, labels: ArrayLike, groups: Mapping[str, ArrayLike]) -> Listing:
    channels_last(np.broadcast_to(0, pixels.extent))
    labels, count = np.asarray(labels), pixels.extent[0]
    if labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all():
        if (odd := np.flatnonzero(labels.sum(axis=1) != 1)).size:
            raise InputError(
                f"labels marks {labels[odd[0]].sum():g} classes in row {odd[0]}, and a model gives each "
                "image one class, not several labels or none; give one label a row"
            )
        labels = labels.argmax(axis=1)
    named = {name: texts(name, values, count) for name, values in groups.items()}
    return Listing(pixels, texts("labels", labels, count), groups=named)


def with_class_names(listing: Listing, classes: ArrayLike, *, indices: bool) -> Listing:
    """With `indices`, the labels count the classes from 0, or from 1 where only that fits."""
    declared, present = tuple(texts("classes", classes, np.size(classes))), set(listing.labels)
    for first in (0, 1) if indices else ():
        names = {str(number): name for number, name in enumerate(declared, first)}
        if present <= names.keys():
            return replace(
                listing, labels=[names[each] for each in listing.labels], declared_classes=declared
            )
    if not present <= set(declared):
        raise InputError(
            f"its {len(present)} different labels do not match its {len(declared)} classes; "
            f"give labels from 0 to {len(declared) - 1}, or the classes' names"
        )
    return replace(listing, declared_classes=declared)


def texts(role: str, array: ArrayLike, count: int) -> list[str]:
    values = np.asarray(array)
    if values.shape not in ((count,), (count, 1)):
        raise InputError(f"{role} has shape {values.shape}; give {count:,} values, one for each image")
    values = values.ravel()
    if values.dtype.kind == "f":
        if (odd := np.flatnonzero(~np.isfinite(values) | (values != np.rint(values)))).size:
            raise InputError(f"{role} has {values[odd[0]]} in row {odd[0]}; give whole numbers or text")
        values = values.astype(np.int64)
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8", "backslashreplace")
    return [str(value) for value in values.tolist()]
