"""What work costs, in seconds of one CPU core. It orders jobs, sizes chunks and drives the estimates."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

import psutil

from doubledip.attacks.base import Attack
from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.settings import EvaluationSettings, Sigma, takes_shadow_threshold
from doubledip.pipeline.split import STARTS
from doubledip.pipeline.trial import Trial

#: Multiply-accumulates a second, and the fixed cost of reading each weight, on one AVX2 core.
MACS_PER_SECOND = 42e9
SECONDS_PER_WEIGHT = 2e-11
#: A training step costs this many forward passes of the trained part, and this many readings of its weights.
STEP_PASSES, STEP_READS = 3.0, 5.0
#: How many cores a GPU is taken to be worth.
GPU_CORES = 200
#: Building the network, scoring and storing.
OVERHEAD_SECONDS = 1.0
#: Starting Ray, MLflow and the workers.
START_SECONDS = 30.0


def forward_seconds(spec: ModelSpec) -> float:
    macs = spec.facts.macs * (spec.architecture.resolution / spec.facts.resolution) ** 2
    return macs / MACS_PER_SECOND + spec.facts.parameters * SECONDS_PER_WEIGHT


def trained_share(spec: ModelSpec) -> float:
    return 0.0 if spec.head_only else spec.facts.trained_share(spec.architecture.frozen)


def trained_weights(spec: ModelSpec) -> float:
    return min(1, 3 * trained_share(spec)) * spec.facts.parameters  # The last layers hold most of them.


def training_seconds(spec: ModelSpec) -> float:
    forward, share = forward_seconds(spec), trained_share(spec)
    models = max(1, len(spec.references)) * spec.defense.cost(spec.head_only)
    step = STEP_PASSES * share * forward + STEP_READS * trained_weights(spec) * SECONDS_PER_WEIGHT + 2e-6
    images = 2 * spec.size if len(spec.references) > 1 else spec.size
    return OVERHEAD_SECONDS + images * forward * (1 - share) + models * spec.recipe.epochs * spec.size * step


def record_seconds(
    attack: Attack, settings: EvaluationSettings, sigma: Sigma, forward: float, share: float
) -> float:
    """One record's attack, on a model whose `share` is not common to its reference models."""
    passes = attack.cost + attack.reference_cost * (1 + settings.references * share)
    # Labels are mostly decided after half the samples.
    samples = settings.smoothing.samples * (0.6 if attack.access == "labels" else 1) if sigma else 1
    return passes * (1 if attack.access == "weights" else max(1, samples)) * forward


def row_seconds(trial: Trial, sigma: Sigma) -> float:
    settings, forward, share = trial.settings, forward_seconds(trial.target), trained_share(trial.target)
    total = 0.0
    for attack in settings.attacks_at(sigma):
        records = min(settings.size, settings.records_for(attack) or settings.size)
        if sigma == "auto" and attack.label_only:
            records += min(records, settings.size // 4) * len(settings.smoothing.candidates) // 2
        twice = trial.shadow and takes_shadow_threshold(attack)
        total += 2 * records * (2 if twice else 1) * record_seconds(attack, settings, sigma, forward, share)
        if attack.wants_surrogate:
            total += STARTS * forward * (1 + (settings.smoothing.samples if sigma else 1))
    return total


def seconds(specs: Iterable[ModelSpec], rows: Iterable[tuple[Trial, Sigma]]) -> float:
    # A smoothed row's model is attacked without its smoothing too, once for all the trial's sigmas.
    each = {(id(trial), level): (trial, level) for trial, sigma in rows for level in (sigma, 0.0)}
    return sum(map(training_seconds, specs)) + sum(row_seconds(*row) for row in each.values())


def wall_seconds(trials: Sequence[float]) -> tuple[float, int]:
    """How long `run` takes for trials of these costs on this machine, and on how many cores."""
    cores = psutil.cpu_count() or 1
    return START_SECONDS + sum(trials) / cores, cores


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
