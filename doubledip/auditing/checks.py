"""The mistakes that would make an audit lie: each one stops it, or rules out a pass."""

import sys
from dataclasses import dataclass, field

import numpy as np
import torch

from doubledip.attacks.oracles import margins
from doubledip.auditing import set_checks
from doubledip.auditing.alternatives import Search
from doubledip.auditing.labels import misnumbered, near_chance
from doubledip.auditing.outputs import Outputs
from doubledip.auditing.preprocessing import Preprocessing
from doubledip.auditing.sets import Sets
from doubledip.errors import InputError
from doubledip.models.pixels import to_tensor
from doubledip.models.smoothing import Model
from doubledip.pipeline.context import Context
from doubledip.pipeline.split import Split


@torch.no_grad()
def logits_for(model: Model, images: np.ndarray, context: Context) -> torch.Tensor:
    batches = np.split(images, range(context.batch, len(images), context.batch))
    return torch.cat([model(to_tensor(batch, context.device))[0].cpu() for batch in batches])


@dataclass
class Checks:
    #: Whether a mistake stops the audit. Otherwise it becomes a warning.
    strict: bool
    #: These go into the report, so they name no record and no group.
    warnings: list[str] = field(default_factory=list)

    def stop(self, complaint: str | None) -> None:
        """A complaint's first line says what is wrong, and any further ones name records."""
        if not complaint:
            return
        what, newline, records = complaint.partition("\n")
        if self.strict:
            raise InputError(f"{what}{newline}{records}\nTo audit it as it is, add --set checks=false")
        self.warn(what.removesuffix(":"))

    def warn(self, complaint: str | None) -> None:
        if complaint:
            print(f"warning: {complaint}", file=sys.stderr)
            self.warnings.append(complaint)

    def of_sets(self, sets: Sets) -> None:
        self.stop(set_checks.shared_groups(*sets.datasets))
        self.stop(set_checks.shared_copies(*sets.datasets))
        if sets.size_guessed:
            height, width = sets.images.shape[1:3]
            self.warn(
                f"the images were resized to {height} x {width}, and the model may have been trained on "
                "other pixels; set its own `resize` and `crop`, or confirm the size with `image_size`"
            )

    def of_model(self, outputs: Outputs, split: Split, logits: torch.Tensor, context: Context) -> None:
        """`logits` are the model's for the whole split."""

        def margins_of(found: torch.Tensor, records: np.ndarray | slice) -> np.ndarray:
            return margins(found[None], torch.tensor(split.labels[records]), runner_up=True)[0].numpy()

        def margins_after(preprocessing: Preprocessing, records: np.ndarray) -> np.ndarray:
            if preprocessing == outputs.audited.preprocessing:
                return margins_of(logits[records], records)
            return margins_of(
                logits_for(outputs.after(preprocessing), split.images[records], context), records
            )

        self.stop(unsteady(outputs.model, to_tensor(split.starts[: context.batch], context.device)))
        apart = set_checks.told_apart(split)
        self.warn(apart)
        self.warn(set_checks.swapped(split, margins_of(logits, slice(None))))
        if not outputs.audited.protected:
            self.stop(Search(outputs.audited, split, margins_after, sets_alike=not apart).complaint())
        predicted = logits.argmax(-1).numpy()
        self.stop(misnumbered(split.labels, predicted, split.member))
        self.stop(near_chance(split.labels[split.member], predicted[split.member]))


@torch.no_grad()
def unsteady(model: Model, sample: torch.Tensor) -> str | None:
    """An image's answer must depend neither on luck nor on the other images in its batch."""
    half = max(1, len(sample) // 2)
    together, apart = model(sample)[0, :half].softmax(-1), model(sample[:half])[0].softmax(-1)
    if torch.allclose(together, apart, atol=0.01):
        return None
    return (
        "the model's answer for an image changes from call to call, as in training mode; "
        "turn off its dropout and fix its BatchNorm statistics"
    )
