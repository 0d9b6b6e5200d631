"""`protect` from start to end."""

import copy
import hashlib
import sys
from dataclasses import replace
from datetime import date
from importlib.metadata import version
from typing import Self

import numpy as np
import torch
from pydantic import PrivateAttr
from torch import Tensor

from doubledip.data import Dataset
from doubledip.data.source import LARGEST_DEFAULT_SIDE, counted
from doubledip.defenses.dp import DP
from doubledip.errors import InputError
from doubledip.models.catalog import HEAD_LAYERS, Architecture
from doubledip.models.device import exact_device, fast_dtype
from doubledip.models.file_format import Promise, TrainedModel, from_bytes, to_bytes
from doubledip.models.measure import backbone_facts
from doubledip.models.network import Network
from doubledip.models.weights import check_resolution, fetch_weights
from doubledip.pipeline.context import Context
from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.release import Release, release
from doubledip.pipeline.settings import ModelSettings
from doubledip.pipeline.split import Split
from doubledip.pipeline.train import train
from doubledip.protecting.estimates import Estimator, Labelled, as_if_twice_the_data, other_bounds
from doubledip.protecting.images import features_of, read_alone
from doubledip.protecting.inputs import TestSet, units_of
from doubledip.protecting.outcome import Outcome
from doubledip.protecting.self_check import self_check
from doubledip.protecting.settings import ProtectSettings
from doubledip.spec import code
from doubledip.storage import names
from doubledip.storage.store import Store
from doubledip.training.sets import TrainingSet
from doubledip.training.trainer import Trainer


class DPWithPublic(DP):
    """`dp` for a head, with the features of images that need no protection."""

    _public: Tensor = PrivateAttr()

    @classmethod
    def of(cls, defense: DP, public: Tensor) -> Self:
        extended = cls.model_validate(defense.model_dump())
        extended._public = public
        return extended

    def train(self, trainer: Trainer, sets: list[TrainingSet]) -> list[TrainedModel]:
        return self.train_heads(trainer, sets, self._public)


def run_protect(
    dataset: Dataset,
    test: TestSet | None,
    public: Dataset | None,
    settings: ProtectSettings,
    plain: DP,
    store: Store | None,
) -> tuple[Release, Outcome]:
    """`plain` is the defense, without the public images. `store` keeps the features for another run."""
    catalog, units = dataset.catalog, units_of(dataset)
    context = Context(exact_device(gpu=True), threads=torch.get_num_threads())
    spec, base = _model(dataset, settings, plain)
    # The proof holds for any features. That the accuracy bears bfloat16 has been measured for one backbone.
    dtype = fast_dtype(context.device) if settings.backbone == "dinov2" else torch.float32
    weights, storing, defense = from_bytes(base), replace(context, store=store), plain
    network = Network(spec.architecture, weights, context.device, spec.weights, dtype)
    images = read_alone(dataset, spec.architecture, settings)
    features = features_of(storing, network, images, dataset, "the training images")
    if public:
        pixels = read_alone(public, spec.architecture, settings)
        defense = DPWithPublic.of(plain, features_of(storing, network, pixels, public, "the public images"))
        spec = replace(spec, defense=defense)
    labelled, measured_on = None, f"cross-validated on {min(settings.folds, units.max() + 1)} folds"
    if test:
        pixels = read_alone(test.dataset, spec.architecture, settings)[test.records]
        groups = units_of(test.dataset)[test.records]
        served = copy.copy(network)
        served.dtype, served.known = torch.float32, {}
        tested = features_of(storing, served, pixels, test.dataset, "the test images")
        labelled = Labelled(tested, test.labels, groups)
        measured_on = f"on {counted(len(pixels), 'test image')}"
        if seen := len(test.dataset.catalog) - len(pixels):
            measured_on += f", leaving out {seen:,} of images or people that it trained on"

    everyone = np.ones(len(catalog), bool)
    split = Split(
        images, catalog.labels, everyone, canary=~everyone, starts=images[:1], groups=catalog.groups
    )
    print("Attacking a model of half the data, as a check", file=sys.stderr)
    checked = self_check(context, spec, network, split, catalog.classes)
    print("Training the model, and estimating what other choices would give", file=sys.stderr)
    file = train(context, spec, network, split)
    (model,) = file.models
    estimator = Estimator(spec, network, split, features, units, catalog.classes, settings.folds, labelled)
    others = {f"--max-asr {other.max_asr:g}": other for other in other_bounds(defense)}
    others |= {"twice the data": as_if_twice_the_data(defense)} | ({"no --public": plain} if public else {})

    promise = Promise(
        **model.metrics,
        grouped_by=catalog.grouped_by,
        public_images=public is not None,
        made_on=date.today(),
        version=version("doubledip"),
    )
    outcome = Outcome(
        promise=promise,
        unit="group" if catalog.grouped_by else "image",
        units=int(units.max()) + 1,
        classes=catalog.classes,
        accuracy=estimator.of_model(model),
        measured_on=measured_on,
        alternatives={name: estimator.of_defense(other) for name, other in others.items()},
        self_check=checked,
    )
    released = release(spec, file, lambda: base, catalog, sigma=0.0, samples=1, asked=settings)
    return replace(released, card=released.card.model_copy(update={"promise": promise})), outcome


def _model(dataset: Dataset, settings: ProtectSettings, defense: DP) -> tuple[ModelSpec, bytes]:
    """The model to train, and its pretrained weights."""
    try:
        name = code.pin(settings.backbone) if code.is_reference(settings.backbone) else settings.backbone
        facts = backbone_facts(name, settings.resolution or LARGEST_DEFAULT_SIDE)
        check_resolution(name, resolution := settings.resolution or facts.resolution)
        base = to_bytes(fetch_weights(name, settings.weights))
    except InputError as error:
        # A sweep names a weights file for each of its backbones, and here there is only one.
        cause = str(error).replace(f"weights.{settings.backbone}=", "weights=")
        raise InputError(f"--set backbone: {cause}") from None
    architecture = Architecture(
        backbone=name,
        classes=len(dataset.catalog.classes),
        resolution=resolution,
        frozen=facts.layers - HEAD_LAYERS,
    )
    spec = ModelSpec.of(
        ModelSettings(backbone=name, defense=defense),
        architecture,
        facts,
        weights=names.weights(name, hashlib.sha256(base).hexdigest()),
        split=names.split(dataset.catalog.fingerprint, len(dataset.catalog), seed=0),
        size=len(dataset.catalog),
    )
    return spec, base
