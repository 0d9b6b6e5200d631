"""SGD with momentum, in one pass over each tensor."""

import torch
from torch import Tensor
from torch.optim.sgd import sgd

from doubledip.training.descent import Pace
from doubledip.training.learner import Learner


class Momentum:
    def __init__(self, learner: Learner, paces: tuple[Pace, Pace], momentum: float) -> None:
        """`paces` are those of the head and of the body."""
        parameters = learner.trained_parameters()
        self.buffers = {f"momentum.{name}": torch.zeros_like(tensor) for name, tensor in parameters.items()}
        head = {"weight": learner.weight, "bias": learner.bias}
        self._groups = list(zip((head, learner.body_parameters), paces, strict=True))
        self._momentum = momentum
        # glibc keeps freed memory up to twice the largest block it has seen freed, which it caps at 32 MiB.
        # Without this one, each step's gradients would go back to the system and be paged in again.
        torch.empty(2**25 - 2**14, dtype=torch.uint8)

    def step(self, share: float) -> None:
        """Use up the gradients, at this share of the peak learning rates."""
        for group, pace in self._groups:
            moving = [
                _as_stored(tensor.detach(), tensor.grad, self.buffers[f"momentum.{name}"])
                for name, tensor in group.items()
                if tensor.grad is not None
            ]
            weights, gradients, buffers = ([each[part] for each in moving] for part in range(3))
            sgd(
                weights,
                gradients,
                [*buffers],
                fused=True,
                weight_decay=pace.weight_decay,
                momentum=self._momentum,
                lr=pace.lr * share,
                dampening=0,
                nesterov=False,
                maximize=False,
            )
            for tensor in group.values():
                tensor.grad = None


def _as_stored(weight: Tensor, *others: Tensor) -> list[Tensor]:
    """Views with their axes in the order of `weight`'s memory. The fused kernel is slow on any other."""
    axes = sorted(range(weight.ndim), key=weight.stride, reverse=True)
    return [tensor.permute(axes) for tensor in (weight, *others)]
