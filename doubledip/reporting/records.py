"""Scores record by record. They name the members, so they are written only on request."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np


def record_lines(
    names: Sequence[str], member: np.ndarray, scores: Mapping[str, np.ndarray], order: np.ndarray
) -> Iterator[dict[str, Any]]:
    """A line for each record that some attack scored: the members first, each side sorted by `order`."""
    for record in np.lexsort((order, ~member)):
        line = {
            attack: None if np.isnan(each[record]) else float(each[record]) for attack, each in scores.items()
        }
        if any(score is not None for score in line.values()):
            yield {"record": names[record], "member": int(member[record])} | line
