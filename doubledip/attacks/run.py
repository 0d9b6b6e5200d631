"""Carry out an attack: `measure` queries models about a chunk of records, `score` ranks all the records."""

import hashlib
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from doubledip.attacks.all_records import AllRecords, Weights
from doubledip.attacks.base import Attack
from doubledip.attacks.oracles import Chunk, GradientOracle, LabelOracle, Measured, ScoreOracle
from doubledip.attacks.surrogate import Backbone, feature_gradients, imitate
from doubledip.errors import InputError
from doubledip.models.pixels import to_tensor
from doubledip.models.rough import roughly
from doubledip.models.smoothing import Model, Smoothed
from doubledip.spec.keys import seed_of

ORACLES = {
    "labels": LabelOracle,
    "scores": ScoreOracle,
    "gradients": GradientOracle,
    "weights": GradientOracle,
}
#: The budget of the attacker's own models.
UNLIMITED = 2**62


@dataclass(frozen=True)
class Target:
    """The model under audit as it is served, and the reference models, which are smoothed alike."""

    model: Model
    sigma: float
    samples: int
    batch: int
    device: torch.device | str
    references: Model | None = None
    surrogate: Model | None = None
    #: Whether the model is nearly the same in bfloat16.
    bears_rounding: bool = False
    #: For the attacks that use them: the model's weights, and the public backbone.
    weights: Weights | None = None
    backbone: Backbone | None = None

    def smoothed(self, model: Model, seed: int) -> Smoothed:
        noise = torch.Generator(self.device).manual_seed(seed_of(seed, "smoothing"))
        return Smoothed(model, sigma=self.sigma, samples=self.samples, batch=self.batch, generator=noise)

    def imitated(self, backbone: Backbone, spare: np.ndarray, seed: int) -> "Target":
        model = self.model
        if self.bears_rounding:
            model, backbone = roughly(model), roughly(backbone)
        # A fit to so many labels averages their noise, so one noisy copy of each image is enough.
        surrogate = imitate(self.smoothed(model, seed).with_samples(1), backbone, spare, self.device)
        return replace(self, surrogate=surrogate, backbone=backbone)


def measure(
    attack: Attack,
    target: Target,
    images: np.ndarray,
    labels: np.ndarray,
    *,
    starts: np.ndarray,
    inside: np.ndarray | None,
    seed: int,
) -> Measured:
    """Arrays with one row per record. `inside[r, b]` says whether reference r trained on record b."""
    truth = torch.tensor(labels, dtype=torch.int64, device=target.device)
    # Stopping early would send the target and the references different batches, which a shared trunk
    # would have to compute twice.
    oracle = ORACLES[attack.access](
        target.smoothed(target.model, seed),
        truth,
        budget=attack.budget,
        stop_early=not attack.needs_references,
        rough=roughly(target.model) if target.bears_rounding else None,
    )
    references = trained_on = surrogate = gradients = None
    if attack.needs_references:
        if target.references is None or inside is None:
            raise InputError(f"{attack.name} needs reference models; give a recipe to train them by")
        references = GradientOracle(
            target.smoothed(target.references, seed), truth, budget=UNLIMITED, stop_early=False
        )
        trained_on = torch.tensor(inside, device=target.device)
    generator = torch.Generator(target.device).manual_seed(seed_of(seed, "attack"))
    if target.surrogate and target.backbone and attack.wants_surrogate:
        gradients = partial(feature_gradients, target.backbone, target.batch, generator)
        imitation = target.smoothed(target.surrogate, seed_of(seed, "surrogate")).with_samples(1)
        surrogate = GradientOracle(imitation, truth, budget=UNLIMITED)
    pixels = to_tensor(images, target.device)
    chunk = Chunk(pixels, truth, starts, generator, oracle, references, trained_on, surrogate, gradients)
    return _arrays(_checked(attack, chunk) | {"queries": oracle.queries})


def measure_all(
    attack: Attack, target: Target, images: np.ndarray, labels: np.ndarray, *, scored: np.ndarray, seed: int
) -> Measured:
    """Give the attack every record at once. The arrays have a row for each of the positions `scored`."""
    # Members come first in a split. Sorted by their content, the records keep no trace of that.
    order = np.argsort([hashlib.sha256(image.tobytes()).hexdigest() for image in images], kind="stable")
    truth = torch.tensor(labels[order], dtype=torch.int64, device=target.device)
    places = torch.tensor(np.argsort(order)[scored], device=target.device)
    oracle = LabelOracle(
        target.smoothed(target.model, seed), truth[places.sort().values], budget=attack.budget
    )
    generator = torch.Generator(target.device).manual_seed(seed_of(seed, "attack"))
    weights = target.weights if attack.access == "weights" else None
    records = AllRecords(images[order], truth, generator, target.batch, oracle, weights, target.backbone)
    found = {name: values[places] for name, values in _checked(attack, records).items()}
    return _arrays(found | {"queries": oracle.queries[places.argsort().argsort()]})


@torch.no_grad()
def _checked(attack: Attack, records: Chunk[LabelOracle] | AllRecords) -> dict[str, torch.Tensor]:
    found = attack.measure(records)
    if not isinstance(found, dict) or any(each.shape[:1] != records.labels.shape for each in found.values()):
        raise InputError(f"{attack.name}: `measure` must return a dict of tensors with a row for each record")
    return found


def _arrays(found: dict[str, torch.Tensor]) -> Measured:
    return {name: values.cpu().contiguous().numpy() for name, values in found.items()}


def score(attack: Attack, measured: Measured, inside: np.ndarray | None) -> np.ndarray:
    """Scores [N], or L candidates for them [N, L], from all chunks' measurements; higher means member."""
    return np.asarray(attack.score(measured, inside), dtype=np.float64)
