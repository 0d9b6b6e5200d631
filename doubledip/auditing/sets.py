"""The members and non-members that a user gives, read at one image size."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from doubledip.auditing.checks import joint_classes, refuse_overlap
from doubledip.data import Catalog, Dataset, DataSettings, open_dataset
from doubledip.errors import InputError


@dataclass(frozen=True)
class Sets:
    """The members, then the non-members, each in an order that depends on its pixels alone."""

    catalogs: tuple[Catalog, Catalog]
    classes: list[str]
    images: np.ndarray
    class_names: np.ndarray
    member: np.ndarray
    groups: np.ndarray | None
    names: list[str]
    #: Each record's row in the user's own order.
    positions: np.ndarray
    #: The records in an order that is blind to membership.
    blind_order: np.ndarray


def read_sets(
    members: Any,
    nonmembers: Any,
    settings: DataSettings,
    *,
    image_size: int | None,
    shape: tuple[int, int] | None,
    bits: int | None,
    limit: int | None,
    cache: Path,
) -> Sets:
    """`shape` and `bits` are those of the images that the model was trained on, where that is known."""
    first = _open(members, "--members", "train", settings, cache)
    second = _open(nonmembers, "--nonmembers", "test", settings, cache)
    if not shape:
        side = image_size or (
            max(first.catalog.shape) if first.catalog.shape != second.catalog.shape else None
        )
        shape = (side, side) if side else first.catalog.shape
    bits = max(bits or 8, first.catalog.bits, second.catalog.bits)
    first, second = first.at(shape, bits), second.at(shape, bits)
    refuse_overlap(first, second)
    sides = [(each, np.arange(len(each.catalog))[:limit]) for each in (first, second)]
    images = np.concatenate([each.read(kept) for each, kept in sides])
    # Groups are numbered within a set: the members' become even numbers and the others' odd.
    groups = [
        2 * (kept if each.catalog.groups is None else each.catalog.groups[kept]) + parity
        for parity, (each, kept) in enumerate(sides)
    ]
    digests = np.concatenate([each.catalog.digests[kept] for each, kept in sides])
    return Sets(
        catalogs=(first.catalog, second.catalog),
        classes=joint_classes(first.catalog, second.catalog),
        images=images,
        class_names=np.concatenate(
            [np.array(e.catalog.classes)[e.catalog.labels[kept]] for e, kept in sides]
        ),
        member=np.arange(len(images)) < len(sides[0][1]),
        groups=np.concatenate(groups) if any(each.catalog.groups is not None for each, _ in sides) else None,
        names=[name for each, kept in sides for name in each.names(kept)],
        positions=np.concatenate([each.catalog.positions[kept] for each, kept in sides]),
        blind_order=np.lexsort(digests.T),
    )


def _open(
    data: Any, flag: str, part: Literal["train", "test"], settings: DataSettings, cache: Path
) -> Dataset:
    try:
        return open_dataset(data, cache, settings, part=part)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None
