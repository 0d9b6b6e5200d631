"""SELENA: a student learns each record's label from the teachers that the record was withheld from.

Tang et al., "Mitigating Membership Inference Attacks by Self-Distillation Through a Novel Ensemble
Architecture", USENIX Security 2022.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from doubledip.defenses.registry import Selena
from doubledip.defenses.teachers import group_numbers, unseen_labels
from doubledip.keys import seed_of
from doubledip.training.learner import Task
from doubledip.training.trainer import Fitted, Trainer


def withhold(defense: Selena, groups: np.ndarray, seed: int) -> Tensor:
    """Which teachers [T, n] do not see each record: a random few for each group."""
    draws = np.random.default_rng(seed_of(seed, "selena")).random((groups.max() + 1, defense.teachers))
    return torch.from_numpy(defense.withheld > draws.argsort(1)[groups].T)


def train(defense: Selena, trainer: Trainer, tasks: list[Task]) -> list[Fitted]:
    students = []
    for task in tasks:
        withheld = withhold(defense, group_numbers(trainer, task), task.seed)
        students.append(replace(task, targets=unseen_labels(trainer, task, withheld, trainer.recipe)))
    return trainer.train(students)
