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

    Each side first gets an image of every class that has two groups to give, and then takes whole groups
    from one shuffle until it has enough. A coin says which side is the members, so the two are exchangeable.
    """
    if not 1 <= size <= (largest := largest_size(catalog, shadow=shadow)):
        raise InputError(_too_few(catalog, size, largest, shadow))
    rng = np.random.default_rng(seed_of("partition", seed))
    places = _shuffled_places(len(catalog), catalog.groups, rng)
    records = rng.permutation(len(catalog))
    # The first pair leaves room for a shadow pair wherever one fits, asked for or not, so as not to move.
    room = size if size <= largest_size(catalog, shadow=True) else 0
    for must_remain in (room, 0) if shadow else (room,):
        starters = _one_of_each_class(records, places, catalog.labels)
        drawn = _draw_pair(records, places, size, starters)
        if drawn is None or _largest(places[drawn.spare], sides=2) < must_remain:
            drawn = _draw_pair(records, places, size, ([], []))
        assert drawn is not None, "largest_size allows for every shuffle"
        sides = rng.permutation([rng.permutation(drawn.members), rng.permutation(drawn.nonmembers)])
        records = drawn.spare
    return Partition(sides[0], sides[1], records)


def largest_size(catalog: Catalog, *, shadow: bool = False) -> int:
    """A size up to which `partition` succeeds with every seed."""
    sides = 4 if shadow else 2
    return len(catalog) // sides if catalog.groups is None else _largest(catalog.groups, sides)


def _largest(groups: np.ndarray, sides: int) -> int:
    sizes = np.sort(np.unique(groups, return_counts=True)[1])
    # Each side but the last may overshoot by all but one record of a large group.
    after_waste = (len(groups) - (sizes[1 - sides :] - 1).sum()) // sides
    # And no side needs more than its share of the groups if even the smallest ones would do.
    smallest_share = sizes[: len(sizes) // sides].sum()
    return int(max(after_waste, smallest_share, 0))


def _one_of_each_class(
    records: np.ndarray, places: np.ndarray, labels: np.ndarray
) -> tuple[list[int], list[int]]:
    """For each side a record of every class, such that no group is on both sides."""
    ordered = records[np.lexsort((places[records], labels[records]))]
    by_class = np.split(ordered, np.flatnonzero(np.diff(labels[ordered])) + 1)
    side_of: dict[int, int] = {}
    starters: tuple[list[int], list[int]] = ([], [])
    # Classes with few groups choose first, while their groups are still free.
    for candidates in sorted(by_class, key=lambda each: len(np.unique(places[each]))):
        groups, first = np.unique(places[candidates], return_index=True)
        free = [place for place, group in enumerate(groups.tolist()) if group not in side_of]
        chosen = []
        for side in (0, 1):
            own = [place for place, group in enumerate(groups.tolist()) if side_of.get(group) == side]
            chosen += own[:1] or ([free.pop(0)] if free else [])
        if len(chosen) == 2:
            for side, place in enumerate(chosen):
                side_of[int(groups[place])] = side
                starters[side].append(int(candidates[first[place]]))
    return starters


def _draw_pair(
    records: np.ndarray, places: np.ndarray, size: int, starters: tuple[list[int], list[int]]
) -> Partition | None:
    """Two sides that hold their starters, or None if these leave too little to fill both."""
    if len(starters[0]) > size:
        return None
    free = records[~np.isin(places[records], places[starters[0] + starters[1]])]
    sides = []
    for first in starters:
        owned = records[np.isin(places[records], places[first])]
        if (missing := size - len(owned)) > len(free):
            return None
        if missing > 0:
            taken = places[free] <= np.partition(places[free], missing - 1)[missing - 1]
            owned, free = np.concatenate([owned, free[taken]]), free[~taken]
        others = records[np.isin(records, owned) & ~np.isin(records, first)]
        sides.append(np.concatenate([np.array(first, np.int64), others])[:size])
    return Partition(sides[0], sides[1], free)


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
