"""The members and non-members that a user gives, read at one image size."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from doubledip.auditing.checks import joint_classes, refuse_overlap
from doubledip.data import Catalog, Dataset, Source, from_arrays, scan
from doubledip.data.images import as_images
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
    *,
    image_size: int | None,
    shape: tuple[int, int] | None,
    limit: int | None,
    cache: Path,
) -> Sets:
    """`shape` is the size that the model was trained on, where that is known."""
    side = image_size or (shape[0] if shape and shape[0] == shape[1] else None)
    first, second = _open(members, "--members", side, cache), _open(nonmembers, "--nonmembers", side, cache)
    if first.catalog.shape != second.catalog.shape:
        side = max(first.catalog.shape)
        first, second = (
            _open(members, "--members", side, cache),
            _open(nonmembers, "--nonmembers", side, cache),
        )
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
        images=as_images(images, shape) if shape and shape != images.shape[1:3] else images,
        class_names=np.concatenate(
            [np.array(e.catalog.classes)[e.catalog.labels[kept]] for e, kept in sides]
        ),
        member=np.arange(len(images)) < len(sides[0][1]),
        groups=np.concatenate(groups) if any(each.catalog.groups is not None for each, _ in sides) else None,
        names=[name for each, kept in sides for name in each.names(kept)],
        positions=np.concatenate([each.catalog.positions[kept] for each, kept in sides]),
        blind_order=np.lexsort(digests.T),
    )


def _open(data: Any, flag: str, image_size: int | None, cache: Path) -> Dataset:
    try:
        if isinstance(data, tuple | list) and len(data) in (2, 3):
            return from_arrays(data[0], data[1], data[2] if len(data) == 3 else None, image_size)
        if not isinstance(data, str | os.PathLike):
            raise InputError("give a folder, a manifest, an .npz or a tuple (images, labels)")
        source = Source(name=os.fspath(data), path=Path(data).expanduser().absolute(), image_size=image_size)
        dataset = scan(source, cache, download=False, single_class_ok=True)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None
    assert dataset is not None, "only a download can be missing"
    return dataset
