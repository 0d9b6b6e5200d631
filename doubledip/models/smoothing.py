"""Stage 2: the classifier whose probabilities are averaged over Gaussian-noised copies of its input."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable

import numpy as np

from doubledip.lazy import Tensor, torch

#: Images [B, 3, H, W] in [0, 1] to the logits [M, B, C] of M models at once.
Model = Callable[[Tensor], Tensor]

#: Values in one draw of noise, and draws held at once. They bound memory, and `batch` affects neither.
BLOCK_VALUES = 2**20
DRAWS_HELD = 16
#: Stands for the logarithm of zero, so that sums and squares of log-probabilities stay finite.
LOG_ZERO = -1e9


class Smoothed:
    """`model` under fresh noise for each query. Without a `generator`, the noise is seeded by the OS."""

    def __init__(
        self, model: Model, *, sigma: float, samples: int, batch: int, generator: torch.Generator | None
    ) -> None:
        self.model = model
        self.sigma = sigma
        self.samples = samples if sigma > 0 else 1
        self.batch = batch
        #: Known from the first answer on.
        self.classes = 0
        # NumPy seeds itself with 128 bits; torch's CPU generator keeps 32, few enough to try them all.
        self._source = np.random.default_rng() if generator is None else generator

    def with_samples(self, samples: int) -> Smoothed:
        """The same classifier and source of noise, averaging another number of copies."""
        other = copy.copy(self)
        other.samples = samples
        return other

    def with_model(self, model: Model) -> Smoothed:
        """The same smoothing and source of noise, round another model."""
        other = copy.copy(self)
        other.model = model
        return other

    def log_probabilities(self, images: Tensor) -> Tensor:
        """The average's logarithm, float64 [M, B, C]; differentiable if `images` require a gradient."""
        with torch.set_grad_enabled(images.requires_grad):
            average = torch.cat([self._average(block) for block in self._blocks(images)], 1)
            # A probability within 1e-16 of one has lost its digits, but the other classes still hold them.
            certain = average > -0.1
            rest = average.masked_fill(certain, LOG_ZERO).exp().sum(-1, keepdim=True)
            average = torch.where(certain, torch.log1p(-rest.clamp(max=0.5)), average)
            # The zero term gives a gradient to a model that ignores its input.
            return average + 0 * images[:, 0, 0, :1]

    def labels(self, images: Tensor) -> Tensor:
        """The average's labels [M, B], skipping the copies that could no longer change them."""
        with torch.no_grad():
            return torch.cat([self._vote(block) for block in self._blocks(images)], 1)

    def _blocks(self, images: Tensor) -> tuple[Tensor, ...]:
        return images.split(max(1, BLOCK_VALUES // images[0].numel()) if self.sigma > 0 else self.batch)

    def _average(self, block: Tensor) -> Tensor:
        total = None
        for done in range(0, self.samples, DRAWS_HELD):
            part = self._forward(self._copies(block, min(DRAWS_HELD, self.samples - done))).logsumexp(1)
            total = part if total is None else torch.logaddexp(total, part)
        assert total is not None
        return total - math.log(self.samples)

    def _vote(self, block: Tensor) -> Tensor:
        count = min(DRAWS_HELD, self.samples // 2 + 1)
        total = self._forward(self._copies(block, count)).exp().sum(1)
        left = self.samples - count
        while left:
            first, second = total.topk(2).values.unbind(-1)
            lead = (first - second).amin(0)
            undecided = lead <= left
            count = min(DRAWS_HELD, left)
            if undecided.any():
                # One copy adds at most 1 to a lead, so no image is decided sooner than this.
                count = min(count, int((left - lead[undecided].max()) / 2) + 1)
            # Noise is drawn for decided images too, so that each copy is the one the full average would see.
            copies = self._copies(block, count)[:, undecided]
            if undecided.any():
                total[:, undecided] += self._forward(copies).exp().sum(1)
            left -= count
        return total.argmax(-1)

    def _copies(self, block: Tensor, count: int) -> Tensor:
        if self.sigma == 0:
            return block[None]
        noise = torch.stack([self._noise(block.shape) for _ in range(count)]).to(block.device)
        return torch.add(block, noise, alpha=self.sigma).clamp(0, 1)

    def _noise(self, shape: torch.Size) -> Tensor:
        if isinstance(self._source, torch.Generator):
            return torch.randn(shape, generator=self._source, device=self._source.device)
        return torch.from_numpy(self._source.standard_normal(tuple(shape), dtype=np.float32))

    def _forward(self, copies: Tensor) -> Tensor:
        """Copies [S, B, 3, H, W] to log-probabilities [M, S, B, C]."""
        logits = torch.cat([self.model(part) for part in copies.flatten(0, 1).split(self.batch)], 1)
        self.classes = logits.shape[-1]
        answers = logits.double().log_softmax(-1)
        if answers.isnan().any():
            raise FloatingPointError(
                "the model returned NaN or infinite scores; check its weights and inputs"
            )
        return answers.clamp(min=LOG_ZERO).unflatten(1, copies.shape[:2])
