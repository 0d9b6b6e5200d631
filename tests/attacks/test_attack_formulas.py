"""Each score against its formula, written the slow and obvious way."""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from toy_models import as_model, exact_distances, linear_net, predicted, random_images, run

from doubledip.attacks import augment
from doubledip.attacks.augment import Augment
from doubledip.attacks.calibration import fit_normal
from doubledip.attacks.distance import Distance
from doubledip.attacks.entropy import Entropy
from doubledip.attacks.gap import Gap
from doubledip.attacks.lira import Lira
from doubledip.attacks.mentropy import Mentropy
from doubledip.attacks.noise import Noise
from doubledip.attacks.oslo import Oslo
from doubledip.attacks.repeat import Repeat
from doubledip.attacks.rmia import Rmia
from doubledip.attacks.run import score
from doubledip.errors import InputError
from doubledip.models.pixels import to_tensor

IMAGES = random_images(20)


def balanced(references, records):
    return np.random.default_rng(0).permuted(
        np.tile(np.arange(references)[:, None] % 2 == 0, records), axis=0
    )


def test_gap_entropy_and_mentropy():
    net, labels = linear_net(3), np.arange(20) % 3
    p = softmax(net(to_tensor(IMAGES, "cpu")).double().numpy(), axis=1)
    own = np.eye(3, dtype=bool)[labels]
    for attack, expected in [
        (Gap(), p.argmax(1) == labels),
        (Entropy(), np.log(p[own])),
        (Mentropy(), (1 - p[own]) * np.log(p[own]) + (~own * p * np.log(1 - p)).sum(1)),
    ]:
        np.testing.assert_allclose(score(attack, run(attack, as_model(net), IMAGES, labels), None), expected)


def test_noise_and_repeat_follow_the_distance_to_a_linear_boundary():
    net = linear_net()
    labels, expected = predicted(net, IMAGES), norm.cdf(exact_distances(net, IMAGES, 2) / 0.08)
    noise, repeat = Noise(copies=400, levels=(0.08,)), Repeat(queries=400)
    np.testing.assert_allclose(
        score(noise, run(noise, as_model(net), IMAGES, labels), None)[:, 0], expected, atol=0.08
    )
    measured = run(repeat, as_model(net), IMAGES, labels, sigma=0.08, samples=1)
    np.testing.assert_allclose(score(repeat, measured, None), expected, atol=0.08)


def test_lira_is_a_ratio_of_normal_likelihoods():
    random, inside = np.random.default_rng(1), balanced(8, 20)
    odds = random.normal(size=(20, 9)) * random.lognormal(size=(20, 1))

    def likelihood(side):
        values = odds[:, 1:][side.T].reshape(20, 4)
        own = values.var(1, ddof=1)
        # A variance with 3 degrees of freedom has a sampling variance of 2 s⁴ / (3 + 2).
        shrinkage = np.mean(2 * own**2 / 5) / own.var()
        assert 0 < shrinkage < 1
        return norm.logpdf(
            odds[:, 0], values.mean(1), np.sqrt((1 - shrinkage) * own + shrinkage * own.mean())
        )

    np.testing.assert_allclose(
        score(Lira(), {"log_odds": odds}, inside), likelihood(inside) - likelihood(~inside)
    )


@pytest.mark.parametrize("references", [8, 62, 64])
@pytest.mark.parametrize("unevenness", [0, 0.3])
def test_shrunk_variances_are_about_as_good_as_the_better_of_own_and_pooled(references, unevenness):
    random, inside = np.random.default_rng(1), balanced(references, 4000).T
    truth = random.lognormal(0, 2 * unevenness, 4000)
    values = random.normal(size=inside.shape) * np.sqrt(truth[:, None])
    own = values[inside].reshape(4000, -1).var(1, ddof=1)
    best = min(np.mean((guess - truth) ** 2) for guess in (own, own.mean()))
    assert np.mean((fit_normal(values, inside)[1] - truth) ** 2) < (best if unevenness else best + 0.003)


def test_distance_finds_how_far_the_boundary_lies_beyond_the_references():
    net, shifts = linear_net(), torch.tensor([1.0, -1.0, 1.0, -1.0])
    labels, inside = np.zeros(20, int), np.tile(shifts.numpy()[:, None] > 0, 20)

    def shifted(amounts):
        return lambda images: net(images) + amounts[:, None, None] * torch.tensor([1.0, 0.0])

    for shift in (-0.7, 0.4):
        model = shifted(torch.tensor([shift]))
        measured = run(Distance(queries=12), model, IMAGES, labels, references=shifted(shifts), inside=inside)
        np.testing.assert_allclose(measured["position"], shift / shifts.std(), atol=0.01)
        np.testing.assert_allclose(measured["margins"], (shifts - shift).expand(20, 4), atol=0.01)


@pytest.mark.parametrize("gamma", [1, 2])
def test_rmia_is_the_share_of_the_population_that_a_record_beats(gamma):
    odds = np.random.default_rng(1).normal(size=(20, 9))
    ratio = expit(odds[:, 0]) / expit(odds[:, 1:]).mean(1)
    expected = (ratio[:, None] / ratio > gamma).mean(1)
    np.testing.assert_allclose(score(Rmia(gamma=gamma), {"log_odds": odds}, balanced(8, 20)), expected)


def test_augment_fits_the_regression_that_scikit_learn_does():
    correct, inside = np.random.default_rng(1).random((3, 17, 18)) < 0.6, balanced(16, 3)
    expected = []
    for answers, member in zip(correct, inside.T, strict=True):
        centred = answers - answers[1:].mean(0)
        fitted = LogisticRegression(C=1 / augment.PENALTY, fit_intercept=False, tol=1e-10).fit(
            centred[1:], member
        )
        expected.append(fitted.decision_function(centred[:1])[0])
    np.testing.assert_allclose(score(Augment(), {"correct": correct}, inside), expected, atol=1e-5)


@pytest.mark.parametrize(("lead", "member"), [(0.6, True), (0.4, False)])
def test_oslo_asks_once_between_the_in_and_out_boundaries(lead, member):
    net, images = linear_net(), IMAGES[:1]
    labels = predicted(net, images)

    def with_leads(*leads):
        return lambda queries: net(queries) + torch.tensor(leads)[:, None, None] * torch.eye(2)[labels]

    inside = np.array([[True], [False], [False], [False]])
    measured = run(
        Oslo(), with_leads(lead), images, labels, references=with_leads(1.0, 0, 0, 0), inside=inside
    )
    assert (measured["score"][0], measured["queries"][0]) == (member, 1)


def test_a_record_that_no_reference_model_saw_still_gets_a_score():
    inside = balanced(4, 20)
    inside[:, 0] = False
    measured = {"log_odds": np.random.default_rng(1).normal(size=(20, 5))}
    assert all(np.isfinite(score(attack, measured, inside)).all() for attack in (Lira(), Rmia()))


def test_an_attack_says_when_it_lacks_reference_models():
    with pytest.raises(InputError, match="lira needs reference models"):
        run(Lira(), as_model(linear_net()), IMAGES, np.zeros(20, int))
