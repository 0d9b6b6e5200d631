"""A model to be trained, with all that determines it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

from doubledip.attacks.base import Access, ModelTraits
from doubledip.defenses.base import Defense
from doubledip.models.catalog import HEAD_LAYERS, Architecture, Facts
from doubledip.pipeline.settings import ModelSettings
from doubledip.spec import code
from doubledip.spec.recipe import Recipe
from doubledip.storage import names


@dataclass(frozen=True)
class ModelSpec:
    """One model on a split's members, or reference models on random halves of the split."""

    architecture: Architecture
    facts: Facts
    #: The recipe that it really follows, which a defense may have changed.
    recipe: Recipe
    defense: Defense
    #: The names of the pretrained weights (None from scratch) and of the split.
    weights: str | None
    split: str
    #: How many records a model trains on.
    size: int
    #: The numbers of the reference models that it stands for, if any.
    references: tuple[int, ...] = ()

    @classmethod
    def of(
        cls,
        settings: ModelSettings,
        architecture: Architecture,
        facts: Facts,
        *,
        weights: str | None,
        split: str,
        size: int,
    ) -> "ModelSpec":
        defense = settings.defense
        if architecture.frozen is None:
            weights = None
            architecture = architecture.model_copy(update={"group_norm": defense.group_norm_from_scratch})
        asked = cls(architecture, facts, settings.training, defense, weights, split, size)
        return replace(asked, recipe=defense.recipe(asked.recipe, asked.head_only))

    @cached_property
    def name(self) -> str:
        return names.model(
            self.architecture, self.recipe, self.defense, self.weights, self.split, self.references
        )

    @property
    def head_only(self) -> bool:
        return self.architecture.frozen == self.facts.layers - HEAD_LAYERS

    @property
    def traits(self) -> ModelTraits:
        return ModelTraits(get_args(Access)[-1], references=True, public_trunk=self.head_only)

    @property
    def backbone_file(self) -> str | None:
        """The user's file that defines the backbone, if it is their own."""
        name = self.architecture.backbone
        return code.file_of(name) if code.is_reference(name) else None

    @property
    def released_code(self) -> set[str]:
        """The user's files that the trained model needs in order to answer."""
        return {
            file for file in (self.backbone_file, self.defense.changes_answers and self.defense.file) if file
        }

    def reference_specs(self, count: int) -> list["ModelSpec"]:
        """Heads are fitted together. Anything larger is trained by itself, so that workers can share them."""
        batches = [tuple(range(count))] if self.head_only else [(number,) for number in range(count)]
        return [replace(self, references=batch) for batch in batches]
