"""The members and non-members that a user gives, read at one image size."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from doubledip.auditing.labels import joint_classes
from doubledip.auditing.preprocessing import Preprocessing
from doubledip.auditing.set_checks import refuse_overlap
from doubledip.auditing.settings import AuditSettings
from doubledip.data import Dataset, check_memory, open_dataset
from doubledip.data.dataset import errors_about
from doubledip.data.images import fit
from doubledip.data.source import Picture
from doubledip.errors import InputError
from doubledip.models.file_format import Card
from doubledip.models.pixels import to_tensor


@dataclass(frozen=True)
class Sets:
    """The members, then the non-members, each in an order that depends on its pixels alone."""

    datasets: tuple[Dataset, Dataset]
    classes: list[str]
    images: np.ndarray
    #: Whether the images have had the model's resizing and cropping already.
    framed: bool
    #: Whether they were brought to a size that neither the user nor the model asked for.
    size_guessed: bool
    class_names: np.ndarray
    member: np.ndarray
    #: Numbers that records share if they are of one group or are near-copies.
    groups: np.ndarray | None
    #: Each record's group as the data names it; "" where it does not.
    group_names: np.ndarray
    names: list[str]
    #: Each record's row in the user's own order.
    positions: np.ndarray
    #: The records in an order that is blind to membership.
    blind_order: np.ndarray

    @property
    def names_groups(self) -> bool:
        return all(each.catalog.group_names is not None for each in self.datasets)


def read_sets(
    members: Any,
    nonmembers: Any,
    settings: AuditSettings,
    *,
    card: Card | None,
    preprocessing: Preprocessing,
    limit: int | None,
    cache: Path,
) -> Sets:
    """Up to `limit` records of each. A `card` gives the size and depth of the model's training images."""
    first = _open(members, "--members", "train", settings, cache)
    second = _open(nonmembers, "--nonmembers", "test", settings, cache)
    refuse_overlap(first, second)
    classes = joint_classes(first.catalog, second.catalog)
    side = settings.image_size or (
        max(first.catalog.shape) if first.catalog.shape != second.catalog.shape else 0
    )
    trained_at = card.shape if card else None
    shape = trained_at or ((side, side) if side else first.catalog.shape)
    bits = max((card and card.bits) or 8, first.catalog.bits, second.catalog.bits)
    sides = [(each.at(shape, bits), np.arange(len(each.catalog))[:limit]) for each in (first, second)]
    resized = not (trained_at or settings.image_size) and any(_is_resized(*each) for each in sides)
    # Resizing twice would give the model other pixels than it was trained on, which hides leakage.
    framed = resized and preprocessing.shape is not None
    images = (
        _read_framed(sides, preprocessing) if framed else np.concatenate([e.read(kept) for e, kept in sides])
    )
    catalogs = [(each.catalog, kept) for each, kept in sides]
    # Groups are numbered within a set: the members' become even numbers and the others' odd.
    groups = np.concatenate(
        [
            2 * (kept if c.groups is None else c.groups[kept]) + parity
            for parity, (c, kept) in enumerate(catalogs)
        ]
    )
    return Sets(
        datasets=(first, second),
        classes=classes,
        images=images,
        framed=framed,
        size_guessed=resized and not framed,
        class_names=np.concatenate([np.array(c.classes)[c.labels[kept]] for c, kept in catalogs]),
        member=np.arange(len(images)) < len(sides[0][1]),
        groups=groups if any(c.groups is not None for c, _ in catalogs) else None,
        group_names=np.concatenate(
            [np.full(len(kept), "") if c.group_names is None else c.group_names[kept] for c, kept in catalogs]
        ),
        names=[name for each, kept in sides for name in each.names(kept)],
        positions=np.concatenate([c.positions[kept] for c, kept in catalogs]),
        blind_order=np.lexsort(np.concatenate([c.digests[kept] for c, kept in catalogs]).T),
    )


def _open(
    data: Any, flag: str, part: Literal["train", "test"], settings: AuditSettings, cache: Path
) -> Dataset:
    try:
        return open_dataset(data, cache, settings, part=part)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None


def _is_resized(dataset: Dataset, records: np.ndarray) -> bool:
    """Whether any of these images has another size than the one that it would be read at."""
    rows = np.sort(dataset.catalog.positions[records])
    with errors_about(dataset.name):
        return any(
            dataset.pixels.each(rows, lambda picture: picture.pixels.shape[:2] != dataset.catalog.shape)
        )


def _read_framed(sides: list[tuple[Dataset, np.ndarray]], preprocessing: Preprocessing) -> np.ndarray:
    """Each image resized and cropped from its own size, as a training script does it."""
    catalog = sides[0][0].at(preprocessing.shape).catalog
    check_memory(catalog, sum(len(records) for _, records in sides))

    def frame(picture: Picture) -> np.ndarray:
        height, width = picture.pixels.shape[:2]
        pixels = fit(picture.pixels, (height, width), catalog.bits)
        framed = preprocessing.frame(to_tensor(pixels[None], "cpu"))[0].permute(1, 2, 0).numpy()
        return np.rint(framed * np.iinfo(pixels.dtype).max).astype(pixels.dtype)

    images = []
    for dataset, records in sides:
        rows = dataset.catalog.positions[records]
        with errors_about(dataset.name):
            read = dict(zip(np.sort(rows), dataset.pixels.each(np.sort(rows), frame), strict=True))
        images += [read[row] for row in rows]
    if len({image.shape for image in images}) > 1:
        raise InputError(
            f"--set resize={preprocessing.resize} gives only the shorter side, and the images differ in "
            "shape; add --set crop=N, or give resize=HEIGHT,WIDTH"
        )
    return np.stack(images)
