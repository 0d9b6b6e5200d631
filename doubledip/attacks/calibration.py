"""Compare a record's statistic under the target with that under its IN and OUT reference models."""

import numpy as np

from doubledip.attacks.oracles import Chunk, ScoreOracle, split_by_label
from doubledip.lazy import Tensor, torch


def log_odds(chunk: Chunk[ScoreOracle]) -> Tensor:
    """log p_y - log(1 - p_y) under the target, then under each reference model: [B, 1 + R]."""
    assert chunk.references is not None
    answers = [oracle.log_probabilities(chunk.images) for oracle in (chunk.target, chunk.references)]
    own, rivals = split_by_label(torch.cat(answers), chunk.labels)
    return (own - rivals.logsumexp(-1)).T


def fit_normal(values: np.ndarray, chosen: np.ndarray, *, pool: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each record's mean and variance over its `chosen` [N, R] models; `pool` shares one variance.

    A record with no such model takes the mean of all its models, and one with too few the pooled variance.
    """
    count = chosen.sum(1)
    mean = np.where(count > 0, (values * chosen).sum(1) / count.clip(1), values.mean(1))
    squares = ((values - mean[:, None]) ** 2 * chosen).sum(1)
    freedom = (count - 1).clip(0)
    pooled = squares.sum() / max(freedom.sum(), 1)
    variance = np.where(pool | (freedom < 2), pooled, squares / freedom.clip(1))
    return mean, variance.clip(1e-12)


def side_weights(inside: np.ndarray) -> np.ndarray:
    """Weights [R, N] that sum to 1 for each record, with as much on its IN models as on its OUT models."""
    weights = 1 / np.where(inside, inside.sum(0), (~inside).sum(0))
    return weights / weights.sum(0)
