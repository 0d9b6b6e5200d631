"""The share of Gaussian-noised copies that keep the true label (Choquette-Choo et al. 2021)."""

from typing import Annotated

import numpy as np
from pydantic import Field

from doubledip.attacks.base import Attack
from doubledip.attacks.oracles import Chunk, LabelOracle, Measured
from doubledip.lazy import Tensor, torch

NoiseLevels = Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], Field(min_length=1, max_length=32)]


class Noise(Attack):
    """Counts how many noisy copies of an image keep their correct label."""

    shorthand = "copies"

    copies: int = Field(12, ge=1, le=100_000)
    levels: NoiseLevels = (0.01, 0.02, 0.04, 0.08)

    @property
    def budget(self) -> int:
        return 1 + self.copies * len(self.levels)

    def measure(self, chunk: Chunk[LabelOracle]) -> dict[str, Tensor]:
        """`kept` is [B, models, 1 + levels]: the record itself, then the share at each level of noise."""
        shares = [chunk.correct_by_model(chunk.images).float()]
        for level in self.levels:
            kept = torch.zeros_like(shares[0])
            for _ in range(self.copies):
                kept += chunk.correct_by_model(
                    (chunk.images + level * chunk.randn(*chunk.images.shape)).clamp(0, 1)
                )
            shares.append(kept / self.copies)
        return {"kept": torch.stack(shares, -1)}

    def score(self, measured: Measured, inside: np.ndarray | None) -> np.ndarray:
        """One candidate per level. The record counts as a copy, and scores 0 if it is misclassified."""
        correct, shares = measured["kept"][:, 0, :1], measured["kept"][:, 0, 1:]
        return correct * (1 + self.copies * shares) / (1 + self.copies)
