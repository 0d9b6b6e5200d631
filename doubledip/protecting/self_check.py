"""A test of the code behind the proof: train on half of the records, and attack that model."""

from dataclasses import replace

import numpy as np

from doubledip.data import halves
from doubledip.errors import SelfCheckFailed
from doubledip.models.network import Network
from doubledip.pipeline.attacked import AttackedModel
from doubledip.pipeline.context import Context
from doubledip.pipeline.evaluate import Evaluator
from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.settings import EvaluationSettings
from doubledip.pipeline.split import Split
from doubledip.pipeline.train import train

#: The check takes at most so many records, and `span` is at its strongest with few.
MOST_RECORDS = 400
#: One record in so many is given a wrong label, which makes it as exposed as a record can be.
CANARY_EVERY = 5
#: The check fails only beyond this many times the 95% margin, about three standard errors, so not by chance.
MARGINS = 1.5


def self_check(
    context: Context, spec: ModelSpec, network: Network, whole: Split, classes: tuple[str, ...]
) -> dict[str, float]:
    """The highest ASR on ordinary records and on canaries. Raises SelfCheckFailed if one beats the proof."""
    split = _halves_with_canaries(whole, len(classes))
    file = train(context, spec, network, split)
    settings = EvaluationSettings.model_validate({"attacks": ["gap", "entropy", "span"]})
    attacked = AttackedModel.of(spec, network, file, split)
    metrics = Evaluator(context, settings, attacked, classes, spec.traits).evaluate(0.0).metrics
    proven, found = file.models[0].metrics["asr_proven"], {}
    for name, records in (("asr_any", "ordinary records"), ("asr_any_canaries", "canaries")):
        if name in metrics:
            found[records] = asr = metrics[name]
            if asr - MARGINS * (asr - metrics[f"{name}_low"]) > proven:
                raise SelfCheckFailed(
                    f"an attack reached an ASR of {asr:.1f} on {records}, where {proven:.1f} is proven, so "
                    "no model was written; this is a fault in doubledip or in your own backbone, so report it"
                )
    return found


def _halves_with_canaries(whole: Split, classes: int) -> Split:
    rng = np.random.default_rng(0)
    records = rng.permutation(len(whole.labels))[:MOST_RECORDS]
    groups = whole.groups_of(records)
    canary = np.arange(len(records)) % CANARY_EVERY == 0
    labels = (whole.labels[records] + canary * rng.integers(1, classes, len(records))) % classes
    member = halves(len(records), groups, 1, seed=0)[0]
    return replace(
        whole, images=whole.images[records], labels=labels, member=member, canary=canary, groups=groups
    )
