"""Correctness on 18 flipped and shifted copies, read by a regression per record (Aerni et al. 2024)."""

from itertools import product

import numpy as np
from pydantic import Field

from doubledip.attacks.base import Attack
from doubledip.attacks.calibration import side_weights
from doubledip.attacks.oracles import Chunk, LabelOracle, Measured
from doubledip.lazy import Tensor, functional, torch

PENALTY = 1.0
NEWTON_STEPS = 8


class Augment(Attack):
    """Checks which flipped and shifted copies of an image keep their correct label."""

    needs_references = True

    #: How far copies are moved, as a share of the image's side.
    shift: float = Field(0.125, gt=0, le=0.5)

    @property
    def budget(self) -> int:
        return 18

    def measure(self, chunk: Chunk[LabelOracle]) -> dict[str, Tensor]:
        """`correct` is [B, models, 18], the unchanged record first."""
        height, width = chunk.images.shape[2:]
        down, across = (min(side - 1, max(1, round(self.shift * side))) for side in (height, width))
        padded = functional.pad(chunk.images, (across, across, down, down), mode="reflect")
        answers = [
            chunk.correct_by_model(image[..., top : top + height, left : left + width].contiguous())
            for image, top, left in product(
                (padded, padded.flip(-1)), (down, 0, 2 * down), (across, 0, 2 * across)
            )
        ]
        return {"correct": torch.stack(answers, -1)}

    def score(self, measured: Measured, inside: np.ndarray) -> np.ndarray:
        answers = measured["correct"].astype(np.float64)
        weights = side_weights(inside).T[..., None]
        # Centred on the balanced mean, the regression needs no intercept.
        answers -= (weights * answers[:, 1:]).sum(1, keepdims=True)
        observed, features = answers[:, :1], answers[:, 1:]
        weighted = (features * weights * len(inside)).mT
        ridge = PENALTY * np.eye(answers.shape[-1])
        slopes = np.zeros_like(observed.mT)
        for _ in range(NEWTON_STEPS):
            belief = (1 + np.tanh(features @ slopes / 2)) / 2
            gradient = weighted @ (belief - inside.T[..., None]) + ridge @ slopes
            slopes -= np.linalg.solve(weighted @ (belief * (1 - belief) * features) + ridge, gradient)
        return (observed @ slopes)[:, 0, 0]
