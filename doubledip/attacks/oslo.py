"""OSLO (Peng et al. 2024): one query, perturbed until models that never saw the record misclassify it.

The perturbation stops halfway between the OUT models' boundary and the IN models', where a right answer
tells the two apart best. Only the reference models are differentiated.
"""

import torch
from torch import Tensor

from doubledip.attacks.boundary import norm, per_image
from doubledip.attacks.calibration import side_weights
from doubledip.attacks.oracles import Chunk, LabelOracle
from doubledip.attacks.registry import Oslo


def measure(attack: Oslo, chunk: Chunk[LabelOracle]) -> dict[str, Tensor]:
    assert chunk.references is not None and chunk.inside is not None
    weights = torch.tensor(side_weights(chunk.inside.cpu().numpy()), device=chunk.images.device)
    query = chunk.images
    for _ in range(attack.steps):
        margin, gradient = chunk.references.margin(query, chunk.rows, weights=weights)
        query = (query - per_image(margin / norm(gradient).square().clamp(min=1e-20)) * gradient).clamp(0, 1)
    return {"score": chunk.target.correct(query)[0]}
