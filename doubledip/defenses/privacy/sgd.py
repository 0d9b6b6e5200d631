"""DP-SGD, for models whose body trains: Poisson samples of units, clipped gradients and Gaussian noise.

Abadi et al., "Deep Learning with Differential Privacy", CCS 2016. The gradients come from torch.func, because
Opacus's hooks take each of Swin's windows for a record.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, grad, vmap
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from doubledip.defenses.privacy.noise import uniform, with_noise
from doubledip.defenses.privacy.sums import by_size
from doubledip.models.file_format import State
from doubledip.training.features import FEATURE_NORM
from doubledip.training.sets import TrainingSet
from doubledip.training.sgd import SGD, Rates
from doubledip.training.trainable import Trainable
from doubledip.training.trainer import Trainer

#: The most images, and the most numbers of their gradients, that are held at once.
MOST_IMAGES, MOST_NUMBERS = 32, 2**26
#: Default learning rates let the noise move each weight about this far over a whole run.
HEAD_DRIFT, PRETRAINED_DRIFT, SCRATCH_DRIFT = 0.12, 0.0005, 0.005


def rough(records: int) -> int:
    """The nearest power of two. Nothing in training depends on the exact number of records."""
    return 2 ** round(math.log2(records))


def generated_images(count: int, side: int) -> Tensor:
    """Fixed random images with detail at every scale, which stand in where the records may not be used."""
    generator = torch.Generator().manual_seed(0)
    octaves = [
        functional.interpolate(
            torch.randn(count, channels, cells, cells, generator=generator), (side, side), mode="bicubic"
        )
        * strength
        for cells in (2, 4, 8, 16)
        for channels, strength in ((1, 0.2 / cells**0.5), (3, 0.1 / cells))
    ]
    return sum(octaves, torch.tensor(0.5)).clamp(0, 1)


def clipped_sum(model: Trainable, rows: Tensor, targets: Tensor, units: np.ndarray, clip: float) -> State:
    """The sum of the gradients of `rows` [B], with each unit's part scaled to a norm of at most `clip`."""
    parameters = {name: tensor.detach() for name, tensor in model.trained_parameters().items()}

    def loss(tensors: State, parts: tuple[Tensor, ...], wanted: Tensor) -> Tensor:
        body = {name: tensor for name, tensor in tensors.items() if name in model.network.trained}
        features = functional_call(model.tail, body, parts)
        logits = (features - model.centre) @ tensors["weight"].mT / model.scale + tensors["bias"]
        return functional.cross_entropy(logits[0], wanted, reduction="sum")

    def gradients(places: Tensor) -> State:
        """The flattened gradient of each of the units whose records are at `places` [units, size]."""
        summed: State = {}
        for some in places.split(MOST_IMAGES, dim=1):
            parts = tuple(part.unflatten(0, some.shape) for part in model.features[rows[some.flatten()]])
            for name, gradient in vmap(grad(loss), (None, 0, 0))(parameters, parts, targets[some]).items():
                summed[name] = summed[name] + gradient.flatten(1) if name in summed else gradient.flatten(1)
        return summed

    total = {name: torch.zeros_like(tensor) for name, tensor in parameters.items()}
    room = MOST_NUMBERS // sum(tensor.numel() for tensor in parameters.values())
    for alike in by_size(units):
        for places in alike.split(max(1, min(room, MOST_IMAGES // alike.shape[1]))):
            with sdpa_kernel(SDPBackend.MATH):  # The faster attention kernels do not support vmap.
                flat = gradients(places)
            norms = torch.stack([gradient.norm(dim=1) for gradient in flat.values()]).norm(dim=0)
            for name, gradient in flat.items():
                total[name] += ((clip / norms).clamp(max=1) @ gradient).view(total[name].shape)
    return total


class DPSGD(SGD):
    """Trains one model at a time."""

    uses_statistics = False

    def __init__(
        self, trainer: Trainer, units: np.ndarray, clip: float, noise_for: Callable[[float, int], float]
    ) -> None:
        """`units` numbers each record's unit. `noise_for(rate, steps)` is the noise for a clip of 1."""
        super().__init__(trainer.network, trainer.recipe)
        self.units, self.clip, self.noise_for = units, clip, noise_for

    def steps(self, records: int) -> int:
        size = self.recipe.batch_size
        return max(1, round(rough(records) / size)) if size else max(4, rough(records) // 1024)

    def sampling(self, records: int) -> tuple[float, int]:
        """The probability with which a step takes each unit, and the number of steps in all."""
        return 1 / self.steps(records), self.steps(records) * self.recipe.epochs

    @torch.no_grad()
    def start(self, model: Trainable, sets: list[TrainingSet]) -> None:
        records = len(sets[0].rows)
        self.noise = self.noise_for(*self.sampling(records)) * self.clip
        self.expected_batch = rough(records) / self.steps(records)
        images = generated_images(16, self.network.architecture.resolution)
        features = model.tail(*self.network.trunk(images))
        model.centre[0] = features.mean(0)
        model.scale[0] = features.norm(dim=1).mean() / FEATURE_NORM

    def rates(self, steps: int) -> tuple[Rates, Rates]:
        recipe = self.recipe
        # How far the noise moves a weight at a peak rate of 1; the schedule's mean square is 3/8.
        step = self.noise / self.expected_batch / (1 - recipe.momentum)
        drift = step * math.sqrt(steps * recipe.epochs * 3 / 8)
        drift = max(drift, HEAD_DRIFT * self.clip)  # With little noise, the step size is the limit.
        body = SCRATCH_DRIFT if self.network.architecture.frozen is None else PRETRAINED_DRIFT
        decay = recipe.weight_decay or 0.0
        return Rates(recipe.lr or HEAD_DRIFT / drift, decay), Rates(recipe.lr or body / drift, decay)

    def batches(self, sets: list[TrainingSet], epoch: int) -> list[Tensor]:
        numbers, unit_of = np.unique(self.units[sets[0].rows.numpy()], return_inverse=True)
        steps = self.steps(len(unit_of))
        samples = [np.flatnonzero((uniform(len(numbers)).numpy() < 1 / steps)[unit_of]) for _ in range(steps)]
        # The padding keeps an empty sample from being an empty tensor.
        return [torch.from_numpy(np.append(sample, -1))[None] for sample in samples]

    def backward(
        self, model: Trainable, rows: Tensor, targets: Tensor, weights: Tensor, epoch: int, step: int
    ) -> Tensor:
        sampled = rows[weights > 0]
        units = self.units[sampled.cpu().numpy()]
        total = clipped_sum(model, sampled, targets[weights > 0], units, self.clip)
        for name, tensor in model.trained_parameters().items():
            tensor.grad = with_noise(total[name], self.noise) / self.expected_batch
        # The true logits would carry the records, without noise, into the training curve and checkpoints.
        return torch.zeros_like(targets)
