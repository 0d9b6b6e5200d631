from functools import cache

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

from doubledip.defenses.registry import NoDefense
from doubledip.models.bodies import preparation, pretrained_body, random_body
from doubledip.models.catalog import Architecture, frozen_count
from doubledip.models.layers import Classifier
from doubledip.models.measure import backbone_facts
from doubledip.models.network import Network
from doubledip.pipeline.train import fit
from doubledip.spec.recipe import Recipe
from doubledip.training.runtime import Runtime


class Lab:
    """Small networks with made-up pretrained weights, and digits to train them on."""

    #: A ResNet of 0.4 million parameters.
    small = "timm/test_resnet"

    def __init__(self):
        digits = load_digits()
        self.images = (digits.images[..., None].repeat(3, -1) * 255 / 16).astype(np.uint8)
        self.labels = digits.target.astype(np.int64)
        self.base = cache(self._base)

    def _base(self, name):
        state = random_body(name, backbone_facts(name).resolution, False, seed=0).state_dict()
        generator = torch.Generator().manual_seed(0)
        for key, tensor in state.items():
            # BatchNorms that do nothing, or that shut off their branch, would hide mistakes.
            if key.endswith("running_var") or (tensor.ndim == 1 and key.endswith("weight")):
                tensor.uniform_(0.8, 1.2, generator=generator)
            elif key.endswith(("running_mean", "bias")):
                tensor.normal_(0, 0.05, generator=generator)
        return state

    def network(self, frozen, name=small, resolution=32, group_norm=False, **more):
        count = frozen_count(name, backbone_facts(name), frozen)
        shape = Architecture(
            backbone=name, classes=10, resolution=resolution, frozen=count, group_norm=group_norm
        )
        return Network(shape, None if count is None else self.base(name), "cpu", **more)

    def fit(self, network, records=48, defense=None, epochs=2, **given):
        arguments = {
            "images": self.images[:records],
            "labels": self.labels[:records],
            "subsets": np.ones((1, records), bool),
            "groups": None,
            "recipe": Recipe(epochs=epochs),
            "defense": defense or NoDefense(),
            "seeds": [1],
            "runtime": Runtime(),
        }
        return fit(network, **(arguments | given))

    def plain(self, network, state):
        """The stored model as an ordinary module, with nothing cut or folded."""
        name, resolution = network.architecture.backbone, network.architecture.resolution
        body = pretrained_body(name, resolution, self.base(name))
        model = Classifier(preparation(name, resolution), body, torch.nn.Linear(network.width, 10))
        assert not model.load_state_dict(state, strict=False, assign=True).unexpected_keys
        return model.eval()

    def pixels(self, start, stop):
        return torch.tensor(self.images[start:stop]).permute(0, 3, 1, 2) / 255

    def accuracy(self, network, state, start, stop):
        guesses = network.classifier([state])(self.pixels(start, stop))[0].argmax(1)
        return 100 * float((guesses.numpy() == self.labels[start:stop]).mean())


@pytest.fixture(scope="session")
def lab():
    return Lab()
