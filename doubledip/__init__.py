"""Measure and limit what a small image classifier reveals about its training set."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from doubledip.environment import opt_out
from doubledip.errors import InputError as InputError
from doubledip.errors import SelfCheckFailed as SelfCheckFailed

if TYPE_CHECKING:
    from doubledip.api.auditing import audit as audit
    from doubledip.api.cleaning import clean as clean
    from doubledip.api.datasets import describe_data as describe_data
    from doubledip.api.protecting import protect as protect
    from doubledip.api.reading import model_uris as model_uris
    from doubledip.api.reading import plan as plan
    from doubledip.api.reading import records as records
    from doubledip.api.reading import report as report
    from doubledip.api.reading import results as results
    from doubledip.api.reading import status as status
    from doubledip.api.reading import ui as ui
    from doubledip.api.reading import verdict as verdict
    from doubledip.api.running import follow as follow
    from doubledip.api.running import resume as resume
    from doubledip.api.running import run as run
    from doubledip.api.running import submit as submit
    from doubledip.api.serving import export as export
    from doubledip.api.serving import load_model as load_model
    from doubledip.api.serving import predict as predict
    from doubledip.attacks.base import Attack as Attack
    from doubledip.attacks.oracles import Chunk as Chunk
    from doubledip.defenses.base import Defense as Defense
    from doubledip.models.file_format import TrainedModel as TrainedModel
    from doubledip.spec.recipe import Recipe as Recipe
    from doubledip.training.sets import TrainingSet as TrainingSet
    from doubledip.training.sgd import SGD as SGD
    from doubledip.training.trainer import Trainer as Trainer

#: The public names, by module. Each is imported on first use, which keeps `doubledip --help` quick.
_PUBLIC = {
    "api.running": ("run", "resume", "submit", "follow"),
    "api.reading": ("plan", "status", "results", "verdict", "report", "model_uris", "records", "ui"),
    "api.auditing": ("audit",),
    "api.cleaning": ("clean",),
    "api.protecting": ("protect",),
    "api.datasets": ("describe_data",),
    "api.serving": ("load_model", "predict", "export"),
    "attacks.base": ("Attack",),
    "attacks.oracles": ("Chunk",),
    "defenses.base": ("Defense",),
    "training.trainer": ("Trainer",),
    "training.sets": ("TrainingSet",),
    "models.file_format": ("TrainedModel",),
    "training.sgd": ("SGD",),
    "spec.recipe": ("Recipe",),
    "errors": ("InputError", "SelfCheckFailed"),
}
_MODULE_OF = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = list(_MODULE_OF)

opt_out()


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'doubledip' has no attribute {name!r}")
    return getattr(import_module(f"doubledip.{_MODULE_OF[name]}"), name)
