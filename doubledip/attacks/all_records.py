"""What an attack that works on all the records at once is given in place of a chunk."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from doubledip.attacks.oracles import LabelOracle
from doubledip.lazy import Tensor, torch
from doubledip.models.pixels import to_tensor
from doubledip.models.smoothing import Model


@dataclass(frozen=True)
class Weights:
    """A model as whoever holds its weights can run it: without smoothing, and open to inspection."""

    #: From images to logits [1, B, C], before a defense alters them.
    model: Model
    #: The module that holds its layers which may have been trained, apart from the head; None if none were.
    body: "torch.nn.Module | None" = None
    #: The pretrained tensors that `body` started from, by name, as far as they are public.
    initial: Mapping[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class AllRecords:
    """Every record that the attacker holds, in an order that does not depend on membership."""

    pixels: np.ndarray  # uint8 [N, H, W, 3]
    labels: Tensor
    generator: "torch.Generator"
    #: How many images to pass through a model at once.
    batch: int
    #: Its `shared_labels` draws on the budgets of all the records that are scored.
    target: LabelOracle
    #: Given to attacks whose access is "weights".
    weights: Weights | None
    #: From images to the features of the public backbone, if there is one.
    backbone: Callable[[Tensor], Tensor] | None

    def images(self, rows: Tensor) -> Tensor:
        """Float [len(rows), 3, H, W] in [0, 1]."""
        return to_tensor(self.pixels[rows.cpu().numpy()], self.labels.device)

    @property
    def rows(self) -> Tensor:
        return torch.arange(len(self.labels), device=self.labels.device)

    def batches(self, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The images and labels of `rows`, a batch at a time."""
        for part in rows.split(self.batch):
            yield self.images(part), self.labels[part]
