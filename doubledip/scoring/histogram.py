"""Score distributions, coarse enough to say nothing of any one record."""

from typing import Any

import numpy as np

from doubledip.scoring.evidence import Flags, Floats

BINS = 20


def histogram(scores: Floats, member: Flags) -> dict[str, Any]:
    """Counts for each side: one below the first edge, one for each bin, and one above the last edge.

    The edges come from a grid of round numbers, never from a record's score. Log-probabilities crowd
    against 0, so they are binned as -log10(-score), which `log` reports.
    """
    log = bool(scores.max() <= 0 and scores.min() < 0)
    values = -np.log10(np.maximum(-scores, 1e-12)) if log else scores
    low, high = _bulk(values)
    rough = (high - low) / BINS or 0.1 * max(abs(high), 1)
    steps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10, 20])
    step = steps[steps >= rough][0]
    # Bins are centred on round numbers, and just off the halves, where shares of queries would fall.
    edges = (np.arange(np.floor(low / step), np.ceil(high / step) + 2) - 0.50013) * step
    members, nonmembers = (
        np.bincount(np.searchsorted(edges, values[side]), minlength=len(edges) + 1).tolist()
        for side in (member, ~member)
    )
    return {"edges": edges.tolist(), "members": members, "nonmembers": nonmembers, "log": log}


def _bulk(values: Floats) -> tuple[float, float]:
    """The range without outliers. Unflipped records share one far score, so distinct values count once."""
    distinct = np.unique(values[np.abs(values) < 1e30])
    if not len(distinct):
        return 0.0, 0.0
    first, third = np.quantile(distinct, [0.25, 0.75])
    reach = 3 * (third - first)
    kept = distinct[(distinct >= first - reach) & (distinct <= third + reach)]
    return float(kept[0]), float(kept[-1])
