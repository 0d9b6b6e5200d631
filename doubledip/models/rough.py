"""A model in bfloat16: about twice as fast, for the queries that a little rounding cannot spoil."""

from collections.abc import Callable

import torch
from torch import Tensor

from doubledip.models.device import computing_in, fast_dtype
from doubledip.models.smoothing import Model

#: Rounding may move the logits by this share of what tells one image from another,
MOST_ERROR = 0.1
#: and by this share of what smoothing's noise moves them by in one copy.
MOST_OF_NOISE = 0.15


def roughly(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def rounded(images: Tensor) -> Tensor:
        with computing_in(fast_dtype(images.device)):
            return function(images).float()

    return rounded


@torch.no_grad()
def bears_rounding(model: Model, records: Tensor, batch: int, sigma: float = 0.0) -> bool:
    """Whether `roughly(model)` is close to `model` on these images. With `sigma`, also beside such noise."""
    if fast_dtype(records.device) == torch.float32:
        return False

    def logits(function: Model, images: Tensor) -> Tensor:
        found = torch.cat([function(part) for part in images.split(batch)], 1)
        return found - found.mean(-1, keepdim=True)

    # The answers for the records themselves may be looked up, which would hide the rounding.
    images = records.lerp(records.roll(1, 0), 0.1)
    exact = logits(model, images)
    allowed = MOST_ERROR * (exact - exact.mean(1, keepdim=True)).norm()
    if sigma:
        noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(0)).to(images.device)
        moved = logits(model, (images + sigma * noise).clamp(0, 1)) - exact
        allowed = allowed.minimum(MOST_OF_NOISE * moved.norm())
    try:
        return bool((logits(roughly(model), images) - exact).norm() < allowed)
    except Exception:  # A user's layer that takes no bfloat16 fails in any way it likes.
        return False
