"""The row on training. Both sides start from the weights on disk."""

import numpy as np
import plain
import torch
from timing import Comparison, timed, torch_defaults

from doubledip.defenses.none import NoDefense
from doubledip.models.catalog import Architecture
from doubledip.models.network import Network
from doubledip.models.pixels import to_tensor
from doubledip.models.weights import fetch_weights
from doubledip.pipeline.context import Context, Step
from doubledip.pipeline.train import fit
from doubledip.spec.recipe import Recipe

FROZEN = 50


def ours(split, device):
    shape = Architecture(backbone="resnet18", classes=10, resolution=plain.RESOLUTION, frozen=FROZEN)
    network, member = Network(shape, fetch_weights("resnet18", None), device), split.member
    cores = torch.get_num_threads()
    context = (
        Context(device, batch=4, threads=cores, workers=cores) if device.type == "cpu" else Context(device)
    )
    (trained,) = fit(
        network,
        split.images[member],
        split.labels[member],
        subsets=np.ones((1, member.sum()), bool),
        groups=None,
        recipe=Recipe(),
        defense=NoDefense(),
        seeds=[0],
        runtime=Step(context, "", activity="", cost=1),
    )
    classifier = network.classifier([trained.state])
    return lambda images: classifier(images)[0]


@torch_defaults()
def theirs(split, device):
    torch.manual_seed(0)
    images, labels = to_tensor(split.images[split.member], device), split.labels[split.member]
    return plain.train(plain.Model(FROZEN), images, torch.tensor(labels, device=device))


def training_row(split, device):
    def accuracy(model):
        logits = plain.predict(model, to_tensor(split.images[~split.member], device))
        return 100 * (logits.argmax(1).cpu().numpy() == split.labels[~split.member]).mean()

    if device.type != "cpu":  # It loads its kernels at their first use.
        theirs(split, device), ours(split, device)
    (their_model, their_seconds), (model, seconds) = timed(theirs, split, device), timed(ours, split, device)
    quality = f"accuracy {accuracy(model):.1f}, theirs {accuracy(their_model):.1f}"
    return Comparison(
        f"training, {FROZEN} frozen, 30 epochs", "the plain loop", their_seconds, seconds, quality
    )
