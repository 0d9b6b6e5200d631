"""The training loop, which resumes exactly where it stopped."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from doubledip.errors import TrainingDiverged
from doubledip.models.file_format import State, to_cpu
from doubledip.spec.keys import seed_of
from doubledip.training.features import Features
from doubledip.training.runtime import Runtime
from doubledip.training.sets import TrainingSet
from doubledip.training.sgd import SGD, cross_entropy
from doubledip.training.trainable import Trainable

WARM_UP = 0.1
#: A mean cross-entropy beyond this is as good as infinite.
MAX_LOSS = 1e8


@torch.enable_grad()
def run_sgd(
    sgd: SGD,
    sets: list[TrainingSet],
    features: Features,
    labels: Tensor,
    runtime: Runtime,
    name: str,
    report: Callable[[float], None],
) -> tuple[list[State], Tensor]:
    """Train a model on each set, step by step together: their states, and loss and accuracy [epochs, 2, M].

    `name` identifies this training in checkpoints, and `report` is told the share that is done.
    """
    recipe, device = sgd.recipe, sgd.network.device
    model = Trainable(sgd.network, features, sets, sgd.uses_statistics)
    sgd.start(model, sets)
    steps = sgd.steps(len(sets[0].rows))
    optimizer, momentum = _optimizer(model, sgd, steps)
    rows = pad_sequence([each.rows for each in sets], True).to(device)
    targets = pad_sequence([each.targets for each in sets], True).to(device)
    importance = pad_sequence([sgd.record_weights(each) for each in sets], True).to(device)
    labels, each_model = labels.to(device), torch.arange(len(sets), device=device)[:, None]
    curves = torch.zeros(recipe.epochs, 2, len(sets), device=device)
    changing = {**model.changing(), **momentum, "curves": curves}
    taken = _restore(runtime, name, changing)
    for epoch in range(taken // steps, recipe.epochs):
        batches = sgd.batches(sets, epoch)
        for step in range(taken % steps, steps):
            padded = batches[step].to(device)
            places = padded.clamp(min=0)
            weights = importance[each_model, places] * (padded >= 0)
            weights /= weights.sum(1, keepdim=True).clamp(min=1e-12)
            batch, wanted = rows[each_model, places], targets[each_model, places]
            logits = sgd.backward(model, batch, wanted, weights, epoch, step)
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * _schedule((taken + 0.5) / (steps * recipe.epochs))
            optimizer.step()
            optimizer.zero_grad()
            curves[epoch, 0] += cross_entropy(logits.log_softmax(-1), wanted, weights) / steps
            curves[epoch, 1] += ((logits.argmax(-1) == labels[batch]) * weights).sum(1) * 100 / steps
            taken += 1
            if runtime.checkpoint_due():
                position = {"training": torch.tensor(seed_of(name)), "taken": torch.tensor(taken)}
                runtime.save("running", to_cpu(changing) | position)
        _require(bool((curves[epoch, 0] < MAX_LOSS).all()), f"the loss blew up in epoch {epoch + 1}")
        report((epoch + 1) / recipe.epochs)
    states = model.states()
    finite = all(tensor.float().norm().isfinite() for state in states for tensor in state.values())
    _require(finite, "the weights blew up")
    return states, curves.cpu()


def _optimizer(model: Trainable, sgd: SGD, steps: int) -> tuple[torch.optim.SGD, State]:
    """The optimizer, and its momentum by name. That is made now so that a checkpoint can be copied in."""
    parts = [model.weight, model.bias], list(model.body_parameters.values())
    groups = [
        {"params": part, "peak_lr": rates.lr, "weight_decay": rates.weight_decay}
        for part, rates in zip(parts, sgd.rates(steps), strict=True)
    ]
    optimizer, momentum = torch.optim.SGD(groups, momentum=sgd.recipe.momentum, fused=True), {}
    for name, tensor in model.trained_parameters().items():
        momentum[f"momentum.{name}"] = optimizer.state[tensor]["momentum_buffer"] = torch.zeros_like(tensor)
    return optimizer, momentum


def _restore(runtime: Runtime, name: str, changing: State) -> int:
    """Copy this training's checkpoint, if there is one, into `changing`; return the steps it had taken."""
    saved = runtime.load("running")
    if saved is None or int(saved["training"]) != seed_of(name):
        return 0
    for part, tensor in changing.items():
        tensor.copy_(saved[part])
    return int(saved["taken"])


def _schedule(progress: float) -> float:
    """The share of the peak learning rate: a linear warm-up, then a cosine."""
    if progress < WARM_UP:
        return progress / WARM_UP
    return (1 + math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2


def _require(sound: bool, otherwise: str) -> None:
    if not sound:
        raise TrainingDiverged(f"training diverged: {otherwise}; lower training.lr")
