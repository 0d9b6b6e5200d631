"""RelaxLoss: the members' loss is held near a level that non-members reach too.

Chen, Yu and Fritz, "RelaxLoss: Defending Membership Inference Attacks without Losing Utility", ICLR 2022.
"""

import torch
from torch import Tensor

from doubledip.defenses.registry import RelaxLoss
from doubledip.training.descent import Descent, Pace, cross_entropy
from doubledip.training.learner import Task
from doubledip.training.trainer import Fitted, Trainer


class Relaxed(Descent):
    def __init__(self, trainer: Trainer, alpha: float) -> None:
        super().__init__(trainer.network, trainer.recipe)
        self.alpha = alpha

    def paces(self, steps: int) -> tuple[Pace, Pace]:
        """Slower by default: the gradient never fades here, so the usual rate only shakes the weights."""
        head, body = super().paces(steps)
        slow = 1 if self.recipe.lr else 0.1 if self.network.head_only else 0.5
        return head._replace(lr=head.lr * slow), body._replace(lr=body.lr * slow)

    def loss(self, log_p: Tensor, targets: Tensor, weights: Tensor, epoch: int) -> Tensor:
        loss = cross_entropy(log_p, targets, weights)
        if epoch % 2 == 0:
            return (loss - self.alpha).abs()
        true = (targets * log_p.detach().exp()).sum(-1, keepdim=True)
        flattened = targets * true + (1 - targets) * (1 - true) / (targets.shape[-1] - 1)
        return torch.where(loss > self.alpha, loss, cross_entropy(log_p, flattened, weights))


def train(defense: RelaxLoss, trainer: Trainer, tasks: list[Task]) -> list[Fitted]:
    return trainer.train(tasks, Relaxed(trainer, defense.alpha))
