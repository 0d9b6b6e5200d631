"""The ROC curve and what is read from it. Tied scores make a straight segment, whatever their order."""

import math

import numpy as np
from scipy.special import bdtr

from doubledip.scoring.evidence import Evidence, Floats
from doubledip.scoring.intervals import TAIL, Estimate, Rate, groups_of


class Roc:
    def __init__(self, evidence: Evidence, scores: Floats) -> None:
        self.evidence, self.scores = evidence, scores
        self.nonmembers = int((~evidence.member).sum())
        negated, rank = np.unique(-scores, return_inverse=True)
        self.thresholds = -negated
        self.tpr, self.fpr = (
            np.append(0, np.bincount(rank[side], minlength=len(negated)).cumsum() / side.sum())
            for side in (evidence.member, ~evidence.member)
        )

    @property
    def auc(self) -> float:
        return float(np.trapezoid(self.tpr, self.fpr))

    def at(self, fpr: float) -> float:
        return float(np.interp(fpr, self.fpr, self.tpr, left=0))

    def tpr_at(self, fpr: float) -> Estimate | None:
        """None when one false positive is already more than `fpr`.

        The non-members place the threshold and the members score it; the interval holds the error of both.
        """
        if self.nonmembers * fpr < 1:
            return None
        member = self.evidence.member
        above = self.scores >= self.thresholds[np.searchsorted(self.fpr, fpr) - 1]
        members, others = (
            Rate.of(above[side], groups_of(self.evidence, side)).trials for side in (member, ~member)
        )
        trials = max(round(others), 1)
        plausible = np.arange(min(trials, int(2 * trials * fpr) + 10) + 1)
        fewest, most = np.searchsorted(bdtr(plausible, trials, fpr), [TAIL, 1 - TAIL])
        tpr, low, high = Rate(self.at(fpr), members).estimate()
        return Estimate(
            tpr,
            max(tpr - math.hypot(tpr - low, tpr - self.at((fewest - 1) / trials)), 0),
            min(tpr + math.hypot(high - tpr, self.at(max(most, 1) / trials) - tpr), 1),
        )

    def points(self) -> dict[str, list[float]]:
        """The curve at six rates a decade, down to the least that the non-members resolve."""
        rates = 10 ** (np.arange(-int(6 * math.log10(self.nonmembers) + 1e-9), 1) / 6)
        return {"fpr": rates.round(7).tolist(), "tpr": [round(self.at(rate), 5) for rate in rates]}
