"""The share of Gaussian-noised copies that keep the true label (Choquette-Choo et al. 2021)."""

import numpy as np
import torch
from torch import Tensor

from doubledip.attacks.oracles import Chunk, LabelOracle, Measured
from doubledip.attacks.registry import Noise


def measure(attack: Noise, chunk: Chunk[LabelOracle]) -> dict[str, Tensor]:
    """`kept` is [B, models, 1 + levels]: the record itself, then the share at each level of noise."""
    shares = [chunk.correct_by_model(chunk.images).float()]
    for level in attack.levels:
        kept = torch.zeros_like(shares[0])
        for _ in range(attack.copies):
            kept += chunk.correct_by_model(
                (chunk.images + level * chunk.randn(*chunk.images.shape)).clamp(0, 1)
            )
        shares.append(kept / attack.copies)
    return {"kept": torch.stack(shares, -1)}


def score(attack: Noise, measured: Measured, inside: None) -> np.ndarray:
    """One candidate per level. The record is one of its own copies, and scores 0 if it is misclassified."""
    correct, shares = measured["kept"][:, 0, :1], measured["kept"][:, 0, 1:]
    return correct * (1 + attack.copies * shares) / (1 + attack.copies)
