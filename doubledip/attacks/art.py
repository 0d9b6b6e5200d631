"""The distance to the boundary by any evasion attack of the Adversarial Robustness Toolbox (ART)."""

import inspect
import math
import re
import threading
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from art.attacks import EvasionAttack, evasion
from art.estimators.classification import PyTorchClassifier
from art.exceptions import EstimatorError
from torch import Tensor, nn

from doubledip.attacks.boundary import correct_rows, distances, find_starts, norm, search_line
from doubledip.attacks.oracles import BudgetExceeded, Chunk, LabelOracle, ScoreOracle
from doubledip.attacks.registry import LINE_QUERIES, Art
from doubledip.errors import InputError, suggest

#: Attacks that walk in from a mislabelled image, and return the record itself if they find none.
NEED_A_START = ("HopSkipJump", "BoundaryAttack")
#: Attacks that ART will build for an image classifier, but that do not return one image's perturbation.
NOT_DISTANCES = re.compile("Patch|Universal|Flickering|TensorFlow|LowProFool")
#: ART draws from NumPy's global generator.
_NUMPY_RANDOM = threading.Lock()


class _Record(nn.Module):
    """The target as ART sees it for one record. It remembers the nearest query that flipped the label."""

    def __init__(self, attack: Art, chunk: Chunk[LabelOracle], row: Tensor, order: float) -> None:
        super().__init__()
        self.attack, self.chunk, self.row, self.order = attack, chunk, row, order
        self.nearest: Tensor | None = None

    def forward(self, images: Tensor) -> Tensor:
        oracle = self.chunk.target
        images, rows = images.to(self.chunk.images).clamp(0, 1), self.row.expand(len(images))
        if oracle.queries[self.row] + len(images) + LINE_QUERIES * oracle.votes > oracle.budget:
            raise BudgetExceeded
        if isinstance(oracle, ScoreOracle):
            answers = oracle.log_probabilities(images, rows)[0].float()
        else:
            answers = nn.functional.one_hot(oracle.labels(images, rows)[0], oracle.classes).float()
        changes = (images.detach() - self.chunk.images[self.row])[
            answers.argmax(1) != self.chunk.labels[rows]
        ]
        if len(changes):
            changes = changes if self.nearest is None else torch.cat([self.nearest[None], changes])
            self.nearest = changes[norm(changes, self.order).argmin()]
        wants_probabilities = self.attack.access == "scores" or self.attack.attack == "NewtonFool"
        return answers.exp() if wants_probabilities else answers


def check(attack: Art) -> None:
    _algorithm(attack)
    if NOT_DISTANCES.search(attack.attack):
        raise InputError(
            f"art.attack: {attack.attack} measures no distance; use HopSkipJump or DeepFool, say"
        )
    stand_in = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 10))
    _build(attack, stand_in, (3, 32, 32), 10)


def measure(attack: Art, chunk: Chunk[LabelOracle]) -> dict[str, Tensor]:
    order, rows = _order(attack), correct_rows(chunk)
    found = chunk.images.new_full(rows.shape, math.inf)
    for index, row in enumerate(rows):
        change = _perturb(_Record(attack, chunk, row, order))
        if change is not None:
            # This gives a distance to attacks of a fixed size, and checks the others' claim to have flipped.
            change, flipped = search_line(
                chunk, row[None], change[None], flips=False, stride=0.02, tolerance=0.005
            )
            found[index] = norm(change, order).where(flipped, math.inf)[0]
    return distances(chunk, rows, found, order)


def _perturb(record: _Record) -> Tensor | None:
    attack, chunk, rows = record.attack, record.chunk, record.row[None]
    image, start = chunk.images[rows], {}
    if attack.attack in NEED_A_START:
        starts, started = find_starts(chunk, rows)
        if not started:
            return None
        start = {"x_adv_init": starts.cpu().numpy()}
        record.nearest = (starts - image)[0]
    truth = nn.functional.one_hot(chunk.labels[rows], chunk.target.classes).float().cpu().numpy()
    seed = int(torch.randint(2**32, (), generator=chunk.generator, device=image.device))
    with _NUMPY_RANDOM, torch.enable_grad(), suppress(BudgetExceeded):
        np.random.seed(seed)
        algorithm = _build(attack, record, tuple(image.shape[1:]), chunk.target.classes)
        result = algorithm.generate(image.cpu().numpy(), truth, **start)
        change = (torch.as_tensor(result).to(image) - image)[0].nan_to_num()
        if record.nearest is None and change.any():
            return change
    return record.nearest


def _algorithm(attack: Art) -> Any:
    known = {
        name: kind
        for name, kind in inspect.getmembers(evasion, inspect.isclass)
        if issubclass(kind, EvasionAttack)
    }
    if attack.attack not in known:
        near = {name.lower(): name for name in known}.get(attack.attack.lower())
        remedy = f'did you mean "{near}"?' if near else suggest(attack.attack, known)
        raise InputError(f'art.attack: ART has no evasion attack "{attack.attack}"; {remedy}')
    return known[attack.attack]


def _order(attack: Art) -> float:
    """Distances are L-infinity for the attacks that work in that norm, and L2 for the others."""
    parameter = inspect.signature(_algorithm(attack)).parameters.get("norm")
    default = "inf" if attack.attack in ("BasicIterativeMethod", "CarliniLInfMethod") else 2
    return (
        math.inf
        if str(attack.arguments.get("norm", parameter.default if parameter else default)) == "inf"
        else 2
    )


def _build(attack: Art, model: nn.Module, shape: tuple[int, ...], classes: int) -> Any:
    algorithm, arguments = _algorithm(attack), attack.arguments
    known = list(inspect.signature(algorithm).parameters)[1:]
    for name in arguments:
        if name not in known:
            raise InputError(f'art: {attack.attack} has no argument "{name}"; {suggest(name, known)}')
    if arguments.get("targeted"):
        raise InputError("art.targeted: the distance is to the nearest other class; remove this setting")
    defaults = {name: False for name in ("verbose", "targeted") if name in known}
    classifier = PyTorchClassifier(
        model, nn.CrossEntropyLoss(), shape, classes, clip_values=(0, 1), device_type="cpu"
    )
    try:
        return algorithm(classifier, **defaults | arguments)
    except (EstimatorError, ImportError, TypeError, ValueError) as error:
        raise InputError(
            f"art: {attack.attack} cannot attack an image classifier with these settings ({error}); "
            "change them, or choose another attack such as HopSkipJump or DeepFool"
        ) from error
