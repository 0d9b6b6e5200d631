"""An empirical lower bound on the epsilon of differential privacy, from one trained model.

Under epsilon-DP no guess about a record's membership can beat its prior odds by more than exp(epsilon),
so the right guesses among many are at most binomial (Steinke, Nasr and Jagielski 2023).
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv, logit

from doubledip.scoring.evidence import Evidence, Flags, Floats, as_columns

#: The shares of the records, at either end of the ranking, that are guessed. They are fixed in advance and
#: share the 5% between them, so no threshold is fitted to the membership that it is scored on.
SHARES = (0.02, 0.05, 0.1, 0.2, 0.4)
ERROR = 0.05


def epsilon_lower(attacks: Sequence[Evidence]) -> float:
    largest_group = max(
        (np.unique_counts(each.groups).counts.max() for each in attacks if each.groups is not None), default=1
    )
    # A group joins the training set as a whole: it is one trial, and k images may cost k times epsilon.
    independent = [_one_per_group(each) for each in attacks]
    rankings = [
        (sign * column, each.member == (sign > 0))
        for each in independent
        if each.has_both_sides
        for column in as_columns(each.scores).T
        for sign in (1, -1)
    ]
    bounds = [_bound(scores, truth, ERROR / len(rankings) / len(SHARES)) for scores, truth in rankings]
    return float(max([0.0, *bounds]) / largest_group)


def _one_per_group(evidence: Evidence) -> Evidence:
    if evidence.groups is None:
        return evidence
    return evidence.select(np.unique(evidence.groups, return_index=True)[1])


def _bound(scores: Floats, truth: Flags, error: float) -> float:
    cuts = np.sort(scores)[-np.ceil(np.array(SHARES) * len(scores)).astype(int)]
    # A block of ties that straddles a share is guessed whole or not at all, whichever comes nearer to it.
    wide, narrow = scores >= cuts[:, None], scores > cuts[:, None]
    take_ties = ((wide.mean(axis=1) + narrow.mean(axis=1)) / 2 <= SHARES) | ~narrow.any(axis=1)
    guessed = np.where(take_ties[:, None], wide, narrow)
    right, wrong = (guessed & truth).sum(axis=1), (guessed & ~truth).sum(axis=1)
    precision = np.where(right > 0, betaincinv(np.maximum(right, 1), wrong + 1, error), 0)
    return float(logit(precision.max()) - logit(truth.mean()))
