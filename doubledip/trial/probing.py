"""One attack on one model as a stored stage, in chunks of records that survive an interruption."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
import torch

from doubledip.attacks.registry import Attack
from doubledip.attacks.run import Target, measure
from doubledip.attacks.surrogate import Backbone
from doubledip.keys import key, seed_of
from doubledip.smoothing import Model
from doubledip.sweep.spec import Examination
from doubledip.trial import cost
from doubledip.trial.context import Context, Stage
from doubledip.trial.split import Split

#: A chunk is sized to take about this long, since an interruption loses the chunks in hand.
CHUNK_SECONDS = 40
Measured = dict[str, np.ndarray]


@dataclass(frozen=True)
class References:
    model: Callable[[], Model]
    digest: str
    #: Whether each reference model was trained on each record of the split.
    inside: np.ndarray


@dataclass(frozen=True)
class Subject:
    """A model under attack. It is built on demand, as stored attacks do not need it."""

    model: Callable[[], Model]
    digest: str
    split: Split
    split_name: str
    forward_seconds: float
    trained_share: float = 0.0
    references: References | None = None
    #: Builds the public backbone that the model was trained from, if the attacker knows of one.
    backbone: Callable[[], Backbone | None] = lambda: None

    def inside(self, attack: Attack, records: np.ndarray) -> np.ndarray | None:
        return self.references.inside[:, records] if self.references and attack.needs_references else None


def chunk_size(record_seconds: float, records: int, device: torch.device) -> int:
    if device.type == "cuda":
        affordable = CHUNK_SECONDS * cost.GPU_CORES / record_seconds
    else:
        affordable = min(CHUNK_SECONDS / record_seconds, max(8, records / 4))
    return 2 ** int(math.log2(min(max(affordable, 1), 256)))


def probe(
    context: Context, subject: Subject, attack: Attack, how: Examination, sigma: float, records: np.ndarray
) -> tuple[Measured, float]:
    """What the attack measures on these records, and the seconds that it took."""
    references = subject.references if attack.needs_references else None
    samples = how.smoothing.samples if sigma else 1
    method = attack.model_copy(update={"records": None}).identity
    name = "attacks/" + key(
        subject.digest,
        subject.split_name,
        method,
        sigma,
        samples,
        records.tolist(),
        references and references.digest,
    )
    each = cost.record_seconds(attack, how, sigma, subject.forward_seconds, subject.trained_share)
    if payload := context.store.read(name):
        measured = safetensors.numpy.load(payload)
        return measured, float(measured.pop("seconds")[0])

    stage = Stage(context, name, activity=f"{attack.column}, sigma {sigma:g}", cost=each * len(records))
    measured = {field: tensor.numpy() for field, tensor in (stage.load("chunks") or {}).items()}
    earlier = float(measured.pop("seconds", [0])[0])
    target = Target(
        model=subject.model(),
        sigma=sigma,
        samples=samples,
        batch=context.batch,
        device=context.device,
        references=references.model() if references else None,
    )
    began = time.monotonic() - earlier
    size, split = chunk_size(each, len(records), context.device), subject.split
    if attack.wants_surrogate and (backbone := subject.backbone()):
        target = target.imitated(backbone, split.starts, seed_of(subject.split_name, sigma))

    def attack_chunk(start: int) -> Measured:
        chunk = records[start : start + size]
        # The seed leaves out the model and the attack: rows then compare under the same noise,
        # and identical queries share the frozen part.
        seed = seed_of(subject.split_name, sigma, chunk.tolist())
        inside = subject.inside(attack, chunk)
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
    with closing(stage.each(attack_chunk, starts)) as chunks:
        for found in chunks:
            measured = {f: np.concatenate([measured[f], found[f]] if measured else [found[f]]) for f in found}
            stage.advance(len(measured["queries"]) / len(records))
            if stage.due():
                stage.save("chunks", {f: torch.from_numpy(a) for f, a in _timed(measured, began).items()})
    timed = _timed(measured, began)
    context.store.write(name, safetensors.numpy.save(timed))
    stage.finish()
    return measured, float(timed["seconds"][0])


def _timed(measured: Measured, began: float) -> Measured:
    arrays = {field: np.ascontiguousarray(array) for field, array in measured.items()}
    return arrays | {"seconds": np.array([time.monotonic() - began])}
