"""OSLO (Peng et al. 2024): one query, perturbed until models that never saw the record misclassify it.

The perturbation stops halfway between the OUT models' boundary and the IN models', where a right answer
tells the two apart best. Only the reference models are differentiated.
"""

from pydantic import Field

from doubledip.attacks.base import GRADIENT_COST, Attack
from doubledip.attacks.boundary import norm, per_image
from doubledip.attacks.calibration import side_weights
from doubledip.attacks.oracles import Chunk, LabelOracle
from doubledip.lazy import Tensor, torch


class Oslo(Attack):
    """Asks about one copy of an image, altered so that only a model trained on it should get it right."""

    shorthand = "steps"
    needs_references = True
    differentiates_references = True

    steps: int = Field(4, ge=1, le=1000)

    @property
    def reference_cost(self) -> float:
        return GRADIENT_COST * self.steps

    def measure(self, chunk: Chunk[LabelOracle]) -> dict[str, Tensor]:
        return {"score": chunk.target.correct(walk_to_boundary(chunk, self.steps)[0])[0]}


def walk_to_boundary(chunk: Chunk[LabelOracle], steps: int) -> tuple[Tensor, Tensor]:
    """Images at which the reference models' mean margin is zero, and the change that lowers it by one."""
    assert chunk.references is not None and chunk.inside is not None
    weights = torch.tensor(side_weights(chunk.inside.cpu().numpy()), device=chunk.images.device)
    query = chunk.images
    for _ in range(steps):
        margin, gradient = chunk.references.margin(query, chunk.rows, weights=weights)
        outwards = -gradient / per_image(norm(gradient).square().clamp(min=1e-20))
        query = (query + per_image(margin) * outwards).clamp(0, 1)
    return query, outwards
