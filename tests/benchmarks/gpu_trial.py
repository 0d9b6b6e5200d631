"""One trial on generated images and weights, on any device, with no store and no download."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from doubledip.attacks.registry import ATTACKS
from doubledip.defenses.registry import DEFENSES
from doubledip.models.bodies import random_body
from doubledip.models.catalog import Architecture, frozen_count
from doubledip.models.measure import backbone_facts
from doubledip.models.network import Network
from doubledip.pipeline.attack import run_attack
from doubledip.pipeline.attacked import AttackedModel, References
from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.settings import TrialSettings
from doubledip.pipeline.split import Split
from doubledip.pipeline.train import train
from doubledip.pipeline.trial import Trial

CLASSES, SIDE = 3, 16
#: The least work that still takes each method through all its stages.
QUICK = {
    "dp": {"epsilon": 8},
    "selena": {"teachers": 2, "withheld": 1},
    "crossfit": {"folds": 2},
    "hsj": {"queries": 70},
    "steal": {"queries": 20},
    "art": {"attack": "FastGradientMethod", "eps": 0.02},
    "bim": {"steps": 2},
    "oslo": {"steps": 1},
    "distance": {"steps": 1, "queries": 2},
}
EVERY_DEFENSE = {name: {name: QUICK.get(name)} for name in DEFENSES}
EVERY_ATTACK = {name: {name: QUICK.get(name)} for name in ATTACKS}


def images_and_labels(count, seed=0):
    """Noisy copies of one pattern for each class."""
    patterns = np.random.default_rng(0).uniform(0, 255, (CLASSES, 2, 2, 3))
    labels = np.arange(count) % CLASSES
    clean = patterns[labels].repeat(SIDE // 2, 1).repeat(SIDE // 2, 2)
    noise = np.random.default_rng(seed + 1).normal(0, 40, clean.shape)
    return (clean + noise).clip(0, 255).astype(np.uint8), labels


@cache
def weights(backbone, resolution):
    return random_body(backbone, resolution, False, seed=0).state_dict()


def plan(backbone, frozen, *, size=12, resolution=32, epochs=2, **settings):
    settings = TrialSettings(
        **{"attacks": "gap", "references": 4, "smoothing": {"samples": 3}} | settings,
        backbone=backbone,
        dataset="generated",
        size=size,
        training={"epochs": epochs},
    )
    facts = backbone_facts(backbone)
    shape = Architecture(
        backbone=backbone,
        classes=CLASSES,
        resolution=resolution,
        frozen=frozen_count(backbone, facts, frozen),
    )
    target = ModelSpec.of(settings, shape, facts, weights="generated", split="generated", size=size)
    return Trial(settings, "", {}, target, "generated", tuple(map(str, range(CLASSES))))


def trained(context, trial):
    """The trial's model, ready to be attacked, and its weights."""
    spec, shape = trial.target, trial.target.architecture
    images, labels = images_and_labels(2 * spec.size)
    member = np.arange(len(labels)) < spec.size
    split = Split(images, labels, member, np.zeros_like(member), images_and_labels(32, seed=1)[0])
    base = weights(shape.backbone, shape.resolution) if spec.weights else None
    network = Network(shape, base, context.device)
    file = train(context, spec, network, split)
    attacked = AttackedModel.of(spec, network, file, split)
    if trial.references:
        attacked = replace(attacked, references=References.train(context, trial.references, network, split))
    return attacked, file.models[0].state


def measured(context, trial, attacked, sigma=0.0, records=None):
    """What each of the trial's attacks measures on so many members and non-members, by "attack.field"."""
    rows = attacked.split.sample(np.ones_like(attacked.split.member), records)
    return {
        f"{attack.column}.{field}": torch.tensor(values)
        for attack in trial.settings.attacks_at(sigma)
        if not attack.obstacle(trial.target.traits)
        for field, values in run_attack(context, attacked, attack, trial.settings, sigma, rows)[0].items()
    }
