"""A user's own backbone: `NAME()` in their file returns a module from images in [0, 1] to features."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from doubledip.errors import InputError
from doubledip.models.backbones.base import Backbone
from doubledip.models.seeding import seeded
from doubledip.spec import code


class UserBackbone(Backbone):
    #: It has no size of its own, and normalises for itself.
    resolution = 0
    mean, std = (0.0,) * 3, (1.0,) * 3
    builds_empty = False

    def __init__(self, pinned: str) -> None:
        self.pinned, self.name = pinned, code.shown(pinned)

    def build(self, resolution: int) -> nn.Module:
        body = self._call()
        # `NAME()` may have loaded pretrained weights, which training from scratch must not start from.
        for module in body.modules():
            if callable(reset := getattr(module, "reset_parameters", None)):
                reset()
        return body

    def pretrained(self) -> Mapping[str, Tensor]:
        with seeded(0):
            return self._call().state_dict()

    def width(self, body: Any, resolution: int) -> int:
        with torch.no_grad():
            return body(torch.zeros(2, 3, resolution, resolution)).shape[-1]

    def _call(self) -> nn.Module:
        factory = code.load(self.pinned)
        with code.blaming(self.name):
            body = factory()
        if not isinstance(body, nn.Module):
            raise InputError(f"{self.name} returned a {type(body).__name__}; return a torch.nn.Module")
        return copy.deepcopy(body).to("cpu", torch.float32)  # It may return the same module every time.
