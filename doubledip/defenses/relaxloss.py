"""RelaxLoss: the members' loss is held near a level that non-members reach too.

Chen, Yu and Fritz, "RelaxLoss: Defending Membership Inference Attacks without Losing Utility", ICLR 2022.
"""

from pydantic import Field

from doubledip.defenses.base import Defense
from doubledip.lazy import Tensor, torch
from doubledip.models.file_format import TrainedModel
from doubledip.training.sets import TrainingSet
from doubledip.training.sgd import SGD, Rates, cross_entropy
from doubledip.training.trainer import Trainer


class RelaxLossSGD(SGD):
    def __init__(self, trainer: Trainer, alpha: float) -> None:
        super().__init__(trainer.network, trainer.recipe)
        self.alpha = alpha

    def rates(self, steps: int) -> tuple[Rates, Rates]:
        """Slower by default: the gradient never fades here, so the usual rate only shakes the weights."""
        head, body = super().rates(steps)
        slow = 1 if self.recipe.lr else 0.1 if self.network.head_only else 0.5
        return head._replace(lr=head.lr * slow), body._replace(lr=body.lr * slow)

    def loss(self, log_p: Tensor, targets: Tensor, weights: Tensor, epoch: int) -> Tensor:
        loss = cross_entropy(log_p, targets, weights)
        if epoch % 2 == 0:
            return (loss - self.alpha).abs()
        true = (targets * log_p.detach().exp()).sum(-1, keepdim=True)
        flattened = targets * true + (1 - targets) * (1 - true) / (targets.shape[-1] - 1)
        return torch.where(loss > self.alpha, loss, cross_entropy(log_p, flattened, weights))


class RelaxLoss(Defense):
    """Stops the model from fitting its training images too closely. It proves nothing."""

    shorthand = "alpha"

    #: The mean cross-entropy at which the members are held.
    alpha: float = Field(1.0, gt=0)

    def train(self, trainer: Trainer, sets: list[TrainingSet]) -> list[TrainedModel]:
        return trainer.train(sets, RelaxLossSGD(trainer, self.alpha))
