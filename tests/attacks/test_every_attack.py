"""One table of attacks through the same tests."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from toy_models import SIDE, as_model, linear_net, random_images, run

from doubledip import Attack
from doubledip.attacks.oracles import BudgetExceeded, LabelOracle
from doubledip.attacks.registry import ATTACKS
from doubledip.attacks.run import score
from doubledip.models.pixels import to_tensor
from doubledip.models.smoothing import Smoothed
from doubledip.spec.methods import parse_method

SETTINGS = {"hsj": {"queries": 150}, "art": {"attack": "FastGradientMethod", "eps": 0.02}}
TABLE = [parse_method({name: SETTINGS.get(name)}, Attack, ATTACKS) for name in ATTACKS]
every_attack = pytest.mark.parametrize("attack", TABLE, ids=list(ATTACKS))

RECORDS, CLASSES, REFERENCES = 160, 4, 8
IMAGES = random_images(RECORDS)
LABELS = np.random.default_rng(1).integers(CLASSES, size=RECORDS)
MEMBER = np.arange(RECORDS) % 2 == 0
INSIDE = np.random.default_rng(2).permuted(np.tile(np.arange(REFERENCES)[:, None] % 2 == 0, RECORDS), axis=0)


def memorisers(images, labels, subsets):
    """One ridge regression per subset, with more weights than records."""
    inputs, targets = to_tensor(images, "cpu").flatten(1) - 0.5, 10 * torch.eye(CLASSES)[labels]
    ridge = 0.1 * torch.eye(3 * SIDE**2)
    weights = torch.stack(
        [torch.linalg.solve(inputs[s].T @ inputs[s] + ridge, inputs[s].T @ targets[s]) for s in subsets]
    )
    return lambda queries: (queries.flatten(1) - 0.5) @ weights


OVERFITTED = memorisers(IMAGES, LABELS, [MEMBER])
STRANGER = memorisers(random_images(RECORDS, seed=5), LABELS, [MEMBER])
REFERENCE_MODELS = memorisers(IMAGES, LABELS, INSIDE)


def audit(attack, model, count=RECORDS, *, references=REFERENCE_MODELS, sigma=None, seed=0):
    sigma = 0.05 * attack.needs_smoothing if sigma is None else sigma
    inside = INSIDE[:, :count]
    measured = run(
        attack,
        model,
        IMAGES[:count],
        LABELS[:count],
        sigma=sigma,
        references=references,
        inside=inside,
        seed=seed,
    )
    scores = score(attack, measured, inside)
    assert scores.dtype == np.float64 and len(scores) == count and np.isfinite(scores).all()
    for values in measured.values():
        assert len(values) == count and values.dtype != object and values.flags.c_contiguous
    assert ("unflipped" in measured) == attack.is_distance
    assert (
        measured["queries"].min() >= (attack.access != "weights")
        and measured["queries"].max() <= attack.budget
    )
    return measured, scores.reshape(count, -1)


@every_attack
def test_it_exposes_an_overfitted_model(attack):
    _, scores = audit(attack, OVERFITTED)
    # A linear model gains nothing on a shifted copy, so 17 of augment's 18 answers are noise here.
    assert roc_auc_score(MEMBER, scores[:, 0]) > (0.68 if attack.name == "augment" else 0.8)


@every_attack
def test_it_finds_nothing_in_a_model_that_saw_neither_set(attack):
    _, scores = audit(attack, STRANGER)
    three_standard_errors = 3 / np.sqrt(3 * RECORDS)
    assert roc_auc_score(MEMBER, scores[:, 0]) == pytest.approx(0.5, abs=three_standard_errors)


@pytest.mark.parametrize("sigma", [0, 0.02])
def test_a_surrogate_fitted_on_the_attacked_records_invents_no_membership(sigma):
    def auc(model):
        options = {"sigma": sigma, "starts": IMAGES, "backbone": lambda images: images.flatten(1)}
        return roc_auc_score(
            MEMBER, run(ATTACKS["hsj"](queries=80), model, IMAGES, LABELS, **options)["score"]
        )

    assert auc(OVERFITTED) > 0.8
    assert auc(STRANGER) == pytest.approx(0.5, abs=3 / np.sqrt(3 * RECORDS))


@every_attack
def test_the_same_seed_gives_the_same_numbers_from_any_thread(attack):
    _, alone = audit(attack, OVERFITTED, 4, sigma=0.02)
    with ThreadPoolExecutor(2) as pool:
        for _, scores in pool.map(lambda _: audit(attack, OVERFITTED, 4, sigma=0.02), range(2)):
            np.testing.assert_array_equal(scores, alone)


@pytest.mark.parametrize("attack", [each for each in TABLE if each.access != "weights"], ids=lambda a: a.name)
@pytest.mark.parametrize("sigma", [0, 0.05])
def test_it_counts_every_image_it_sends(attack, sigma):
    sent = []

    def model(images):
        assert images.dtype == torch.float32 and images.min() >= 0 and images.max() <= 1
        sent.append(len(images))
        return OVERFITTED(images)

    queries = audit(attack, model, 4, sigma=sigma)[0]["queries"].sum()
    assert 3 * queries <= sum(sent) <= 4 * queries if sigma else sum(sent) == queries


@every_attack
def test_a_constant_model_gives_no_nan(attack):
    def constant(models):
        answer = torch.eye(CLASSES)[LABELS[0]].log()
        return lambda images: answer + images.flatten(1) @ torch.zeros(models, 3 * SIDE**2, CLASSES)

    measured, scores = audit(attack, constant(1), 6, references=constant(REFERENCES))
    if attack.is_distance:
        correct = LABELS[:6] == LABELS[0]
        np.testing.assert_array_equal(measured["unflipped"], correct)
        farthest = np.sqrt(3 * SIDE**2) if attack.name == "hsj" else 1
        np.testing.assert_allclose(scores[:, 0], farthest * correct, rtol=1e-6)


@every_attack
def test_a_model_that_answers_at_random_gives_no_nan(attack):
    noise = torch.Generator().manual_seed(0)
    audit(
        attack,
        lambda images: OVERFITTED(images) + 20 * torch.randn(1, len(images), CLASSES, generator=noise),
        12,
    )


@pytest.mark.parametrize("name", ["augment", "calibrated", "lira", "rmia"])
@pytest.mark.parametrize("sigma", [0, 0.05])
def test_the_target_and_the_references_get_the_same_batches(name, sigma):
    to_target, to_references = [], []
    audit(
        ATTACKS[name](),
        lambda images: to_target.append(images) or OVERFITTED(images),
        6,
        references=lambda images: to_references.append(images) or REFERENCE_MODELS(images),
        sigma=sigma,
    )
    assert to_target and all(torch.equal(*pair) for pair in zip(to_target, to_references, strict=True))


def test_a_label_oracle_offers_no_scores_and_enforces_its_budget():
    model = Smoothed(as_model(linear_net()), sigma=0, samples=1, batch=8, generator=None)
    oracle = LabelOracle(model, torch.tensor([0, 1]), budget=3)
    assert not hasattr(oracle, "log_probabilities") and not hasattr(oracle, "margin")
    images = to_tensor(IMAGES[:4], "cpu")
    oracle.labels(images, torch.tensor([0, 0, 0, 1]))
    with pytest.raises(BudgetExceeded):
        oracle.labels(images[:2])
    assert oracle.queries.tolist() == [3, 1]


def test_the_registry_imports_nothing_heavy():
    code = (
        "import sys, doubledip.attacks.registry; sys.exit(bool({'torch', 'art', 'scipy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
