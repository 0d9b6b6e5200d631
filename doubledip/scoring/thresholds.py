"""Calls each record a member or not, by a threshold that the record had no part in choosing.

The cut with the best training accuracy is a noisy choice. Instead each cut gets a weight that grows
exponentially with the records it gets right, and the threshold is the weighted median.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from doubledip.scoring.evidence import Evidence, Flags, Floats, Ints, as_columns

FOLDS = 10
#: The log-weight that a cut gains for each record it gets right.
SHARPNESS = 0.5


@dataclass(frozen=True)
class Calls:
    #: Each record's score, in the column that was chosen without it.
    scores: Floats
    called_member: Flags
    #: The variance of each call over the thresholds that were plausible. Records that choose each other's
    #: thresholds are not independent trials, and this is what their dependence adds to an interval.
    instability: Floats

    def select(self, keep: Flags) -> "Calls":
        return Calls(self.scores[keep], self.called_member[keep], self.instability[keep])


def call_members(evidence: Evidence) -> Calls:
    columns = as_columns(evidence.scores)
    records = len(columns)
    if evidence.fixed_threshold is not None:
        return Calls(columns[:, 0], columns[:, 0] > evidence.fixed_threshold, np.zeros(records))
    if evidence.shadow is None:
        fold = _folds(evidence.member, evidence.groups)
        teaching, member = columns, evidence.member
        teaches = fold != np.arange(fold.max() + 1)[:, None]
    else:
        fold = np.zeros(records, np.int64)
        teaching, member = as_columns(evidence.shadow[0]), evidence.shadow[1]
        teaches = np.ones((1, len(member)), bool)

    votes = _votes(member, teaches)
    fits = [_weigh_cuts(column, votes, evidence.is_distance) for column in teaching.T]
    # [L, N]: the weight of the cuts that lie below each record, and the weight of each column.
    beliefs = np.array(
        [_weight_below(column, fold, *fit) for column, fit in zip(columns.T, fits, strict=True)]
    )
    support = softmax([logsumexp(log_weight, axis=1) for _, log_weight in fits], axis=0)[:, fold]
    chosen, each = support.argmax(axis=0), np.arange(records)
    belief = (support * beliefs).sum(axis=0)
    instability = belief * (1 - belief) if evidence.shadow is None else np.zeros(records)
    return Calls(columns[each, chosen], beliefs[chosen, each] >= 0.5, instability)


def record_scores(evidence: Evidence) -> Floats:
    """One score per record: of several columns, the one chosen without that record."""
    scores = as_columns(evidence.scores)[:, 0].copy()
    canary = evidence.is_canary
    for where, part in ((~canary, evidence.ordinary()), (canary, evidence.canaries())):
        if where.any():
            scores[where] = call_members(part).scores
    return scores


def _folds(member: Flags, groups: Ints | None) -> Ints:
    """Deals whole groups to the folds in turn, each side on its own, so that the folds are balanced."""
    ids = np.arange(len(member)) if groups is None else groups
    _, first, group = np.unique(ids, return_index=True, return_inverse=True)
    side = member[first]
    turn = np.where(side, np.cumsum(side), np.cumsum(~side)) - 1
    return turn[group] % FOLDS


def _votes(member: Flags, teaches: Flags) -> Floats:
    """[folds, N]: what a cut gains by calling each record a member. The two sides weigh the same."""
    members = (teaches & member).sum(axis=1, keepdims=True)
    others = (teaches & ~member).sum(axis=1, keepdims=True)
    return teaches * np.where(member, 2 * others, -2 * members) / np.maximum(members + others, 1)


def _weigh_cuts(scores: Floats, votes: Floats, is_distance: bool) -> tuple[Floats, Floats]:
    """The cuts between distinct scores, so that ties stay together, and each fold's log-weights for them."""
    order = np.argsort(scores, kind="stable")
    ranked = np.clip(scores[order], -1e300, 1e300)
    last = np.flatnonzero(ranked[1:] > ranked[:-1])
    if not len(last):
        return np.array([0.0 if is_distance else ranked[0]]), np.zeros((len(votes), 1))
    cuts = (ranked[last] + ranked[last + 1]) / 2
    gain = -np.cumsum(votes[:, order], axis=1)[:, last]
    prior = np.full(len(cuts), 1 / len(cuts))
    if is_distance:
        # The gap attack's cut starts with most of the weight: it takes evidence to move away from it.
        if ranked[0] > 0:
            cuts, prior = np.append(0, cuts), np.append(0, prior)
            gain = np.pad(gain, ((0, 0), (1, 0)))
        cuts[0] = 0
        prior = prior / 4
        prior[0] += 3 / 4
    return cuts, np.log(prior) + SHARPNESS * gain


def _weight_below(scores: Floats, fold: Ints, cuts: Floats, log_weight: Floats) -> Floats:
    cumulative = np.pad(softmax(log_weight, axis=1).cumsum(axis=1), ((0, 0), (1, 0)))
    return cumulative[fold, np.searchsorted(cuts, scores)]
