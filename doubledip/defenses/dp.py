"""DP-SGD: each record's gradient is clipped, and Gaussian noise is added to their sum.

Abadi et al., "Deep Learning with Differential Privacy", CCS 2016. Opacus does the accounting. The gradients
come from torch.func, because Opacus's hooks take each of Swin's windows for a record.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from doubledip.defenses.base import Defense
from doubledip.lazy import Tensor, functional, torch
from doubledip.models.file_format import State, TrainedModel
from doubledip.training.features import FEATURE_NORM
from doubledip.training.sets import TrainingSet
from doubledip.training.sgd import SGD, Rates
from doubledip.training.trainer import Trainer

if TYPE_CHECKING:
    from doubledip.training.trainable import Trainable

#: Rényi orders; the high ones serve small epsilons.
ORDERS = [1 + 0.1 * 1.2**power for power in range(26)] + [round(12 * 1.25**power) for power in range(21)]
#: The most numbers of per-record gradients that are held at once.
MICRO_BATCH = 2**26
#: Default learning rates let the noise move each weight about this far over a whole run.
HEAD_DRIFT, PRETRAINED_DRIFT, SCRATCH_DRIFT = 0.12, 0.0005, 0.005


@cache
def calibrate(epsilon: float, delta: float, rate: float, steps: int) -> tuple[float, float]:
    """The noise multiplier that keeps `steps` Poisson samples within the budget, and the epsilon spent."""
    from opacus.accountants import RDPAccountant
    from opacus.accountants.utils import get_noise_multiplier

    noise = get_noise_multiplier(
        target_epsilon=epsilon,
        target_delta=delta,
        sample_rate=rate,
        steps=steps,
        accountant="rdp",
        epsilon_tolerance=epsilon / 200,
        alphas=ORDERS,
    )
    accountant = RDPAccountant()
    accountant.history = [(noise, rate, steps)]
    return noise, float(accountant.get_epsilon(delta, ORDERS))


def clipped_sum(model: Trainable, rows: Tensor, targets: Tensor, clip: float) -> tuple[State, Tensor]:
    """The sum of the gradients of `rows` [B], each scaled to a norm of at most `clip`; and their logits."""
    parameters = {name: tensor.detach() for name, tensor in model.trained_parameters().items()}

    def loss(tensors: State, parts: tuple[Tensor, ...], target: Tensor) -> tuple[Tensor, Tensor]:
        body = {name: tensor for name, tensor in tensors.items() if name in model.network.trained}
        features = torch.func.functional_call(model.tail, body, tuple(part[None] for part in parts))
        logits = (features - model.centre) @ tensors["weight"].mT / model.scale + tensors["bias"]
        return functional.cross_entropy(logits.flatten(), target), logits.flatten()

    total = {name: torch.zeros_like(tensor) for name, tensor in parameters.items()}
    size = max(1, min(32, MICRO_BATCH // sum(tensor.numel() for tensor in parameters.values())))
    answers = [targets[:0]]
    for start in range(0, len(rows), size):
        parts, wanted = model.features[rows[start : start + size]], targets[start : start + size]
        gradients, logits = torch.func.vmap(torch.func.grad(loss, has_aux=True), (None, 0, 0))(
            parameters, parts, wanted
        )
        flat = {name: gradient.flatten(1) for name, gradient in gradients.items()}
        norms = torch.stack([gradient.norm(dim=1) for gradient in flat.values()]).norm(dim=0)
        for name, gradient in flat.items():
            total[name] += ((clip / norms).clamp(max=1) @ gradient).view(total[name].shape)
        answers.append(logits)
    return total, torch.cat(answers)


def clipped_head_sum(model: Trainable, rows: Tensor, targets: Tensor, clip: float) -> tuple[State, Tensor]:
    """`clipped_sum` for a head alone, where a record's gradient is the outer product of error and input."""
    inputs = (model.features[rows][0] - model.centre[0]) / model.scale[0]
    logits = inputs @ model.weight.detach()[0].T + model.bias.detach()[0]
    errors = logits.softmax(1) - targets
    norms = errors.norm(dim=1) * (inputs.square().sum(1) + 1).sqrt()
    errors *= (clip / norms).clamp(max=1)[:, None]
    return {"weight": (errors.T @ inputs)[None], "bias": errors.sum(0)[None, None]}, logits


class DPSGD(SGD):
    """SGD for one model on a publicly known number of records."""

    uses_statistics = False
    heads_at_once = 1

    def __init__(self, trainer: Trainer, defense: DP) -> None:
        super().__init__(trainer.network, trainer.recipe)
        self.defense, self.image_size = defense, trainer.images.shape[1:3]
        # NumPy seeds this with 128 bits from the operating system; torch's generator would keep only 32.
        self.secret = np.random.default_rng()

    def steps(self, records: int) -> int:
        return max(
            1, records // self.recipe.batch_size if self.recipe.batch_size else max(4, records // 1024)
        )

    def budget(self, records: int) -> tuple[float, float]:
        steps = self.steps(records)
        return calibrate(self.defense.epsilon, self.defense.delta, 1 / steps, steps * self.recipe.epochs)

    def start(self, model: Trainable, sets: list[TrainingSet]) -> None:
        records = len(sets[0].rows)
        self.noise = self.budget(records)[0] * self.defense.clip
        self.expected_batch = records / self.steps(records)
        # The records' own mean and spread would leak outside the accounting, so made-up images stand in.
        with torch.no_grad():
            features = model.tail(*self.network.trunk(_clouds(self.image_size)))
        model.centre[0] = features.mean(0)
        model.scale[0] = features.norm(dim=1).mean() / FEATURE_NORM

    def rates(self, steps: int) -> tuple[Rates, Rates]:
        recipe = self.recipe
        # How far the noise moves a weight at a peak rate of 1; the schedule's mean square is 3/8.
        drift = (
            self.noise
            / self.expected_batch
            * math.sqrt(steps * recipe.epochs * 3 / 8)
            / (1 - recipe.momentum)
        )
        drift = max(drift, HEAD_DRIFT * self.defense.clip)  # With little noise, the step size is the limit.
        body = SCRATCH_DRIFT if self.network.architecture.frozen is None else PRETRAINED_DRIFT
        decay = recipe.weight_decay or 0.0
        return Rates(recipe.lr or HEAD_DRIFT / drift, decay), Rates(recipe.lr or body / drift, decay)

    def batches(self, sets: list[TrainingSet], epoch: int) -> list[Tensor]:
        records = len(sets[0].rows)
        steps = self.steps(records)
        samples = [np.flatnonzero(self.secret.random(records) < 1 / steps) for _ in range(steps)]
        return [torch.from_numpy(np.append(sample, -1))[None] for sample in samples]  # None is left empty.

    def backward(
        self, model: Trainable, rows: Tensor, targets: Tensor, weights: Tensor, epoch: int, step: int
    ) -> Tensor:
        sampled, logits = weights > 0, torch.zeros_like(targets)
        add_up = clipped_head_sum if self.network.head_only else clipped_sum
        total, logits[sampled] = add_up(model, rows[sampled], targets[sampled], self.defense.clip)
        for name, tensor in model.trained_parameters().items():
            noise = torch.from_numpy(self.secret.standard_normal(tensor.shape, np.float32)).to(tensor.device)
            tensor.grad = total[name].add_(noise, alpha=self.noise).div_(self.expected_batch)
        return logits


def _clouds(size: tuple[int, ...]) -> Tensor:
    """Fixed random images with detail at every scale, as photographs have."""
    generator = torch.Generator().manual_seed(0)
    octaves = [
        functional.interpolate(
            torch.randn(16, channels, side, side, generator=generator), size, mode="bicubic"
        )
        * strength
        for side in (2, 4, 8, 16)
        for channels, strength in ((1, 0.2 / side**0.5), (3, 0.1 / side))
    ]
    return sum(octaves, torch.tensor(0.5)).clamp(0, 1)


class DP(Defense):
    shorthand = "epsilon"
    group_norm_from_scratch = True

    epsilon: float = Field(8.0, ge=0.05, le=1000)
    delta: float = Field(1e-5, ge=1e-12, lt=1)
    #: The largest norm of one record's gradient.
    clip: float = Field(1.0, gt=0)

    def cost(self, head_only: bool) -> float:
        return 4.0

    def train(self, trainer: Trainer, sets: list[TrainingSet]) -> list[TrainedModel]:
        sgd = DPSGD(trainer, self)
        return [
            replace(fitted, metrics={"epsilon": sgd.budget(len(each.rows))[1]})
            for each, fitted in zip(sets, trainer.train(sets, sgd), strict=True)
        ]
