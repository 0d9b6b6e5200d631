"""Finding the rows in a store of format 1.

That format kept no list of a sweep's rows, and a name is a hash that cannot be undone. So this module
computes the names as format 1 did, from the defaults of that time. Nothing here may follow later changes.
"""

from collections.abc import Iterator
from typing import Any

from doubledip.pipeline.settings import Sigma
from doubledip.pipeline.trial import Trial
from doubledip.spec.keys import key
from doubledip.spec.methods import Method
from doubledip.sweep.inputs import Inputs, dataset_label

_LEVELS = [0.01, 0.02, 0.04, 0.08]
_DEFAULT_ATTACKS = ("gap", "bim", "oslo", "entropy", "lira")
_WITH_REFERENCES = {"augment", "calibrated", "oslo", "lira", "rmia"}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "bim": {"steps": 6},
    "hsj": {"queries": 1000, "sampling": "guided"},
    "art": {"queries": 100_000},
    "noise": {"copies": 12, "levels": _LEVELS},
    "repeat": {"queries": 32},
    "augment": {"shift": 0.125},
    "calibrated": {"copies": 6, "levels": _LEVELS},
    "oslo": {"steps": 4},
    "rmia": {"gamma": 1.0},
    "l1": {"strength": 0.001},
    "l2": {"strength": 0.1},
    "dp": {"epsilon": 8.0, "delta": 1e-5, "clip": 1.0},
    "selena": {"teachers": 25, "withheld": 10},
    "hamp": {"gamma": 0.95, "alpha": 0.001},
    "relaxloss": {"alpha": 1.0},
    "crossfit": {"folds": 8},
}
_RECIPE = {"epochs": 30, "momentum": 0.9, "max_grad_norm": 2.0} | dict.fromkeys(
    ("lr", "batch_size", "weight_decay")
)
_SMOOTHING = {"samples": 16, "candidates": [0.005, *_LEVELS], "tolerance": 2.0}
_TRIAL = {"seed": 0, "canaries": 0, "records": 500, "threshold": "direct", "references": 8}


def rows(inputs: Inputs, trial: Trial, sigma: Sigma) -> Iterator[tuple[str, str, str, str]]:
    """The names that the row, its model and its split may have had, and the data's fingerprint."""
    settings = trial.settings
    fingerprint = inputs.earlier.format1_datasets.get(dataset_label(settings))
    if not (fingerprint and (catalog := inputs.stored_catalog(fingerprint))):
        return
    own = _TRIAL | settings.model_dump(include=set(_TRIAL), exclude_unset=True)
    split = f"splits/{key(1, fingerprint, settings.size, own['seed'], own['canaries'], False)}"

    named = {attack.column: _identity(attack.name, attack, records=None) for attack in settings.attacks}
    if "attacks" not in settings.model_fields_set:
        named = {name: _identity(name, None, records=None) for name in _DEFAULT_ATTACKS}
    attacks = sorted(key(identity) for identity in named.values())
    references = own["references"] if _WITH_REFERENCES & named.keys() else 0
    smoothing = _SMOOTHING | settings.smoothing.model_dump(exclude_unset=True)
    choices = sigma == "auto" and (smoothing["candidates"], smoothing["tolerance"])

    built, defense = trial.target.architecture, settings.defense
    architecture = {"backbone": built.backbone, "resolution": built.resolution, "frozen": built.frozen}
    architecture |= {
        "classes": len(catalog.classes),
        "group_norm": built.frozen is None and defense.name == "dp",
    }
    recipe = _RECIPE | settings.training.model_dump(exclude_unset=True)
    # `crossfit` had a further setting, which was part of the name only if a trained body used it.
    for more in ({"student_decay": True}, {}) if defense.name == "crossfit" else ({},):
        training = architecture, recipe, 1, _identity(defense.name, defense, **more)
        model = f"models/{key(training, trial.target.weights, split, ())}"
        common = key(1, model, attacks, own["records"], own["threshold"])
        row = key(common, references, sigma, sigma and smoothing["samples"], choices)
        yield f"rows/{row}", model, split, fingerprint


def _identity(name: str, method: Method | None, **more: Any) -> tuple[str, int, dict[str, Any]]:
    typed = method.model_dump(mode="json", exclude_unset=True) if method else {}
    return name, 1, _DEFAULTS.get(name, {}) | more | typed
