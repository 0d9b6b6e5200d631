"""RMIA (Zarifzadeh et al. 2024): the share of the population whose likelihood ratio a record's exceeds.

The population is every attacked record, members and non-members alike.
"""

import numpy as np
from pydantic import Field

from doubledip.attacks.base import Attack
from doubledip.attacks.calibration import log_odds, side_weights
from doubledip.attacks.oracles import Chunk, Measured, ScoreOracle
from doubledip.lazy import Tensor


class Rmia(Attack):
    """Checks whether the model favours an image more than similar models do, compared with other images."""

    shorthand = "gamma"
    access = "scores"
    needs_references = True

    gamma: float = Field(1, gt=0)

    def measure(self, chunk: Chunk[ScoreOracle]) -> dict[str, Tensor]:
        return {"log_odds": log_odds(chunk)}

    def score(self, measured: Measured, inside: np.ndarray) -> np.ndarray:
        log_p = -np.logaddexp(0, -measured["log_odds"])
        ratio = log_p[:, 0] - np.logaddexp.reduce(log_p[:, 1:] + np.log(side_weights(inside).T), axis=1)
        return np.searchsorted(np.sort(ratio), ratio - np.log(self.gamma)) / len(ratio)
