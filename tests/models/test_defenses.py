import math

import numpy as np
import pytest
import torch

from doubledip import Defense
from doubledip.defenses import crossfit, selena
from doubledip.defenses.hamp import Hamp, HampSGD, soften
from doubledip.defenses.penalty import PenalizedSGD
from doubledip.defenses.registry import DEFENSES, L1, L2, Crossfit, RelaxLoss, Selena
from doubledip.defenses.relaxloss import RelaxLossSGD
from doubledip.defenses.teachers import unseen_labels
from doubledip.spec.methods import parse_method
from doubledip.spec.recipe import Recipe
from doubledip.training.runtime import Runtime
from doubledip.training.sets import TrainingSet
from doubledip.training.sgd import SGD
from doubledip.training.trainable import Trainable
from doubledip.training.trainer import Trainer


def set_up(lab, frozen, labels):
    labels, count = torch.tensor(labels), len(labels)
    trainer = Trainer(
        lab.network(frozen), lab.images[:count], labels, None, Recipe(epochs=3), Runtime(), count
    )
    return trainer, TrainingSet(torch.arange(count), torch.eye(10)[labels], seed=0)


@pytest.mark.parametrize("name", DEFENSES)
@pytest.mark.parametrize("frozen", ["scratch", "50%"])
def test_every_defense_trains_a_body_even_on_a_single_group(lab, name, frozen):
    defense = Selena(teachers=3, withheld=1) if name == "selena" else DEFENSES[name]()
    network = lab.network(frozen, resolution=16, group_norm=defense.group_norm_from_scratch)
    (fitted,) = lab.fit(network, 8, defense, groups=np.array(["one"] * 8))
    assert set(network.trained) < set(fitted.state)
    assert network.classifier([fitted.state])(lab.pixels(0, 2)).isfinite().all()


@pytest.mark.parametrize("frozen", ["head", "90%"])
def test_a_soft_label_comes_only_from_teachers_that_never_saw_the_record(lab, frozen):
    groups = np.arange(40) // 2
    withheld = selena.withhold(Selena(teachers=5, withheld=2), groups, seed=0)
    assert withheld.sum(0).tolist() == [2] * 40
    relabelled = lab.labels[:40].copy()
    relabelled[groups == 3] = 0
    before, after = (
        unseen_labels(*set_up(lab, frozen, labels), withheld, Recipe(epochs=2))
        for labels in (lab.labels[:40], relabelled)
    )
    same_teachers = (withheld == withheld[:, [6]]).all(0)
    assert same_teachers[groups == 3].all()
    assert torch.equal((before == after).all(1), same_teachers)


@pytest.mark.parametrize("defense", [Selena(), Crossfit()], ids=["selena", "crossfit"])
def test_random_labels_are_not_memorised(lab, defense):
    network, labels = lab.network("head"), np.random.default_rng(0).integers(10, size=50)
    plain, defended = (lab.fit(network, 50, kind, epochs=60, labels=labels)[0] for kind in (None, defense))
    assert plain.curve["train_acc"][-1] > 70
    assert defended.curve["train_acc"][-1] < 30


def test_crossfit_keeps_groups_and_near_duplicates_in_one_fold():
    images = np.random.default_rng(0).integers(40, 200, (60, 16, 16, 3), np.uint8)
    labels, groups = np.arange(60) % 2, np.append(np.arange(59), 4)
    images[10] = images[4] + 30
    images[21] = images[7] // 2
    bundles = crossfit.bundle(groups, crossfit.thumbnails(images), labels)
    assert bundles[4] == bundles[10] == bundles[59] != bundles[7] == bundles[21]
    assert len(set(bundles)) == 57
    folds = crossfit.deal(bundles, labels, 4, seed=0)
    assert len(set(zip(bundles, folds, strict=True))) == 57
    assert np.bincount(folds * 2 + labels).min() >= 6


def test_a_class_of_lookalikes_is_not_bundled_whole():
    images = np.random.default_rng(0).integers(0, 255, (1, 16, 16, 3), np.uint8).repeat(8, 0)
    assert (
        np.bincount(crossfit.bundle(np.arange(8), crossfit.thumbnails(images), np.zeros(8, int))).max() == 2
    )


@pytest.mark.parametrize(
    ("defense", "penalty"), [(L1(strength=0.3), torch.abs), (L2(strength=0.3), lambda w: w**2 / 2)]
)
def test_penalties_add_their_gradient_to_the_weights_only(lab, defense, penalty):
    trainer, task = set_up(lab, "50%", lab.labels[:8])
    gradients, used = [], []
    trainer.train = lambda sets, sgd: used.append(sgd)
    defense.train(trainer, [task])
    (defense_sgd,) = used
    for sgd in (SGD(trainer.network, trainer.recipe), defense_sgd):
        model = Trainable(trainer.network, trainer.features, [task], use_statistics=True)
        torch.nn.init.normal_(model.weight, generator=torch.manual_seed(0))
        sgd.backward(model, task.rows[None], task.targets[None], torch.ones(1, 8) / 8, 0, 0)
        tensors = model.trained_parameters()
        if not isinstance(sgd, PenalizedSGD):
            weights = [tensor for name, tensor in tensors.items() if "weight" in name and tensor.ndim > 1]
            sum(0.3 * penalty(weight).sum() for weight in weights).backward()
        gradients.append({name: tensor.grad for name, tensor in tensors.items()})
    torch.testing.assert_close(*gradients)


def test_hamp_labels_and_loss_follow_the_formulas(lab):
    soft = soften(torch.eye(10), 0.95)
    assert torch.special.entr(soft).sum(1).tolist() == pytest.approx([0.95 * math.log(10)] * 10)
    assert soft.argmax(1).tolist() == list(range(10))
    log_p = torch.randn(10, 10).log_softmax(1)
    expected = (
        torch.nn.functional.kl_div(log_p, soft, reduction="batchmean")
        + 0.2 * (log_p.exp() * log_p).sum() / 10
    )
    loss = HampSGD(set_up(lab, "head", [0])[0], 0.2).loss(log_p[None], soft[None], torch.ones(1, 10) / 10, 0)
    assert float(loss) - 0.95 * math.log(10) == pytest.approx(float(expected), abs=1e-5)


def test_rank_only_scores_keep_the_order_and_the_gradient():
    logits = torch.tensor([[0.3, 9.0, -2.0], [5.0, 5.0, 6.0]], requires_grad=True)
    assert Hamp().answer(logits).tolist() == [[-1, 0, -2], [-1, -2, 0]]
    assert torch.autograd.grad(Hamp().answer(logits).sum(), logits)[0].eq(1).all()


@pytest.mark.parametrize(
    ("alpha", "epoch", "slope"),
    [
        (0.1, 0, [-0.5, 0.4, 0.1]),
        (0.1, 1, [-0.5, 0.4, 0.1]),
        (2, 0, [0.5, -0.4, -0.1]),
        (2, 1, [0, 0.15, -0.15]),
    ],
)
def test_relaxloss_descends_ascends_or_flattens(lab, alpha, epoch, slope):
    logits = torch.tensor([[[0.5, 0.4, 0.1]]]).log().requires_grad_()
    sgd = RelaxLossSGD(set_up(lab, "head", [0])[0], alpha)
    sgd.loss(logits.log_softmax(-1), torch.eye(3)[None, :1], torch.ones(1, 1), epoch).backward()
    assert logits.grad.flatten().tolist() == pytest.approx(slope, abs=1e-6)


def test_relaxloss_holds_the_loss_at_alpha(lab):
    (fitted,) = lab.fit(lab.network("head"), 200, RelaxLoss(alpha=1.2), epochs=60)
    assert fitted.curve["train_loss"][-1] == pytest.approx(1.2, abs=0.15)


@pytest.mark.parametrize(
    "value",
    [{"selena": {"withheld": 25}}, {"dp": 0}, {"l2": -1}, {"crossfit": {"folds": 1}}, {"hamp": {"gamma": 1}}],
)
def test_impossible_settings_are_refused(value):
    with pytest.raises(ValueError, match="validation error"):
        parse_method(value, Defense, DEFENSES)
