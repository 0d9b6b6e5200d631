"""Cross-fitting: the released model learns only from predictions of models that never saw the record."""

from dataclasses import replace

import numpy as np
import torch

from doubledip.defenses.registry import Crossfit
from doubledip.defenses.teachers import group_numbers, unseen_labels
from doubledip.training.learner import Task
from doubledip.training.trainer import Fitted, Trainer


def train(defense: Crossfit, trainer: Trainer, tasks: list[Task]) -> list[Fitted]:
    students = []
    for task in tasks:
        folds = group_numbers(trainer, task) % defense.folds
        withheld = torch.from_numpy(folds == np.arange(defense.folds)[:, None])
        students.append(replace(task, targets=unseen_labels(trainer, task, withheld)))
    return trainer.train(students)
