"""What an attacker can have of the model under audit."""

from dataclasses import replace

import torch

from doubledip.attacks.all_records import Weights
from doubledip.attacks.base import ModelTraits
from doubledip.attacks.last_layer import last_layer
from doubledip.auditing.model import AuditedModel
from doubledip.auditing.outputs import Outputs
from doubledip.auditing.settings import AuditSettings
from doubledip.models.network import Network


def readable_weights(audited: AuditedModel, outputs: Outputs) -> Weights | None:
    """None for a model that can only be called. Any layer of another's module may have been trained."""
    if audited.weights:
        return audited.weights
    if isinstance(audited.ask, torch.nn.Module) and outputs.access == "gradients":
        return Weights(outputs.model, audited.ask)
    return None


def with_pretrained(weights: Weights | None, network: Network) -> Weights | None:
    """Add what a recipe tells of a module: whether its body was trained, and from which weights."""
    if weights is None or weights.body is None or weights.initial or network.architecture.frozen is None:
        return weights
    if network.head_only:
        return replace(weights, body=None)
    pretrained = {name.removeprefix("body"): tensor for name, tensor in network.tail({}).state_dict().items()}
    initial = {
        name: tensor
        for name, trained in weights.body.state_dict().items()
        for ending, tensor in pretrained.items()
        if f".{name}".endswith(ending) and tensor.shape == trained.shape
    }
    return replace(weights, initial=initial)


def model_traits(
    audited: AuditedModel, outputs: Outputs, settings: AuditSettings, sample: torch.Tensor
) -> ModelTraits:
    weights = readable_weights(audited, outputs)
    if audited.weights:
        public_trunk = audited.weights.body is None
    else:
        public_trunk = settings.recipe is not None and settings.recipe.frozen == "head"
    return ModelTraits(
        "weights" if weights else outputs.access,
        references=bool(settings.recipe),
        public_trunk=public_trunk,
        linear_head=weights is not None and last_layer(weights.model, sample) is not None,
    )
