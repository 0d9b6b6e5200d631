"""Any model of timm's, which is also where `vgg19`, `resnet18` and `swin_t` come from."""

import re
from collections.abc import Mapping
from typing import Any

import huggingface_hub
import timm
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from doubledip.errors import InputError, suggest
from doubledip.models.backbones.base import Backbone

_HUB_FILE = "model.safetensors"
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


class TimmModel(Backbone):
    def __init__(self, name: str, model: str) -> None:
        """`model` is timm's name for it, with or without the tag of its weights."""
        self.name, self.model, self.config = name, model, _config(model)
        self.resolution, self.mean, self.std = self.config.input_size[-1], self.config.mean, self.config.std

    def build(self, resolution: int) -> nn.Module:
        size: dict[str, Any] = {"img_size": resolution} if self.config.fixed_input_size else {}
        return timm.create_model(self.model, num_classes=0, **size)

    def pretrained(self) -> Mapping[str, Tensor]:
        repository, url = self.config.hf_hub_id, self.config.url
        if not (repository or url):
            raise LookupError("timm has none; use frozen: scratch")
        if not repository:
            return torch.hub.load_state_dict_from_url(str(url), map_location="cpu", weights_only=True)
        path = huggingface_hub.try_to_load_from_cache(repository, _HUB_FILE)
        if not isinstance(path, str):
            # Asked once, so that a hub out of reach is reported without the download's long retries.
            huggingface_hub.get_hf_file_metadata(
                huggingface_hub.hf_hub_url(repository, _HUB_FILE), timeout=15
            )
            path = huggingface_hub.hf_hub_download(repository, _HUB_FILE)
        return load_file(path)

    def rename(self, key: str) -> str:
        for family, rules in _RENAMES.items():
            for pattern, replacement in rules if self.model.startswith(family) else ():
                key = re.sub(pattern, replacement, key)
        return key


def _config(model: str) -> timm.models.PretrainedCfg:
    if not timm.is_model(model):
        remedy = suggest(model, timm.list_models())
        remedy = remedy if remedy.endswith("?") else "use a name from timm.list_models()"
        raise InputError(f'timm has no model "{model}"; {remedy}')
    try:
        return timm.models.get_pretrained_cfg(model) or timm.models.PretrainedCfg()
    except RuntimeError:
        tagged = timm.list_pretrained(model.split(".")[0] + ".*") or [model.split(".")[0]]
        raise InputError(f'timm has no weights "{model}"; {suggest(model, tagged)}') from None
