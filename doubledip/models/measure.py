"""A backbone's facts, found by running it on the meta device, where nothing is computed or downloaded."""

import numpy as np
import torch
from torch import Tensor, nn

from doubledip.errors import InputError
from doubledip.models.bodies import config, empty_body, width
from doubledip.models.catalog import HEAD_LAYERS, Facts

_SMALL_RESOLUTIONS = (8, 16, 32, 64, 75, 96, 128)
_CUTS = 13


def layer_macs(name: str, resolution: int) -> np.ndarray:
    """The multiply-adds that each parameter tensor does for one image. Raises InputError if it cannot run."""

    def count(module: nn.Conv2d | nn.Linear, inputs: object, output: Tensor) -> None:
        macs[id(module.weight)] += output.numel() * module.weight[0].numel()

    config(name)
    try:
        body = empty_body(name, resolution).to("meta")
        macs = {id(parameter): 0 for parameter in body.parameters()}
        for module in body.modules():
            if isinstance(module, nn.Conv2d | nn.Linear):
                module.register_forward_hook(count)
        with torch.no_grad():
            features = body(torch.empty(1, 3, resolution, resolution, device="meta"))
    except Exception as error:  # timm's models refuse a size in many ways.
        own = config(name).input_size[-1]
        raise InputError(f"{name} cannot run at {resolution} px ({error}); its own is {own}") from None
    if not isinstance(features, Tensor) or features.shape != (1, width(body)):
        raise InputError(f"{name} does not give one feature vector per image; choose another backbone")
    return np.array(list(macs.values()))


def _runs(name: str, resolution: int) -> bool:
    try:
        layer_macs(name, resolution)
    except InputError:
        return False
    return True


def measure(name: str) -> Facts:
    own = config(name).input_size[-1]
    macs = layer_macs(name, own)
    cuts = np.linspace(0, len(macs), _CUTS).round().astype(int)
    return Facts(
        layers=len(macs) + HEAD_LAYERS,
        resolution=own,
        min_resolution=next((size for size in _SMALL_RESOLUTIONS if size < own and _runs(name, size)), own),
        parameters=sum(parameter.numel() for parameter in empty_body(name, own).parameters()),
        macs=int(macs.sum()),
        tail_share=tuple(round(float(macs[cut:].sum() / macs.sum()), 2) for cut in cuts),
    )
