"""Labels for each record from models that never saw it."""

import numpy as np
import torch
from torch import Tensor

from doubledip.keys import seed_of
from doubledip.training.learner import Task
from doubledip.training.recipe import Recipe
from doubledip.training.trainer import Trainer


def group_numbers(trainer: Trainer, task: Task) -> np.ndarray:
    """Each of the task's records' group, numbered from 0 in order of appearance."""
    if trainer.groups is None:
        return np.arange(len(task.rows))
    _, first, group = np.unique(trainer.groups[task.rows.numpy()], return_index=True, return_inverse=True)
    return first.argsort().argsort()[group]


def unseen_labels(trainer: Trainer, task: Task, withheld: Tensor, recipe: Recipe) -> Tensor:
    """Train one teacher for each row of `withheld` [T, n], on the task's other records.

    Returns each record's mean softmax [n, C] over the teachers that it was withheld from.
    """
    taught = (~withheld).any(1)  # A teacher that is left no record knows nothing, and answers uniformly.
    teachers = [
        Task(task.rows[~held], task.targets[~held], seed_of(task.seed, "teacher", number))
        for number, held in enumerate(withheld[taught])
    ]
    logits = torch.zeros(len(withheld), *task.targets.shape)
    logits[taught] = trainer.consult(teachers, task.rows, recipe)
    return (logits.softmax(-1) * withheld[..., None]).sum(0) / withheld.sum(0)[:, None]
