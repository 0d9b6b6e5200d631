"""Cross-fitting: the released model learns only from predictions of models that never saw the record.

A member's label still reaches the student by way of its neighbours' soft labels. The student cancels that
only if it fits the member's own soft label closely, which a head alone does only without weight decay.
"""

from dataclasses import replace

import numpy as np
from pydantic import Field

from doubledip.defenses.base import Defense
from doubledip.defenses.teachers import group_numbers, unseen_labels
from doubledip.lazy import Tensor, functional, torch
from doubledip.models.file_format import TrainedModel
from doubledip.models.pixels import to_tensor
from doubledip.spec.keys import seed_of
from doubledip.spec.recipe import Recipe
from doubledip.training.sets import TrainingSet
from doubledip.training.trainer import Trainer

#: The correlation of two thumbnails above which their images are near-duplicates.
ALIKE = 0.98
#: Where only the head trains, how far each model is fitted decides what leaks, so these replace the recipe.
TEACHER_HEAD = Recipe(epochs=10, lr=0.3, weight_decay=0.01)
STUDENT_HEAD = Recipe(epochs=50, lr=0.7, weight_decay=0)
_BLOCK = 256


def thumbnails(images: np.ndarray) -> Tensor:
    """For each image a unit vector that brightness, contrast and fine noise hardly move."""
    blocks = (
        to_tensor(images[start : start + _BLOCK], torch.device("cpu"))
        for start in range(0, len(images), _BLOCK)
    )
    small = torch.cat([functional.adaptive_avg_pool2d(block, 16) for block in blocks])
    return functional.normalize((small - small.mean((2, 3), keepdim=True)).flatten(1))


def bundle(groups: np.ndarray, thumbs: Tensor, labels: np.ndarray) -> np.ndarray:
    """Join groups that hold near-duplicates of one class, the most alike first.

    No join makes a bundle of more than a quarter of its class, or of two records if that is more. Where all
    the images of a class look alike, a teacher would otherwise have to label it without having seen any.
    """
    from scipy.cluster.hierarchy import DisjointSet

    pairs: list[tuple[float, int, int]] = []
    for start in range(0, len(thumbs), _BLOCK):
        closeness, nearest = (thumbs[start : start + _BLOCK] @ thumbs.T).topk(min(8, len(thumbs)))
        row, rank = (closeness > ALIKE).nonzero().T
        pairs += zip(
            closeness[row, rank].tolist(), (row + start).tolist(), nearest[row, rank].tolist(), strict=True
        )
    bundles, first = DisjointSet(range(len(groups))), np.unique(groups, return_index=True)[1]
    for record, group in enumerate(groups):
        bundles.merge(int(first[group]), record)
    room = np.maximum(2, np.bincount(labels) // 4)
    for _, one, other in sorted(pairs, reverse=True):
        if (
            labels[one] == labels[other]
            and bundles.subset_size(one) + bundles.subset_size(other) <= room[labels[one]]
        ):
            bundles.merge(one, other)
    return np.unique([bundles[record] for record in range(len(groups))], return_inverse=True)[1]


def deal(bundles: np.ndarray, labels: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each record's fold: bundles are dealt in turn, class by class, so every teacher sees each class."""
    classes = labels[np.unique(bundles, return_index=True)[1]]
    shuffle = np.random.default_rng(seed_of(seed, "crossfit")).random(len(classes))
    return np.lexsort((shuffle, classes)).argsort()[bundles] % folds


class Crossfit(Defense):
    """Learns each image's label from models that never saw that image. It proves nothing."""

    version = 2

    folds: int = Field(8, ge=2)

    def recipe(self, asked: Recipe, head_only: bool) -> Recipe:
        return STUDENT_HEAD.model_copy(update={"balance": asked.balance}) if head_only else asked

    def cost(self, head_only: bool) -> float:
        return 1 + (self.folds - 1) * (TEACHER_HEAD.epochs / STUDENT_HEAD.epochs if head_only else 1)

    def train(self, trainer: Trainer, sets: list[TrainingSet]) -> list[TrainedModel]:
        teaching = trainer.recipe
        if trainer.network.head_only:
            teaching = TEACHER_HEAD.model_copy(update={"balance": teaching.balance})
        thumbs, students = thumbnails(trainer.images), []
        for each in sets:
            labels = trainer.labels[each.rows].numpy()
            bundles = bundle(group_numbers(trainer, each), thumbs[each.rows], labels)
            folds = deal(bundles, labels, self.folds, each.seed)
            withheld = torch.from_numpy(folds == np.unique(folds)[:, None])
            students.append(replace(each, targets=unseen_labels(trainer, each, withheld, teaching)))
        return trainer.train(students)
