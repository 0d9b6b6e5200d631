"""A backbone's facts, found by running it once, on the meta device if it can. Nothing is downloaded."""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from doubledip.errors import InputError
from doubledip.models.backbones import backbone
from doubledip.models.bodies import empty_body
from doubledip.models.catalog import BUILT_IN, HEAD_LAYERS, Facts

_SMALL_RESOLUTIONS = (8, 16, 32, 64, 75, 96, 128)
_CUTS = 13


def layer_macs(name: str, resolution: int) -> np.ndarray:
    """The multiply-adds that each parameter tensor does for one image. Raises InputError if it cannot run."""

    def count(module: nn.Conv2d | nn.Linear, inputs: object, output: Tensor) -> None:
        macs[id(module.weight)] += output.numel() * module.weight[0].numel()

    source = backbone(name)
    device = "meta" if source.builds_empty else "cpu"
    try:
        body = empty_body(name, resolution).to(device)
        macs = {id(parameter): 0 for parameter in body.parameters()}
        width = source.width(body, resolution)
        for module in body.modules():
            if isinstance(module, nn.Conv2d | nn.Linear) and id(module.weight) in macs:
                module.register_forward_hook(count)
        with torch.no_grad():
            features = body(torch.zeros(1, 3, resolution, resolution, device=device))
    except InputError:
        raise
    except Exception as error:  # Models refuse a size in many ways.
        remedy = f"its own is {source.resolution}" if source.resolution else "set the `resolution` it needs"
        raise InputError(f"{source.name} cannot run at {resolution} px ({error}); {remedy}") from None
    if not isinstance(features, Tensor) or features.shape != (1, width):
        raise InputError(
            f"{source.name} does not give one feature vector per image; pool or flatten its output"
        )
    return np.array(list(macs.values()))


def _runs(name: str, resolution: int) -> bool:
    try:
        layer_macs(name, resolution)
    except InputError:
        return False
    return True


def backbone_facts(name: str, resolution: int | None = None) -> Facts:
    """`resolution` is for a user's backbone, which has none of its own."""
    return BUILT_IN.get(name) or measure(name, resolution)


@cache
def measure(name: str, resolution: int | None = None) -> Facts:
    own = backbone(name).resolution or resolution
    assert own
    macs = layer_macs(name, own)
    cuts = np.linspace(0, len(macs), _CUTS).round().astype(int)
    body = empty_body(name, own)
    return Facts(
        layers=len(macs) + HEAD_LAYERS,
        resolution=own,
        min_resolution=next((size for size in _SMALL_RESOLUTIONS if size < own and _runs(name, size)), own),
        parameters=sum(parameter.numel() for parameter in body.parameters()),
        width=backbone(name).width(body, own),
        macs=(total := max(1, int(macs.sum()))),
        tail_share=tuple(round(float(macs[cut:].sum() / total), 2) for cut in cuts),
    )
