"""LiRA (Carlini et al. 2022): the likelihood ratio of a record's log-odds under IN and OUT normals."""

import numpy as np

from doubledip.attacks.base import Attack
from doubledip.attacks.calibration import fit_normal, log_odds
from doubledip.attacks.oracles import Chunk, Measured, ScoreOracle
from doubledip.lazy import Tensor


class Lira(Attack):
    """Compares the model's confidence with that of models trained with and without the image."""

    version = 2
    access = "scores"
    needs_references = True

    def measure(self, chunk: Chunk[ScoreOracle]) -> dict[str, Tensor]:
        return {"log_odds": log_odds(chunk)}

    def score(self, measured: Measured, inside: np.ndarray) -> np.ndarray:
        observed, references = measured["log_odds"][:, 0], measured["log_odds"][:, 1:]

        def log_likelihood(chosen: np.ndarray) -> np.ndarray:
            mean, variance = fit_normal(references, chosen)
            return -((observed - mean) ** 2 / variance + np.log(variance)) / 2

        return log_likelihood(inside.T) - log_likelihood(~inside.T)
