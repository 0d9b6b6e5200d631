"""HAMP: high-entropy labels in training, and only the order of the scores when served.

Chen and Pattabiraman, "Overconfidence is a Dangerous Thing", NDSS 2024.
"""

import math
from dataclasses import replace

from pydantic import Field

from doubledip.defenses.base import Defense
from doubledip.lazy import Tensor, torch
from doubledip.models.file_format import TrainedModel
from doubledip.training.sets import TrainingSet
from doubledip.training.sgd import SGD, cross_entropy
from doubledip.training.trainer import Trainer


class HampSGD(SGD):
    def __init__(self, trainer: Trainer, alpha: float) -> None:
        super().__init__(trainer.network, trainer.recipe)
        self.alpha = alpha

    def loss(self, log_p: Tensor, targets: Tensor, weights: Tensor, epoch: int) -> Tensor:
        """`KL(targets, p) - alpha H(p)`, less the targets' own entropy, which is constant."""
        return cross_entropy(log_p, targets - self.alpha * log_p.exp(), weights)


def soften(one_hot: Tensor, gamma: float) -> Tensor:
    """Labels mixed with the uniform distribution until their entropy is `gamma log C`."""
    from scipy.optimize import brentq
    from scipy.special import entr

    classes = one_hot.shape[-1]

    def excess(mix: float) -> float:
        other = mix / classes
        return entr(1 - mix + other) + (classes - 1) * entr(other) - gamma * math.log(classes)

    mix = brentq(excess, 0, 1)
    return (1 - mix) * one_hot + mix / classes


class Hamp(Defense):
    """Trains the model to be unsure, and answers with ranks in place of scores. It proves nothing."""

    #: The entropy of the soft labels, as a share of the largest possible.
    gamma: float = Field(0.95, ge=0, lt=1)
    #: The weight of the reward for uncertain predictions.
    alpha: float = Field(0.001, ge=0)

    def train(self, trainer: Trainer, sets: list[TrainingSet]) -> list[TrainedModel]:
        softened = [replace(each, targets=soften(each.targets, self.gamma)) for each in sets]
        return trainer.train(softened, HampSGD(trainer, self.alpha))

    def answer(self, logits: Tensor) -> Tensor:
        """Only the order of the classes: 0 for the first, -1 for the second, and so on.

        The gradient stays that of `logits`, since an attacker who has gradients has the weights.
        """
        ranks = torch.argsort(logits, dim=-1, descending=True, stable=True).argsort(-1)
        return logits - logits.detach() - ranks
