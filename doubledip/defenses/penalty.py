"""L1 and L2 regularisation, summed over the trained weight matrices and kernels."""

from torch import Tensor

from doubledip.defenses.registry import L1, L2
from doubledip.training.descent import Descent
from doubledip.training.learner import Learner, Task
from doubledip.training.trainer import Fitted, Trainer


class Penalized(Descent):
    """Adds the gradient of `strength * sum(|w|)` or `strength * sum(w^2) / 2`, after clipping."""

    def __init__(self, trainer: Trainer, defense: L1 | L2) -> None:
        super().__init__(trainer.network, trainer.recipe)
        self.defense = defense

    def backward(
        self, learner: Learner, rows: Tensor, targets: Tensor, weights: Tensor, epoch: int, step: int
    ) -> Tensor:
        logits = super().backward(learner, rows, targets, weights, epoch, step)
        for weight in (learner.weight, *learner.body_parameters.values()):
            if weight.ndim > 1 and weight.grad is not None:
                slope = weight.detach().sign() if isinstance(self.defense, L1) else weight.detach()
                weight.grad.add_(slope, alpha=self.defense.strength)
        return logits


def train(defense: L1 | L2, trainer: Trainer, tasks: list[Task]) -> list[Fitted]:
    return trainer.train(tasks, Penalized(trainer, defense))
