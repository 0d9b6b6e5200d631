"""Differential privacy: training with enough noise that a bound holds for every attack."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

import numpy as np
from pydantic import Field, model_validator

from doubledip.defenses.base import Defense
from doubledip.errors import TrainingDiverged
from doubledip.lazy import Tensor, torch
from doubledip.models.file_format import TrainedModel
from doubledip.spec.recipe import Recipe
from doubledip.training.sets import TrainingSet
from doubledip.training.trainer import Trainer

DEFAULT_EPSILON = 8.0
#: A head alone is fitted by `privacy.head`, which has no settings.
HEAD_RECIPE = Recipe(epochs=40, weight_decay=0, balance=True)


class DP(Defense):
    """Differential privacy: trains with enough noise to prove a bound on every attack's success.

    The unit that it protects is a group where the data has groups, and otherwise an image.
    """

    version = 2
    shorthand = "epsilon"
    group_norm_from_scratch = True

    #: The bound, as one of these two. `max_asr` is in percent.
    epsilon: float | None = Field(None, ge=0.05, le=1000)
    max_asr: float | None = Field(None, ge=50.1, lt=100)
    delta: float = Field(1e-5, ge=1e-12, lt=1)
    #: The largest norm of one unit's gradient, where the body trains.
    clip: float = Field(1.0, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _one_bound(cls, given: dict[str, Any]) -> dict[str, Any]:
        bounds = [name for name in ("epsilon", "max_asr") if given.get(name) is not None]
        if len(bounds) == 2:
            raise ValueError("epsilon and max_asr both set the noise; give one of them")
        return given if bounds else given | {"epsilon": DEFAULT_EPSILON}

    def recipe(self, asked: Recipe, head_only: bool) -> Recipe:
        return HEAD_RECIPE if head_only else asked.model_copy(update={"balance": False})

    def cost(self, head_only: bool) -> float:
        return 1.0 if head_only else 4.0

    def noise(self, rate: float = 1.0, steps: int = 1) -> float:
        """The deviation of the noise for `steps` sums that each take every unit with probability `rate`."""
        from doubledip.defenses.privacy.accountant import noise_for_asr, noise_for_epsilon

        if self.max_asr:
            return noise_for_asr(self.max_asr, rate, steps)
        return noise_for_epsilon(self.epsilon, self.delta, rate, steps)

    def proof(self, rate: float = 1.0, steps: int = 1) -> dict[str, float]:
        """What that noise proves, under the names of the result columns."""
        from doubledip.defenses.privacy.accountant import guarantee

        return asdict(guarantee(self.noise(rate, steps), self.delta, rate, steps))

    def train(self, trainer: Trainer, sets: list[TrainingSet]) -> list[TrainedModel]:
        if trainer.network.head_only:
            return self.train_heads(trainer, sets)
        from doubledip.defenses.privacy.sgd import DPSGD

        sgd = DPSGD(trainer, _units(trainer), self.clip, self.noise)
        # A set's own seed comes from a hash of the records, and would show in the initial weights.
        models = trainer.train([replace(each, seed=0) for each in sets], sgd)
        return [
            TrainedModel(model.state, metrics=self.proof(*sgd.sampling(len(each.rows))))
            for each, model in zip(sets, models, strict=True)
        ]

    def train_heads(
        self, trainer: Trainer, sets: list[TrainingSet], public: Tensor | None = None
    ) -> list[TrainedModel]:
        """`public` holds the features [P, D] of images that need no protection."""
        from doubledip.defenses.privacy.head import fit_head
        from doubledip.defenses.privacy.sgd import generated_images
        from doubledip.defenses.privacy.sums import PrivateSums
        from doubledip.models.backbones import backbone

        network, units, models = trainer.network, _units(trainer), []
        layout = backbone(network.architecture.backbone).layout_features
        # The head is fitted to features of length 1. Their usual length sets only how sure its scores are.
        (sample,) = network.trunk(generated_images(2, network.architecture.resolution))
        length = float(sample.norm(dim=1).mean()) or 1.0
        for each in sets:
            sums = PrivateSums(units[each.rows.numpy()], self.noise())
            weight = fit_head(trainer.head_inputs(each.rows), each.targets, sums, layout, public) / length
            if not weight.isfinite().all():
                raise TrainingDiverged("the backbone's features are not finite; check its weights")
            state = {"head.weight": weight, "head.bias": torch.zeros(len(weight))}
            models.append(TrainedModel(state, metrics=self.proof()))
        return models


def _units(trainer: Trainer) -> np.ndarray:
    return np.arange(len(trainer.labels)) if trainer.groups is None else trainer.groups
