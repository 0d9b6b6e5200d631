"""`bim`, `hsj` and `art` against a linear model's exact distances, and against ART itself."""

import numpy as np
import pytest
import torch
from art.attacks.evasion import BasicIterativeMethod, HopSkipJump
from art.estimators.classification import PyTorchClassifier
from scipy.stats import spearmanr
from torch import nn
from toy_models import SIDE, as_model, exact_distances, linear_net, predicted, random_images, run

from doubledip.attacks.art import Art
from doubledip.attacks.bim import Bim
from doubledip.attacks.hsj import Hsj
from doubledip.errors import InputError
from doubledip.models.pixels import to_tensor

IMAGES = random_images(12)
ART_HSJ = Art(attack="HopSkipJump", max_iter=8)


def ratios(attack, order, *, classes=2, images=IMAGES, **options):
    net = linear_net(classes)
    found = run(attack, as_model(net), images, predicted(net, images), **options)
    assert not found["unflipped"].any()
    return found["score"] / exact_distances(net, images, order)


class Curved(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (
            linear_net(32),
            torch.randn(32, 3, generator=torch.Generator().manual_seed(0)),
        )

    def forward(self, images):
        return self.first(images.float()).tanh() @ self.second


def art_classifier(net):
    return PyTorchClassifier(
        net, nn.CrossEntropyLoss(), (3, SIDE, SIDE), 3, clip_values=(0, 1), device_type="cpu"
    )


@pytest.mark.parametrize(
    ("attack", "order", "classes", "excess"),
    [
        (Bim(), np.inf, 2, 0.01),
        (Bim(steps=1), np.inf, 2, 0.01),
        (Bim(), np.inf, 5, 0.15),
        (Hsj(queries=1500), 2, 2, 0.03),
        (Hsj(queries=1500, sampling="published"), 2, 2, 0.03),
        (Art(attack="DeepFool"), 2, 5, 0.01),
        (Art(attack="NewtonFool", max_iter=3), 2, 2, 0.01),
        (Art(attack="BasicIterativeMethod", eps=0.1, max_iter=2), np.inf, 2, 0.02),
    ],
    ids=str,
)
def test_a_linear_model_gets_its_exact_distances(attack, order, classes, excess):
    found = ratios(attack, order, classes=classes)
    assert found.min() > 0.999 and found.max() < 1 + excess


@pytest.mark.parametrize(("attack", "order", "excess"), [(Bim(), np.inf, 0.1), (Hsj(), 2, 0.15)])
def test_smoothing_does_not_hide_a_linear_boundary(attack, order, excess):
    assert np.median(ratios(attack, order, sigma=0.02)) == pytest.approx(1, abs=excess)


def test_hsj_improves_with_its_budget_from_twenty_queries_up():
    found = [ratios(Hsj(queries=queries), 2) for queries in (20, 80, 320)]
    assert np.median(found[0]) > 1.2 * np.median(found[1]) > 1.44 * np.median(found[2])
    assert min(map(np.min, found)) > 0.999


def test_the_public_backbone_takes_hsj_near_the_boundary_in_a_few_queries():
    options = {"classes": 5, "starts": random_images(256, seed=5), "backbone": linear_net(5)}
    guided = ratios(Hsj(queries=40), 2, **options)
    blind = ratios(Hsj(queries=40, sampling="subspace"), 2, **options)
    assert guided.min() > 0.999 and np.median(guided) < 1.2 and np.median(blind) > 2


def test_the_backbones_gradients_guide_hsj_even_without_an_imitation():
    features = linear_net(16, side=24)
    net = nn.Sequential(features, nn.Linear(16, 2, bias=False).requires_grad_(False))
    net[1].weight.normal_(generator=torch.Generator().manual_seed(1))
    images = random_images(12, side=24)

    def median(sampling):
        # One spare image teaches an imitation nothing.
        options = {"starts": images[:1], "backbone": features}
        found = run(
            Hsj(queries=200, sampling=sampling), as_model(net), images, predicted(net, images), **options
        )
        return np.median(found["score"])

    assert median("guided") < 0.6 * median("subspace")


@pytest.mark.parametrize(
    "backbone", [linear_net(8, seed=7), lambda images: 0 * images.flatten(1)], ids=["unrelated", "constant"]
)
def test_a_useless_backbone_costs_hsj_only_a_few_queries(backbone):
    found = ratios(Hsj(queries=1500), 2, backbone=backbone)
    assert found.min() > 0.999 and found.max() < 1.03


@pytest.mark.parametrize("starts", [IMAGES[:0], IMAGES[:1]], ids=["none", "the record itself"])
def test_hsj_starts_from_noise_when_no_spare_image_will_do(starts):
    assert ratios(Hsj(), 2, images=IMAGES[:1], starts=starts)[0] == pytest.approx(1.1, abs=0.1)


def test_hsj_takes_images_that_are_large_and_not_square():
    images = np.full((1, 70, 100, 3), 102, dtype=np.uint8)

    def brightness(queries):
        lead = queries.mean((1, 2, 3)) - 0.5
        return torch.stack([-lead, lead], 1)[None]

    found = run(Hsj(queries=60), brightness, images, np.array([0]), starts=images * 2)
    assert found["score"][0] == pytest.approx(0.1 * np.sqrt(images.size), rel=0.1)


@pytest.mark.parametrize("attack", [Bim(), Hsj(queries=100), ART_HSJ], ids=str)
@pytest.mark.parametrize("wrong", [[True, False], [True, True]])
def test_a_misclassified_record_scores_zero_for_one_query(attack, wrong):
    net = linear_net()
    found = run(attack, as_model(net), IMAGES[:2], predicted(net, IMAGES[:2]) ^ wrong)
    assert (found["score"] == 0).tolist() == (found["queries"] == 1).tolist() == wrong
    assert not found["unflipped"].any()


def test_hsj_gets_as_near_as_art_with_a_third_of_the_queries():
    net, pixels = Curved(), to_tensor(IMAGES, "cpu").numpy()
    labels = predicted(net, IMAGES)
    starts = pixels[(labels[:, None] != labels).argmax(1)]
    np.random.seed(0)
    theirs = HopSkipJump(art_classifier(net), max_iter=10, verbose=False).generate(pixels, x_adv_init=starts)
    theirs = np.linalg.norm((theirs - pixels).reshape(len(pixels), -1), axis=1)
    ours = run(Hsj(queries=800), as_model(net), IMAGES, labels)["score"]
    assert np.median(ours / theirs) < 1.05
    assert spearmanr(ours, theirs).statistic > 0.8


def test_art_cannot_flip_a_label_with_less_than_bim_needs():
    net, pixels = Curved(), to_tensor(IMAGES, "cpu").numpy()
    labels = predicted(net, IMAGES)
    ours = run(Bim(), as_model(net), IMAGES, labels)["score"].reshape(-1, 1, 1, 1)

    def flipped_by_art(size):
        attack = BasicIterativeMethod(
            art_classifier(net), eps=size, eps_step=size / 4, max_iter=10, verbose=False
        )
        return net(torch.tensor(attack.generate(pixels, labels))).argmax(1).numpy() != labels

    assert flipped_by_art(0.95 * ours).sum() <= 1
    assert flipped_by_art(1.3 * ours).sum() >= len(IMAGES) - 2


def test_art_hopskipjump_is_seeded_and_near_the_exact_distance():
    found = ratios(ART_HSJ, 2, images=IMAGES[:2])
    np.testing.assert_array_equal(found, ratios(ART_HSJ, 2, images=IMAGES[:2]))
    assert found.min() > 0.999 and found.max() < 1.3
    assert (ART_HSJ.access, ART_HSJ.column) == ("labels", "art_hopskipjump")


def test_art_keeps_its_nearest_point_when_the_budget_runs_out():
    net = linear_net()
    found = run(Art(attack="HopSkipJump", queries=600), as_model(net), IMAGES[:1], predicted(net, IMAGES[:1]))
    assert found["queries"][0] <= 600
    assert 1 < found["score"][0] / exact_distances(net, IMAGES[:1], 2)[0] < 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"attack": "HopSkipJmp"}, 'did you mean "HopSkipJump"'),
        ({"attack": "deepfool"}, 'did you mean "DeepFool"'),
        ({"attack": "HopSkipJump", "max_iters": 3}, 'did you mean "max_iter"'),
        ({"attack": "HopSkipJump", "max_iter": -1}, "non-negative"),
        ({"attack": "HopSkipJump", "targeted": True}, "remove this setting"),
        ({"attack": "DecisionTreeAttack"}, "cannot attack an image classifier"),
        ({"attack": "AdversarialPatch"}, "measures no distance"),
    ],
)
def test_art_settings_are_checked_before_any_training(settings, message):
    with pytest.raises(InputError, match=message):
        Art(**settings).check()
