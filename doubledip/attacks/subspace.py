"""Random directions, drawn first from where image classifiers are most sensitive."""

import math
from collections import deque

from doubledip.attacks.boundary import unit
from doubledip.attacks.oracles import Chunk, LabelOracle
from doubledip.lazy import Tensor, functional, torch

#: Brightness, red against blue, and green against magenta.
COLOURS = ((1.0, 1.0, 1.0), (1.0, 0.0, -1.0), (1.0, -2.0, 1.0))
#: For each: the amplitude, and the frequency at which it fades, as a share of the highest one used.
AMPLITUDES = (1.0, 1.1, 1.8)
CUTOFFS = (0.8, 0.4, 0.35)
FLOOR = 0.1
#: Probes follow a change's local energy to this power. Above a half, they pile up on a few pixels.
FOCUS = 0.45
#: Frequencies used along one side, however large the image is.
FREQUENCIES = 64
#: A gradient of the public backbone is taken once for this many probes, and this many are kept.
REFRESH, KEPT = 4, 8
#: Each is weighted by a random number that varies over so many cells across and down the image.
CELLS = 3
#: The share of plain noise beside those gradients, since the model may heed what the backbone does not.
PLAIN = 0.6


class Subspace:
    """Noise with detail in brightness and broad patches of colour, or `white` noise in every pixel."""

    def __init__(self, chunk: Chunk[LabelOracle], *, white: bool) -> None:
        self._randn, self._white = chunk.randn, white
        device, shape = chunk.images.device, chunk.images.shape[1:]
        self._down, self._across = (_cosines(side).to(device) for side in shape[1:])
        down, across = (torch.linspace(0, 1, len(basis)) for basis in (self._down, self._across))
        amplitudes, cutoffs = torch.tensor([AMPLITUDES, CUTOFFS])[..., None, None]
        fade = torch.exp(-((torch.hypot(down[:, None], across) / cutoffs) ** 4))
        self._spectrum = (amplitudes * fade).clamp(min=FLOOR).to(device)
        self._colours = functional.normalize(torch.tensor(COLOURS, device=device))
        self._shape = shape if white else self._spectrum.shape
        self.dimensions = self._shape.numel()

    def draw(self, count: int, changes: Tensor, *, progress: int) -> Tensor:
        """[count, *changes.shape], strongest in the parts of each image that its change has favoured so far.

        Both preferences fade as the `progress` of earlier probes uses them up, so any direction is reached.
        """
        noise = self._randn(count, len(changes), *self._shape)
        if self._white:
            return noise
        trust = 1 / (1 + (progress / self.dimensions) ** 2)
        noise = torch.einsum("...khw,kc->...chw", noise * self._spectrum**trust, self._colours)
        return self._down.T @ noise @ self._across * _energy(changes) ** (FOCUS * trust)


class FeatureDirections:
    """Directions in which the public backbone's features change, which other networks tend to heed too.

    They are gradients of random sums of the features. A gradient costs several
    queries, so each probe is a new patchwork of the last few.
    """

    def __init__(self, chunk: Chunk[LabelOracle], records: int) -> None:
        self._chunk, self._records = chunk, records
        self._gradients: deque[Tensor] = deque(maxlen=KEPT)

    def added_to(self, noise: Tensor, points: Tensor, places: Tensor, *, progress: int) -> Tensor:
        """`noise` [count, B, 3, H, W] plus such directions at the `points` of the records at `places`."""
        chunk = self._chunk
        assert chunk.feature_gradients
        if progress % REFRESH == 0:
            gradients = points.new_zeros(self._records, *points.shape[1:])
            self._gradients.append(gradients.index_copy(0, places, unit(chunk.feature_gradients(points))))
        total = torch.zeros_like(noise)
        for gradients in self._gradients:
            weights = chunk.randn(*noise.shape[:2], CELLS, CELLS)
            weights = functional.interpolate(weights, points.shape[2:], mode="bilinear")
            total.addcmul_(weights[:, :, None], gradients[places])
        return unit(total) + PLAIN * unit(noise)


def _energy(changes: Tensor) -> Tensor:
    """The mean square around each pixel, over about a tenth of the image's side."""
    coarse = functional.adaptive_avg_pool2d(changes.square().mean(1, keepdim=True), 32)
    return functional.interpolate(
        functional.avg_pool2d(coarse, 3, 1, 1, count_include_pad=False), changes.shape[2:]
    )


def _cosines(side: int) -> Tensor:
    """The lowest rows of the orthonormal cosine transform."""
    frequencies = torch.arange(min(side, FREQUENCIES))[:, None]
    return functional.normalize(torch.cos(frequencies * (torch.arange(side) + 0.5) * math.pi / side))
