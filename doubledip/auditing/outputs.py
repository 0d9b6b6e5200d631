"""Whatever a model returns, as logits."""

import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from doubledip.attacks.base import Access
from doubledip.auditing.model import AuditedModel
from doubledip.errors import InputError
from doubledip.models.smoothing import Model

#: The logit of a label that is all that the model tells.
CERTAIN = 30.0


@dataclass(frozen=True)
class Outputs:
    model: Model
    access: Access
    #: What each output stands for, when the model answers with names or has a card.
    classes: tuple[str, ...] | None
    #: How many there are; None when it answers with numbers that could be any.
    count: int | None


def read_outputs(audited: AuditedModel, sample: torch.Tensor, classes: Sequence[str]) -> Outputs:
    """Find out from the answers to `sample` what the model returns."""
    lock = threading.Lock()

    def ask(images: torch.Tensor) -> Any:
        if audited.differentiable:
            answer = audited.ask(images)
        else:
            with lock:  # A user's function need not be safe in threads.
                answer = audited.ask(images)
        return getattr(answer, "logits", answer)

    try:
        with torch.no_grad():
            answer = _array(ask(sample))
    except Exception as error:
        raise InputError(
            f"{audited.name} failed on float images of shape {tuple(sample.shape)} in [0, 1]: "
            f"{type(error).__name__}: {error}; resize and normalise inside the model, or --set image_size=N"
        ) from error
    if answer.ndim not in (1, 2) or len(answer) != len(sample):
        raise InputError(
            f"{audited.name} returned shape {answer.shape} for {len(sample)} images; "
            "return one label, or one row of scores, for each"
        )
    if answer.dtype.kind != "f" or (answer.size == len(answer) and (answer == answer.round()).all()):
        return _labels(ask, answer, classes)
    if not np.isfinite(answer).all():
        raise InputError(f"{audited.name} returned NaN or infinite scores; check its weights")
    single = answer.size == len(answer)
    probabilities = (
        answer.min() >= 0 and answer.max() <= 1 and (single or np.allclose(answer.sum(1), 1, atol=1e-2))
    )
    if probabilities:
        print("The model returns probabilities; their logarithms are used as logits.", file=sys.stderr)

    def logits(images: torch.Tensor) -> torch.Tensor:
        found = ask(images)
        scores = (found if isinstance(found, torch.Tensor) else torch.tensor(_array(found))).to(images)
        scores = scores.reshape(len(images), -1)
        if single:
            scores = torch.cat([1 - scores if probabilities else 0 * scores, scores], 1)
        return (scores.clamp_min(torch.finfo(scores.dtype).tiny).log() if probabilities else scores)[None]

    access: Access = "gradients" if audited.differentiable and _has_gradient(logits, sample[:2]) else "scores"
    return Outputs(
        logits, access, audited.card.classes if audited.card else None, 2 if single else answer.shape[1]
    )


def _labels(ask: Any, answer: np.ndarray, classes: Sequence[str]) -> Outputs:
    """Labels become one-hot logits, with a last place for any label that the data does not have."""
    if answer.size != len(answer):
        raise InputError(
            "the model returned several whole numbers for each image; return labels or float scores"
        )
    named = answer.dtype.kind in "USO"
    numbers = [int(name) for name in classes if name.isdecimal()]
    known = (
        list(classes)
        if named
        else list(range(max(len(classes), max(numbers, default=0), int(answer.max())) + 1))
    )
    place = {label: number for number, label in enumerate(known)}

    def logits(images: torch.Tensor) -> torch.Tensor:
        labels = [place.get(str(x) if named else int(x), len(known)) for x in _array(ask(images)).ravel()]
        return CERTAIN * torch.eye(len(known) + 1, device=images.device)[labels][None]

    return Outputs(logits, "labels", tuple(classes) if named else None, None)


def _array(answer: Any) -> np.ndarray:
    if isinstance(answer, torch.Tensor):
        return (answer.float() if answer.is_floating_point() else answer).detach().cpu().numpy()
    return np.asarray(answer)


def _has_gradient(logits: Model, sample: torch.Tensor) -> bool:
    with torch.enable_grad():
        try:
            return logits(sample.clone().requires_grad_()).requires_grad
        except RuntimeError:
            return False
