"""The tensors that training changes: many heads at once, or one tail with its head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from doubledip.models.catalog import TRAINED_IN_BFLOAT16
from doubledip.models.device import computing_in, fast_dtype
from doubledip.models.file_format import State, to_cpu
from doubledip.models.network import Network
from doubledip.training.features import FEATURE_NORM, Features
from doubledip.training.sets import TrainingSet


class Trainable(nn.Module):
    """M models in training, where M is 1 unless the network is head-only.

    A head reads `(features - centre) / scale`, which `states` folds into its weights. Dropout and
    drop-path stay off. A BatchNorm follows its batches only if `use_statistics` is set and all of it trains.
    """

    centre: Tensor
    scale: Tensor

    def __init__(
        self, network: Network, features: Features, sets: Sequence[TrainingSet], use_statistics: bool
    ) -> None:
        super().__init__()
        self.network, self.features = network, features
        rounds_well = network.architecture.backbone in TRAINED_IN_BFLOAT16
        self.dtype = fast_dtype(network.device) if rounds_well else torch.float32
        count, classes, device = len(sets), network.architecture.classes, network.device
        self.weight = nn.Parameter(torch.zeros(count, classes, network.width, device=device))
        self.bias = nn.Parameter(torch.zeros(count, 1, classes, device=device))
        self.register_buffer("centre", torch.zeros(count, 1, network.width, device=device))
        self.register_buffer("scale", torch.ones(count, 1, 1, device=device))
        self.tail = network.tail(network.initial_state(sets[0].seed))
        self.norms = {
            path: module
            for path, module in self.tail.named_modules()
            if use_statistics and path in network.batch_norms and isinstance(module, _BatchNorm)
        }
        self._copy_trained_tensors()
        self.body_parameters = {name: p for name, p in self.tail.named_parameters() if p.requires_grad}
        if use_statistics and network.head_only:
            for number, each in enumerate(sets):
                self.centre[number], self.scale[number] = spread(features[each.rows][0])

    def _copy_trained_tensors(self) -> None:
        """Copy the tensors that will change, so that the pretrained ones stay as they are."""
        for name, parameter in list(self.tail.named_parameters()):
            if name in self.network.trained:
                path, _, leaf = name.rpartition(".")
                setattr(self.tail.get_submodule(path), leaf, nn.Parameter(parameter.clone()))
        for norm in self.norms.values():
            for name, buffer in list(norm.train().named_buffers(recurse=False)):
                setattr(norm, name, buffer.clone())

    def forward(self, rows: Tensor, step: int) -> Tensor:
        """The logits [M, B, C] of each model's batch of `rows`, which is number `step` of its epoch."""
        parts = self.features[rows.flatten()]
        if self.network.head_only:
            return self.head(parts[0].unflatten(0, rows.shape), self.centre, self.scale)
        # Statistics are averaged over the current epoch, so that those of earlier weights do not linger.
        share = 1 / (step + 1)
        for norm in self.norms.values():
            norm.momentum = share
        # The weights and their updates stay in float32, which is also what the model is served in.
        with computing_in(self.dtype):
            features = self.tail(*parts).float()
        centre, scale = spread(features)
        with torch.no_grad():
            self.centre.lerp_(centre, share)
            self.scale.lerp_(scale, share)
        return self.head(features[None], centre, scale)

    def head(self, features: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
        return (features - centre) @ self.weight.mT / scale + self.bias

    def trained_parameters(self) -> dict[str, nn.Parameter]:
        return {"weight": self.weight, "bias": self.bias, **self.body_parameters}

    def changing(self) -> State:
        """Every tensor that training changes, not copied."""
        head = {"weight": self.weight, "bias": self.bias, "centre": self.centre, "scale": self.scale}
        return {name: tensor.detach() for name, tensor in (head | self._body()).items()}

    def _body(self) -> State:
        if self.network.architecture.frozen is None:
            return self.tail.state_dict()
        statistics = {
            name: buffer for path, norm in self.norms.items() for name, buffer in norm.named_buffers(path)
        }
        return {**self.body_parameters, **statistics}

    @torch.no_grad()
    def states(self) -> list[State]:
        weights = self.weight / self.scale
        biases = (self.bias - self.centre @ weights.mT)[:, 0]
        return [
            to_cpu({**self._body(), "head.weight": weight, "head.bias": bias})
            for weight, bias in zip(weights, biases, strict=True)
        ]


def spread(features: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of [B, D] features, and what to divide by for their distance from it to be FEATURE_NORM."""
    centre = features.mean(0)
    variance = (features - centre).square().sum(1).mean()
    floor = 1e-8 * centre.square().sum() + 1e-20  # For a batch of identical images.
    return centre, (variance + floor).sqrt() / FEATURE_NORM
