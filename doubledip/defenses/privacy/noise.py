"""Secret randomness, from the operating system's cryptographic generator. It has no seed to recover."""

import math
from os import urandom

import numpy as np
import torch
from torch import Tensor


def uniform(*shape: int) -> Tensor:
    """Float64 values strictly between 0 and 1, of 52 random bits each."""
    bits = np.frombuffer(urandom(8 * math.prod(shape)), np.uint64) >> np.uint64(12)
    return torch.from_numpy((bits + 0.5) / 2**52).reshape(shape)


def with_noise(total: Tensor, deviation: float) -> Tensor:
    """`total` plus Gaussian noise, as float32.

    The sum is made in float64 and then rounded, because the last bits of a floating-point sum can give away
    what the noise was added to (Mironov 2012; Jin et al. 2022).
    """
    gaussian = torch.special.ndtri(uniform(*total.shape)).to(total.device)
    return (total.double() + deviation * gaussian).float()
