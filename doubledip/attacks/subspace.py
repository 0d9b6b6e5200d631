"""Random directions drawn from where image classifiers are most sensitive."""

import math

import torch
from torch import Tensor

#: Brightness, red against blue, and green against magenta.
COLOURS = ((1.0, 1.0, 1.0), (1.0, 0.0, -1.0), (1.0, -2.0, 1.0))
#: For each: the amplitude, and the frequency at which it fades, as a share of the highest one used.
AMPLITUDES = (1.0, 1.1, 1.8)
CUTOFFS = (0.8, 0.4, 0.35)
#: Frequencies used along one side, however large the image is.
FREQUENCIES = 64


class Subspace:
    """Shapes white noise into detail in brightness and broad patches of colour."""

    def __init__(self, height: int, width: int, device: torch.device) -> None:
        self._down, self._across = _cosines(height, device), _cosines(width, device)
        down, across = (torch.linspace(0, 1, len(basis)) for basis in (self._down, self._across))
        frequency = torch.hypot(down[:, None], across)
        amplitudes, cutoffs = torch.tensor([AMPLITUDES, CUTOFFS])[..., None, None]
        # Never zero, so that no direction is out of reach.
        self._spectrum = (amplitudes * torch.exp(-((frequency / cutoffs) ** 4))).clamp(min=0.1).to(device)
        self._colours = torch.nn.functional.normalize(torch.tensor(COLOURS, device=device))
        self.shape = self._spectrum.shape

    def __call__(self, noise: Tensor) -> Tensor:
        """White noise [..., *shape] to images [..., 3, H, W]."""
        mixed = torch.einsum("...khw,kc->...chw", noise * self._spectrum, self._colours)
        return self._down.T @ mixed @ self._across


def _cosines(side: int, device: torch.device) -> Tensor:
    """The lowest rows of the orthonormal cosine transform."""
    phase = torch.arange(min(side, FREQUENCIES))[:, None] * (torch.arange(side) + 0.5) * math.pi / side
    return torch.nn.functional.normalize(phase.cos()).to(device)
