"""What a public backbone tells of a module that was trained from it: which layers changed, and from what."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from doubledip.attacks.surrogate import Backbone
from doubledip.models.device import dtype_in_use
from doubledip.models.memo import Memo
from doubledip.models.smoothing import Model

#: A layer comes from a public one if its filters are typically this alike, by their cosine.
LEAST_ALIKE = 0.7
#: A layer that has moved by less than this share of its size is frozen. Half precision moves it less.
FROZEN = 1e-3


@dataclass(frozen=True)
class Ancestry:
    #: For each layer that comes from a public one, by the name of its weight: the weights that it began with.
    initial: dict[str, Tensor]
    #: The module's last layer, if all the others are public ones that training has not changed.
    only_trained: nn.Module | None


def trace_ancestry(module: nn.Module, public: Mapping[str, Tensor]) -> Ancestry:
    """Layers are matched by their values, since wrappers and exporters rename them."""
    layers = {name: each for name, each in module.named_modules() if isinstance(each, nn.Linear | nn.Conv2d)}
    initial, changed = {}, []
    for name, layer in layers.items():
        trained = layer.weight.detach().flatten(1)
        origins = [
            each.flatten(1).to(trained) for each in public.values() if each.shape == layer.weight.shape
        ]
        likeness = [float(cosine_similarity(trained, each).abs().median()) for each in origins]
        if max(likeness, default=0) < LEAST_ALIKE:
            changed.append(layer)
            continue
        origin = origins[likeness.index(max(likeness))]
        # An exporter may have folded BatchNorm into the layer, which scales each of its filters.
        scales = (trained * origin).sum(1) / origin.square().sum(1).clamp(min=1e-30)
        origin = scales[:, None] * origin
        initial[f"{name}.weight"] = origin.view_as(layer.weight)
        if (trained - origin).norm() > FROZEN * trained.norm():
            changed.append(layer)
    return Ancestry(initial, changed[0] if initial and changed == [*layers.values()][-1:] else None)


def split_at(head: nn.Module, model: Model, classes: int) -> tuple[Model, Backbone]:
    """The model, and the features that it gives its head. Asking both about a batch takes one pass."""
    listening, memo = threading.local(), Memo(max_bytes=64 * 2**20)

    def keep(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        getattr(listening, "inputs", []).append(inputs[0])

    def compute(images: Tensor) -> Tensor:
        listening.inputs = []
        logits = model(images)[0]
        # A graph with a fixed batch calls its head several times, and fills up the last batch.
        features = torch.cat(vars(listening).pop("inputs"))[: len(images)].flatten(1)
        return torch.cat([logits, features.float()], 1)

    def both(images: Tensor) -> Tensor:
        return compute(images) if images.requires_grad else memo.features(dtype_in_use(), images, compute)

    head.register_forward_pre_hook(keep)
    return lambda images: both(images)[None, :, :classes], lambda images: both(images)[:, classes:]
