"""What a defense trains with: the records, their frozen features, and checkpointed SGD."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from doubledip.errors import InputError
from doubledip.lazy import Tensor, torch
from doubledip.models.file_format import State, TrainedModel, to_cpu
from doubledip.spec.keys import key
from doubledip.spec.recipe import Recipe
from doubledip.training.features import Features
from doubledip.training.runtime import Runtime
from doubledip.training.sets import TrainingSet
from doubledip.training.sgd import SGD

if TYPE_CHECKING:
    from doubledip.models.network import Network


@dataclass
class Trainer:
    """Trains models on any subsets of one set of records, which pass through the frozen trunk once."""

    network: Network
    #: uint8 or uint16 [N, H, W, 3].
    images: np.ndarray
    labels: Tensor
    #: Each record's group, such as its patient; None if every record stands alone.
    groups: np.ndarray | None
    recipe: Recipe
    runtime: Runtime
    #: All the training to come, counted in records trained by `recipe`. Progress is measured against it.
    work: float

    def __post_init__(self) -> None:
        self.features = Features(self.network, self.images, self.runtime)
        self._done = 0.0
        self._calls = 0

    def train(self, sets: Sequence[TrainingSet], sgd: SGD | None = None) -> list[TrainedModel]:
        """A new model for each set. Pass a subclass of `SGD` to change the loss, gradient or batches."""
        sgd = sgd or SGD(self.network, self.recipe)
        trained: dict[int, TrainedModel] = {}
        for places, name in self._batches_of_models(sets, sgd):
            together = [sets[place] for place in places]
            if (saved := self.runtime.load(name)) is None:
                states, curves = self._run(name, together, sgd)
                saved = {part: torch.stack([state[part] for state in states]) for part in states[0]}
                saved["curves"] = curves
                # The last models need no checkpoint, as they are about to be stored.
                if self._done + self._work(together, sgd) < self.work:
                    self.runtime.save(name, saved)
            for number, place in enumerate(places):
                loss, accuracy = saved["curves"][:, :, number].T.tolist()
                state = {part: tensor[number] for part, tensor in saved.items() if part != "curves"}
                state = state if len(together) == 1 else to_cpu(state)
                trained[place] = TrainedModel(state, {"train_loss": loss, "train_acc": accuracy})
            self._count_done(together, sgd)
        return [trained[place] for place in range(len(sets))]

    def teacher_logits(self, teachers: Sequence[TrainingSet], rows: Tensor, recipe: Recipe) -> Tensor:
        """Train a model for each of `teachers`, and keep only its logits for `rows`: [T, len(rows), C]."""
        sgd = SGD(self.network, recipe)
        logits = torch.empty(len(teachers), len(rows), self.network.architecture.classes)
        for places, name in self._batches_of_models(teachers, sgd):
            together = [teachers[place] for place in places]
            if (saved := self.runtime.load(name)) is None:
                saved = {"logits": self._logits(self._run(name, together, sgd)[0], rows)}
                self.runtime.save(name, saved)
            logits[places] = saved["logits"]
            self._count_done(together, sgd)
        return logits

    def logits(self, models: Sequence[TrainedModel], rows: Tensor) -> Tensor:
        """What trained models say of the records `rows`: [M, len(rows), C]."""
        return self._logits([model.state for model in models], rows)

    def head_inputs(self, rows: Tensor) -> Tensor:
        """The pretrained backbone's features of the records `rows`, [n, D], for fitting a head directly.

        `TrainedModel({"head.weight": ..., "head.bias": ...})`, of shapes [C, D] and [C], is then a model.
        """
        if self.network.architecture.frozen is None:
            raise InputError("this defense fits a head on pretrained features; use frozen: head")
        tail = self.network.tail({})
        return torch.cat([tail(*self.features[batch]).cpu() for batch in self._split(rows)])

    def _logits(self, states: Sequence[State], rows: Tensor) -> Tensor:
        predict = self.network.after_trunk(states)
        return torch.cat([predict(self.features[batch]).cpu() for batch in self._split(rows)], 1)

    def _split(self, rows: Tensor) -> Sequence[Tensor]:
        return rows.split(1024 if self.network.head_only else self.runtime.batch)

    def _batches_of_models(self, sets: Sequence[TrainingSet], sgd: SGD) -> Iterator[tuple[list[int], str]]:
        """The places of the sets that can take their steps together, and a name for their checkpoint."""
        # The call's number tells apart two trainings on the same records, as a defense may ask for.
        self._calls += 1
        size = sgd.heads_at_once if self.network.head_only else 1
        steps = [sgd.steps(len(each.rows)) for each in sets]
        for count in sorted(set(steps)):
            alike = [place for place in range(len(sets)) if steps[place] == count]
            for start in range(0, len(alike), size):
                places = alike[start : start + size]
                yield places, key(self._calls, [_identity(sets[place]) for place in places])

    def _run(self, name: str, sets: list[TrainingSet], sgd: SGD) -> tuple[list[State], Tensor]:
        from doubledip.training.loop import run_sgd

        def report(share: float) -> None:
            self._report(self._done + share * self._work(sets, sgd))

        return run_sgd(sgd, sets, self.features, self.labels, self.runtime, name, report)

    def _count_done(self, sets: list[TrainingSet], sgd: SGD) -> None:
        self._done += self._work(sets, sgd)
        self._report(self._done)

    def _report(self, records: float) -> None:
        self.runtime.report_progress(min(1.0, records / self.work))

    def _work(self, sets: list[TrainingSet], sgd: SGD) -> float:
        return sum(len(each.rows) for each in sets) * sgd.recipe.epochs / self.recipe.epochs


def _identity(each: TrainingSet) -> tuple[int, list[int], str]:
    return each.seed, each.rows.tolist(), hashlib.sha256(each.targets.cpu().numpy().tobytes()).hexdigest()
