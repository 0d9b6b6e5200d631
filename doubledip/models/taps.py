"""Convolutions of tiny feature maps, as one matrix product for each tap of the kernel.

Most of a tiny map's windows hang over its padding: on 2x2 pixels only 16 of 36 products meet a pixel. This
computes those alone, and reads the weights where they lie, which oneDNN would rearrange at every step.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

#: Slices of the taps that are multiplied together, and how many pixels each of those taps meets.
Runs = list[tuple[slice, int]]


def tap_major(weight: Tensor) -> Tensor:
    """A copy of a convolution's weight in which each tap's matrix is contiguous."""
    return weight.permute(2, 3, 1, 0).clone(memory_format=torch.contiguous_format).permute(3, 2, 0, 1)


@cache
def _plan(side: int, kernel: int, stride: int, padding: int) -> tuple[list[int], list[int], Runs, int]:
    """The input and output pixels that the taps join, in runs; and the output's side."""
    out = (side + 2 * padding - kernel) // stride + 1
    along = [
        [(source, to) for to in range(out) if 0 <= (source := to * stride + tap - padding) < side]
        for tap in range(kernel)
    ]
    taps = [list(product(down, across)) for down, across in product(along, along)]
    left, runs, pairs = list(range(len(taps))), [], []
    while left:
        first = left.pop(0)
        # Two small products share two threads better than either does alone.
        twins = [tap for tap in left if len(taps[tap]) == len(taps[first])][:1]
        left = [tap for tap in left if tap not in twins]
        last = max([first, *twins])
        runs.append((slice(first, last + 1, max(1, last - first)), len(taps[first])))
        pairs += [pair for tap in (first, *twins) for pair in taps[tap]]
    sources, targets = (
        [row[end] * n + column[end] for row, column in pairs] for end, n in enumerate((side, out))
    )
    return sources, targets, runs, out


class _Products(torch.autograd.Function):
    """Pixels [P, B, I] times their taps' matrices [T, I, O]. Autograd would copy the taps' gradients."""

    @staticmethod
    def forward(ctx: Any, pixels: Tensor, taps: Tensor, runs: Runs) -> Tensor:
        ctx.save_for_backward(pixels, taps)
        ctx.runs = runs
        products = pixels.new_empty(*pixels.shape[:2], taps.shape[2])
        for tap, met, out in _each(runs, taps, pixels, products):
            torch.bmm(met, taps[tap], out=out)
        return products

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        pixels, taps = ctx.saved_tensors
        by_pixels, by_taps = torch.empty_like(pixels), torch.empty_like(taps)
        for tap, met, gradient, out in _each(ctx.runs, taps, pixels, gradients[0], by_pixels):
            if ctx.needs_input_grad[0]:
                torch.bmm(gradient, taps[tap].mT, out=out)
            torch.bmm(met.mT, gradient, out=by_taps[tap])
        return by_pixels, by_taps, None


def _each(runs: Runs, taps: Tensor, *tensors: Tensor) -> Iterator[tuple[Any, ...]]:
    """Each run's slice of the taps, and its part [taps, rows, channels] of each of `tensors`."""
    start = 0
    for tap, pixels in runs:
        count = len(taps[tap])
        parts = (tensor[start : start + count * pixels] for tensor in tensors)
        yield tap, *(part.view(count, pixels * part.shape[1], part.shape[2]) for part in parts)
        start += count * pixels


def tapwise(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """`conv(x)`, where the map, kernel, stride and padding are all square."""
    batch, _, side, _ = x.shape
    sources, targets, runs, out = _plan(side, conv.kernel_size[0], conv.stride[0], int(conv.padding[0]))
    pixels = x.permute(2, 3, 0, 1).flatten(0, 1).index_select(0, torch.tensor(sources))
    products = _Products.apply(pixels, conv.weight.permute(2, 3, 1, 0).flatten(0, 1).contiguous(), runs)
    y = products.new_zeros(out * out, batch, conv.out_channels).index_add(0, torch.tensor(targets), products)
    return (y if conv.bias is None else y + conv.bias).unflatten(0, (out, out)).permute(2, 3, 0, 1)
