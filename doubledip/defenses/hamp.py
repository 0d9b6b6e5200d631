"""HAMP: high-entropy labels in training, and only the order of the scores when served.

Chen and Pattabiraman, "Overconfidence is a Dangerous Thing", NDSS 2024.
"""

import math
from dataclasses import replace

import torch
from scipy.optimize import brentq
from scipy.special import entr
from torch import Tensor

from doubledip.defenses.registry import Hamp
from doubledip.training.descent import Descent, cross_entropy
from doubledip.training.learner import Task
from doubledip.training.trainer import Fitted, Trainer


class Uncertain(Descent):
    def __init__(self, trainer: Trainer, alpha: float) -> None:
        super().__init__(trainer.network, trainer.recipe)
        self.alpha = alpha

    def loss(self, log_p: Tensor, targets: Tensor, weights: Tensor, epoch: int) -> Tensor:
        """`KL(targets, p) - alpha H(p)`, less the targets' own entropy, which is constant."""
        return cross_entropy(log_p, targets - self.alpha * log_p.exp(), weights)


def soften(one_hot: Tensor, gamma: float) -> Tensor:
    """Labels mixed with the uniform distribution until their entropy is `gamma log C`."""
    classes = one_hot.shape[-1]

    def excess(mix: float) -> float:
        other = mix / classes
        return entr(1 - mix + other) + (classes - 1) * entr(other) - gamma * math.log(classes)

    mix = brentq(excess, 0, 1)
    return (1 - mix) * one_hot + mix / classes


def rank_only(logits: Tensor) -> Tensor:
    """Logits that tell only the order of the classes: 0 for the first, -1 for the second, and so on.

    Their gradient is that of `logits`, since an attacker who has gradients has the weights.
    """
    ranks = torch.argsort(logits, dim=-1, descending=True, stable=True).argsort(-1)
    return logits - logits.detach() - ranks


def train(defense: Hamp, trainer: Trainer, tasks: list[Task]) -> list[Fitted]:
    softened = [replace(task, targets=soften(task.targets, defense.gamma)) for task in tasks]
    return trainer.train(softened, Uncertain(trainer, defense.alpha))
