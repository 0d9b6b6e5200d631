"""The settings of Stage 1."""

from pydantic import Field

from doubledip.spec.settings import Settings


class Recipe(Settings):
    """SGD with momentum, a short warm-up and a cosine decay. What is None follows from what is trained."""

    epochs: int = Field(30, ge=1)
    #: The body's peak learning rate, which the head's follows; the head's own if nothing else trains.
    lr: float | None = Field(None, gt=0)
    batch_size: int | None = Field(None, ge=2)
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: float | None = Field(None, ge=0)
    #: A batch's gradient is scaled down to this norm if it is longer.
    max_grad_norm: float = Field(2.0, gt=0)
    #: Whether rare classes weigh as much in the loss as common ones.
    balance: bool = False
