"""Where each step's gradient comes from. A defense changes training by overriding a part of it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from doubledip.models.network import Network
from doubledip.training.learner import Learner, Task
from doubledip.training.recipe import Recipe


class Pace(NamedTuple):
    """How a group of parameters moves."""

    #: The peak learning rate.
    lr: float
    weight_decay: float


#: A head's default weight decay holds up to this many records, and then falls as a fixed prior's weight does.
FEW_RECORDS = 500
HEAD_ALONE = Pace(0.7, 5e-3)
#: Holding the head back keeps the loss from vanishing before a trained body has learnt its part.
HEAD_ON_BODY = Pace(0.1, 2e-2)
BODY = Pace(0.01, 1e-4)
#: Under BatchNorm, shrinking the weights changes no output and lets them turn faster. The decay is
#: lowered in runs of more than SHORT_RUN steps, so that a long run forgets no more of its pretraining.
NORMALISED_BODY = Pace(0.05, 1e-2)
SHORT_RUN = 310


class Descent:
    """Shuffled batches and cross-entropy."""

    #: Whether statistics of the records may be used: BatchNorm's, and the features' mean and spread.
    adapts = True
    #: How many heads are trained at once. More would no longer fit the processor's cache.
    heads_at_once = 32

    def __init__(self, network: Network, recipe: Recipe) -> None:
        self.network, self.recipe = network, recipe
        self.batch_size = recipe.batch_size or (64 if network.head_only else 16)

    def paces(self, steps: int) -> tuple[Pace, Pace]:
        """Those of the head and of the body, for epochs of so many steps."""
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
        return Pace(head.lr * faster, head_decay), Pace(body.lr * faster, body_decay)

    def steps(self, records: int) -> int:
        """Steps per epoch. Left-over records are shared among the batches, so that none is tiny."""
        fewest = 1 if self.recipe.batch_size else min(6, records // 16)
        return max(1, fewest, records // self.batch_size)

    def start(self, learner: Learner, tasks: list[Task]) -> None:
        """Called once, before the first step."""
        learner.arrange_taps(tasks[0].rows[:1])

    def batches(self, tasks: list[Task], epoch: int) -> list[Tensor]:
        """For each step, the positions [M, B] in each task's rows, padded with -1."""
        steps = self.steps(len(tasks[0].rows))
        orders = [np.random.default_rng([task.seed, epoch]).permutation(len(task.rows)) for task in tasks]
        # BatchNorm needs two values, so a lone record is shown twice.
        orders = [np.resize(order, max(2, len(order))) for order in orders]
        padded = pad_sequence([torch.from_numpy(order) for order in orders], True, -1)
        return [padded[:, step::steps] for step in range(steps)]

    def backward(
        self, learner: Learner, rows: Tensor, targets: Tensor, weights: Tensor, epoch: int, step: int
    ) -> Tensor:
        """Set the gradients for a batch and return its logits. Each model's `weights` sum to 1."""
        logits = learner(rows, step)
        self.loss(logits.log_softmax(-1), targets, weights, epoch).sum().backward()
        self._clip(learner)
        return logits.detach()

    def loss(self, log_p: Tensor, targets: Tensor, weights: Tensor, epoch: int) -> Tensor:
        """Each model's loss [M], from log-probabilities and targets [M, B, C]."""
        return cross_entropy(log_p, targets, weights)

    def _clip(self, learner: Learner) -> None:
        head = [tensor.grad for tensor in (learner.weight, learner.bias) if tensor.grad is not None]
        body = [tensor.grad for tensor in learner.body_parameters.values() if tensor.grad is not None]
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
