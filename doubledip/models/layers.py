"""The layers that are put round and into a backbone."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from doubledip.models.taps import tapwise
from doubledip.models.winograd import Winograd


class Prepare(nn.Module):
    """From the dataset's own pixels in [0, 1] to what the backbone expects."""

    mean: Tensor
    std: Tensor

    def __init__(self, resolution: int, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.size = (resolution, resolution)
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(1, -1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        images = (images - self.mean) / self.std
        if images.shape[-2:] != self.size:
            shrinks = max(images.shape[-2:]) > self.size[0]
            images = functional.interpolate(images, self.size, mode="bilinear", antialias=shrinks)
        return images


class Conv(nn.Conv2d):
    """A convolution that uses matrix products on small maps, where they are faster.

    One is enough if the output is a single pixel, as in VGG's two widest layers and in the last stage of most
    networks on small images.
    """

    @staticmethod
    def can_replace(module: nn.Module) -> bool:
        return (
            type(module) is nn.Conv2d
            and (module.groups, module.dilation, module.padding_mode) == (1, (1, 1), "zeros")
            and not isinstance(module.padding, str)
        )

    def taps(self, x: Tensor) -> Tensor | None:
        """The part of the kernel that meets `x`, if it meets all of `x` and does so only once."""
        spans = []
        for size, kernel, stride, pad in zip(
            x.shape[-2:], self.kernel_size, self.stride, map(int, self.padding), strict=True
        ):
            if not (size + pad <= kernel and 0 <= size + 2 * pad - kernel < stride):
                return None
            spans.append(slice(pad, pad + size))
        return self.weight[:, :, spans[0], spans[1]]

    def suits_winograd(self, x: Tensor) -> bool:
        batch, channels, height, width = x.shape
        plain = (self.kernel_size, self.stride, self.padding) == ((3, 3), (1, 1), (1, 1))
        return plain and x.is_cpu and channels >= 128 and height == width <= 8 and batch >= 12

    def suits_taps(self, x: Tensor) -> bool:
        pairs = (x.shape[-2:], self.kernel_size, self.stride, self.padding)
        square = all(pair[0] == pair[1] for pair in pairs)
        small = self.kernel_size[0] <= 3 and x.shape[-1] <= 8 * self.stride[0]
        return square and small and x.is_cpu and self.in_channels >= 128

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.requires_grad and len(x) > 1 and self.suits_taps(x):  # `dp` sends one, under vmap.
            # Winograd's weights are transformed anew at each step, which only a larger map repays.
            if self.suits_winograd(x) and x.shape[-1] > 4 and self.in_channels <= 256:
                return Winograd(self.weight, self.bias, x.shape[-1])(x)
            return tapwise(self, x)
        if (taps := self.taps(x)) is None:
            return super().forward(x)
        return functional.linear(x.flatten(1), taps.flatten(1), self.bias)[:, :, None, None]


class Classifier(nn.Module):
    """A whole model, from images in [0, 1] to logits. Its state_dict names are those of a stored model."""

    def __init__(self, prepare: Prepare, body: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.prepare, self.body, self.head = prepare, body, head

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.body(self.prepare(images)))
