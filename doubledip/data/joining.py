"""The published splits of a dataset as one listing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from doubledip.data.names import SPLITS
from doubledip.data.source import Listing, Picture, Pixels, Unlabelled

T = TypeVar("T")


@dataclass(frozen=True)
class JoinedPixels:
    parts: Sequence[Pixels]
    sizes: Sequence[int]

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *self.sizes])

    def name(self, row: int) -> str:
        part = int(np.searchsorted(self.starts, row, side="right")) - 1
        return self.parts[part].name(row - int(self.starts[part]))

    def each(self, rows: np.ndarray, use: Callable[[Picture], T]) -> Iterator[T]:
        for part, start, stop in zip(self.parts, self.starts, self.starts[1:], strict=False):
            if (wanted := rows[(rows >= start) & (rows < stop)]).size:
                yield from part.each(wanted - start, use)


def join(parts: Sequence[tuple[str, Listing]]) -> Listing:
    """Each part is a split's name and its listing. The first gives what they must have in common."""
    listings = [listing for _, listing in parts]
    columns = dict.fromkeys(column for listing in listings for column in listing.groups)
    return replace(
        listings[0],
        pixels=JoinedPixels([each.pixels for each in listings], [len(each.labels) for each in listings]),
        labels=[label for each in listings for label in each.labels],
        files=[file for each in listings for file in each.files],
        groups={
            column: [name for each in listings for name in each.groups.get(column, [""] * len(each.labels))]
            for column in columns
        },
        splits=[name for split, each in parts for name in each.splits or [split] * len(each.labels)],
        skipped=[file for each in listings for file in each.skipped],
        warnings=[warning for each in listings for warning in each.warnings],
    )


def list_splits(splits: Mapping[str, str], read: Callable[[str], Listing]) -> Listing:
    """`splits` gives the split of each folder, table or array that `read` lists."""
    parts, warnings = [], []
    for name in sorted(splits, key=lambda name: list(SPLITS).index(splits[name])):
        try:
            parts.append((splits[name], read(name)))
        except Unlabelled:
            if not parts:
                raise
            warnings.append(f'"{name}" has no labelled images, so it is not used')
    joined = join(parts)
    return replace(joined, warnings=[*joined.warnings, *warnings])
