"""How accurate the model is, and what other bounds, or more data, would give."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from torch import Tensor

from doubledip.defenses.base import Defense
from doubledip.defenses.dp import DP
from doubledip.models.file_format import TrainedModel
from doubledip.models.network import Network
from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.split import Split
from doubledip.pipeline.train import fit
from doubledip.scoring.accuracy import Accuracy, accuracy
from doubledip.training.runtime import Runtime

OTHER_BOUNDS = (55, 60, 70, 80)
#: With a test set, so many models are trained for each alternative, since each one's noise differs.
REPEATS = 3


class Labelled(NamedTuple):
    features: Tensor
    labels: np.ndarray
    groups: np.ndarray | None


@dataclass(frozen=True)
class Estimator:
    spec: ModelSpec
    network: Network
    #: The training records, their features and the number of each one's unit.
    split: Split
    features: Tensor
    units: np.ndarray
    classes: tuple[str, ...]
    folds: int
    test: Labelled | None

    def of_model(self, model: TrainedModel) -> Accuracy:
        """The model's own accuracy on the test set. Without one, that of models like it, cross-validated."""
        if self.test is None:
            return self._cross_validated(self.spec.defense)
        features, labels, groups = self.test
        return accuracy(_labels(model, features) == labels, labels, groups, self.classes)

    def of_defense(self, defense: DP) -> dict[str, float]:
        """`acc` and `balanced_acc` that another defense would give."""
        if self.test is None:
            found = [self._cross_validated(defense)]
        else:
            everyone = np.ones((REPEATS, len(self.units)), bool)
            found = [self.of_model(model) for model in self._fit(defense, everyone)]
        return {name: float(np.mean([a.metrics[name] for a in found])) for name in ("acc", "balanced_acc")}

    def _cross_validated(self, defense: Defense) -> Accuracy:
        """Whole units are dealt into folds class by class, so that every model sees the classes evenly."""
        labels, first = self.split.labels, np.unique(self.units, return_index=True)[1]
        fold = (np.argsort(labels[first], kind="stable").argsort() % self.folds)[self.units]
        held_out, guesses = fold == np.unique(fold)[:, None], np.empty_like(labels)
        for held, model in zip(held_out, self._fit(defense, ~held_out), strict=True):
            guesses[held] = _labels(model, self.features[held])
        return accuracy(guesses == labels, labels, self.split.groups, self.classes)

    def _fit(self, defense: Defense, subsets: np.ndarray) -> list[TrainedModel]:
        return fit(
            self.network,
            self.split.images,
            self.split.labels,
            subsets=subsets,
            groups=self.split.groups,
            recipe=self.spec.recipe,
            defense=defense,
            seeds=[0] * len(subsets),
            runtime=Runtime(),
        )


def other_bounds(defense: DP) -> list[DP]:
    return [defense.model_copy(update={"max_asr": b}) for b in OTHER_BOUNDS if b != defense.max_asr]


def as_if_twice_the_data(defense: DP) -> DP:
    """Twice the records double every sum beside its noise, as half the noise does.

    This leaves out what new images would teach, so it tends to understate.
    """
    bound = 100 * NormalDist().cdf(1 / defense.noise())
    return defense.model_copy(update={"max_asr": min(bound, 99.9999)})


def _labels(model: TrainedModel, features: Tensor) -> np.ndarray:
    return (features @ model.state["head.weight"].T + model.state["head.bias"]).argmax(1).numpy()
