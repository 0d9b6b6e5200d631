"""What one model is trained on."""

from dataclasses import dataclass

from doubledip.lazy import Tensor


@dataclass(frozen=True)
class TrainingSet:
    """The records of one model. Use `dataclasses.replace` to give it other records or targets."""

    #: Which of the trainer's records the model may see, [n].
    rows: Tensor
    #: The distribution over classes that it should learn for each of them, [n, C].
    targets: Tensor
    seed: int

    def balancing_weights(self) -> Tensor:
        """A weight for each record, [n], that gives every class the same total."""
        return self.targets @ (1 / self.targets.sum(0).clamp(min=1))
