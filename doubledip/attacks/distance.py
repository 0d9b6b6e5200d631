"""A record's distance to the boundary along `oslo`'s direction, calibrated on the reference models.

`oslo`'s point lies halfway between the boundaries of the models that were trained with the record and of
those that were not. A few labels find how far beyond that point the target's boundary lies.
"""

import numpy as np
from pydantic import Field

from doubledip.attacks.base import GRADIENT_COST, Attack
from doubledip.attacks.boundary import per_image
from doubledip.attacks.calibration import fit_normal
from doubledip.attacks.oracles import Chunk, LabelOracle, Measured, margins
from doubledip.attacks.oslo import walk_to_boundary
from doubledip.lazy import Tensor, torch

#: How far the line goes to either side of `oslo`'s point, in standard deviations of the references' margins.
REACH = 4.0


class Distance(Attack):
    """Compares how far an image lies from another label here and in models trained with and without it."""

    shorthand = "queries"
    needs_references = True
    differentiates_references = True
    needs_reference_logits = True

    queries: int = Field(6, ge=1, le=1000)
    #: Gradients of the reference models that lead to `oslo`'s point.
    steps: int = Field(4, ge=1, le=1000)

    @property
    def budget(self) -> int:
        return self.queries

    @property
    def reference_cost(self) -> float:
        return GRADIENT_COST * self.steps + 2

    def measure(self, chunk: Chunk[LabelOracle]) -> dict[str, Tensor]:
        references = chunk.references
        assert references is not None

        def reference_margins(images: Tensor) -> Tensor:
            return margins(references.log_probabilities(images), chunk.labels, runner_up=True).T

        middle, outwards = walk_to_boundary(chunk, self.steps)
        spread = reference_margins(middle).std(1).float()
        position = torch.zeros_like(spread)
        for step in range(self.queries):
            correct = chunk.target.correct((middle + per_image(position * spread) * outwards).clamp(0, 1))[0]
            # Noisy answers can lead a bisection astray, so under smoothing the steps shrink slowly.
            size = REACH / 2 / (step + 1 if chunk.target.jitter else 2**step)
            position += torch.where(correct, size, -size)
        crossing = (middle + per_image(position * spread) * outwards).clamp(0, 1)
        return {"position": position, "margins": reference_margins(crossing)}

    def score(self, measured: Measured, inside: np.ndarray) -> np.ndarray:
        """Two candidates: the position on the line, and how far the references' margins have fallen there."""
        mean_in, variance_in = fit_normal(measured["margins"], inside.T)
        mean_out, variance_out = fit_normal(measured["margins"], ~inside.T)
        return np.stack(
            [measured["position"], -(mean_in + mean_out) / np.sqrt(variance_in + variance_out)], 1
        )
