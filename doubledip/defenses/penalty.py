"""L1 and L2 regularisation, summed over the trained weight matrices and kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import Field

from doubledip.defenses.base import Defense
from doubledip.lazy import Tensor, torch
from doubledip.models.file_format import TrainedModel
from doubledip.training.sets import TrainingSet
from doubledip.training.sgd import SGD
from doubledip.training.trainer import Trainer

if TYPE_CHECKING:
    from doubledip.training.trainable import Trainable


class PenalizedSGD(SGD):
    """Adds `strength` times the penalty's gradient, `slope(w)`, after clipping."""

    def __init__(self, trainer: Trainer, strength: float, slope: Callable[[Tensor], Tensor]) -> None:
        super().__init__(trainer.network, trainer.recipe)
        self.strength, self.slope = strength, slope

    def backward(
        self, model: Trainable, rows: Tensor, targets: Tensor, weights: Tensor, epoch: int, step: int
    ) -> Tensor:
        logits = super().backward(model, rows, targets, weights, epoch, step)
        for weight in (model.weight, *model.body_parameters.values()):
            if weight.ndim > 1 and weight.grad is not None:
                weight.grad.add_(self.slope(weight.detach()), alpha=self.strength)
        return logits


class L1(Defense):
    """Pushes the weights towards zero by a penalty on their size. It proves nothing."""

    shorthand = "strength"

    strength: float = Field(0.001, ge=0)

    def train(self, trainer: Trainer, sets: list[TrainingSet]) -> list[TrainedModel]:
        return trainer.train(sets, PenalizedSGD(trainer, self.strength, torch.sign))


class L2(Defense):
    """Keeps the weights small by a penalty on their squares. It proves nothing."""

    shorthand = "strength"

    strength: float = Field(0.1, ge=0)

    def train(self, trainer: Trainer, sets: list[TrainingSet]) -> list[TrainedModel]:
        return trainer.train(sets, PenalizedSGD(trainer, self.strength, lambda weight: weight))
