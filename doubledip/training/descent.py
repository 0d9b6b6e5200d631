"""Where each step's gradient comes from. A defense changes training by overriding a part of it."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from doubledip.models.network import Network
from doubledip.training.learner import Learner, Task
from doubledip.training.recipe import Recipe

RATES = dict(head=0.3, deephead=0.1, tail=0.02, scratch=0.05, hb=64, db=16)


class Descent:
    """Shuffled batches and cross-entropy."""

    #: Whether statistics of the records may be used: BatchNorm's, and the features' mean and spread.
    adapts = True

    def __init__(self, network: Network, recipe: Recipe) -> None:
        self.network, self.recipe = network, recipe

    def rates(self) -> tuple[float, float]:
        """The peak learning rates of the head and of the body."""
        if self.network.head_only:
            return self.recipe.lr or RATES["head"], 0.0
        default = RATES["scratch"] if self.network.architecture.frozen is None else RATES["tail"]
        rate = self.recipe.lr or default
        return RATES["deephead"] * rate / default, rate

    def steps(self, records: int) -> int:
        """Steps per epoch. Left-over records are shared among the batches, so that none is tiny."""
        size = self.recipe.batch_size or int(RATES["hb"] if self.network.head_only else RATES["db"])
        return max(1, records // size)

    def start(self, learner: Learner, tasks: list[Task]) -> None:
        """Called once, before the first step."""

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
        body = [tensor.grad for tensor in learner.body_parameters().values() if tensor.grad is not None]
        squares = torch.stack([gradient.square().sum((1, 2)) for gradient in head]).sum(0)
        if body:
            squares += torch.nn.utils.get_total_norm(body).square()
        factor = (self.recipe.max_grad_norm / squares.sqrt()).clamp(max=1)
        for gradient in head:
            gradient.mul_(factor[:, None, None])
        for gradient in body:
            gradient.mul_(factor[0])


def cross_entropy(log_p: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return -((targets * log_p).sum(-1) * weights).sum(-1)
