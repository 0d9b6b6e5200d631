import numpy as np
import pytest
import torch
from opacus.accountants import PRVAccountant

from doubledip.defenses import dp
from doubledip.defenses.registry import DP
from doubledip.spec.recipe import Recipe
from doubledip.training.runtime import Runtime
from doubledip.training.sets import TrainingSet
from doubledip.training.trainable import Trainable
from doubledip.training.trainer import Trainer


def set_up(lab, network, records):
    labels = torch.tensor(lab.labels[:records])
    trainer = Trainer(network, lab.images[:records], labels, None, Recipe(), Runtime(), records)
    task = TrainingSet(torch.arange(records), torch.eye(10)[labels], seed=0)
    model, sgd = (
        Trainable(network, trainer.features, [task], use_statistics=False),
        dp.DPSGD(trainer, DP(clip=2)),
    )
    sgd.start(model, [task])
    return task, model, sgd


@pytest.mark.parametrize(
    ("name", "resolution", "frozen"),
    [
        ("resnet18", 40, 56),
        ("resnet18", 32, "head"),
        ("swin_t", 32, 2),
        ("facenet", 75, 365),
        ("timm/test_resnet", 32, "scratch"),
    ],
)
def test_clipped_gradients_match_a_loop_over_records(lab, monkeypatch, name, resolution, frozen):
    network = lab.network(frozen, name, resolution, group_norm=frozen == "scratch")
    task, model, _ = set_up(lab, network, 3)
    torch.nn.init.normal_(model.weight, std=0.1, generator=torch.manual_seed(0))
    tensors = model.trained_parameters()
    monkeypatch.setattr(dp, "MICRO_BATCH", 2 * sum(tensor.numel() for tensor in tensors.values()))
    gradients = []
    for row in task.rows:
        features = model.tail(*model.features[row[None]])
        logits = model.head(features, model.centre, model.scale)[0]
        loss = torch.nn.functional.cross_entropy(logits, task.targets[row[None]])
        gradients.append(torch.cat([part.flatten() for part in torch.autograd.grad(loss, tensors.values())]))
    norms = [float(gradient.double().norm()) for gradient in gradients]
    clip = float(np.median(norms))
    expected = sum(gradient * min(1, clip / norm) for gradient, norm in zip(gradients, norms, strict=True))
    add_up = dp.clipped_head_sum if network.head_only else dp.clipped_sum
    total, _ = add_up(model, task.rows, task.targets, clip)
    assert (torch.cat([total[name].flatten() for name in tensors]) - expected).norm() < 1e-3 * expected.norm()


def test_batch_norm_statistics_are_bit_identical_after_training(lab):
    before = {f"body.{name}": tensor.clone() for name, tensor in lab.base(lab.small).items()}
    network = lab.network(0)
    (fitted,) = lab.fit(network, 12, DP(), epochs=1)
    after = lab.plain(network, fitted.state).state_dict()
    assert {name for name in before if not torch.equal(before[name], after[name])} == set(network.trained)


@pytest.mark.parametrize("epsilon", [0.05, 1, 8])
def test_the_budget_is_used_and_holds_under_another_accountant(epsilon):
    noise, spent = dp.calibrate(epsilon, 1e-5, 0.25, 20)
    other = PRVAccountant()
    other.history = [(noise, 0.25, 20)]
    assert 0.99 * epsilon <= spent <= epsilon
    assert 0.7 * epsilon < other.get_epsilon(1e-5, eps_error=epsilon / 50) <= epsilon


def test_batches_are_poisson_samples_and_even_an_empty_one_gets_the_calibrated_noise(lab):
    task, model, sgd = set_up(lab, lab.network("head"), 100)
    sizes = [int((batch >= 0).sum()) for epoch in range(500) for batch in sgd.batches([task], epoch)]
    assert np.mean(sizes) == pytest.approx(100 / 4, abs=0.7)
    assert np.var(sizes) == pytest.approx(100 / 4 * 3 / 4, rel=0.25)
    sgd.backward(model, task.rows[None, :1], task.targets[None, :1], torch.zeros(1, 1), 0, 0)
    assert float(model.weight.grad.std()) == pytest.approx(
        dp.calibrate(8, 1e-5, 0.25, 120)[0] * 2 / 25, rel=0.15
    )


def test_the_noise_does_not_follow_from_the_seed(lab):
    network = lab.network("head")
    first, second = (lab.fit(network, 600, DP(), epochs=20)[0] for _ in range(2))
    assert not torch.allclose(first.state["head.weight"], second.state["head.weight"])
    assert first.metrics["epsilon"] == pytest.approx(8, rel=0.01)
    assert lab.accuracy(network, first.state, 600, 900) > 25


def test_the_starting_point_does_not_depend_on_the_records(lab):
    few, many = (set_up(lab, lab.network("50%"), records)[1].changing() for records in (5, 40))
    torch.testing.assert_close(few, many, atol=0, rtol=0)
