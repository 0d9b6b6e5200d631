import numpy as np
import pytest
import torch

from doubledip.defenses.privacy import noise
from doubledip.defenses.privacy.head import fit_head
from doubledip.defenses.privacy.sums import PrivateSums

#: The noise that proves an ASR of 60.
NOISE = 1.9736


@pytest.fixture
def repeatable_noise(monkeypatch):
    monkeypatch.setattr(noise, "urandom", np.random.default_rng(0).bytes)


def clusters(sizes, seed, spread=0.25):
    """Features of 200 dimensions around a large common mean, and their one-hot targets."""
    means = torch.randn(len(sizes), 200, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    scatter = torch.randn(len(labels), 200, generator=torch.Generator().manual_seed(seed))
    return 2 + spread * means[labels] + scatter, torch.eye(len(sizes))[labels]


def recalls(head, classes, spread=0.25):
    features, targets = clusters([500] * classes, 99, spread)
    return ((features @ head.T).argmax(1) == targets.argmax(1)).view(classes, -1).float().mean(1)


class Recorded(PrivateSums):
    """Keeps each exact sum. Given an earlier run, it answers with that run's noisy sums."""

    def __init__(self, units, earlier=None):
        super().__init__(units, NOISE)
        self.earlier, self.exact, self.noisy = earlier, [], []

    def release(self, left, right, weights, share):
        self.exact.append(self.clipped(left, right, weights) / self.deviation(share))
        own = super().release(left, right, weights, share)
        self.noisy.append(self.earlier.noisy[len(self.noisy)] if self.earlier else own)
        return self.noisy[-1]


@pytest.mark.parametrize("added", [1, 25])
@pytest.mark.parametrize("with_public", [False, True])
def test_the_worst_unit_uses_up_the_budget_and_no_more(added, with_public, repeatable_noise):
    features, targets = clusters([60] * 4, 1)
    units, public = np.arange(240) // 2, clusters([20] * 4, 2)[0] if with_public else None
    without = Recorded(units)
    head = fit_head(features, targets, without, layout=50, public=public)

    # One more unit, of huge features that are mislabelled.
    more = torch.cat([1e6 * features[:added], features]), torch.cat([targets[-added:], targets])
    within = Recorded(np.append([-1] * added, units), without)
    assert torch.equal(fit_head(*more, within, layout=50, public=public), head)
    mu = torch.cat([(a - b).flatten() for a, b in zip(within.exact, without.exact, strict=True)]).norm()
    assert 0.97 / NOISE < mu <= (1 + 1e-6) / NOISE  # The other records are rounded to float32.


def test_clipping_matches_a_loop_over_units():
    generator, units = torch.Generator().manual_seed(0), np.array([7, 3, 7, 1, 3, 7, 9, 4, 4])
    left, right, weights = (torch.rand(9, *shape, generator=generator) for shape in ((3,), (5,), ()))
    left[3] *= 0.01
    expected = 0
    for unit in set(units):
        part = (left * weights[:, None])[units == unit].T @ right[units == unit]
        expected += part * min(1, weights[units == unit].max() / part.norm())
    torch.testing.assert_close(PrivateSums(units, 1).clipped(left, right, weights).float(), expected)


def test_a_share_gets_its_noise_and_the_budget_cannot_be_overspent():
    sums, nothing = PrivateSums(np.arange(2), 3), torch.zeros(2, 200)
    assert float(sums.release(nothing, nothing, torch.ones(2), 0.25).std()) == pytest.approx(6, rel=0.03)
    with pytest.raises(RuntimeError, match="overspent"):
        sums.release(nothing, nothing, torch.ones(2), 0.76)


def test_a_rare_class_is_learnt(repeatable_noise):
    head = fit_head(*clusters([1800, 200], 1), PrivateSums(np.arange(2000), NOISE))
    assert recalls(head, 2).min() > 0.8


def test_public_features_raise_the_accuracy(repeatable_noise):
    def accuracy(public):
        heads = [
            fit_head(*clusters([25] * 4, seed, 0.6), PrivateSums(np.arange(100), NOISE), public=public)
            for seed in range(5)
        ]
        return np.mean([recalls(head, 4, 0.6) for head in heads])

    assert accuracy(clusters([200] * 4, 7, 0.6)[0]) > max(0.95, accuracy(None) + 0.1)


@pytest.mark.parametrize(("each", "used"), [(30, False), (300, True)])
def test_layout_features_are_used_only_with_plenty_of_records(each, used, repeatable_noise):
    head = fit_head(*clusters([each] * 2, 1), PrivateSums(np.arange(2 * each), NOISE), layout=50)
    assert head[:, :150].all() and bool(head[:, 150:].any()) == used
