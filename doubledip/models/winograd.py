"""3x3 convolutions of small, deep feature maps with about a quarter of the multiplications.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016. Each tile of the output is
`Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A`. On a small map each transform of all tiles is one matrix product.
"""

import math
from functools import cache

import torch
from torch import Tensor

#: Where the polynomials are evaluated, for tiles of 2 and of 4 pixels. Infinity is the last point of both.
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}


def _powers(points: tuple[float, ...], terms: int) -> Tensor:
    """From a polynomial's coefficients to its values at `points` and at infinity."""
    finite = torch.tensor(points, dtype=torch.float64)[:, None] ** torch.arange(terms)
    return torch.cat([finite, torch.eye(terms, dtype=torch.float64)[-1:]])


@cache
@torch.inference_mode(False)
def _transforms(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """The matrices from a map to its tiles, from their products to a map, and from a kernel to a tile."""
    tile = 2 if side == 2 else 4
    span, tiles, points = tile + 2, math.ceil(side / tile), _POINTS[tile]
    read = torch.zeros(span, tiles, tiles * tile + 2, dtype=torch.float64)
    write = torch.zeros(span, tiles, tiles * tile, dtype=torch.float64)
    for n in range(tiles):
        read[:, n, n * tile : n * tile + span] = _powers(points, span).inverse().T
        write[:, n, n * tile : (n + 1) * tile] = _powers(points, tile)
    read, write = (
        torch.einsum("aih,bjw->abijhw", one, one).reshape(-1, side * side)
        for one in (read[..., 1 : side + 1], write[..., :side])
    )
    return read, write, torch.kron(_powers(points, 3), _powers(points, 3))


class Winograd:
    """A convolution with stride 1 and padding 1, for square maps of one size."""

    def __init__(self, weight: Tensor, bias: Tensor | None, side: int) -> None:
        self.read, self.write, lift = (matrix.to(weight) for matrix in _transforms(side))
        self.weight = (lift @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(len(lift), -1, len(weight))
        self.bias = bias

    def __call__(self, x: Tensor) -> Tensor:
        batch, channels, side, _ = x.shape
        tiles = self.read @ x.permute(2, 3, 0, 1).reshape(side * side, -1)
        products = torch.bmm(tiles.view(len(self.weight), -1, channels), self.weight)
        y = (self.write.T @ products.view(len(self.write), -1)).view(side, side, batch, -1)
        return (y if self.bias is None else y + self.bias).permute(2, 3, 0, 1)
