"""The interface of a defense. Built-in defenses and users' own implement the same class."""

from abc import abstractmethod
from typing import ClassVar

from doubledip.lazy import Tensor
from doubledip.models.file_format import TrainedModel
from doubledip.spec.methods import Method
from doubledip.spec.recipe import Recipe
from doubledip.training.sets import TrainingSet
from doubledip.training.trainer import Trainer


class Defense(Method):
    """A way of training a model. Its fields are its settings."""

    #: Whether a network trained from scratch must have GroupNorm in place of BatchNorm.
    group_norm_from_scratch: ClassVar[bool] = False

    @abstractmethod
    def train(self, trainer: Trainer, sets: list[TrainingSet]) -> list[TrainedModel]:
        """One model for each training set, which must depend on that set's records alone.

        There are several sets when reference models are trained.
        """

    def recipe(self, asked: Recipe, head_only: bool) -> Recipe:
        """The recipe that its model really follows. This becomes `trainer.recipe`, and MLflow logs it."""
        return asked

    def cost(self, head_only: bool) -> float:
        """Its work, in plain trainings by that recipe. `plan` and the progress bar use it."""
        return 1.0

    def answer(self, logits: Tensor) -> Tensor:
        """What the model tells of its logits [..., C], to attackers and to users alike."""
        return logits

    @property
    def changes_answers(self) -> bool:
        return type(self).answer is not Defense.answer
