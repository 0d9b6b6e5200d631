"""The layers that are put round and into a backbone."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from timm.models.vgg import ConvMlp
from torch import Tensor, nn
from torch.nn import functional

from doubledip.models.device import computing_in


class Prepare(nn.Module):
    """From the dataset's own pixels in [0, 1] to what the backbone expects."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, resolution: int, mean: Sequence[float], std: Sequence[float], sharp: bool = False
    ) -> None:
        """With `sharp`, small images are enlarged with a Lanczos filter."""
        super().__init__()
        self.size, self.sharp = (resolution, resolution), sharp
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(1, -1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        with computing_in(torch.float32):
            return self.resize((images - self.mean) / self.std)

    def resize(self, images: Tensor) -> Tensor:
        if images.shape[-2:] == self.size:
            return images
        shrinks = max(images.shape[-2:]) > self.size[0]
        if self.sharp and not shrinks:
            down, across = (_lanczos(side, self.size[0]).to(images) for side in images.shape[-2:])
            return down @ images @ across.T
        return bilinear(images, self.size)


def bilinear(images: Tensor, size: Sequence[int]) -> Tensor:
    """Images at another height and width, smoothed if they shrink, as Pillow and torchvision do it."""
    shrinks = max(images.shape[-2:]) > min(size)
    return _resized(images, size, partial(functional.interpolate, mode="bilinear", antialias=shrinks))


def _resized(images: Tensor, size: Sequence[int], resize: Callable[..., Tensor]) -> Tensor:
    """`resize(images, size)`, for a linear `resize` that treats rows and columns separately.

    On a GPU that is done as two matrix products, because the gradients of torch's own resizing are summed
    in an order that changes from run to run. Resizing an identity matrix gives the matrix to multiply by.
    """
    if images.is_cpu:
        return resize(images, size)
    down, across = (
        resize(torch.eye(old, device=images.device)[None, None], (new, old))[0, 0]
        for old, new in zip(images.shape[-2:], size, strict=True)
    )
    return down @ images @ across.T


class VggMlp(ConvMlp):
    """VGG's two widest layers, which first enlarge the map of an image under 224 px."""

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1] < self.input_kernel_size:
            x = _resized(x, (self.input_kernel_size,) * 2, functional.adaptive_avg_pool2d)
        return super().forward(x)


def _lanczos(old: int, new: int, lobes: int = 4) -> Tensor:
    """The matrix [new, old] that enlarges a row of pixels. torch's own filter does not run on a GPU."""
    distances = ((torch.arange(new) + 0.5) * old / new - 0.5)[:, None] - torch.arange(old)
    weights = torch.sinc(distances) * torch.sinc(distances / lobes) * (distances.abs() < lobes)
    return weights / weights.sum(1, keepdim=True)


class Conv(nn.Conv2d):
    """A convolution that is one matrix product when its output is a single pixel.

    That is several times faster for VGG's two widest layers, which timm writes as convolutions.
    """

    @staticmethod
    def can_replace(module: nn.Module) -> bool:
        return (
            type(module) is nn.Conv2d
            and (module.groups, module.dilation, module.padding_mode) == (1, (1, 1), "zeros")
            and not isinstance(module.padding, str)
        )

    def dense_weight(self, x: Tensor) -> Tensor | None:
        """The part of the kernel that meets `x`, if it meets all of `x` and does so only once."""
        spans = []
        for size, kernel, stride, pad in zip(
            x.shape[-2:], self.kernel_size, self.stride, map(int, self.padding), strict=True
        ):
            if not (size + pad <= kernel and 0 <= size + 2 * pad - kernel < stride):
                return None
            spans.append(slice(pad, pad + size))
        return self.weight[:, :, spans[0], spans[1]]

    def forward(self, x: Tensor) -> Tensor:
        if (dense_weight := self.dense_weight(x)) is None:
            return super().forward(x)
        return functional.linear(x.flatten(1), dense_weight.flatten(1), self.bias)[:, :, None, None]


class Classifier(nn.Module):
    """A whole model, from images in [0, 1] to logits. Its state_dict names are those of a stored model."""

    def __init__(self, prepare: Prepare, body: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.prepare, self.body, self.head = prepare, body, head

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.body(self.prepare(images)))
