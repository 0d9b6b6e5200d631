"""Labels for each record from models that never saw it."""

import numpy as np

from doubledip.lazy import Tensor, torch
from doubledip.spec.keys import seed_of
from doubledip.spec.recipe import Recipe
from doubledip.training.sets import TrainingSet
from doubledip.training.trainer import Trainer


def group_numbers(trainer: Trainer, each: TrainingSet) -> np.ndarray:
    """Each of the set's records' group, numbered from 0 in order of appearance."""
    if trainer.groups is None:
        return np.arange(len(each.rows))
    _, first, group = np.unique(trainer.groups[each.rows.numpy()], return_index=True, return_inverse=True)
    return first.argsort().argsort()[group]


def unseen_labels(trainer: Trainer, each: TrainingSet, withheld: Tensor, recipe: Recipe) -> Tensor:
    """Train one teacher for each row of `withheld` [T, n], on the set's other records.

    Returns each record's mean softmax [n, C] over the teachers that it was withheld from.
    """
    taught = (~withheld).any(1)  # A teacher that is left no record knows nothing, and answers uniformly.
    teachers = [
        TrainingSet(each.rows[~held], each.targets[~held], seed_of(each.seed, "teacher", number))
        for number, held in enumerate(withheld[taught])
    ]
    logits = torch.zeros(len(withheld), *each.targets.shape)
    logits[taught] = trainer.teacher_logits(teachers, each.rows, recipe)
    return (logits.softmax(-1) * withheld[..., None]).sum(0) / withheld.sum(0)[:, None]
