"""The benchmark's training rows. Both sides start from the weights on disk."""

import numpy as np
import plain
import torch
from attack_speed import timed

from doubledip.defenses.none import NoDefense
from doubledip.defenses.selena import Selena
from doubledip.models.catalog import Architecture
from doubledip.models.network import Network
from doubledip.models.pixels import to_tensor
from doubledip.models.weights import fetch_weights
from doubledip.pipeline.train import fit
from doubledip.spec.recipe import Recipe
from doubledip.training.runtime import Runtime


def our_network(frozen, device):
    shape = Architecture(backbone="resnet18", classes=10, resolution=plain.RESOLUTION, frozen=frozen)
    return Network(shape, fetch_weights("resnet18", None), device)


def ours(frozen, defense, split, device):
    network, member = our_network(frozen, device), split.member
    (fitted,) = fit(
        network,
        split.images[member],
        split.labels[member],
        subsets=np.ones((1, member.sum()), bool),
        groups=None,
        recipe=Recipe(epochs=plain.EPOCHS),
        defense=defense,
        seeds=[0],
        runtime=Runtime(),
    )
    classifier = network.classifier([fitted.state])
    return lambda images: classifier(images)[0]


def plain_training(frozen, split, device):
    torch.manual_seed(0)
    images, labels = to_tensor(split.images[split.member], device), split.labels[split.member]
    return plain.train(frozen, images, torch.tensor(labels, device=device))


def plain_selena(split, device, defense):
    images = to_tensor(split.images[split.member], device)
    labels = torch.tensor(split.labels[split.member], device=device)
    withheld = torch.rand(defense.teachers, len(labels), device=device).argsort(0) < defense.withheld
    soft = torch.zeros(len(labels), 10, device=device)
    for unseen in withheld:
        teacher = plain.train(60, images[~unseen], labels[~unseen])
        soft[unseen] += plain.predict(teacher, images[unseen]).softmax(1) / defense.withheld
    return plain.train(60, images, soft)


def _row(work, against, baseline, our, split, device):
    def accuracy(model):
        logits = plain.predict(model, to_tensor(split.images[~split.member], device))
        return 100 * (logits.argmax(1).cpu().numpy() == split.labels[~split.member]).mean()

    return {
        "work": work,
        "against": against,
        "baseline_seconds": baseline[1],
        "our_seconds": our[1],
        "quality": f"accuracy {accuracy(our[0]):.1f}; theirs {accuracy(baseline[0]):.1f}",
    }


def training_row(frozen, split, device):
    both = timed(plain_training, frozen, split, device), timed(ours, frozen, NoDefense(), split, device)
    return _row(f"training, {frozen} frozen", "the plain loop", *both, split, device)


def selena_row(split, device):
    both = timed(plain_selena, split, device, Selena()), timed(ours, 60, Selena(), split, device)
    return _row("selena, head only", "26 plain trainings", *both, split, device)
