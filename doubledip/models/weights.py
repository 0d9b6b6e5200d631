"""Pretrained weights from the hub or from a file, checked against the network. No pickled code is run."""

import re
from collections.abc import Mapping
from pathlib import Path

import huggingface_hub
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from doubledip.errors import InputError
from doubledip.models.bodies import State, config, empty_body, preparation, resized, width
from doubledip.models.catalog import BUILT_IN, hub_id
from doubledip.models.layers import Classifier
from doubledip.models.measure import layer_macs

_HUB_FILE = "model.safetensors"
_WRAPPERS = ("state_dict", "model_state_dict", "model")
_PREFIXES = re.compile(r"^((module|model|_orig_mod|body)\.)+")
#: From torchvision's names to timm's.
_RENAMES = {
    "vgg": [
        (r"^classifier\.0\.", "pre_logits.fc1."),
        (r"^classifier\.3\.", "pre_logits.fc2."),
        (r"^classifier\.6\.", "head.fc."),
    ],
    "swin": [
        (r"^features\.0\.0\.", "patch_embed.proj."),
        (r"^features\.0\.2\.", "patch_embed.norm."),
        *((rf"^features\.{2 * stage + 1}\.", f"layers.{stage}.blocks.") for stage in range(4)),
        *((rf"^features\.{2 * stage}\.", f"layers.{stage}.downsample.") for stage in range(1, 4)),
        (r"\.mlp\.0\.", ".mlp.fc1."),
        (r"\.mlp\.3\.", ".mlp.fc2."),
    ],
}


def fetch_weights(name: str, file: Path | None) -> State:
    """The state of the pretrained body."""
    weights = _read(file) if file else _download(name)
    body = empty_body(name, config(name).input_size[-1])
    return _body_state(name, _renamed(name, weights), body, str(file or hub_id(name)))


def check_resolution(name: str, resolution: int) -> None:
    if name not in BUILT_IN:
        layer_macs(name, resolution)
    elif resolution < (least := BUILT_IN[name].min_resolution):
        raise InputError(f"{name} cannot run at {resolution} px; use a resolution of {least} or more")


def load_classifier(name: str, file: Path, resolution: int | None) -> nn.Module:
    """A user's fine-tuned classifier, head included, from images in [0, 1] to logits."""
    resolution = resolution or config(name).input_size[-1]
    check_resolution(name, resolution)
    weights, body = _renamed(name, _read(file)), empty_body(name, resolution)
    state = _body_state(name, resized(weights, body), body, str(file))
    body.load_state_dict(state, assign=True)
    heads = [
        key
        for key, tensor in weights.items()
        if key not in state and key.endswith("weight") and tensor.ndim > 1
    ]
    if len(heads) != 1 or weights[heads[0]][0].numel() != width(body):
        raise InputError(
            f"{file}: it holds no single linear head on {name}'s {width(body)} features; "
            "save the whole classifier's state_dict, or give the model as file.py:function"
        )
    weight = weights[heads[0]].flatten(1)
    bias = weights.get(heads[0].removesuffix("weight") + "bias", torch.zeros(len(weight)))
    head = nn.Linear(width(body), len(weight))
    head.load_state_dict({"weight": weight, "bias": bias})
    return Classifier(preparation(name, resolution), body, head).eval().requires_grad_(False)


def _download(name: str) -> Mapping[str, Tensor]:
    source, remedy = config(name), f"give a weights file with --set weights.{name}=FILE"
    if not (source.hf_hub_id or source.url):
        raise InputError(f"{name} has no pretrained weights; use frozen: scratch, or {remedy}")
    try:
        if not source.hf_hub_id:
            return torch.hub.load_state_dict_from_url(str(source.url), map_location="cpu", weights_only=True)
        path = huggingface_hub.try_to_load_from_cache(source.hf_hub_id, _HUB_FILE)
        if not isinstance(path, str):
            # Asked once, so that a hub out of reach is reported without the download's long retries.
            url = huggingface_hub.hf_hub_url(source.hf_hub_id, _HUB_FILE)
            huggingface_hub.get_hf_file_metadata(url, timeout=15)
            path = huggingface_hub.hf_hub_download(source.hf_hub_id, _HUB_FILE)
        return load_file(path)
    except Exception as error:  # Each HTTP client and file format has its own.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"the weights {hub_id(name)} cannot be fetched ({cause}); {remedy}") from None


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
    model = hub_id(name).removeprefix("timm/")
    rules = next((rules for family, rules in _RENAMES.items() if model.startswith(family)), [])
    own = empty_body(name, config(name).input_size[-1]).state_dict()
    renamed = {}
    for key, tensor in weights.items():
        new = key if key in own else _PREFIXES.sub("", key)
        for pattern, replacement in rules:
            new = re.sub(pattern, replacement, new)
        renamed[new] = tensor
    return renamed


def _body_state(name: str, weights: Mapping[str, Tensor], body: nn.Module, source: str) -> State:
    state = {}
    for key, wanted in body.state_dict().items():
        tensor = weights.get(key, wanted if key.endswith("num_batches_tracked") else None)
        if tensor is None:
            raise InputError(f"{source}: it has no {key}; give weights of {name}, from timm or torchvision")
        if tensor.ndim == 2 and wanted.ndim == 4 and tensor.numel() == wanted.numel():
            tensor = tensor.reshape(
                wanted.shape
            )  # torchvision's linear layers are convolutions in timm's VGG.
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
