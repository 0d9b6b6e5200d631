"""Plain training."""

from doubledip.defenses.registry import NoDefense
from doubledip.training.learner import Task
from doubledip.training.trainer import Fitted, Trainer


def train(defense: NoDefense, trainer: Trainer, tasks: list[Task]) -> list[Fitted]:
    return trainer.train(tasks)
