"""Stage 1 as a stored stage: train what the store lacks, and load what it has."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import safetensors.torch
import torch

from doubledip.data import halves
from doubledip.defenses.hamp import rank_only
from doubledip.keys import seed_of
from doubledip.models.network import Network
from doubledip.smoothing import Model
from doubledip.training.fit import Fitted, fit
from doubledip.trial import cost
from doubledip.trial.context import Context, Stage, to_bytes
from doubledip.trial.spec import Fit
from doubledip.trial.split import Split


@dataclass(frozen=True)
class Trained:
    models: list[Fitted]
    #: Later stages are keyed by it, because DP training never gives the same weights twice.
    digest: str


def pack(models: list[Fitted]) -> bytes:
    tensors: dict[str, torch.Tensor] = {}
    for number, model in enumerate(models):
        tensors |= {f"{number}/state/{name}": tensor for name, tensor in model.state.items()}
        for kind, values in (("curve", model.curve), ("metrics", model.metrics)):
            tensors |= {
                f"{number}/{kind}/{n}": torch.tensor(v, dtype=torch.float64) for n, v in values.items()
            }
    return to_bytes(tensors)


def unpack(payload: bytes) -> list[Fitted]:
    models: dict[int, dict[str, dict]] = {}
    for path, tensor in safetensors.torch.load(payload).items():
        number, kind, name = path.split("/", 2)
        parts = models.setdefault(int(number), {"state": {}, "curve": {}, "metrics": {}})
        parts[kind][name] = tensor if kind == "state" else tensor.tolist()
    return [Fitted(**models[number]) for number in sorted(models)]


def answering(network: Network, models: list[Fitted], *, ranks_only: bool) -> Model:
    """The models as they answer queries."""
    classifier = network.classifier([model.state for model in models])
    return (lambda images: rank_only(classifier(images))) if ranks_only else classifier


def subsets(stage: Fit, split: Split) -> np.ndarray:
    """Which of the split's records each of the stage's models is trained on."""
    if not stage.references:
        return split.member[None]
    drawn = halves(len(split.labels), split.groups, max(stage.references) + 2, seed_of(stage.split))
    return drawn[list(stage.references)]


class Workshop:
    """Trains and loads the models of one architecture, reading their inputs once."""

    def __init__(self, context: Context, like: Fit) -> None:
        self.context, self.like = context, like
        self.split = lru_cache(lambda name: Split.from_bytes(context.store.require(name)))
        self._network: Network | None = None

    @property
    def network(self) -> Network:
        if self._network is None:
            weights = self.like.weights
            base = safetensors.torch.load(self.context.store.require(weights)) if weights else None
            self._network = Network(self.like.architecture, base, self.context.device, base_key=weights)
        return self._network

    def trained(self, stage: Fit) -> Trained:
        payload = self.context.store.read(stage.name) or self._train(stage)
        return Trained(unpack(payload), hashlib.sha256(payload).hexdigest()[:32])

    def model(self, trained: list[Trained]) -> Model:
        models = [model for each in trained for model in each.models]
        return answering(self.network, models, ranks_only=self.like.defense.rank_only_scores)

    def _train(self, stage: Fit) -> bytes:
        split = self.split(stage.split)
        chosen = subsets(stage, split)
        used = np.flatnonzero(chosen.any(0))
        activity = "training reference models" if stage.references else "training"
        session = Stage(self.context, stage.name, activity=activity, cost=cost.fit_seconds(stage))
        torch.set_num_threads(self.context.threads)
        models = fit(
            self.network,
            split.images[used],
            split.labels[used],
            subsets=chosen[:, used],
            groups=split.groups_of(used),
            recipe=stage.recipe,
            defense=stage.defense,
            seeds=[seed_of(stage.name, number) for number in range(len(chosen))],
            session=session,
        )
        payload = pack(models)
        self.context.store.write(stage.name, payload)
        session.finish()
        return payload
