"""Where each step's gradient comes from. A defense changes training by overriding a part of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from doubledip.lazy import Tensor, torch
from doubledip.spec.recipe import Recipe
from doubledip.training.sets import TrainingSet

if TYPE_CHECKING:
    from doubledip.models.network import Network
    from doubledip.training.trainable import Trainable


class Rates(NamedTuple):
    """The optimizer's settings for the head, or for the body."""

    #: The peak learning rate.
    lr: float
    weight_decay: float


#: A head's default weight decay holds up to this many records, and falls in proportion beyond that.
FEW_RECORDS = 500
HEAD_ALONE = Rates(0.7, 5e-3)
#: A head on a trained body learns slowly. Otherwise it would fit the records before the body had learnt.
HEAD_ON_BODY = Rates(0.1, 2e-2)
BODY = Rates(0.01, 1e-4)
#: Under BatchNorm, weight decay changes no output but raises the effective learning rate. The decay is
#: lowered in runs of more than SHORT_RUN steps, so that a long run forgets no more of its pretraining.
NORMALISED_BODY = Rates(0.05, 1e-2)
SHORT_RUN = 310


class SGD:
    """Shuffled batches and cross-entropy. Override `loss`, `backward`, `batches` or `rates` to change it."""

    #: Whether statistics of the records may be used: BatchNorm's, and the features' mean and spread.
    uses_statistics = True
    #: How many heads are trained at once. More would no longer fit the processor's cache.
    heads_at_once = 32

    def __init__(self, network: Network, recipe: Recipe) -> None:
        self.network, self.recipe = network, recipe
        self.batch_size = recipe.batch_size or (64 if network.head_only else 16)

    def rates(self, steps: int) -> tuple[Rates, Rates]:
        """The rates of the head and of the body, for epochs of so many steps."""
        recipe, network = self.recipe, self.network
        head, body = HEAD_ALONE if network.head_only else HEAD_ON_BODY, BODY
        head_decay, body_decay = (
            head.weight_decay * min(1, FEW_RECORDS / (steps * self.batch_size)),
            body.weight_decay,
        )
        if network.batch_norms:
            body = NORMALISED_BODY
            body_decay = body.weight_decay * min(1, SHORT_RUN / (steps * recipe.epochs))
        if recipe.weight_decay is not None:
            head_decay = body_decay = recipe.weight_decay
        faster = recipe.lr / (head.lr if network.head_only else body.lr) if recipe.lr else 1
        return Rates(head.lr * faster, head_decay), Rates(body.lr * faster, body_decay)

    def steps(self, records: int) -> int:
        """Steps per epoch. Left-over records are shared among the batches, so that none is tiny."""
        fewest = 1 if self.recipe.batch_size else min(6, records // 16)
        return max(1, fewest, records // self.batch_size)

    def start(self, model: Trainable, sets: list[TrainingSet]) -> None:
        """Called once, before the first step."""

    def record_weights(self, each: TrainingSet) -> Tensor:
        """How much each of the set's records weighs in the loss, [n], relative to the others."""
        return each.balancing_weights() if self.recipe.balance else torch.ones(len(each.rows))

    def batches(self, sets: list[TrainingSet], epoch: int) -> list[Tensor]:
        """For each step, the positions [M, B] in each set's rows, padded with -1."""
        steps = self.steps(len(sets[0].rows))
        orders = [np.random.default_rng([each.seed, epoch]).permutation(len(each.rows)) for each in sets]
        # BatchNorm needs two values, so a lone record is shown twice.
        orders = [np.resize(order, max(2, len(order))) for order in orders]
        padded = torch.nn.utils.rnn.pad_sequence([torch.from_numpy(order) for order in orders], True, -1)
        return [padded[:, step::steps] for step in range(steps)]

    def backward(
        self, model: Trainable, rows: Tensor, targets: Tensor, weights: Tensor, epoch: int, step: int
    ) -> Tensor:
        """Set the gradients for a batch and return its logits. Each model's `weights` sum to 1."""
        logits = model(rows, step)
        self.loss(logits.log_softmax(-1), targets, weights, epoch).sum().backward()
        self._clip(model)
        return logits.detach()

    def loss(self, log_p: Tensor, targets: Tensor, weights: Tensor, epoch: int) -> Tensor:
        """Each model's loss [M], from log-probabilities and targets [M, B, C]."""
        return cross_entropy(log_p, targets, weights)

    def _clip(self, model: Trainable) -> None:
        head = [tensor.grad for tensor in (model.weight, model.bias) if tensor.grad is not None]
        body = [tensor.grad for tensor in model.body_parameters.values() if tensor.grad is not None]
        squares = torch.stack([gradient.square().sum((1, 2)) for gradient in head]).sum(0)
        if body:
            squares += torch.nn.utils.get_total_norm(body).square()
        factor = (self.recipe.max_grad_norm / squares.sqrt()).clamp(max=1)
        for gradient in head:
            gradient.mul_(factor[:, None, None])
        if body and not (factor.is_cpu and factor[0] == 1):  # On a GPU, asking would cost more than it saves.
            for gradient in body:
                gradient.mul_(factor[0])


def cross_entropy(log_p: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return -((targets * log_p).sum(-1) * weights).sum(-1)
