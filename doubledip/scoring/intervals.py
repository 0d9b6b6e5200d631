"""95% intervals for rates, for ASR and for the highest of several ASRs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from doubledip.scoring.evidence import Evidence, Flags, Ints
from doubledip.scoring.thresholds import Calls

#: The chance that the truth lies beyond one end of an interval.
TAIL = 0.025


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def percentages(self, name: str) -> dict[str, float]:
        return {name: 100 * self.value, f"{name}_low": 100 * self.low, f"{name}_high": 100 * self.high}


@dataclass(frozen=True)
class Rate:
    """A share of records, and the number of independent trials that would measure it as well."""

    value: float
    trials: float

    @classmethod
    def of(cls, hits: Flags, groups: Ints | None, instability: float = 0.0) -> "Rate":
        value = float(hits.mean())
        trials = len(hits) if groups is None else _independent_trials(hits, groups)
        # Cross-fitting at most doubles the variance. The 2 is what brings simulated coverage to 95%.
        variance = value * (1 - value) + 1 / len(hits)
        return cls(value, trials / (1 + min(2 * instability / variance, 1)))

    def estimate(self, tail: float = TAIL) -> Estimate:
        """Wilson's score interval."""
        p, spread = self.value, float(ndtri(tail)) ** 2 / self.trials
        centre = (p + spread / 2) / (1 + spread)
        half = math.sqrt(spread * p * (1 - p) + spread**2 / 4) / (1 + spread)
        return Estimate(p, min(max(centre - half, 0), p), max(min(centre + half, 1), p))


@dataclass(frozen=True)
class Success:
    """An attack's success on each side. ASR is their mean, so the sides' sizes do not move it."""

    members: Rate
    nonmembers: Rate

    @classmethod
    def of(cls, evidence: Evidence, calls: Calls) -> "Success":
        right = calls.called_member == evidence.member
        members, nonmembers = (
            Rate.of(right[side], groups_of(evidence, side), float(calls.instability[side].mean()))
            for side in (evidence.member, ~evidence.member)
        )
        return cls(members, nonmembers)

    def estimate(self, tail: float = TAIL) -> Estimate:
        """The two sides' Wilson intervals, added in quadrature (Newcombe's method)."""
        a, b = self.members.estimate(tail), self.nonmembers.estimate(tail)
        value = (a.value + b.value) / 2
        return Estimate(
            value,
            value - math.hypot(a.value - a.low, b.value - b.low) / 2,
            value + math.hypot(a.high - a.value, b.high - b.value) / 2,
        )


def highest(attacks: Sequence[Success]) -> Estimate:
    """The highest ASR. Any attack may be the lucky one, so they share the lower tail (Bonferroni).

    The upper end needs no such allowance: it fails only if the truly best attack's own interval does.
    """
    plain = [attack.estimate() for attack in attacks]
    low = max(attack.estimate(TAIL / len(attacks)).low for attack in attacks)
    return Estimate(max(each.value for each in plain), low, max(each.high for each in plain))


def groups_of(evidence: Evidence, side: Flags) -> Ints | None:
    return None if evidence.groups is None else evidence.groups[side]


def _independent_trials(hits: Flags, groups: Ints) -> float:
    """From the variance that resampling whole groups gives, in closed form, with Student's allowance."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    records, count, rate = len(hits), len(sizes), hits.mean()
    if_alike = records**2 / float((sizes**2).sum())
    if count in (1, records) or rate in (0, 1):
        return if_alike
    variance = (np.bincount(group, hits - rate) ** 2).sum() / records**2 * count / (count - 1)
    trials = min(records, rate * (1 - rate) / max(variance, 1e-12))
    return max(if_alike, float(trials * (ndtri(TAIL) / stdtrit(count - 1, TAIL)) ** 2))
