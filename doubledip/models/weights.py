"""Pretrained weights from the hub or from a file, checked against the network. No pickled code is run."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from doubledip.errors import InputError
from doubledip.models.backbones import backbone
from doubledip.models.bodies import empty_body, preparation, resized
from doubledip.models.catalog import BUILT_IN, hub_id
from doubledip.models.file_format import State
from doubledip.models.layers import Classifier
from doubledip.models.measure import layer_macs

_WRAPPERS = ("state_dict", "model_state_dict", "model")
_PREFIXES = re.compile(r"^((module|model|_orig_mod|body)\.)+")


def fetch_weights(name: str, file: Path | None) -> State:
    """The state of the pretrained body."""
    weights = _read(file) if file else _download(name)
    body = empty_body(name, backbone(name).weights_resolution)
    shown = backbone(name).name
    return _body_state(shown, _renamed(name, weights), body, str(file or shown))


def check_resolution(name: str, resolution: int) -> None:
    if name not in BUILT_IN:
        layer_macs(name, resolution)
    elif resolution < (least := BUILT_IN[name].min_resolution):
        raise InputError(f"{name} cannot run at {resolution} px; use a resolution of {least} or more")


def load_classifier(name: str, file: Path, resolution: int | None) -> nn.Module:
    """A user's fine-tuned classifier, head included, from images in [0, 1] to logits."""
    resolution = resolution or backbone(name).resolution
    check_resolution(name, resolution)
    weights, body = _renamed(name, _read(file)), empty_body(name, resolution)
    state = _body_state(backbone(name).name, resized(weights, body), body, str(file))
    body.load_state_dict(state, assign=True)
    width = backbone(name).width(body, resolution)
    heads = [
        key
        for key, tensor in weights.items()
        if key not in state and key.endswith("weight") and tensor.ndim > 1
    ]
    if len(heads) != 1 or weights[heads[0]][0].numel() != width:
        raise InputError(
            f"{file}: it holds no single linear head on {name}'s {width} features; "
            "save the whole classifier's state_dict, or give the model as file.py:function"
        )
    weight = weights[heads[0]].flatten(1)
    bias = weights.get(heads[0].removesuffix("weight") + "bias", torch.zeros(len(weight)))
    head = nn.Linear(width, len(weight))
    head.load_state_dict({"weight": weight, "bias": bias})
    return Classifier(preparation(name, resolution), body, head).eval().requires_grad_(False)


def _download(name: str) -> Mapping[str, Tensor]:
    try:
        return backbone(name).pretrained()
    except InputError:
        raise
    except Exception as error:  # Each HTTP client and file format has its own.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the weights {hub_id(name)} cannot be fetched ({cause}); "
            f"give a weights file with --set weights.{name}=FILE"
        ) from None


def _read(file: Path) -> Mapping[str, Tensor]:
    if not file.is_file():
        raise InputError(f"{file}: there is no such weights file; check the path")
    unreadable = InputError(
        f"{file}: this is not a file of plain tensors, or it is damaged; "
        "save the weights as .safetensors, or with torch.save(model.state_dict(), FILE)"
    )
    try:
        if file.suffix.lower() == ".safetensors":
            return load_file(file)
        content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # Unpickling damaged bytes can raise nearly anything.
        raise unreadable from error
    if not isinstance(content, Mapping):
        raise unreadable
    content = next((content[key] for key in _WRAPPERS if isinstance(content.get(key), Mapping)), content)
    return {str(key): value for key, value in content.items() if isinstance(value, Tensor)}


def _renamed(name: str, weights: Mapping[str, Tensor]) -> State:
    own, rename = empty_body(name, backbone(name).resolution).state_dict(), backbone(name).rename
    return {key if key in own else rename(_PREFIXES.sub("", key)): tensor for key, tensor in weights.items()}


def _body_state(name: str, weights: Mapping[str, Tensor], body: nn.Module, source: str) -> State:
    state = {}
    for key, wanted in body.state_dict().items():
        tensor = weights.get(key, wanted if key.endswith("num_batches_tracked") else None)
        if tensor is None:
            raise InputError(f"{source}: it has no {key}; give weights of {name}, from timm or torchvision")
        if tensor.ndim == 2 and wanted.ndim == 4 and tensor.numel() == wanted.numel():
            # torchvision's linear layers are convolutions in timm's VGG.
            tensor = tensor.reshape(wanted.shape)
        if tensor.shape != wanted.shape:
            raise InputError(
                f"{source}: {key} has shape {list(tensor.shape)} where {name} needs {list(wanted.shape)}; "
                f"give weights of {name}"
            )
        state[key] = tensor.detach().to(wanted.dtype).contiguous()
        if not state[key].sum().isfinite():
            raise InputError(f"{source}: {key} holds NaN or infinity; give the weights of a sound model")
    if deeper := [key for key in weights if key not in state and _extends(key, state)]:
        raise InputError(f"{source}: {name} has no {deeper[0]}; name the backbone that these weights are of")
    return state


def _extends(key: str, state: State) -> bool:
    """Whether `key` is a weight in a further block of the same kind, as ResNet-34 has beside ResNet-18."""
    return key.endswith("weight") and re.sub(r"\.\d+\.(?!.*\.\d+\.)", ".0.", key) in state
