"""One trial of a sweep, with its inputs identified: a model to train, and its rows to measure."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.settings import Sigma, TrialSettings
from doubledip.spec.keys import key
from doubledip.storage import names


@dataclass(frozen=True)
class Trial:
    settings: TrialSettings
    #: A hash of those settings as the user typed them, which stays the same when a default or method changes.
    typed: str
    #: Its result columns, but for sigma.
    params: dict[str, Any]
    target: ModelSpec
    #: The dataset's fingerprint and classes.
    fingerprint: str
    classes: tuple[str, ...]
    #: The columns that name its groups.
    grouped_by: tuple[str, ...] = ()
    #: How many images it has.
    dataset_size: int = 0

    @cached_property
    def shadow(self) -> ModelSpec | None:
        settings = self.settings
        if settings.threshold != "shadow":
            return None
        split = names.split(self.fingerprint, settings.size, settings.seed, settings.canaries, shadow=True)
        return replace(self.target, split=split)

    @cached_property
    def references(self) -> list[ModelSpec]:
        return self.target.reference_specs(self.settings.references) if self.settings.needs_references else []

    @property
    def features(self) -> str:
        """The store's folder for the features of its dataset, if only its head trains."""
        shape = self.target.architecture
        return names.features(self.fingerprint, self.target.weights, shape.backbone, shape.resolution)

    @property
    def models(self) -> list[ModelSpec]:
        """All that it trains, the target first."""
        return [self.target, *([self.shadow] if self.shadow else []), *self.references]

    @property
    def code(self) -> set[str]:
        """The users' own files that it needs."""
        methods = (self.target.defense, *self.settings.attacks)
        return {file for file in (self.target.backbone_file, *(each.file for each in methods)) if file}

    @cached_property
    def rows(self) -> dict[Sigma, str]:
        """The store name of each sigma's result."""
        settings, smoothing = self.settings, self.settings.smoothing
        attacks = sorted(key(attack.identity) for attack in settings.attacks)
        common = (
            attacks,
            settings.records,
            settings.threshold,
            settings.needs_references and settings.references,
        )
        return {
            sigma: names.row(self.target.name, (common, smoothing.identity(sigma)))
            for sigma in smoothing.sigma
        }

    @cached_property
    def failure(self) -> str:
        return names.failure(list(self.rows.values()))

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
