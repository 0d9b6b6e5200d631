"""What work costs, in seconds of one CPU core. It orders jobs, sizes chunks and drives the estimates."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from doubledip.attacks.base import Attack
from doubledip.attacks.span_head import MOST_MATRICES
from doubledip.models.catalog import TRAINED_IN_BFLOAT16
from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.settings import EvaluationSettings, Sigma, takes_shadow_threshold
from doubledip.pipeline.split import STARTS
from doubledip.pipeline.trial import Trial

CPU_INFO = Path("/proc/cpuinfo")
#: Multiply-accumulates a second, and the fixed cost of reading each weight, on one AVX2 core.
MACS_PER_SECOND = 42e9
SECONDS_PER_WEIGHT = 2e-11
#: A training step costs this many forward passes of the trained part, and this many readings of its weights.
STEP_PASSES, STEP_READS = 3.0, 5.0
#: How many cores a GPU is taken to be worth.
GPU_CORES = 200
#: Building the network, scoring and storing.
OVERHEAD_SECONDS = 0.5
#: Starting Ray, MLflow and the workers.
START_SECONDS = 18.0
#: `span` takes about this many rounds, at this speed. A trained body adds a fixed cost, and passes a record.
SPAN_ROUNDS, FLOAT64_MACS_PER_SECOND = 20, 20e9
SPAN_BODY_SECONDS, SPAN_BODY_PASSES = 4.0, 4.0


class Cpu(NamedTuple):
    """How many times as fast as an AVX2 core it is at matrix products, and then again in bfloat16."""

    products: float = 1.0
    bfloat16: float = 1.0


#: Whatever can change a result, such as the size of a chunk, is chosen for this one on every machine.
USUAL_CPU = Cpu()


@cache
def this_cpu() -> Cpu:
    """Read from Linux's list of its instructions, since asking torch would take seconds."""
    flags = CPU_INFO.read_text().split() if CPU_INFO.is_file() else []
    return Cpu(2.3 if "avx512f" in flags else 1.0, 1.8 if "avx512_bf16" in flags else 1.0)


def forward_seconds(spec: ModelSpec) -> float:
    macs = spec.facts.macs * (spec.architecture.resolution / spec.facts.resolution) ** 2
    return macs / MACS_PER_SECOND + spec.facts.parameters * SECONDS_PER_WEIGHT


def trained_share(spec: ModelSpec) -> float:
    return 0.0 if spec.head_only else spec.facts.trained_share(spec.architecture.frozen)


def trained_weights(spec: ModelSpec) -> float:
    return min(1, 3 * trained_share(spec)) * spec.facts.parameters  # The last layers hold most of them.


def training_seconds(spec: ModelSpec, cpu: Cpu = USUAL_CPU) -> float:
    """For a head, this leaves out `feature_seconds`."""
    forward, share = forward_seconds(spec) / cpu.products, trained_share(spec)
    models = max(1, len(spec.references)) * spec.defense.cost(spec.head_only)
    faster = cpu.bfloat16 if spec.architecture.backbone in TRAINED_IN_BFLOAT16 else 1
    products = STEP_PASSES * share * forward / faster
    step = products + STEP_READS * trained_weights(spec) * SECONDS_PER_WEIGHT + 2e-6
    frozen = 0 if spec.head_only else spec.size * forward * (1 - share)
    return OVERHEAD_SECONDS + frozen + models * spec.recipe.epochs * spec.size * step


def feature_seconds(spec: ModelSpec, cpu: Cpu = USUAL_CPU) -> float:
    """Passing a head's split through the backbone, which is done once for all the trials on it."""
    return 2 * spec.size * forward_seconds(spec) / cpu.products


def span_seconds(spec: ModelSpec, cpu: Cpu) -> float:
    """`span`'s linear algebra: on the head, in float64, and on a trained body's last layers."""
    records, classes = 2 * spec.size, spec.architecture.classes
    side, matrices = min(records, spec.facts.width), 1 if classes == 2 else min(classes, MOST_MATRICES)
    head = SPAN_ROUNDS * matrices * side**2 * (2 * records + side) / FLOAT64_MACS_PER_SECOND
    body = SPAN_BODY_SECONDS + records * SPAN_BODY_PASSES * forward_seconds(spec) / cpu.products
    return head + (0 if spec.head_only else body)


def record_seconds(
    attack: Attack, settings: EvaluationSettings, sigma: Sigma, forward: float, share: float
) -> float:
    """One record's attack, on a model whose `share` is not common to its reference models."""
    passes = attack.cost + attack.reference_cost * (1 + settings.references * share)
    # Labels are mostly decided after half the samples.
    samples = settings.smoothing.samples * (0.6 if attack.access == "labels" else 1) if sigma else 1
    return (passes * (1 if attack.access == "weights" else max(1, samples)) + attack.guide_cost) * forward


def row_seconds(trial: Trial, sigma: Sigma, cpu: Cpu) -> float:
    settings, spec = trial.settings, trial.target
    forward, share, total = forward_seconds(spec) / cpu.products, trained_share(spec), 0.0
    attacks = [attack for attack in settings.attacks_at(sigma) if not (sigma and attack.access == "weights")]
    total += sum(span_seconds(spec, cpu) for attack in attacks if attack.solves_span)
    if spec.head_only:  # The records' features are known, and those of their noisy copies are shared.
        attacks = [attack for attack in attacks if not attack.asks_once]
        total += feature_seconds(spec, cpu) * settings.smoothing.samples * bool(sigma) / cpu.bfloat16
    for attack in attacks:
        records = min(settings.size, settings.records_for(attack) or settings.size)
        if sigma == "auto" and attack.label_only:
            records += min(records, settings.size // 4) * len(settings.smoothing.candidates) // 2
        twice = trial.shadow and takes_shadow_threshold(attack)
        rounded = attack.explores_roughly or (sigma and not attack.all_at_once)
        each = forward / (cpu.bfloat16 if rounded else 1)
        total += 2 * records * (2 if twice else 1) * record_seconds(attack, settings, sigma, each, share)
        if attack.wants_surrogate:
            total += 2 * STARTS * each
    return total


def seconds(specs: Iterable[ModelSpec], rows: Iterable[tuple[Trial, Sigma]], cpu: Cpu = USUAL_CPU) -> float:
    # A smoothed row's model is attacked without its smoothing too, once for all the trial's sigmas.
    each = {(id(trial), level): (trial, level) for trial, sigma in rows for level in (sigma, 0.0)}
    return sum(training_seconds(spec, cpu) for spec in specs) + sum(
        row_seconds(*row, cpu) for row in each.values()
    )


def wall_seconds(trials: Sequence[float]) -> tuple[float, int]:
    """How long `run` takes for trials of these costs on this machine, and on how many cores."""
    cores = psutil.cpu_count() or 1
    return START_SECONDS + sum(trials) / cores, cores


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
