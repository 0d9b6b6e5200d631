import numpy as np
import pytest
import torch
from opacus.accountants import PRVAccountant
from scipy import stats

from doubledip.defenses.dp import DP
from doubledip.defenses.privacy.accountant import guarantee
from doubledip.defenses.privacy.noise import with_noise


@pytest.mark.parametrize("bound", [50.1, 55, 60, 90])
def test_full_batches_are_calibrated_to_the_closed_form(bound):
    mu, proof = 2 * stats.norm.ppf(bound / 100), DP(max_asr=bound).proof()
    assert DP(max_asr=bound).noise(1, 16) == pytest.approx(4 / mu, rel=1e-6)
    assert bound - 1e-6 < proof["asr_proven"] <= bound
    assert proof["tpr_at_1pct_fpr_proven"] == pytest.approx(100 * stats.norm.cdf(stats.norm.ppf(0.01) + mu))


# From the privacy loss distributions of Google's dp-accounting, at a delta of 1e-5.
@pytest.mark.parametrize(
    ("noise", "rate", "steps", "epsilon", "asr"),
    [
        (158.311267, 0.25, 120, 0.0500001, 50.34506),
        (1.840750, 0.25, 120, 7.99997, 77.70884),
        (1.313717, 0.01, 3000, 1.99917, 59.51782),
        (0.545265, 0.5, 1, 7.99999, 66.02124),
    ],
)
def test_sampled_batches_agree_with_dp_accounting(noise, rate, steps, epsilon, asr):
    found = guarantee(noise, 1e-5, rate, steps)
    assert (found.epsilon, found.asr_proven) == pytest.approx((epsilon, asr), rel=1e-3)


@pytest.mark.parametrize("rate", [0.25, 0.9])
def test_the_budget_is_used_in_full_according_to_opacus(rate):
    other = PRVAccountant()
    other.history = [(DP(epsilon=2).noise(rate, 20), rate, 20)]
    assert other.get_epsilon(1e-5, eps_error=0.01) == pytest.approx(2.01, abs=0.01)  # It adds its error.
    assert 1.9999 < DP(epsilon=2).proof(rate, 20)["epsilon"] <= 2


def test_the_best_attack_on_sampled_batches_reaches_the_bounds():
    rate, steps, count, defense = 0.25, 8, 200_000, DP(max_asr=70)
    noise, rng = defense.noise(rate, steps), np.random.default_rng(0)
    sums = noise * rng.normal(size=(2, count, steps))
    sums[1] += rng.random((count, steps)) < rate
    absent, present = np.log1p(rate * np.expm1((sums - 0.5) / noise**2)).sum(2)
    assert 50 * (np.mean(present > 0) + np.mean(absent <= 0)) == pytest.approx(70, abs=0.3)
    found = 100 * np.mean(present > np.quantile(absent, 0.99))
    assert found == pytest.approx(defense.proof(rate, steps)["tpr_at_1pct_fpr_proven"], abs=0.6)


def test_the_noise_is_gaussian_and_follows_no_seed():
    draws = []
    for _ in range(2):
        torch.manual_seed(0)
        np.random.seed(0)
        draws.append(with_noise(torch.ones(50_000), 3.0).numpy())
    assert stats.kstest(draws[0], stats.norm(1, 3).cdf).pvalue > 1e-6
    assert abs(np.corrcoef(draws)[0, 1]) < 0.03


def test_one_bound_is_given_and_named():
    assert [DP().label, DP(max_asr=60).label] == ["dp(8)", "dp(max_asr=60)"]
    assert DP.model_validate(DP(max_asr=60).model_dump()) == DP(max_asr=60)
    with pytest.raises(ValueError, match="give one of them"):
        DP(epsilon=1, max_asr=60)
