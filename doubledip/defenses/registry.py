"""Every defense's settings. Each names the module whose `train(defense, trainer, tasks)` carries it out."""

from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from doubledip.settings import Method


class Defense(Method):
    module: ClassVar[str]
    #: Whether a network trained from scratch must have GroupNorm in place of BatchNorm.
    group_norm_from_scratch: ClassVar[bool] = False
    #: Whether the model's scores are served through `hamp.rank_only`.
    rank_only_scores: ClassVar[bool] = False

    @property
    def passes(self) -> float:
        """Its cost, in plain trainings."""
        return 1.0

    def for_head(self) -> Self:
        """The same defense without the settings that a head alone ignores, which then share its models."""
        return self


class NoDefense(Defense):
    name = "none"
    module = "doubledip.defenses.none"


class L1(Defense):
    name = "l1"
    module = "doubledip.defenses.penalty"
    shorthand = "strength"

    strength: float = Field(0.001, ge=0)


class L2(Defense):
    name = "l2"
    module = "doubledip.defenses.penalty"
    shorthand = "strength"

    strength: float = Field(0.1, ge=0)


class DP(Defense):
    name = "dp"
    module = "doubledip.defenses.dp"
    shorthand = "epsilon"
    group_norm_from_scratch = True

    epsilon: float = Field(8.0, ge=0.05, le=1000)
    delta: float = Field(1e-5, ge=1e-12, lt=1)
    #: The largest norm of one record's gradient.
    clip: float = Field(1.0, gt=0)

    @property
    def passes(self) -> float:
        return 4.0


class Selena(Defense):
    name = "selena"
    module = "doubledip.defenses.selena"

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

    @property
    def passes(self) -> float:
        return self.teachers - self.withheld + 1.0


class Hamp(Defense):
    name = "hamp"
    module = "doubledip.defenses.hamp"
    rank_only_scores = True

    #: The entropy of the soft labels, as a share of the largest possible.
    gamma: float = Field(0.95, ge=0, lt=1)
    #: The weight of the reward for uncertain predictions.
    alpha: float = Field(0.001, ge=0)


class RelaxLoss(Defense):
    name = "relaxloss"
    module = "doubledip.defenses.relaxloss"
    shorthand = "alpha"

    #: The mean cross-entropy at which the members are held.
    alpha: float = Field(1.0, gt=0)


class Crossfit(Defense):
    name = "crossfit"
    module = "doubledip.defenses.crossfit"

    folds: int = Field(8, ge=2)
    #: Whether a student with a trained body has the recipe's weight decay.
    student_decay: bool = True

    def for_head(self) -> Self:
        return self.model_copy(update={"student_decay": False})

    @property
    def identity(self) -> tuple[str, int, dict[str, Any]]:
        # Stores hold students without decay under a key that does not mention it.
        return super().identity if self.student_decay else (self.name, self.version, {"folds": self.folds})

    @property
    def passes(self) -> float:
        return float(self.folds)


DEFENSES: dict[str, type[Defense]] = {
    kind.name: kind for kind in (NoDefense, L1, L2, DP, Selena, Hamp, RelaxLoss, Crossfit)
}
