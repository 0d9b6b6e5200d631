"""SELENA: a student learns each record's label from the teachers that the record was withheld from.

Tang et al., "Mitigating Membership Inference Attacks by Self-Distillation Through a Novel Ensemble
Architecture", USENIX Security 2022.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from doubledip.defenses.base import Defense
from doubledip.defenses.teachers import group_numbers, unseen_labels
from doubledip.lazy import Tensor, torch
from doubledip.models.file_format import TrainedModel
from doubledip.spec.keys import seed_of
from doubledip.training.sets import TrainingSet
from doubledip.training.trainer import Trainer


def withhold(defense: Selena, groups: np.ndarray, seed: int) -> Tensor:
    """Which teachers [T, n] do not see each record: a random few for each group."""
    draws = np.random.default_rng(seed_of(seed, "selena")).random((groups.max() + 1, defense.teachers))
    return torch.from_numpy(defense.withheld > draws.argsort(1)[groups].T)


class Selena(Defense):
    """Learns from many teachers, each of which saw only part of the images. It proves nothing."""

    teachers: int = Field(25, ge=2)
    #: How many of the teachers each record is withheld from.
    withheld: int = Field(10, ge=1)

    @model_validator(mode="after")
    def _some_teacher_sees_each_record(self) -> Self:
        if self.withheld >= self.teachers:
            raise ValueError(
                f"a record cannot be withheld from {self.withheld} of {self.teachers} teachers; "
                f"set withheld to {self.teachers - 1} or less"
            )
        return self

    def cost(self, head_only: bool) -> float:
        return self.teachers - self.withheld + 1.0

    def train(self, trainer: Trainer, sets: list[TrainingSet]) -> list[TrainedModel]:
        students = []
        for each in sets:
            withheld = withhold(self, group_numbers(trainer, each), each.seed)
            students.append(replace(each, targets=unseen_labels(trainer, each, withheld, trainer.recipe)))
        return trainer.train(students)
