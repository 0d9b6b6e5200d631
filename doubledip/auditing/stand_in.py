"""LiRA for reference models that were not trained like the model under audit.

Heads on a public backbone know which records are hard, but their scores are on another scale than the
model's. So both are reduced to their order, and a share of each record's ease is taken from its confidence
(Watson et al. 2022). The share is chosen like a threshold.
"""

import numpy as np

from doubledip.attacks.lira import Lira
from doubledip.attacks.oracles import Measured
from doubledip.auditing.separation import normal_scores

SHARES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)


class StandInLira(Lira):
    """Compares the model's confidence with that of stand-in models, which show how hard an image is."""

    name = "lira"

    def score(self, measured: Measured, inside: np.ndarray) -> np.ndarray:
        """Plain LiRA is the last candidate, in case the model is such a head after all."""
        log_odds = measured["log_odds"]
        # Every record is in half of the heads, so their mean lies between a member's and a non-member's.
        confidence, ease = normal_scores(log_odds[:, 0]), normal_scores(log_odds[:, 1:].mean(1))
        plain = normal_scores(super().score(measured, inside))
        return np.stack([*(confidence - share * ease for share in SHARES), plain], 1)
