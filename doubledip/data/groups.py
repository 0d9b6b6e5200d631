"""Which images must stay on one side of a split."""

from collections.abc import Sequence

import numpy as np

from doubledip.data.labels import essence


def group_numbers(names: Sequence[str]) -> np.ndarray:
    """A number for each row that its group shares, however it is spelt. A row without a name is alone."""
    spelling = {name: essence(name) for name in set(names)}
    first: dict[str, int] = {}
    return np.array(
        [first.setdefault(spelling[name], row) if name else row for row, name in enumerate(names)]
    )


def merge(groupings: Sequence[np.ndarray]) -> np.ndarray:
    """One grouping in which rows are together if they are together in any of these."""
    if len(groupings) == 1:
        return groupings[0]

    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count = len(groupings[0])
    rows = np.tile(np.arange(count), len(groupings))
    leaders = np.concatenate([_first_rows(grouping) for grouping in groupings])
    links = coo_array((np.ones(len(rows)), (rows, leaders)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def renumber(groups: np.ndarray) -> np.ndarray:
    """Numbered by their first record, so that the user's names for them do not matter."""
    return np.unique(_first_rows(groups), return_inverse=True)[1].astype(np.int64)


def _first_rows(groups: np.ndarray) -> np.ndarray:
    _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
    return first[group_of]
