import numpy as np
import pytest
import torch
from scipy.stats import norm
from toy_models import as_model, linear_net

from doubledip.models.smoothing import BLOCK_VALUES, DRAWS_HELD, Smoothed


def smoothed(model, *, sigma=0.1, samples=16, batch=64, seed=0):
    generator = None if seed is None else torch.Generator().manual_seed(seed)
    return Smoothed(model, sigma=sigma, samples=samples, batch=batch, generator=generator)


def pixels(count, side=6):
    return 0.3 + 0.4 * torch.rand(count, 3, side, side, generator=torch.Generator().manual_seed(1))


class Watched:
    def __init__(self, model):
        self.model, self.batches = model, []

    def __call__(self, images):
        self.batches.append(images)
        return self.model(images)


def test_sigma_zero_is_one_plain_forward():
    net, images = linear_net(5), pixels(7)
    model = Watched(as_model(net))
    torch.testing.assert_close(
        smoothed(model, sigma=0).log_probabilities(images)[0], net(images).double().log_softmax(1)
    )
    assert [len(batch) for batch in model.batches] == [7]


def test_it_averages_the_probabilities_of_the_copies():
    net = linear_net(5)
    model = Watched(as_model(net))
    answer = smoothed(model, samples=40).log_probabilities(pixels(3))[0].exp()
    expected = net(torch.cat(model.batches)).double().softmax(1).view(40, 3, 5).mean(0)
    torch.testing.assert_close(answer, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("seed", [0, None])
def test_a_hard_threshold_becomes_the_normal_distribution(seed):
    def step(images):
        lead = 1e6 * (images[:, 0, 0, 0] - 0.5)
        return torch.stack([-lead, lead], 1)[None]

    answer = smoothed(step, samples=100, seed=seed).log_probabilities(torch.full((400, 3, 1, 1), 0.55))
    assert answer[0, :, 1].exp().mean() == pytest.approx(norm.cdf(0.5), abs=0.015)


@pytest.mark.parametrize("samples", [1, 2, 5, 16, 50])
@pytest.mark.parametrize("models", [1, 3])
def test_stopping_early_gives_the_full_average_labels_query_after_query(samples, models):
    nets = [linear_net(4, seed) for seed in range(models)]
    early, full = (smoothed(lambda x: torch.stack([net(x) for net in nets]), samples=samples) for _ in "ab")
    for images in (pixels(200), pixels(1), pixels(30)):
        assert torch.equal(early.labels(images), full.log_probabilities(images).argmax(-1))


def test_a_clear_label_takes_just_over_half_the_samples():
    model = Watched(lambda images: torch.tensor([20.0, 0]).expand(1, len(images), 2))
    smoothed(model).labels(pixels(10))
    assert sum(map(len, model.batches)) == 10 * 9


def test_batch_bounds_the_model_calls_and_changes_no_noise():
    small, large = (Watched(as_model(linear_net())) for _ in "ab")
    smoothed(small, batch=3).log_probabilities(pixels(10))
    smoothed(large, batch=1000).log_probabilities(pixels(10))
    assert max(map(len, small.batches)) == 3
    assert torch.equal(torch.cat(small.batches), torch.cat(large.batches))


def test_large_images_are_noised_a_block_at_a_time():
    held = []

    def model(images):
        held.append(images.untyped_storage().nbytes() // 4)
        return images.mean((2, 3))[None]

    assert smoothed(model, samples=20).log_probabilities(pixels(8, side=224)).shape == (1, 8, 3)
    assert max(held) <= BLOCK_VALUES * DRAWS_HELD


def test_noise_is_fresh_for_each_query_and_unseeded_when_serving():
    model, images = as_model(linear_net()), pixels(2)
    seeded = smoothed(model)
    assert not torch.equal(seeded.log_probabilities(images), seeded.log_probabilities(images))
    answers = []
    for _ in range(2):
        torch.manual_seed(0)
        np.random.seed(0)
        answers.append(smoothed(model, seed=None).log_probabilities(images))
    assert not torch.equal(*answers)


@pytest.mark.parametrize("sigma", [0, 0.1])
def test_a_near_certain_probability_keeps_its_digits(sigma):
    model = smoothed(lambda images: torch.tensor([200.0, 0]).expand(1, len(images), 2), sigma=sigma)
    np.testing.assert_allclose(model.log_probabilities(pixels(1))[0, 0], [-np.exp(-200), -200], rtol=1e-9)


@pytest.mark.parametrize("sigma", [0, 0.1])
def test_nan_is_an_error_and_not_a_label(sigma):
    with pytest.raises(FloatingPointError, match="NaN"):
        smoothed(lambda images: torch.full((1, len(images), 2), torch.nan), sigma=sigma).labels(pixels(2))
