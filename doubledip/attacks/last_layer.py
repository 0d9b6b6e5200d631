"""Find the linear layer that ends a model, by watching the operations that the model runs.

This needs no knowledge of the model's modules, so it also serves TorchScript and exported graphs.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from doubledip.models.smoothing import Model

aten = torch.ops.aten
#: For each kind of matrix product, the positions of its input and of its weights among its arguments.
PRODUCTS = {aten.mm: (0, 1), aten.bmm: (0, 1), aten.addmm: (1, 2), aten.baddbmm: (1, 2)}


class LastLayer(NamedTuple):
    features: Tensor  # [B, D]
    weight: Tensor  # [C, D]
    logits: Tensor  # [B, C]


class _Recorder(TorchDispatchMode):
    """Keeps every linear map that gives one row for each of `count` images."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count
        self.layers: list[LastLayer] = []

    def __torch_dispatch__(
        self, operation: Any, types: Any, arguments: Sequence[Any] = (), options: Any = None
    ) -> Any:
        run: Callable[..., Any] = operation
        result = run(*arguments, **(options or {}))
        if operation.overloadpacket in PRODUCTS:
            features, weight = (arguments[place] for place in PRODUCTS[operation.overloadpacket])
            self._keep(features, weight.mT, result)
        elif operation.name() == "mkldnn::_linear_pointwise":
            self._keep(arguments[0], arguments[1], result)
        elif operation.overloadpacket in (aten.convolution, aten._convolution):
            features, weight = arguments[:2]
            self._keep(features, weight.flatten(1), result)
        return result

    def _keep(self, features: Tensor, weight: Tensor, result: Tensor) -> None:
        outputs, width = weight.shape[-2:]
        sizes = features.numel(), weight.numel(), result.numel()
        if sizes == (self.count * width, outputs * width, self.count * outputs):
            # The model may go on to change its logits in place.
            logits = result.reshape(self.count, -1).clone()
            self.layers.append(
                LastLayer(features.reshape(self.count, -1), weight.reshape(outputs, -1), logits)
            )


@torch.no_grad()
def last_layer(model: Model, images: Tensor) -> LastLayer | None:
    """The last linear layer with an output for each class, or with one output for two classes, if any."""
    with _Recorder(len(images)) as recorder:
        classes = model(images).shape[-1]
    for features, weight, logits in reversed(recorder.layers):
        if len(weight) == classes:
            return LastLayer(features, weight, logits)
        if (len(weight), classes) == (1, 2):
            return LastLayer(features, torch.cat([0 * weight, weight]), torch.cat([0 * logits, logits], 1))
    return None
