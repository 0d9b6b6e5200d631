"""The distance to the boundary by any evasion attack of the Adversarial Robustness Toolbox (ART)."""

import inspect
import math
import re
import threading
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic import ConfigDict, Field

from doubledip.attacks.base import Access, Attack
from doubledip.attacks.boundary import LINE_QUERIES, correct_rows, distances, find_starts, norm, search_line
from doubledip.attacks.oracles import BudgetExceeded, Chunk, LabelOracle, ScoreOracle
from doubledip.errors import InputError, suggest
from doubledip.lazy import Tensor, functional, torch
from doubledip.models.smoothing import Model

#: Attacks that walk in from a mislabelled image, and return the record itself if they find none.
NEED_A_START = ("HopSkipJump", "BoundaryAttack")
#: Attacks that ART will build for an image classifier, but that do not return one image's perturbation.
NOT_DISTANCES = re.compile("Patch|Universal|Flickering|TensorFlow|LowProFool")
#: ART draws from NumPy's global generator.
_NUMPY_RANDOM = threading.Lock()


class _Record:
    """The target as ART sees it for one record. It remembers the nearest query that flipped the label."""

    def __init__(self, attack: "Art", chunk: Chunk[LabelOracle], row: Tensor, order: float) -> None:
        self.attack, self.chunk, self.row, self.order = attack, chunk, row, order
        self.nearest: Tensor | None = None

    def answer(self, images: Tensor) -> Tensor:
        oracle = self.chunk.target
        images, rows = images.to(self.chunk.images).clamp(0, 1), self.row.expand(len(images))
        if oracle.queries[self.row] + len(images) + LINE_QUERIES * oracle.votes > oracle.budget:
            raise BudgetExceeded
        if isinstance(oracle, ScoreOracle):
            answers = oracle.log_probabilities(images, rows)[0].float()
        else:
            answers = functional.one_hot(oracle.labels(images, rows)[0], oracle.classes).float()
        changes = (images.detach() - self.chunk.images[self.row])[
            answers.argmax(1) != self.chunk.labels[rows]
        ]
        if len(changes):
            changes = changes if self.nearest is None else torch.cat([self.nearest[None], changes])
            self.nearest = changes[norm(changes, self.order).argmin()]
        wants_probabilities = self.attack.access == "scores" or self.attack.attack == "NewtonFool"
        return (answers.exp() if wants_probabilities else answers).cpu()  # ART works on the CPU.


class Art(Attack):
    """Uses the Adversarial Robustness Toolbox to find how little an image must change to get another label.

    It takes any of the toolbox's evasion attacks, and further settings are that attack's arguments.
    """

    model_config = ConfigDict(extra="allow")
    shorthand = "attack"
    is_distance = True

    attack: str = Field(pattern=r"^[A-Za-z]\w*$")
    queries: int = Field(100_000, ge=200)

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def access(self) -> Access:  # type: ignore[override]
        if self.attack in ("HopSkipJump", "BoundaryAttack", "SignOPTAttack", "GeoDA"):
            return "labels"
        if self.attack in ("SimBA", "SquareAttack", "ZooAttack", "PixelAttack", "ThresholdAttack"):
            return "scores"
        return "gradients"

    @property
    def column(self) -> str:
        return f"art_{self.attack.lower()}"

    @property
    def budget(self) -> int:
        return self.queries

    @property
    def cost(self) -> float:
        steps = self.arguments.get("max_iter")
        steps = max(steps, 1) if isinstance(steps, int) else 50
        return min(self.queries, 10 * steps if self.access == "gradients" else 70 * steps**1.5)

    def check(self) -> None:
        _algorithm(self)
        if NOT_DISTANCES.search(self.attack):
            raise InputError(
                f"art.attack: {self.attack} measures no distance; use HopSkipJump or DeepFool, say"
            )
        _build(self, lambda images: images.flatten(1)[:, :10], (3, 32, 32), 10)

    def measure(self, chunk: Chunk[LabelOracle]) -> dict[str, Tensor]:
        order, rows = _order(self), correct_rows(chunk)
        found = chunk.images.new_full(rows.shape, math.inf)
        for index, row in enumerate(rows):
            change = _perturb(_Record(self, chunk, row, order))
            if change is not None:
                # This gives a distance to attacks of a fixed size, and checks that the others flipped.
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
    truth = functional.one_hot(chunk.labels[rows], chunk.target.classes).float().cpu().numpy()
    seed = int(torch.randint(2**32, (), generator=chunk.generator, device=image.device))
    with _NUMPY_RANDOM, torch.enable_grad(), suppress(BudgetExceeded):
        np.random.seed(seed)
        algorithm = _build(attack, record.answer, tuple(image.shape[1:]), chunk.target.classes)
        result = algorithm.generate(image.cpu().numpy(), truth, **start)
        change = (torch.as_tensor(result).to(image) - image)[0].nan_to_num()
        if record.nearest is None and change.any():
            return change
    return record.nearest


def _algorithm(attack: Art) -> Any:
    from art.attacks import EvasionAttack, evasion

    known = {
        name: kind
        for name, kind in inspect.getmembers(evasion, inspect.isclass)
        if issubclass(kind, EvasionAttack)
    }
    if attack.attack not in known:
        remedy = suggest(attack.attack, known)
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


def _build(attack: Art, answer: Model, shape: tuple[int, ...], classes: int) -> Any:
    from art.estimators.classification import PyTorchClassifier
    from art.exceptions import EstimatorError

    algorithm, arguments = _algorithm(attack), attack.arguments
    known = list(inspect.signature(algorithm).parameters)[1:]
    for name in arguments:
        if name not in known:
            raise InputError(f'art: {attack.attack} has no argument "{name}"; {suggest(name, known)}')
    if arguments.get("targeted"):
        raise InputError("art.targeted: the distance is to the nearest other class; remove this setting")
    defaults = {name: False for name in ("verbose", "targeted") if name in known}
    model = torch.nn.Module()
    model.forward = answer
    classifier = PyTorchClassifier(
        model, torch.nn.CrossEntropyLoss(), shape, classes, clip_values=(0, 1), device_type="cpu"
    )
    try:
        return algorithm(classifier, **defaults | arguments)
    except (EstimatorError, ImportError, TypeError, ValueError) as error:
        raise InputError(
            f"art: {attack.attack} cannot attack an image classifier with these settings ({error}); "
            "change them, or choose another attack such as HopSkipJump or DeepFool"
        ) from error
