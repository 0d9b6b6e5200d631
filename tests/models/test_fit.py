import numpy as np
import pytest
import torch

from doubledip.defenses.registry import DEFENSES, Crossfit, NoDefense, Selena
from doubledip.errors import TrainingDiverged
from doubledip.spec.recipe import Recipe
from doubledip.training import features
from doubledip.training.runtime import Runtime

SEEDED = [kind() for name, kind in DEFENSES.items() if name != "dp"]


class Interrupted(Exception):
    pass


class Flaky(Runtime):
    """Checkpoints at every step, and fails after every few."""

    def __init__(self):
        self.kept, self.steps, self.progress = {}, 0, []

    def load(self, name):
        return self.kept.get(name)

    def checkpoint_due(self):
        self.steps += 1
        return True

    def save(self, name, tensors):
        assert all(tensor.is_contiguous() for tensor in tensors.values())
        self.kept[name] = tensors
        if name == "running" and self.steps % 5 == 0:
            raise Interrupted

    def report_progress(self, fraction):
        self.progress.append(fraction)


@pytest.mark.parametrize("frozen", ["scratch", 0, "50%", "head"])
def test_the_default_recipe_learns(lab, frozen):
    network = lab.network(frozen)
    (fitted,) = lab.fit(network, 161, epochs=30 if frozen == "head" else 8)
    assert fitted.curve["train_loss"][-1] < fitted.curve["train_loss"][0] / 2
    assert lab.accuracy(network, fitted.state, 0, 161) > 90
    assert lab.accuracy(network, fitted.state, 161, 400) > 65


@pytest.mark.parametrize("on_disk", [features.MAX_ON_DISK, 0])
def test_cached_training_matches_uncached(lab, monkeypatch, on_disk):
    network = lab.network("50%")
    (cached,) = lab.fit(network)
    monkeypatch.setattr(features.Runtime, "memory_room", 0)
    monkeypatch.setattr(features, "MAX_ON_DISK", on_disk)
    torch.testing.assert_close(lab.fit(network)[0].state, cached.state, atol=1e-3, rtol=1e-3)


def test_the_trunk_sees_each_image_once(lab):
    network, seen = lab.network("50%"), []
    trunk = network.trunk
    network.trunk = lambda images: seen.append(len(images)) or trunk(images)
    lab.fit(network, 40, Selena(teachers=2, withheld=1), subsets=np.ones((2, 40), bool), seeds=[1, 2])
    assert sum(seen) == 40


def test_frozen_tensors_and_their_statistics_stay_bit_identical(lab):
    before = {f"body.{name}": tensor.clone() for name, tensor in lab.base("resnet18").items()}
    network = lab.network(50, "resnet18")
    state = lab.fit(network, 32)[0].state
    after = lab.plain(network, state).state_dict()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == set(state) - {"head.weight", "head.bias"}
    inside = ("body.layer4.0.bn2.bias", "body.layer4.0.downsample.", "body.layer4.1.")
    assert changed >= set(network.trained)
    assert all(name.startswith(inside) for name in changed)
    assert all(torch.equal(before[f"body.{name}"], tensor) for name, tensor in lab.base("resnet18").items())


@pytest.mark.parametrize("defense", SEEDED, ids=lambda defense: defense.name)
def test_a_head_fitted_among_others_is_the_head_fitted_alone(lab, defense):
    network, subsets = lab.network("head"), np.random.default_rng(0).random((3, 100)) < 0.5
    recipe = Recipe(epochs=3, batch_size=16)
    together = lab.fit(network, 100, defense, subsets=subsets, seeds=[5, 6, 7], recipe=recipe)
    for seed, subset, fitted in zip([5, 6, 7], subsets, together, strict=True):
        own = {"images": lab.images[:100][subset], "labels": lab.labels[:100][subset]}
        (alone,) = lab.fit(network, subset.sum(), defense, seeds=[seed], recipe=recipe, **own)
        logits = network.classifier([fitted.state, alone.state])(lab.pixels(100, 120))
        torch.testing.assert_close(logits[0], logits[1], atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("defense", [NoDefense(), Crossfit(folds=2)], ids=["none", "crossfit"])
def test_records_outside_the_subset_change_nothing(lab, defense):
    network, subsets = lab.network("50%"), np.arange(64)[None] % 2 == 1
    images, labels = lab.images[:64].copy(), lab.labels[:64].copy()
    images[::2], labels[::2] = 255, 0
    (first,) = lab.fit(network, 64, defense, subsets=subsets)
    (second,) = lab.fit(network, 64, defense, subsets=subsets, images=images, labels=labels)
    torch.testing.assert_close(first.state, second.state, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("frozen", "defense"),
    [("scratch", NoDefense()), ("50%", Crossfit(folds=2)), ("head", Selena())],
    ids=["scratch", "crossfit", "selena"],
)
def test_resumed_training_is_bit_identical_and_repeats_no_step(lab, frozen, defense):
    network, counter, flaky = lab.network(frozen), Runtime(), Flaky()
    given = {"subsets": np.ones((2, 48), bool), "seeds": [1, 2], "recipe": Recipe(epochs=2, batch_size=12)}
    steps = []
    counter.checkpoint_due = lambda: steps.append(1)
    undisturbed, resumed = lab.fit(network, 48, defense, runtime=counter, **given), None
    while resumed is None and flaky.steps <= len(steps):
        try:
            resumed = lab.fit(network, 48, defense, runtime=flaky, **given)
        except Interrupted:
            flaky.progress.clear()
    assert flaky.steps == len(steps) > 5
    assert flaky.progress == sorted(flaky.progress) and flaky.progress[-1] == 1
    for one, other in zip(undisturbed, resumed, strict=True):
        torch.testing.assert_close(one.state, other.state, atol=0, rtol=0)
        assert one.curve == other.curve
    assert not torch.equal(resumed[0].state["head.weight"], resumed[1].state["head.weight"])


@pytest.mark.parametrize("frozen", ["50%", "head"])
@pytest.mark.parametrize("epochs", [1, 3])
def test_divergence_is_reported(lab, frozen, epochs):
    with pytest.raises(TrainingDiverged, match=r"lower training\.lr"):
        lab.fit(lab.network(frozen), recipe=Recipe(epochs=epochs, lr=1e30))


@pytest.mark.parametrize("records", [1, 17])
def test_no_batch_is_too_small_for_batch_norm(lab, records):
    network = lab.network(370, "facenet", 75)
    logits = network.classifier([lab.fit(network, records)[0].state])(lab.pixels(0, 1))
    assert logits.isfinite().all()
