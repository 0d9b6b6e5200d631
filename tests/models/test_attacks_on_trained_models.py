"""The strongest attacks on models that doubledip trains: they find what is there, and nothing else."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy.stats import norm

from doubledip.attacks.base import ModelTraits
from doubledip.defenses.registry import DEFENSES
from doubledip.pipeline.attacked import AttackedModel, References, weights_of
from doubledip.pipeline.context import Context
from doubledip.pipeline.evaluate import Evaluator
from doubledip.pipeline.settings import EvaluationSettings
from doubledip.pipeline.split import Split

COUNT = 100
MEMBER = np.arange(COUNT) < COUNT // 2
INSIDE = np.random.default_rng(0).permuted(np.tile(np.arange(4)[:, None] % 2 == 0, COUNT), axis=0)
ATTACKS = ["span", "steal", "distance", "lira"]


def evaluate(lab, frozen, defense, attacks, *, trained_on=0, epochs=10):
    """Attack COUNT digits. The model learns from the first half of those that start at `trained_on`."""
    network, defense = lab.network(frozen), defense or DEFENSES["none"]()
    order = np.random.default_rng(0).permutation(len(lab.labels))

    def states(start, subsets):
        rows = order[start : start + COUNT]
        given = {"images": lab.images[rows], "labels": lab.labels[rows], "subsets": subsets}
        models = lab.fit(network, defense=defense, epochs=epochs, seeds=range(len(subsets)), **given)
        return [model.state for model in models]

    def served(logits):
        return lambda images: defense.answer(logits(images))

    (state,), rows = states(trained_on, MEMBER[None]), order[:COUNT]
    split = Split(lab.images[rows], lab.labels[rows], MEMBER, np.zeros(COUNT, bool), lab.images[order[-32:]])
    attacked = AttackedModel(served(network.classifier([state])), "model", split, "split", 1e-4)
    attacked = replace(
        attacked, backbone=network.public_features, weights=partial(weights_of, network, state)
    )
    settings = EvaluationSettings(attacks=attacks)
    if settings.needs_references:
        logits = network.classifier(states(0, INSIDE))
        attacked = replace(attacked, references=References(served(logits), "references", INSIDE))
    traits = ModelTraits("weights", references=True, public_trunk=network.head_only)
    evaluator = Evaluator(Context(torch.device("cpu")), settings, attacked, list("0123456789"), traits)
    return evaluator.evaluate(0).metrics


@pytest.mark.parametrize("defense", ["crossfit", "hamp"])
def test_span_and_steal_break_a_head_whose_answers_hide_its_members(lab, defense):
    found = evaluate(lab, "head", DEFENSES[defense](), ["span", {"steal": 300}, "entropy"])
    assert found["asr_span"] > 90 and found["asr_steal"] > found["asr_entropy"] + 15
    assert found["asr"] == found["asr_steal"] and found["asr_any"] >= found["asr_span"]


def test_span_reads_a_trained_body(lab):
    head, body = (evaluate(lab, 20, None, [{"span": {"layers": count}}, "entropy"]) for count in (0, 3))
    assert body["auc_span"] > max(head["auc_span"], body["auc_entropy"]) + 3


@pytest.mark.parametrize(("frozen", "attacks"), [("head", ATTACKS), (20, ["span"])])
def test_they_find_nothing_in_a_model_that_saw_neither_set(lab, frozen, attacks):
    found = evaluate(lab, frozen, None, attacks, trained_on=COUNT)
    for attack in EvaluationSettings(attacks=attacks).attacks:
        assert found[f"asr_{attack.name}_low"] <= 50 <= found[f"asr_{attack.name}_high"]


def test_they_stay_within_the_bound_on_dp(lab):
    # Gaussian noise at epsilon 1 and delta 1e-5 is 0.27-GDP. The noise is unseeded, hence the wide allowance.
    found, bound = evaluate(lab, "head", DEFENSES["dp"](epsilon=1), ATTACKS), 100 * norm.cdf(0.27 / 2)
    for name in ("span", "steal", "distance", "lira"):
        assert found[f"asr_{name}"] < bound + 3.5 * 50 / COUNT**0.5
