"""What work costs, in seconds of one CPU core. It orders jobs, sizes chunks and drives the estimates."""

from collections.abc import Iterable, Sequence

import psutil

from doubledip.attacks.registry import Attack
from doubledip.sweep.spec import Examination, Sigma, takes_shadow_threshold
from doubledip.trial.spec import Fit, Trial
from doubledip.trial.split import STARTS

#: Multiply-accumulates a second, and the fixed cost of touching each weight, on one AVX2 core.
MACS_PER_SECOND = 42e9
SECONDS_PER_WEIGHT = 2e-11
#: A training step costs this many forward passes of the trained part, and this many touches of its weights.
STEP_PASSES, STEP_TOUCHES = 3.0, 5.0
#: How many cores a GPU is taken to be worth.
GPU_CORES = 200
#: Building the network, scoring and storing.
OVERHEAD_SECONDS = 1.0
#: Starting Ray, MLflow and the workers.
START_SECONDS = 30.0


def forward_seconds(fit: Fit) -> float:
    macs = fit.facts.macs * (fit.architecture.resolution / fit.facts.resolution) ** 2
    return macs / MACS_PER_SECOND + fit.facts.parameters * SECONDS_PER_WEIGHT


def trained_share(fit: Fit) -> float:
    return 0.0 if fit.head_only else fit.facts.trained_share(fit.architecture.frozen)


def fit_seconds(fit: Fit) -> float:
    forward, share = forward_seconds(fit), trained_share(fit)
    models = max(1, len(fit.references)) * fit.defense.passes
    weights = min(1, 3 * share) * fit.facts.parameters  # The last layers hold most of them.
    step = STEP_PASSES * share * forward + STEP_TOUCHES * weights * SECONDS_PER_WEIGHT + 2e-6
    images = 2 * fit.size if len(fit.references) > 1 else fit.size
    return OVERHEAD_SECONDS + images * forward * (1 - share) + models * fit.recipe.epochs * fit.size * step


def record_seconds(attack: Attack, how: Examination, sigma: Sigma, forward: float, share: float) -> float:
    """One record's attack, on a model whose `share` is not common to its reference models."""
    passes = attack.cost + attack.reference_cost * (1 + how.references * share)
    # Labels are mostly decided after half the samples.
    samples = how.smoothing.samples * (0.6 if attack.access == "labels" else 1) if sigma else 1
    return passes * max(1, samples) * forward


def row_seconds(trial: Trial, sigma: Sigma) -> float:
    cell, forward, share = trial.cell, forward_seconds(trial.target), trained_share(trial.target)
    total = 0.0
    for attack in cell.attacks_at(sigma):
        records = min(cell.size, cell.records_for(attack) or cell.size)
        if sigma == "auto" and attack.label_only:
            records += min(records, cell.size // 4) * len(cell.smoothing.candidates) // 2
        twice = trial.shadow and takes_shadow_threshold(attack)
        total += 2 * records * (2 if twice else 1) * record_seconds(attack, cell, sigma, forward, share)
        if attack.wants_surrogate:
            total += STARTS * forward * (1 + (cell.smoothing.samples if sigma else 1))
    return total


def seconds(fits: Iterable[Fit], rows: Iterable[tuple[Trial, Sigma]]) -> float:
    return sum(map(fit_seconds, fits)) + sum(row_seconds(trial, sigma) for trial, sigma in rows)


def wall_seconds(trials: Sequence[float]) -> tuple[float, int]:
    """How long `run` takes for trials of these costs on this machine, and on how many cores."""
    cores = psutil.cpu_count() or 1
    return START_SECONDS + sum(trials) / cores, cores
