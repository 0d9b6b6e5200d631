"""What an attack is given: its records, and models that answer only what its access allows."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np

from doubledip.lazy import Tensor, torch
from doubledip.models.smoothing import LOG_ZERO, Model, Smoothed

#: Repeats of each decisive query to a smoothed model.
VOTES = 3
#: Noised copies behind one gradient of a smoothed model. Each step draws new ones.
GRADIENT_SAMPLES = 4

Measured = dict[str, np.ndarray]


class BudgetExceeded(RuntimeError):
    """An attack asked for more answers about a record than its budget allows."""


class LabelOracle:
    """Labels from M models. Image i of a query is charged to record `rows[i]`; by default, to record i."""

    def __init__(
        self,
        model: Smoothed,
        truth: Tensor,
        *,
        budget: int,
        stop_early: bool = True,
        rough: Model | None = None,
    ) -> None:
        self._model, self._rough = model, rough
        self._truth = truth
        self._stop_early = stop_early
        self.budget = budget
        self.queries = torch.zeros_like(truth)
        #: How the model is smoothed, which is no secret.
        self.sigma, self.samples = model.sigma, model.samples
        #: The noise left in an answer, as a standard deviation per pixel.
        self.jitter = model.sigma / model.samples**0.5
        self.votes = VOTES if model.sigma > 0 and budget >= 20 * VOTES else 1

    @property
    def classes(self) -> int:
        """How many labels there are; known from the first answer on."""
        return self._model.classes

    def roughly(self) -> Self:
        """An oracle on the same budget that is faster, but may err near the boundary; or else this one."""
        if self._rough is None:
            return self
        other = copy.copy(self)
        other._model = self._model.with_model(self._rough)
        return other

    def labels(self, images: Tensor, rows: Tensor | None = None) -> Tensor:
        """The label that each model gives each image, [M, B]."""
        self._charge(rows)
        if self._stop_early:
            return self._model.labels(images)
        return self._model.log_probabilities(images).argmax(-1)

    @property
    def shared_budget(self) -> int:
        """The queries that all the records have left between them."""
        return int((self.budget - self.queries).sum())

    def shared_labels(self, images: Tensor) -> Tensor:
        """The one model's labels [B] for images that belong to no record. The records pay in turn."""
        turns = self.queries.sum() + torch.arange(len(images), device=images.device)
        return self.labels(images, turns % len(self.queries))[0]

    def correct(self, images: Tensor, rows: Tensor | None = None) -> Tensor:
        """Whether each model gives each image its record's true label, [M, B]."""
        return self.labels(images, rows) == (self._truth if rows is None else self._truth[rows])

    def flipped(self, images: Tensor, rows: Tensor) -> Tensor:
        """Whether the one model mislabels each image, [B]; if it is smoothed, in two answers out of three."""
        wrong = ~self.correct(images, rows)[0]
        if self.votes > 1:
            split = wrong == self.correct(images, rows)[0]
            if split.any():
                wrong[split] = ~self.correct(images[split], rows[split])[0]
        return wrong

    def can_ask(self, rows: Tensor, times: int = 1) -> Tensor:
        """Whether the budget allows `times` more calls of `flipped` for each of the records."""
        return self.queries[rows] + times * self.votes <= self.budget

    def _charge(self, rows: Tensor | None) -> None:
        spent = self.queries + (1 if rows is None else rows.bincount(minlength=len(self.queries)))
        if spent.max() > self.budget:
            raise BudgetExceeded(f"the attack went over its budget of {self.budget} queries per record")
        self.queries.copy_(spent)


class ScoreOracle(LabelOracle):
    """What an attack with `access = "scores"` gets."""

    def log_probabilities(self, images: Tensor, rows: Tensor | None = None) -> Tensor:
        """The logarithms of the probabilities that each model gives each image, [M, B, C]."""
        self._charge(rows)
        return self._model.log_probabilities(images)


class GradientOracle(ScoreOracle):
    """What an attack with `access = "gradients"` gets."""

    def margin(
        self, images: Tensor, rows: Tensor, *, weights: Tensor | None = None, all_rivals: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The true class's lead over the runner-up [B], and its gradient; `weights` [M, B] mix the models.

        With `all_rivals` the gradient heeds every other class by its probability, as cross-entropy's does.
        """
        self._charge(rows)
        model = self._model.with_samples(min(self._model.samples, GRADIENT_SAMPLES))
        margins, gradients = [], []
        for part in torch.arange(len(rows), device=rows.device).split(max(1, model.batch // model.samples)):
            with torch.enable_grad():
                inputs = images[part].requires_grad_()
                own, rivals = split_by_label(model.log_probabilities(inputs), self._truth[rows[part]])
                share = 1 if weights is None else weights[:, part]
                lead = ((own - rivals.amax(-1)) * share).sum(0)
                loss = (own - rivals.logsumexp(-1)) * share if all_rivals else lead
                gradients.append(torch.autograd.grad(loss.sum(), inputs)[0])
            margins.append(lead.detach().float())
        return torch.cat(margins), torch.cat(gradients).nan_to_num(0, 0, 0)


def split_by_label(log_probabilities: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The true class's log-probability [M, B], and all of them [M, B, C] with that one struck out."""
    index = labels.expand(log_probabilities.shape[:2])[..., None]
    return log_probabilities.gather(-1, index)[..., 0], log_probabilities.scatter(-1, index, 2 * LOG_ZERO)


def margins(logits: Tensor, labels: Tensor, *, runner_up: bool = False) -> Tensor:
    """The true class's lead [M, B] over the others together (its log-odds), or over the runner-up."""
    own, rivals = split_by_label(logits, labels)
    return own - (rivals.amax(-1) if runner_up else rivals.logsumexp(-1))


Oracle = TypeVar("Oracle", bound=LabelOracle, covariant=True)


@dataclass(frozen=True)
class Chunk(Generic[Oracle]):
    """Records to attack together. Nothing here depends on which of them are the target's members."""

    #: float [B, 3, H, W] in [0, 1].
    images: Tensor
    #: The true classes, [B].
    labels: Tensor
    #: Spare images to start a search from, uint8 or uint16 [S, H, W, 3].
    starts: np.ndarray
    generator: "torch.Generator"
    #: The model under attack.
    target: Oracle
    #: The attacker's own R reference models, and whether each trained on each record [R, B].
    references: GradientOracle | None
    inside: Tensor | None
    #: The attacker's imitation of the target, where the attack wants one and the backbone is public.
    surrogate: GradientOracle | None
    #: Given with `surrogate`. From images to the gradient of a random sum of the backbone's features.
    feature_gradients: Callable[[Tensor], Tensor] | None = None

    @property
    def rows(self) -> Tensor:
        return torch.arange(len(self.labels), device=self.labels.device)

    def randn(self, *shape: int) -> Tensor:
        """Standard normal noise that is the same each time that this chunk is attacked."""
        return torch.randn(shape, generator=self.generator, device=self.images.device)

    def correct_by_model(self, images: Tensor) -> Tensor:
        """Whether the target, then each reference model if any, labels the images rightly: [B, 1 + R]."""
        answers = [self.target.correct(images)]
        if self.references is not None:
            answers.append(self.references.correct(images))
        return torch.cat(answers).T
