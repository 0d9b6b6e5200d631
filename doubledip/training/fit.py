"""Stage 1: train one model, or many on subsets of the same records."""

from collections.abc import Sequence
from importlib import import_module

import numpy as np
import torch

from doubledip.defenses.registry import Defense
from doubledip.models.network import Network
from doubledip.training.learner import Task
from doubledip.training.recipe import Recipe
from doubledip.training.session import Session
from doubledip.training.trainer import Fitted, Trainer

__all__ = ["Fitted", "fit"]


def fit(
    network: Network,
    images: np.ndarray,
    labels: np.ndarray,
    *,
    subsets: np.ndarray,
    groups: np.ndarray | None,
    recipe: Recipe,
    defense: Defense,
    seeds: Sequence[int],
    session: Session,
) -> list[Fitted]:
    """One model for each row of `subsets` [M, N], which marks the records that the model may depend on.

    `images` are uint8 [N, H, W, 3]. Records of one group are withheld from a defense's teachers together.
    """
    classes = torch.tensor(labels, dtype=torch.int64)
    tasks = []
    for subset, seed in zip(subsets, seeds, strict=True):
        rows = torch.from_numpy(np.flatnonzero(subset))
        targets = torch.nn.functional.one_hot(classes[rows], network.architecture.classes).float()
        tasks.append(Task(rows, targets, int(seed)))
    work = float(subsets.sum()) * defense.passes
    trainer = Trainer(network, images, classes, groups, recipe, session, work)
    fitted = import_module(defense.module).train(defense, trainer, tasks)
    session.advance(1.0)
    return fitted
