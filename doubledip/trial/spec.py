"""A trial with its inputs resolved, and the names under which its stages are stored."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from doubledip.defenses.registry import Defense
from doubledip.keys import key
from doubledip.models.catalog import Architecture, Facts
from doubledip.sweep.spec import Cell, Sigma, Training
from doubledip.training import recipe

#: Raise these when partitioning or scoring changes, so that stored results are computed again.
SPLIT_VERSION = 1
SCORING_VERSION = 1


@dataclass(frozen=True)
class Fit:
    """A training stage: one model on a split's members, or reference models on halves of the split."""

    architecture: Architecture
    facts: Facts
    recipe: recipe.Recipe
    defense: Defense
    #: Store names of the pretrained weights (None from scratch) and of the images.
    weights: str | None
    split: str
    size: int
    references: tuple[int, ...] = ()

    @classmethod
    def of(
        cls,
        how: Training,
        architecture: Architecture,
        facts: Facts,
        *,
        weights: str | None,
        split: str,
        size: int,
    ) -> "Fit":
        if architecture.frozen is None:
            weights = None
            architecture = architecture.model_copy(update={"group_norm": how.defense.group_norm_from_scratch})
        fit = cls(architecture, facts, how.training, how.defense, weights, split, size)
        return replace(fit, defense=fit.defense.for_head()) if fit.head_only else fit

    @cached_property
    def name(self) -> str:
        how = self.architecture, self.recipe, recipe.VERSION, self.defense.identity
        return f"models/{key(how, self.weights, self.split, self.references)}"

    @property
    def head_only(self) -> bool:
        return self.architecture.frozen == self.facts.layers - 2

    def reference_fits(self, count: int) -> list["Fit"]:
        """Linear heads are fitted together; anything larger is a stage of its own, to spread over workers."""
        batches = [tuple(range(count))] if self.head_only else [(number,) for number in range(count)]
        return [replace(self, references=batch) for batch in batches]


def split_name(fingerprint: str, cell: Cell, *, shadow: bool = False) -> str:
    return f"splits/{key(SPLIT_VERSION, fingerprint, cell.size, cell.seed, cell.canaries, shadow)}"


def scores_name(row: str) -> str:
    """Where a row's per-record scores lie. They never leave the store unasked."""
    return row.replace("rows/", "scores/")


@dataclass(frozen=True)
class Trial:
    cell: Cell
    #: Its result columns, but for sigma.
    params: dict[str, Any]
    target: Fit
    fingerprint: str
    classes: tuple[str, ...]

    @cached_property
    def shadow(self) -> Fit | None:
        if self.cell.threshold != "shadow":
            return None
        return replace(self.target, split=split_name(self.fingerprint, self.cell, shadow=True))

    @cached_property
    def references(self) -> list[Fit]:
        return self.target.reference_fits(self.cell.references) if self.cell.needs_references else []

    @property
    def fits(self) -> list[Fit]:
        return [self.target, *([self.shadow] if self.shadow else []), *self.references]

    @cached_property
    def rows(self) -> dict[Sigma, str]:
        """The store name of each sigma's result."""
        cell, smoothing = self.cell, self.cell.smoothing
        attacks = sorted(key(attack.identity) for attack in cell.attacks)
        common = key(SCORING_VERSION, self.target.name, attacks, cell.records, cell.threshold)
        references = cell.references if cell.needs_references else 0
        return {
            sigma: "rows/"
            + key(
                common,
                references,
                sigma,
                sigma and smoothing.samples,
                sigma == "auto" and (smoothing.candidates, smoothing.tolerance),
            )
            for sigma in smoothing.sigma
        }

    @cached_property
    def failure(self) -> str:
        return f"failures/{key(list(self.rows.values()))}"

    @property
    def label(self) -> str:
        words = {
            name: value for name, value in self.params.items() if name not in ("threshold", "resolution")
        }
        first = f"{words.pop('backbone')} {words.pop('dataset')}"
        if words["defense"] == "none":
            del words["defense"]
        shadow = " threshold=shadow" if self.shadow else ""
        return " ".join([first, *(f"{name}={value}" for name, value in words.items())]) + shadow
