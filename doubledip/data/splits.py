"""Seeded splits of one pool. They depend on the data, the size and the seed, and on nothing else."""

from dataclasses import dataclass

import numpy as np

from doubledip.data.catalog import Catalog
from doubledip.errors import InputError
from doubledip.spec.keys import seed_of


@dataclass(frozen=True, eq=False)
class Partition:
    """Indices into a catalog, each in random order, so that any prefix is a random sample."""

    members: np.ndarray
    nonmembers: np.ndarray
    spare: np.ndarray


def partition(catalog: Catalog, size: int, seed: int, *, shadow: bool = False) -> Partition:
    """`size` members and `size` non-members; with `shadow`, a second such pair from the first's spare data.

    Each side takes whole groups from one shuffle until it has enough. Swapping two sides' runs of groups
    gives another shuffle that is just as likely, so the sides are exchangeable whatever the groups' sizes.
    """
    if not 1 <= size <= (largest := largest_size(catalog, shadow=shadow)):
        raise InputError(_too_few(catalog, size, largest, shadow))
    rng = np.random.default_rng(seed_of("partition", seed))
    places = _shuffled_places(len(catalog), catalog.groups, rng)
    records = rng.permutation(len(catalog))
    sides = []
    for _ in range(4 if shadow else 2):
        last = np.partition(places[records], size - 1)[size - 1]
        taken = places[records] <= last
        sides.append(records[taken][:size])
        records = records[~taken]
    return Partition(sides[-2], sides[-1], records)


def largest_size(catalog: Catalog, *, shadow: bool = False) -> int:
    """A size up to which `partition` succeeds with every seed."""
    sides = 4 if shadow else 2
    if catalog.groups is None:
        return len(catalog) // sides
    sizes = np.sort(np.unique(catalog.groups, return_counts=True)[1])
    # Each side but the last may overshoot by all but one record of a large group.
    after_waste = (len(catalog) - (sizes[1 - sides :] - 1).sum()) // sides
    # And no side needs more than its share of the groups if even the smallest ones would do.
    smallest_share = sizes[: len(sizes) // sides].sum()
    return int(max(after_waste, smallest_share))


def halves(count: int, groups: np.ndarray | None, models: int, seed: int) -> np.ndarray:
    """bool [models, count]: the records that each reference model trains on.

    Rows 2k and 2k + 1 are complements, so a record is in exactly half of an even number of models.
    """
    if (count if groups is None else len(np.unique(groups))) < 2:
        raise InputError("reference models need two or more groups of images to split; add data")
    rows = np.empty((models, count), bool)
    for row in range(0, models, 2):
        rng = np.random.default_rng(seed_of("halves", seed, row))
        places = _shuffled_places(count, groups, rng)
        cut = np.abs(np.bincount(places).cumsum()[:-1] - count / 2).argmin()
        half = (places <= cut) ^ (rng.random() < 0.5)
        rows[row : row + 2] = [half, ~half][: models - row]
    return rows


def _shuffled_places(count: int, groups: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """For each record, the place of its group in a random order of the groups."""
    numbers = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
    return rng.permutation(numbers.max() + 1)[numbers]


def _too_few(catalog: Catalog, size: int, largest: int, shadow: bool) -> str:
    have = f"{len(catalog):,} distinct images"
    if catalog.groups is not None:
        have += f" in {len(np.unique(catalog.groups)):,} groups"
    need = f"{size} members and as many non-members" + (
        ", and both again for a shadow model" if shadow else ""
    )
    remedy = f"the largest size that fits is {largest}" if largest else "no size fits, so add data"
    return f"{have} cannot supply {need}; {remedy}"
