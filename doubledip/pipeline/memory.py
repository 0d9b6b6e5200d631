"""How much of a GPU's memory a job needs, estimated without building its model."""

from collections.abc import Sequence

from doubledip.attacks.base import Attack
from doubledip.pipeline import cost
from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.trial import Trial

GIB = 2**30
#: What CUDA itself takes in each process, outside torch's allocator.
CUDA_BYTES = GIB // 2
#: Scratch space of cuDNN and of the attacks, and the per-record gradients of `dp`.
SCRATCH_BYTES = 3 * GIB // 4
#: The bytes that a forward pass keeps for the backward pass, for each pixel that the backbone sees.
KEPT_PER_PIXEL = {"vgg19": 1600, "resnet18": 450, "swin_t": 2300, "dinov2": 2150, "facenet": 950}
KEPT_PER_PIXEL_OTHERWISE = 2400
#: The layers at work hold about this share of that again, with or without a backward pass.
WORKING_SHARE = 0.5
#: The largest default batch of a trained body, which is that of `dp`.
TRAINING_BATCH = 32


def gpu_bytes(spec: ModelSpec, trials: Sequence[Trial], batch: int) -> float:
    """The most that training `spec`, and then evaluating `trials` in batches of `batch`, holds at once."""
    architecture, share = spec.architecture, cost.trained_share(spec)
    kept = KEPT_PER_PIXEL.get(architecture.backbone, KEPT_PER_PIXEL_OTHERWISE) * architecture.resolution**2
    trained = 4 * cost.trained_weights(spec)
    # Training holds its own copy of the trained weights, their gradients and their momentum.
    training_batch = spec.recipe.batch_size or TRAINING_BATCH
    peaks = [3 * trained + training_batch * kept * share * (1 + WORKING_SHARE) + batch * kept * WORKING_SHARE]
    for trial in trials:
        settings = trial.settings
        passes = max(_passes_kept(attack, settings.references, share) for attack in settings.attacks)
        # Every model, like the backbone, is held as stored and again with its BatchNorms folded in.
        peaks.append(2 * trained * len(trial.models) + batch * kept * (passes + WORKING_SHARE))
    return CUDA_BYTES + SCRATCH_BYTES + 2 * 4 * spec.facts.parameters + max(peaks)


def _passes_kept(attack: Attack, references: int, share: float) -> float:
    """How many whole forward passes the attack differentiates at once. Models share their frozen part."""
    if attack.differentiates_references:
        return 1 + (references - 1) * share
    return float(attack.access in ("gradients", "weights") or attack.wants_surrogate)
