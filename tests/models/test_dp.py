import numpy as np
import pytest
import torch

from doubledip.defenses.dp import DP
from doubledip.defenses.privacy import noise, sgd
from doubledip.defenses.privacy.sums import PrivateSums
from doubledip.models.file_format import ModelFile
from doubledip.spec.recipe import Recipe
from doubledip.training.runtime import Runtime
from doubledip.training.sets import TrainingSet
from doubledip.training.trainable import Trainable
from doubledip.training.trainer import Trainer


def set_up(lab, network, units):
    labels = torch.tensor(lab.labels[: len(units)])
    trainer = Trainer(network, lab.images[: len(units)], labels, None, Recipe(), Runtime(), len(units))
    records = TrainingSet(torch.arange(len(units)), torch.eye(10)[labels], seed=0)
    model = Trainable(network, trainer.features, [records], use_statistics=False)
    descent = sgd.DPSGD(trainer, units, 2.0, DP().noise)
    descent.start(model, [records])
    return records, model, descent


@pytest.mark.parametrize(
    ("name", "resolution", "frozen"),
    [
        ("resnet18", 40, 56),
        ("swin_t", 32, 150),
        ("dinov2", 28, 160),
        ("facenet", 75, 365),
        ("timm/test_resnet", 32, "scratch"),
    ],
)
def test_clipped_gradients_match_a_loop_over_units(lab, monkeypatch, name, resolution, frozen):
    network = lab.network(frozen, name, resolution, group_norm=frozen == "scratch")
    units = np.array([5, 2, 5, 8, 5])
    records, model, _ = set_up(lab, network, units)
    torch.nn.init.normal_(model.weight, std=0.1, generator=torch.manual_seed(0))
    tensors = model.trained_parameters()
    monkeypatch.setattr(sgd, "MOST_IMAGES", 2)
    gradients = []
    for unit in set(units):
        rows = records.rows[units == unit]
        logits = model.head(model.tail(*model.features[rows]), model.centre, model.scale)[0]
        loss = torch.nn.functional.cross_entropy(logits, records.targets[rows], reduction="sum")
        gradients.append(torch.cat([part.flatten() for part in torch.autograd.grad(loss, tensors.values())]))
    norms = [float(gradient.double().norm()) for gradient in gradients]
    clip = float(np.median(norms))
    expected = sum(gradient * min(1, clip / norm) for gradient, norm in zip(gradients, norms, strict=True))
    total = sgd.clipped_sum(model, records.rows, records.targets, units, clip)
    assert (torch.cat([total[name].flatten() for name in tensors]) - expected).norm() < 1e-3 * expected.norm()


def test_batch_norm_statistics_are_bit_identical_after_training(lab):
    before = {f"body.{name}": tensor.clone() for name, tensor in lab.base(lab.small).items()}
    network = lab.network(0)
    (trained,) = lab.fit(network, 12, DP(), epochs=1)
    after = lab.plain(network, trained.state).state_dict()
    assert {name for name in before if not torch.equal(before[name], after[name])} == set(network.trained)


def test_batches_are_poisson_samples_of_units_and_even_an_empty_one_gets_the_calibrated_noise(lab):
    records, model, descent = set_up(lab, lab.network("90%"), np.arange(128) // 2)
    sizes = [int((batch >= 0).sum()) for epoch in range(500) for batch in descent.batches([records], epoch)]
    assert np.mean(sizes) == pytest.approx(128 / 4, abs=1)
    assert np.var(sizes) == pytest.approx(4 * 64 / 4 * 3 / 4, rel=0.2)
    descent.backward(model, records.rows[None, :1], records.targets[None, :1], torch.zeros(1, 1), 0, 0)
    assert float(model.weight.grad.std()) == pytest.approx(DP().noise(0.25, 120) * 2 / 32, rel=0.15)


def test_a_head_learns_and_its_noise_does_not_follow_from_the_seed(lab):
    network = lab.network("head")
    first, second = (lab.fit(network, 600, DP())[0] for _ in range(2))
    assert not torch.allclose(first.state["head.weight"], second.state["head.weight"])
    assert list(first.metrics) == ["asr_proven", "tpr_at_1pct_fpr_proven", "epsilon", "delta"]
    assert first.metrics["epsilon"] == pytest.approx(8)
    assert lab.accuracy(network, first.state, 600, 900) > 25


def test_a_head_takes_each_group_as_one_unit(lab, monkeypatch):
    monkeypatch.setattr(noise, "urandom", lambda count: b"\x80" * count)  # Next to no noise.
    lengths, clipped = [], PrivateSums.clipped

    def measured(*arguments):
        lengths.append(float((total := clipped(*arguments)).norm()))
        return total

    monkeypatch.setattr(PrivateSums, "clipped", measured)
    lab.fit(lab.network("head"), 60, DP(), groups=np.arange(60) % 3)
    assert max(lengths) == pytest.approx(3)


@pytest.mark.parametrize("frozen", ["head", "50%", "scratch"])
def test_records_reach_a_model_only_through_the_clipped_sums(lab, monkeypatch, frozen):
    def ones(model, *_):
        return {name: torch.ones_like(tensor) for name, tensor in model.trained_parameters().items()}

    monkeypatch.setattr(noise, "urandom", lambda count: np.random.default_rng(count).bytes(count))
    monkeypatch.setattr(sgd, "clipped_sum", ones)
    monkeypatch.setattr(PrivateSums, "clipped", lambda _, a, b, w: torch.ones(a.shape[1], b.shape[1]))
    network, defense = lab.network(frozen, group_norm=frozen == "scratch"), DP(max_asr=60)
    others = {
        "images": np.random.default_rng(0).integers(0, 256, (37, 11, 13, 3), np.uint8),
        "labels": np.arange(37) % 2,
        "groups": np.arange(37) // 5,
        "seeds": [2],
    }
    first, second = lab.fit(network, 30, defense, epochs=1), lab.fit(network, 37, defense, epochs=1, **others)
    assert ModelFile.of(first).payload == ModelFile.of(second).payload
    assert 59.999 < first[0].metrics["asr_proven"] <= 60
