"""The smallest L-infinity change that flips the label, by iterated signed gradients (Kurakin et al. 2018).

Rather than repeat the attack for each size tried, every step turns the perturbation by the gradient's sign
and then resizes it to where the linearised margin is zero. A search along the result settles the size.
"""

import math

from pydantic import Field

from doubledip.attacks.base import GRADIENT_COST, Attack
from doubledip.attacks.boundary import LINE_QUERIES, correct_rows, distances, norm, per_image, search_line
from doubledip.attacks.oracles import VOTES, Chunk, GradientOracle
from doubledip.lazy import Tensor, torch

#: The first and last turn after the opening full step, as shares of the perturbation's size.
TURNS = (0.8, 0.4)
MOMENTUM = 0.5


class Bim(Attack):
    """Follows the model's gradients to find how little an image must change to get another label."""

    shorthand = "steps"
    access = "gradients"
    is_distance = True

    steps: int = Field(6, ge=1, le=10_000)

    @property
    def budget(self) -> int:
        return VOTES * (1 + LINE_QUERIES) + self.steps

    @property
    def cost(self) -> float:
        return 0.85 * (GRADIENT_COST * self.steps + 5)

    def measure(self, chunk: Chunk[GradientOracle]) -> dict[str, Tensor]:
        rows = correct_rows(chunk)
        found = chunk.images.new_zeros(0)
        if len(rows):
            change = _descend(chunk, rows, self.steps)
            stride, tolerance = (0.04, 0.02) if chunk.target.jitter else (0.005, 0.005)
            change, flipped = search_line(
                chunk, rows, change, flips=False, stride=stride, tolerance=tolerance
            )
            found = norm(change, math.inf).where(flipped, math.inf)
        return distances(chunk, rows, found, math.inf)


def _descend(chunk: Chunk[GradientOracle], rows: Tensor, steps: int) -> Tensor:
    images = chunk.images[rows]
    change, direction = torch.zeros_like(images), torch.zeros_like(images)
    trend = torch.zeros_like(images)
    size = images.new_zeros(len(rows))
    for step, turn in enumerate([1, *torch.linspace(*TURNS, steps - 1).tolist()]):
        # Early steps heed all classes, since the runner-up is not always the easiest one to reach.
        margin, gradient = chunk.target.margin(images + change, rows, all_rivals=step < steps / 3)
        trend = MOMENTUM * trend + gradient
        direction = (direction - turn * trend.sign()).clamp(-1, 1)
        # Pixels held at 0 or 1 no longer move as the size grows.
        moved = images + per_image(size.clamp(min=1e-6)) * direction
        free = moved == moved.clamp(0, 1)
        margin = margin + (gradient * (moved.clamp(0, 1) - images - change)).sum((1, 2, 3))
        slope = -(gradient * direction * free).sum((1, 2, 3))
        wanted = size + margin / slope.clamp(min=1e-12)
        size = (wanted.clamp(size / 2, size * 2) if step else wanted.abs()).clamp(1e-6, 1)
        change = (images + per_image(size) * direction).clamp(0, 1) - images
    return change
