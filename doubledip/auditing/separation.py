"""How well one score for each record tells members from non-members, and how sure that is."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import norm, rankdata


def normal_scores(values: np.ndarray) -> np.ndarray:
    """The values in the same order, spread like a standard normal. NaN stays NaN."""
    return norm.ppf(rankdata(values, nan_policy="omit") / (np.count_nonzero(~np.isnan(values)) + 1))


@dataclass(frozen=True)
class Average:
    value: float
    error: float

    @classmethod
    def of(cls, values: np.ndarray, groups: np.ndarray | None) -> "Average":
        """The mean, with a standard error that allows for the records of one group being alike."""
        group = np.arange(len(values)) if groups is None else np.unique(groups, return_inverse=True)[1]
        sums = np.bincount(group, values - values.mean())
        if len(sums) < 2:
            return cls(float(values.mean()), np.inf)
        # The 1 keeps a few records that happen to agree from seeming certain.
        variance = ((sums**2).sum() + 1) * len(sums) / (len(sums) - 1) / len(values) ** 2
        return cls(float(values.mean()), float(np.sqrt(variance)))

    def exceeds(self, least: float, errors: float) -> bool:
        """Whether it is above `least`, and so many standard errors above zero."""
        return self.value > max(least, errors * self.error)


def auc_gain(
    scores: np.ndarray, member: np.ndarray, groups: np.ndarray | None, over: np.ndarray | None = None
) -> Average:
    """How far the AUC of `scores` is above that of the scores `over`, or above a half (DeLong's method)."""
    gains = _shares_beaten(scores, member) - (0.5 if over is None else _shares_beaten(over, member))
    first, second = (
        Average.of(gains[side], None if groups is None else groups[side]) for side in (member, ~member)
    )
    return Average(first.value, float(np.hypot(first.error, second.error)))


def _shares_beaten(scores: np.ndarray, member: np.ndarray) -> np.ndarray:
    """For each record, the share of its pairs with the other side in which the member scores higher."""
    ranks, shares = rankdata(scores), np.empty(len(scores))
    for side in (member, ~member):
        shares[side] = (ranks[side] - rankdata(scores[side])) / (~side).sum()
    return np.where(member, shares, 1 - shares)
