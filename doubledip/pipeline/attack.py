"""One attack on one model, in chunks of records that survive an interruption."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import numpy as np
import safetensors.numpy
import torch

from doubledip.attacks.base import Attack
from doubledip.attacks.oracles import Measured
from doubledip.attacks.run import Target, measure, measure_all
from doubledip.models.pixels import to_tensor
from doubledip.models.rough import bears_rounding, roughly
from doubledip.pipeline import cost
from doubledip.pipeline.attacked import AttackedModel
from doubledip.pipeline.context import Context, Step
from doubledip.pipeline.release import logits_of
from doubledip.pipeline.settings import EvaluationSettings
from doubledip.spec.keys import seed_of
from doubledip.storage import names

#: A chunk is sized to take about this long, since an interruption loses the chunks in hand.
CHUNK_SECONDS = 40
#: Records are what an attack queries side by side, so a GPU would idle on fewer, however long they take.
FEWEST_ON_GPU = 32
#: Records on which a model is tried in bfloat16.
SAMPLE = 12


def chunk_size(record_seconds: float, records: int, device: torch.device) -> int:
    if device.type != "cpu":
        affordable = max(FEWEST_ON_GPU, CHUNK_SECONDS * cost.GPU_CORES / record_seconds)
    else:
        affordable = min(CHUNK_SECONDS / record_seconds, max(8, records / 4))
    return 2 ** int(math.log2(min(max(affordable, 1), 256)))


def run_attack(
    context: Context,
    attacked: AttackedModel,
    attack: Attack,
    settings: EvaluationSettings,
    sigma: float,
    records: np.ndarray,
) -> tuple[Measured, float]:
    """What the attack measures on these records, and the seconds that it took."""
    references = attacked.references if attack.needs_references else None
    sigma = 0.0 if attack.access == "weights" else sigma  # Whoever holds the weights leaves the noise out.
    samples = settings.smoothing.samples if sigma else 1
    method = attack.model_copy(update={"records": None})
    others = references.digest if references else None
    name = names.attack(
        method, attacked.digest, others, attacked.split_name, records.tolist(), sigma, samples
    )
    each = cost.record_seconds(attack, settings, sigma, attacked.forward_seconds, attacked.trained_share)
    if payload := context.read(name):
        measured = safetensors.numpy.load(payload)
        return measured, float(measured.pop("seconds")[0])

    step = Step(context, name, activity=f"{attack.column}, sigma {sigma:g}", cost=each * len(records))
    measured = {field: tensor.numpy() for field, tensor in (step.load("chunks") or {}).items()}
    earlier = float(measured.pop("seconds", [0])[0])
    target = Target(attacked.model, sigma, samples, context.batch, context.device)
    if references:
        target = replace(
            target,
            references=logits_of(references.model) if attack.needs_reference_logits else references.model,
        )
    began = time.monotonic() - earlier
    if attack.all_at_once:
        return _finish(step, _attack_all(step, attacked, attack, target, records), began)
    if attack.asks_once and not attacked.trained_share:
        # Equal chunks get equal noise, and so share their features.
        each = samples * attacked.forward_seconds
    size, split = chunk_size(each, len(records), context.device), attacked.split
    target = _with_rounding(target, attack, attacked)
    if attack.wants_surrogate and (backbone := attacked.backbone()):
        target = target.imitated(backbone, split.starts, seed_of(attacked.split_name, sigma))

    def attack_chunk(start: int) -> Measured:
        chunk = records[start : start + size]
        # The seed leaves out the model and the attack: rows then compare under the same noise,
        # and identical queries share the frozen part.
        seed = seed_of(attacked.split_name, sigma, chunk.tolist())
        inside = attacked.inside(attack, chunk)
        return measure(
            attack,
            target,
            split.images[chunk],
            split.labels[chunk],
            starts=split.starts,
            inside=inside,
            seed=seed,
        )

    starts = range(len(measured.get("queries", ())), len(records), size)
    with closing(step.map(attack_chunk, starts)) as chunks:
        for found in chunks:
            measured = {f: np.concatenate([measured[f], found[f]] if measured else [found[f]]) for f in found}
            step.report_progress(len(measured["queries"]) / len(records))
            if step.checkpoint_due():
                step.save("chunks", {f: torch.from_numpy(a) for f, a in _timed(measured, began).items()})
    return _finish(step, measured, began)


def _with_rounding(target: Target, attack: Attack, attacked: AttackedModel) -> Target:
    """Use bfloat16 for an attack's exploring, or else for all its answers if noise drowns their rounding."""
    if not (attacked.in_torch and (attack.explores_roughly or target.sigma)):
        return target
    sample = to_tensor(attacked.split.images[:SAMPLE], target.device)
    drowned_by = 0 if attack.explores_roughly else target.sigma
    if not bears_rounding(logits_of(attacked.model), sample, target.batch, drowned_by):
        return target
    if attack.explores_roughly:
        return replace(target, bears_rounding=True)
    references = target.references and roughly(target.references)
    return replace(target, model=roughly(target.model), references=references)


def _attack_all(
    step: Step, attacked: AttackedModel, attack: Attack, target: Target, records: np.ndarray
) -> Measured:
    """It is one piece of work, so an interruption loses it. Only its forward passes use all the workers."""

    def on_all_workers(
        function: Callable[[torch.Tensor], torch.Tensor],
    ) -> Callable[[torch.Tensor], torch.Tensor]:
        def run(images: torch.Tensor) -> torch.Tensor:
            starts = range(0, len(images), step.batch)
            return torch.cat(
                list(step.map(lambda start: function(images[start : start + step.batch]), starts)), -2
            )

        return run

    torch.set_num_threads(step.context.threads)
    if attack.access == "weights":
        target = replace(target, weights=attacked.weights())
    elif backbone := attacked.backbone():
        model, backbone = on_all_workers(target.model), on_all_workers(backbone)
        target = replace(target, model=model, backbone=backbone, batch=step.batch * step.context.workers)
    split, seed = attacked.split, seed_of(attacked.split_name, target.sigma)
    return measure_all(attack, target, split.images, split.labels, scored=records, seed=seed)


def _finish(step: Step, measured: Measured, began: float) -> tuple[Measured, float]:
    timed = _timed(measured, began)
    step.finish(safetensors.numpy.save(timed))
    return measured, float(timed["seconds"][0])


def _timed(measured: Measured, began: float) -> Measured:
    arrays = {field: np.ascontiguousarray(array) for field, array in measured.items()}
    return arrays | {"seconds": np.array([time.monotonic() - began])}
