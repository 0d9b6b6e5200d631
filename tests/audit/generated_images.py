"""Generated images, and small models that memorise them."""

from functools import cache

import numpy as np
import torch
from torch import nn

import doubledip
from doubledip.models.pixels import to_tensor

TINY = "timm/test_resnet"


def blobs(count, seed):
    coarse = torch.tensor(np.random.default_rng(seed).normal(size=(count, 3, 8, 8)), dtype=torch.float32)
    return nn.functional.interpolate(coarse, 32, mode="bilinear").permute(0, 2, 3, 1).numpy()


def draw(count, seed, strength=7):
    """Images of four classes, and their labels. A class's pattern has this strength beside noise of 45."""
    labels = np.random.default_rng([seed, 1]).integers(4, size=count)
    images = 128 + strength * blobs(4, 0)[labels] + 45 * blobs(count, seed)
    return images.clip(0, 255).astype(np.uint8), labels


MEMBERS, OTHERS = draw(200, 1), draw(200, 2)


def pixels(images):
    return to_tensor(np.ascontiguousarray(images), "cpu")


class Wrap(nn.Module):
    def __init__(self, inner, before=lambda x: x, after=lambda y: y):
        super().__init__()
        self.inner, self.before, self.after = inner, before, after
        self.eval()

    def forward(self, images):
        return self.after(self.inner(self.before(images)))


def fit(net, inputs, labels, steps=100):
    optimizer = torch.optim.Adam(net.parameters(), 3e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(inputs), torch.tensor(labels)).backward()
        optimizer.step()
    return net.eval()


def layers(channels=3):
    torch.manual_seed(0)
    hidden = nn.Linear(64 * channels, 64)
    return nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), hidden, nn.ReLU(), nn.Linear(64, 4))


def small(channels=3):
    return Wrap(layers(channels), before=lambda x: (x - 0.5) * 4)


@cache
def leaky():
    """A model that has memorised MEMBERS."""
    return fit(small(), pixels(MEMBERS[0]), MEMBERS[1])


def audit(model, members=MEMBERS, others=OTHERS, attacks="entropy", weights=None, **settings):
    return doubledip.audit(model, members, others, attacks=attacks, weights=weights, overrides=settings)


def figures(found):
    """The accuracies, and each attack's AUC."""
    return found.results.filter(regex="^(acc|acc_members|auc_.*)$").iloc[0].to_dict()
