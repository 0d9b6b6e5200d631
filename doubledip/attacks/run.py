"""Carry out an attack: `measure` queries models about a chunk of records, `score` ranks all the records."""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

import numpy as np
import torch

from doubledip.attacks.oracles import Chunk, GradientOracle, LabelOracle, Measured, ScoreOracle, as_pixels
from doubledip.attacks.registry import Attack
from doubledip.errors import InputError
from doubledip.keys import seed_of
from doubledip.smoothing import Model, Smoothed

ORACLES = {"labels": LabelOracle, "scores": ScoreOracle, "gradients": GradientOracle}


@dataclass(frozen=True)
class Target:
    """The model under audit as it is served, and the reference models, which are smoothed alike."""

    model: Model
    sigma: float
    samples: int
    batch: int
    device: torch.device | str
    references: Model | None = None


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

    def generator(purpose: str) -> torch.Generator:
        return torch.Generator(target.device).manual_seed(seed_of(seed, purpose))

    def smoothed(model: Model) -> Smoothed:
        noise = generator("smoothing")
        return Smoothed(
            model, sigma=target.sigma, samples=target.samples, batch=target.batch, generator=noise
        )

    # Stopping early would send the target and the references different batches, which a shared trunk
    # would have to compute twice.
    oracle = ORACLES[attack.access](
        smoothed(target.model), truth, budget=attack.budget, stop_early=not attack.needs_references
    )
    references = trained_on = None
    if attack.needs_references:
        if target.references is None or inside is None:
            raise InputError(f"{attack.name} needs reference models; give a recipe to train them by")
        references = GradientOracle(smoothed(target.references), truth, budget=2**62, stop_early=False)
        trained_on = torch.tensor(inside, device=target.device)
    chunk = Chunk(
        as_pixels(images, target.device), truth, starts, generator("attack"), oracle, references, trained_on
    )
    with torch.no_grad():
        found = _algorithm(attack).measure(attack, chunk)
    found["queries"] = oracle.queries
    return {name: values.cpu().contiguous().numpy() for name, values in found.items()}


def score(attack: Attack, measured: Measured, inside: np.ndarray | None) -> np.ndarray:
    """Scores [N], or L candidates for them [N, L], from all chunks' measurements; higher means member."""
    algorithm = _algorithm(attack)
    scores = algorithm.score(attack, measured, inside) if hasattr(algorithm, "score") else measured["score"]
    return np.asarray(scores, dtype=np.float64)


def _algorithm(attack: Attack) -> ModuleType:
    return import_module(f"doubledip.attacks.{attack.name}")
