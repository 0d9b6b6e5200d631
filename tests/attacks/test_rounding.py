"""bfloat16 may speed an attack up, but must not decide what it reports."""

import numpy as np
import pytest
import torch
from toy_models import as_model, exact_distances, linear_net, predicted, random_images

from doubledip.attacks import run
from doubledip.attacks.hsj import Hsj
from doubledip.models import rough
from doubledip.models.pixels import to_tensor

IMAGES = random_images(12)


@pytest.fixture
def in_bfloat16(monkeypatch):
    """A CPU without the instructions still gets the same roundings, slowly."""
    monkeypatch.setattr(rough, "fast_dtype", lambda _: torch.bfloat16)


@pytest.mark.parametrize("shift", [-0.3, 0.3])
def test_hsj_reports_distances_of_the_exact_model_however_wrong_the_rough_one(monkeypatch, shift):
    net, asked = linear_net(), []

    def wrong(images):
        asked.append(len(images))
        return net(images)[None] + torch.tensor([shift, 0])

    monkeypatch.setattr(run, "roughly", lambda _: wrong)
    target = run.Target(as_model(net), 0, 1, 512, "cpu", bears_rounding=True)
    found = run.measure(
        Hsj(), target, IMAGES, predicted(net, IMAGES), starts=random_images(32, 9), inside=None, seed=0
    )
    ratios = found["score"] / exact_distances(net, IMAGES, 2)
    assert ratios.min() > 0.999 and np.median(ratios) < 1.2
    assert 0.95 * found["queries"].sum() < sum(asked) < found["queries"].sum() <= 1000 * len(IMAGES)


def test_a_model_is_rounded_only_if_that_leaves_it_nearly_the_same(in_bfloat16):
    net, pixels = linear_net(5), to_tensor(IMAGES, "cpu")

    def cancelling(images):
        """The same function, as a small difference of large numbers."""
        return (net(images + 100) - net(torch.full_like(images, 100)))[None]

    assert rough.bears_rounding(as_model(net), pixels, 4)
    assert not rough.bears_rounding(cancelling, pixels, 4)
    assert not rough.bears_rounding(lambda images: torch.tensor(net(images).numpy())[None], pixels, 4)


def test_smoothed_answers_are_rounded_only_if_the_noise_drowns_that(in_bfloat16):
    model, pixels = as_model(linear_net(5)), to_tensor(IMAGES, "cpu")
    assert rough.bears_rounding(model, pixels, 4, sigma=0.05)
    assert not rough.bears_rounding(model, pixels, 4, sigma=0.001)
