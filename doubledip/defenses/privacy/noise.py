"""Secret randomness, from the operating system's cryptographic generator. It has no seed to recover."""

import math
from concurrent.futures import ThreadPoolExecutor
from os import urandom

import numpy as np
import torch
from torch import Tensor

#: Larger draws are made in pieces of this many values side by side, since one thread cannot feed a GPU.
PIECE, THREADS = 2**18, 8


def uniform(*shape: int, device: torch.device | str = "cpu") -> Tensor:
    """Float64 values strictly between 0 and 1, of 52 random bits each."""
    words = np.empty(math.prod(shape), np.int64)

    def fill(piece: np.ndarray) -> None:
        piece[:] = np.frombuffer(urandom(piece.nbytes), np.int64)

    if len(words) <= PIECE:
        fill(words)
    else:
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(fill, np.split(words, range(PIECE, len(words), PIECE))))
    bits = (torch.from_numpy(words).to(device) >> 12) & (2**52 - 1)
    return ((bits.double() + 0.5) / 2**52).reshape(shape)


def with_noise(total: Tensor, deviation: float) -> Tensor:
    """`total` plus Gaussian noise, as float32.

    The sum is made in float64 and then rounded, because the last bits of a floating-point sum can give away
    what the noise was added to (Mironov 2012; Jin et al. 2022).
    """
    gaussian = torch.special.ndtri(uniform(*total.shape, device=total.device))
    return (total.double() + deviation * gaussian).float()
