"""The attacker's imitation of the target: the public backbone, with a head fitted to the target's labels."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from doubledip.models.pixels import to_tensor
from doubledip.models.smoothing import Model, Smoothed

#: From images [B, 3, H, W] in [0, 1] to features [B, D], differentiably.
Backbone = Callable[[Tensor], Tensor]

#: The ridge penalty, for features of unit typical length; and the factor from its predictions to logits.
PENALTY = 0.5
SHARPNESS = 10.0


@torch.no_grad()
def imitate(target: Smoothed, backbone: Backbone, spare: np.ndarray, device: torch.device | str) -> Model:
    """It takes one label query for each of the `spare` images, whatever the number of records."""
    found, answers = [], []
    for start in range(0, len(spare), target.batch):
        images = to_tensor(spare[start : start + target.batch], device)
        found.append(backbone(images).double())
        answers.append(target.labels(images)[0])
    features = torch.cat(found)
    wanted = torch.nn.functional.one_hot(torch.cat(answers), target.classes).double()
    centred, prior = features - features.mean(0), wanted.mean(0)
    gram = centred @ centred.T
    gram.diagonal().add_(PENALTY * gram.diagonal().mean() + 1e-20)
    weight = SHARPNESS * centred.T @ torch.linalg.solve(gram, wanted - prior)
    weight, bias = weight.float(), (SHARPNESS * prior - features.mean(0) @ weight).float()
    return lambda images: (backbone(images) @ weight + bias)[None]


@torch.enable_grad()
def feature_gradients(backbone: Backbone, batch: int, generator: torch.Generator, images: Tensor) -> Tensor:
    """For each image, the gradient of a random sum of its features."""
    gradients = []
    for part in images.detach().split(batch):
        features = backbone(part.requires_grad_())
        weights = torch.randn(features.shape, generator=generator, device=features.device)
        gradients.append(torch.autograd.grad((features * weights).sum(), part)[0])
    return torch.cat(gradients).nan_to_num(0, 0, 0)
