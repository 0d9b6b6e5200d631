"""Small models whose right answers are known, and a short way to attack them."""

import numpy as np
import torch
from torch import nn

from doubledip.attacks.all_records import Weights
from doubledip.attacks.run import Target, measure, measure_all
from doubledip.models.pixels import to_tensor

SIDE = 6


def random_images(count, seed=0, side=SIDE):
    """Mid-grey enough that no nearest boundary point lies outside [0, 1]."""
    return np.random.default_rng(seed).integers(96, 160, (count, side, side, 3), dtype=np.uint8)


def linear_net(classes=2, seed=0, side=SIDE):
    net = nn.Sequential(nn.Flatten(), nn.Linear(3 * side * side, classes)).requires_grad_(False).eval()
    net[1].weight.normal_(generator=torch.Generator().manual_seed(seed))
    net[1].bias.copy_(-net[1].weight.sum(1) / 2)
    return net


def as_model(net):
    return lambda images: net(images)[None]


def predicted(net, images):
    return net(to_tensor(images, "cpu")).argmax(1).numpy()


def exact_distances(net, images, order):
    """To a linear model's nearest boundary: the lead over a rival, by the dual norm of its slope."""
    logits = net(to_tensor(images, "cpu"))
    top, labels = logits.max(1)
    slopes = (net[1].weight[labels, None] - net[1].weight).norm(p=2 if order == 2 else 1, dim=-1)
    return ((top[:, None] - logits) / slopes).nan_to_num(np.inf).amin(1).numpy()


def run(
    attack,
    model,
    images,
    labels,
    *,
    sigma=0,
    samples=4,
    references=None,
    inside=None,
    seed=0,
    starts=None,
    backbone=None,
    body=None,
    initial=None,
    scored=None,
):
    if attack.all_at_once:
        pixels = backbone or (lambda queries: queries.flatten(1))
        target = Target(
            model, sigma, samples, 512, "cpu", weights=Weights(model, body, initial or {}), backbone=pixels
        )
        scored = np.arange(len(images)) if scored is None else scored
        return measure_all(attack, target, images, labels, scored=scored, seed=seed)
    target = Target(model, sigma, samples, 512, "cpu", references)
    starts = random_images(32, seed=99, side=images.shape[1]) if starts is None else starts
    if backbone:
        target = target.imitated(backbone, starts, seed)
    return measure(attack, target, images, labels, starts=starts, inside=inside, seed=seed)
