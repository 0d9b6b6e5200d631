"""The interface of an attack. Built-in attacks and users' own implement the same class."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, get_args

import numpy as np
from pydantic import Field

from doubledip.attacks.oracles import Measured
from doubledip.lazy import Tensor
from doubledip.spec.methods import Method

#: What an attack is given of the model, from least to most.
Access = Literal["labels", "scores", "gradients", "weights"]

#: A forward and a backward pass to the input, in forward passes.
GRADIENT_COST = 2.5


@dataclass(frozen=True)
class ModelTraits:
    """What is known of a model before it is attacked, which decides the attacks that apply to it."""

    #: The most that it can give an attack.
    access: Access
    #: Whether reference models can be trained like it.
    references: bool
    #: Whether all but its last layer is a backbone that anyone can download.
    public_trunk: bool
    #: Whether it ends in a linear layer, as every model that doubledip trains does.
    linear_head: bool = True


class Attack(Method):
    """Gives each record a score, higher meaning member. Its fields are its settings."""

    access: ClassVar[Access] = "labels"
    #: Whether it needs models that were trained with and without each record: `chunk.references`.
    needs_references: ClassVar[bool] = False
    #: Whether those give their own logits, where the defense would have altered their answers.
    needs_reference_logits: ClassVar[bool] = False
    #: Whether `measure` is called once, with `AllRecords`. Those that `records` leaves out are among them.
    #: An attack with access to the weights must say so, and finds them there.
    all_at_once: ClassVar[bool] = False
    #: Whether it takes their gradients, which needs far more of a GPU's memory.
    differentiates_references: ClassVar[bool] = False
    #: Whether it explores with `chunk.target.roughly()`, and so gains from a model that bears rounding.
    explores_roughly: ClassVar[bool] = False
    #: Whether it runs `span`'s linear algebra, which `plan` counts apart from forward passes.
    solves_span: ClassVar[bool] = False
    #: Whether it is skipped at sigma 0.
    needs_smoothing: ClassVar[bool] = False
    #: The score above which a record is called a member, where the attack has no threshold to choose.
    fixed_threshold: ClassVar[float | None] = None
    #: Whether its score is a distance to the boundary, which is 0 for a misclassified record.
    is_distance: ClassVar[bool] = False

    #: Attack at most this many members, and this many non-members.
    records: int | None = Field(None, ge=1)

    @abstractmethod
    def measure(self, chunk: Any, /) -> dict[str, Tensor]:
        """Query the model about a `Chunk` of records, and return tensors with one row for each record."""

    def score(self, measured: Measured, inside: Any) -> np.ndarray:
        """Scores [N] from what `measure` returned for all the chunks; by default, its tensor "score".

        With reference models, `inside[r, n]` says whether model r trained on record n. Return [N, L] to
        offer L candidate scores, of which one is chosen like a threshold.
        """
        return measured["score"]

    @property
    def budget(self) -> int:
        """The most queries that the model answers about one record."""
        return 1

    @property
    def cost(self) -> float:
        """Expected forward passes of the model per record, without smoothing. `plan` adds these up."""
        return self.budget

    @property
    def reference_cost(self) -> float:
        """The same for the reference models."""
        return self.cost if self.needs_references else 0

    @property
    def guide_cost(self) -> float:
        """The same for the public backbone, which is never smoothed."""
        return 0

    @property
    def asks_once(self) -> bool:
        """Whether it needs no more than one forward pass of each record, through each model."""
        return self.cost == 1 and self.reference_cost <= 1

    @property
    def label_only(self) -> bool:
        """Whether it counts towards `asr`. Gradient attacks do, as in the paper."""
        return self.access in ("labels", "gradients")

    @property
    def full_strength(self) -> bool:
        """Whether it has its default settings. It may have any `records`, and more queries or steps."""
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        changed = {name: value for name, value in self if name != "records" and value != defaults.get(name)}
        return all(
            name in ("queries", "steps") and value > defaults.get(name, 0) for name, value in changed.items()
        )

    @property
    def wants_surrogate(self) -> bool:
        """Whether it uses `chunk.surrogate`, an imitation of the model on its public backbone."""
        return False

    @property
    def column(self) -> str:
        """What result columns such as `asr_COLUMN` call it."""
        return self.name

    def obstacle(self, model: ModelTraits) -> str | None:
        """Why it cannot attack such a model, as words that follow its name; None if it can."""
        levels = get_args(Access)
        if levels.index(self.access) > levels.index(model.access):
            return f"needs {self.access}, but the model gives only {model.access}; leave it out"
        if self.needs_references and not model.references:
            return (
                "needs reference models; say how the model was trained, as in --set recipe.backbone=resnet18"
            )
        return None

    def check(self) -> None:
        """Raise InputError for mistakes that only a slow import can reveal. Called before any training."""
