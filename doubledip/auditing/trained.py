"""A classifier rebuilt from its architecture and a checkpoint of its trained weights."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from doubledip.errors import InputError
from doubledip.models.backbones import backbone
from doubledip.models.bodies import empty_body, resized
from doubledip.models.checkpoints import checked_state, locate, read_tensors
from doubledip.models.file_format import State
from doubledip.models.weights import check_resolution

#: The number of groups that Opacus's ModuleValidator.fix gives the GroupNorm that replaces a BatchNorm.
OPACUS_GROUPS = 32


def load_backbone(name: str, file: Path, key: str | None, resolution: int | None) -> tuple[nn.Module, bool]:
    """A named backbone with the file's head, from preprocessed images to logits; and whether it is grey."""
    source, tensors = backbone(name), read_tensors(file, key)
    side = resolution or source.resolution
    check_resolution(name, side)
    body = empty_body(name, side)
    width = source.width(body, side)
    with _errors_about(file):
        found = locate(tensors, body.state_dict(), source.rename)
        if resolution:
            found = replace(found, state=resized(found.state, body))
        _follow_opacus(body, found.state)
        grey = _follow_one_channel(body, found.state)
        body.load_state_dict(checked_state(source.name, found, body.state_dict()), assign=True)
        head = _head(found.rest)
        if head is None or head.in_features != width:
            raise InputError(
                f"it holds no linear head on {name}'s {width} features; "
                "save the whole classifier's state_dict, or give the model as FILE.py:NAME"
            )
    return nn.Sequential(body, head).eval(), grey


def load_into(module: nn.Module, name: str, file: Path, key: str | None) -> nn.Module:
    """The user's module with the file's weights, followed by the file's head if the module lacks one."""
    tensors, own = read_tensors(file, key), dict(module.named_parameters())
    # A wrapper that adds only preprocessing also takes the checkpoint of the network inside it.
    inside = module.get_submodule(os.path.commonprefix(list(own)).rpartition(".")[0])  # noqa: RUF071
    with _errors_about(file):
        found = locate(tensors, module.state_dict())
        target = module if own.keys() <= found.state.keys() else inside
        found = locate(tensors, target.state_dict())
        target.load_state_dict(checked_state(name, found, target.state_dict()))
        head = _head(found.rest)
    return module if head is None else nn.Sequential(module, head).train(module.training)


def _head(rest: State) -> nn.Linear | None:
    """The one layer that the file holds beyond the network."""
    layers = [key for key, tensor in rest.items() if key.endswith("weight") and tensor.ndim > 1]
    if not layers:
        return None
    prefix = layers[0].removesuffix("weight")
    # The statistics and scales of a normalising layer are not matrices, but belong to the head too.
    norms = [key for key in rest if key.endswith("weight") and key.removesuffix("weight") + "bias" in rest]
    if len(others := list(dict.fromkeys([*layers, *norms]))) > 1:
        raise InputError(
            f"beyond the network it holds {', '.join(others[:4])}, which is no single linear head; "
            "give the whole model as FILE.py:NAME, with --weights"
        )
    weight = rest[layers[0]].flatten(1)
    head = nn.Linear(weight.shape[1], len(weight))
    head.load_state_dict({"weight": weight, "bias": rest.get(f"{prefix}bias", torch.zeros(len(weight)))})
    return head


def _follow_opacus(body: nn.Module, state: State) -> None:
    """Opacus cannot train BatchNorm, so its checkpoints have GroupNorm, which keeps no statistics."""
    norms = {path: layer for path, layer in body.named_modules() if type(layer) is nn.BatchNorm2d}
    if norms and all(f"{path}.weight" in state and f"{path}.running_mean" not in state for path in norms):
        print(
            "The checkpoint has no BatchNorm statistics; it is read as Opacus's GroupNorm.", file=sys.stderr
        )
        for path, layer in norms.items():
            channels = layer.num_features
            body.set_submodule(path, nn.GroupNorm(math.gcd(OPACUS_GROUPS, channels), channels))


def _follow_one_channel(body: nn.Module, state: State) -> bool:
    """Give the first convolution one input channel if the checkpoint's has one, and say whether it has."""
    for path, layer in body.named_modules():
        if isinstance(layer, nn.Conv2d):
            given = state.get(f"{path}.weight")
            if given is None or given.shape != layer.weight[:, :1].shape:
                return False
            layer.in_channels, layer.weight = 1, nn.Parameter(layer.weight[:, :1])
            return True
    return False


@contextmanager
def _errors_about(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
