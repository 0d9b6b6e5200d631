"""The only way by which a private head learns of the records: clipped sums with noise, within a budget."""

import math

import numpy as np
import torch
from torch import Tensor

from doubledip.defenses.privacy.noise import with_noise


def by_size(units: np.ndarray) -> list[Tensor]:
    """For each size of unit, the places [units, size] of the records that share a number in `units`."""
    order = np.argsort(units, kind="stable")
    _, starts, sizes = np.unique(units[order], return_index=True, return_counts=True)
    return [
        torch.from_numpy(order[starts[sizes == size, None] + np.arange(size)]) for size in np.unique(sizes)
    ]


class PrivateSums:
    """Noisy sums over one set of records. All of them together reveal as much as one sum with `noise` would.

    A sum that takes a share of the budget gets the noise `noise / sqrt(share)`. Under Gaussian differential
    privacy these shares add up exactly, even if each is chosen after seeing the earlier sums.
    """

    def __init__(self, units: np.ndarray, noise: float) -> None:
        """Records with the same number in `units` are protected together."""
        self.noise = noise
        #: The share of the budget that is not spent yet.
        self.remaining = 1.0
        self._units = by_size(units)

    def deviation(self, share: float) -> float:
        return self.noise / math.sqrt(share)

    def release(self, left: Tensor, right: Tensor, weights: Tensor, share: float) -> Tensor:
        """The noisy sum [A, B] of the records' weighted outer products of `left` [N, A] and `right` [N, B].

        A record's rows and weight may depend only on that record and on sums that were released before.
        """
        self.remaining -= share
        if self.remaining < -1e-12:
            raise RuntimeError("the privacy budget is overspent")
        return with_noise(self.clipped(left, right, weights), self.deviation(share))

    def clipped(self, left: Tensor, right: Tensor, weights: Tensor) -> Tensor:
        """The sum, with each unit's part of it cut to the length of its largest weight, and to 1 at most."""
        left, right = (left * weights[:, None]).double(), right.double()
        for records in self._units:
            a, b = left[records], right[records]
            # The length of a sum of outer products, without forming it.
            lengths = ((a @ a.mT) * (b @ b.mT)).sum((1, 2)).clamp(min=1e-24).sqrt()
            limits = weights[records].amax(1).clamp(max=1)
            left[records] = a * (limits / lengths).clamp(max=1)[:, None, None]
        return left.T @ right
