"""Whatever a model returns, as logits."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from doubledip.attacks.base import Access
from doubledip.auditing.model import AuditedModel
from doubledip.auditing.preprocessing import Preprocessing
from doubledip.errors import InputError
from doubledip.models.smoothing import Model

#: The logit of a label that is all that the model tells.
CERTAIN = 30.0
#: Of several outputs, a later one is taken only if it is right on this much more of the sample.
CLEARLY_MORE = 0.15

Ask = Callable[[Tensor], Any]


@dataclass(frozen=True)
class Outputs:
    audited: AuditedModel
    #: The model without its preprocessing.
    logits: Model
    access: Access
    #: What each output stands for, when the model answers with names or has a card.
    classes: tuple[str, ...] | None
    #: How many there are; None when it answers with numbers that could be any.
    count: int | None

    def after(self, preprocessing: Preprocessing) -> Model:
        return lambda images: self.logits(preprocessing.apply(images, grey=self.audited.grey))

    @property
    def model(self) -> Model:
        return self.after(self.audited.preprocessing)


def read_outputs(
    audited: AuditedModel, sample: Tensor, classes: Sequence[str], accuracy: Callable[[np.ndarray], float]
) -> Outputs:
    """Find out from `sample` what the model takes and returns. `accuracy` judges predictions for it."""
    # A user's function need not be safe in threads.
    lock = nullcontext() if audited.differentiable else threading.Lock()

    def ask_all(inputs: Tensor) -> Any:
        try:
            with lock:
                return audited.ask(inputs)
        except Exception as error:
            raise InputError(
                f"{audited.name} failed on float images of shape {tuple(inputs.shape)} with "
                f"{type(error).__name__}: {error}; if it needs another size, add --set resize=HEIGHT,WIDTH"
            ) from error

    audited = replace(
        audited, grey=audited.grey or _takes_one_channel(ask_all, audited.preprocessing.frame(sample))
    )
    with torch.no_grad():
        whole = ask_all(audited.preprocessing.apply(sample, grey=audited.grey))
    parts = {path: _array(part) for path, part in _parts(whole, len(sample))}
    usable = {path: part for path, part in parts.items() if _one_row_each(part, len(sample))}
    if not usable:
        raise InputError(
            f"{audited.name} returned shape {' and '.join(str(part.shape) for part in parts.values())} for "
            f"{len(sample)} images; return one label, or one row of scores, for each"
        )
    path = _classification(
        {p: part.reshape(len(sample), -1) for p, part in usable.items()}, classes, accuracy
    )
    answer = usable[path].reshape(len(sample), -1)

    def ask(inputs: Tensor) -> Any:
        found = ask_all(inputs)
        for step in path:
            found = _fields(found)[step]
        return found

    if _is_labels(answer):
        named = answer.dtype.kind in "USO"
        return Outputs(
            audited, _from_labels(ask, answer, classes), "labels", tuple(classes) if named else None, None
        )
    if not np.isfinite(answer.astype(float)).all():
        raise InputError(f"{audited.name} returned NaN or infinite scores; check its weights")
    known = audited.protected.card.classes if audited.protected else None
    outputs = Outputs(audited, _from_scores(ask, answer), "scores", known, max(2, answer.shape[1]))
    differentiable = audited.differentiable and _has_gradient(outputs.model, sample[:2])
    return replace(outputs, access="gradients") if differentiable else outputs


@torch.no_grad()
def _takes_one_channel(ask: Ask, images: Tensor) -> bool:
    """Whether the model fails on three channels and works on one."""

    def works(channels: int) -> bool:
        try:
            ask(images[:, :channels].clone())
        except InputError:
            return False
        return True

    return not works(3) and works(1)


def _fields(answer: Any) -> Any:
    return vars(answer) if hasattr(answer, "logits") and not isinstance(answer, Mapping | tuple) else answer


def _parts(answer: Any, count: int) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The arrays within tuples, lists and dicts, each after the keys that lead to it."""
    answer = _fields(answer)
    if isinstance(answer, Mapping):
        keys = ["logits"] if "logits" in answer else list(answer)
    elif isinstance(answer, tuple | list) and len(answer) != count:
        keys = list(range(len(answer)))
    else:
        yield (), answer
        return
    for key in keys:
        yield from (((key, *path), part) for path, part in _parts(answer[key], count))


def _one_row_each(part: np.ndarray, count: int) -> bool:
    return part.ndim > 0 and len(part) == count and part.size == count * max(part.shape[1:], default=1) > 0


def _classification(
    parts: dict[Any, np.ndarray], classes: Sequence[str], accuracy: Callable[[np.ndarray], float]
) -> tuple[Any, ...]:
    """Which output classifies the images, where others hold features or the like. Scores go before labels."""

    def predictions(part: np.ndarray) -> np.ndarray:
        if _is_labels(part):
            return part[:, 0]
        return (
            part.argmax(1)
            if part.shape[1] > 1
            else (part[:, 0] > (0.5 if part.min() >= 0 else 0)).astype(int)
        )

    right = {path: accuracy(predictions(part)) for path, part in parts.items()}
    good = [path for path in parts if right[path] >= max(right.values()) - CLEARLY_MORE]
    return min(good, key=lambda path: (_is_labels(parts[path]), parts[path].shape[1] != len(classes)))


def _is_labels(answer: np.ndarray) -> bool:
    return answer.shape[1] == 1 and (answer.dtype.kind != "f" or bool((answer == answer.round()).all()))


def _from_scores(ask: Ask, answer: np.ndarray) -> Model:
    single = answer.shape[1] == 1
    probabilities = (
        answer.min() >= 0 and answer.max() <= 1 and (single or np.allclose(answer.sum(1), 1, atol=0.05))
    )
    if probabilities:
        print("The model returns probabilities; their logarithms are used as logits.", file=sys.stderr)

    def logits(inputs: Tensor) -> Tensor:
        found = ask(inputs)
        scores = (found if isinstance(found, Tensor) else torch.tensor(_array(found))).to(inputs)
        scores = scores.reshape(len(inputs), -1)
        if single:
            scores = torch.cat([1 - scores if probabilities else 0 * scores, scores], 1)
        return (scores.clamp_min(torch.finfo(scores.dtype).tiny).log() if probabilities else scores)[None]

    return logits


def _from_labels(ask: Ask, answer: np.ndarray, classes: Sequence[str]) -> Model:
    """Labels become one-hot logits, with a last place for any label that the data does not have."""
    named = answer.dtype.kind in "USO"
    numbers = [int(name) for name in classes if name.isdecimal()]
    known = (
        list(classes)
        if named
        else list(range(max(len(classes), max(numbers, default=0), int(answer.max())) + 1))
    )
    place = {label: number for number, label in enumerate(known)}

    def logits(inputs: Tensor) -> Tensor:
        labels = [place.get(str(x) if named else int(x), len(known)) for x in _array(ask(inputs)).ravel()]
        return CERTAIN * torch.eye(len(known) + 1, device=inputs.device)[labels][None]

    return logits


def _array(answer: Any) -> np.ndarray:
    if isinstance(answer, Tensor):
        return (answer.float() if answer.is_floating_point() else answer).detach().cpu().numpy()
    return np.asarray(answer)


def _has_gradient(model: Model, sample: Tensor) -> bool:
    with torch.enable_grad():
        try:
            images = sample.clone().requires_grad_()
            torch.autograd.grad(model(images).sum(), images)
        except (InputError, RuntimeError):
            return False
    return True
