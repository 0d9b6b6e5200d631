"""Plain training."""

from doubledip.defenses.base import Defense
from doubledip.models.file_format import TrainedModel
from doubledip.training.sets import TrainingSet
from doubledip.training.trainer import Trainer


class NoDefense(Defense):
    name = "none"

    def train(self, trainer: Trainer, sets: list[TrainingSet]) -> list[TrainedModel]:
        return trainer.train(sets)
