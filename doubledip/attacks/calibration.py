"""Compare a record's statistic under the target with that under its IN and OUT reference models."""

import numpy as np

from doubledip.attacks.oracles import Chunk, ScoreOracle, margins
from doubledip.lazy import Tensor, torch


def log_odds(chunk: Chunk[ScoreOracle]) -> Tensor:
    """log p_y - log(1 - p_y) under the target, then under each reference model: [B, 1 + R]."""
    assert chunk.references is not None
    answers = [oracle.log_probabilities(chunk.images) for oracle in (chunk.target, chunk.references)]
    return margins(torch.cat(answers), chunk.labels).T


def fit_normal(values: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each record's mean and variance over its `chosen` [N, R] models. With none, it takes the mean of all.

    A variance from a few models is mostly noise, so it is shrunk towards the pooled one: by the share of the
    differences between records that sampling alone would explain (Opgen-Rhein and Strimmer 2007).
    """
    count = chosen.sum(1)
    mean = np.where(count > 0, (values * chosen).sum(1) / count.clip(1), values.mean(1))
    squares = ((values - mean[:, None]) ** 2 * chosen).sum(1)
    freedom = (count - 1).clip(0)
    pooled = squares.sum() / max(freedom.sum(), 1)
    own = np.where(freedom > 0, squares / freedom.clip(1), pooled)
    sampling = (2 * own**2 / (freedom + 2)).sum()
    shrinkage = sampling / max(((own - pooled) ** 2).sum(), sampling, 1e-300)
    return mean, (own + shrinkage * (pooled - own)).clip(1e-12)


def side_weights(inside: np.ndarray) -> np.ndarray:
    """Weights [R, N] that sum to 1 for each record, with as much on its IN models as on its OUT models."""
    weights = 1 / np.where(inside, inside.sum(0), (~inside).sum(0))
    return weights / weights.sum(0)
