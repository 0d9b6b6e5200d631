"""A model under attack, with all that its attacker may know."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import torch

from doubledip.attacks.all_records import Weights
from doubledip.attacks.base import Attack
from doubledip.attacks.surrogate import Backbone
from doubledip.models.file_format import ModelFile, State
from doubledip.models.network import Network
from doubledip.models.smoothing import Model
from doubledip.pipeline import cost
from doubledip.pipeline.context import Context
from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.release import as_served, logits_of
from doubledip.pipeline.split import Split
from doubledip.pipeline.train import subsets, train
from doubledip.spec.keys import key


@dataclass(frozen=True)
class References:
    """Models trained like the target, each on a random half of its members and non-members."""

    model: Model
    digest: str
    #: Whether each of them was trained on each record of the split, [R, N].
    inside: np.ndarray

    @classmethod
    def train(
        cls, context: Context, specs: Sequence[ModelSpec], network: Network, split: Split
    ) -> "References":
        files = [train(context, spec, network, split) for spec in specs]
        inside = np.concatenate([subsets(spec, split) for spec in specs])
        return cls(as_served(network, files, specs[0].defense), key([file.digest for file in files]), inside)


@dataclass(frozen=True)
class AttackedModel:
    model: Model
    #: Identifies its weights, in the names of stored attacks.
    digest: str
    split: Split
    split_name: str
    #: The estimated cost of one forward pass, and the share of it that reference models cannot reuse.
    forward_seconds: float
    trained_share: float = 0.0
    references: References | None = None
    #: Builds the public backbone that the model was trained from, if the attacker knows of one.
    backbone: Callable[[], Backbone | None] = lambda: None
    #: Opens its weights, if they can be read.
    weights: Callable[[], Weights | None] = lambda: None
    #: Whether it is a torch module, whose precision can be set.
    in_torch: bool = True

    @classmethod
    def of(cls, spec: ModelSpec, network: Network, file: ModelFile, split: Split) -> "AttackedModel":
        return cls(
            model=as_served(network, [file], spec.defense),
            digest=file.digest,
            split=split,
            split_name=spec.split,
            forward_seconds=cost.forward_seconds(spec),
            trained_share=cost.trained_share(spec),
            backbone=cache(network.public_features),
            weights=partial(weights_of, network, file.models[0].state),
        )

    def without_answer(self) -> "AttackedModel":
        """The model and its references as their logits, whatever their defense would tell of those."""
        references = self.references and replace(self.references, model=logits_of(self.references.model))
        return replace(
            self, model=logits_of(self.model), digest=f"{self.digest} logits", references=references
        )

    def inside(self, attack: Attack, records: np.ndarray) -> np.ndarray | None:
        return self.references.inside[:, records] if self.references and attack.needs_references else None


def weights_of(network: Network, state: State) -> Weights:
    """A model that doubledip trained, with its trained layers left unfused so that each can be watched."""
    if network.head_only:
        return Weights(network.classifier([state]))
    tail = network.tail(state)
    head = state["head.weight"].to(network.device), state["head.bias"].to(network.device)
    initial = {} if network.architecture.frozen is None else network.tail({}).state_dict()
    return Weights(
        lambda images: torch.nn.functional.linear(tail(*network.trunk(images)), *head)[None], tail, initial
    )
