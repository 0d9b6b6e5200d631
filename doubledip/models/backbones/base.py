"""The interface of a backbone: how its body is built, and where its pretrained weights come from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn


class Backbone(ABC):
    #: What errors call it.
    name: str
    #: The side of the images that it was pretrained on, and how their pixels were normalised.
    resolution: int
    mean: Sequence[float]
    std: Sequence[float]
    #: Whether `build` works with parameters that hold no values, which saves initialising them.
    builds_empty = True
    #: Whether small images are enlarged with a Lanczos filter, which is sharper than the usual bilinear one.
    sharp_enlarging = False
    #: How many of its last features describe the image's layout. A private head uses them only if it can
    #: afford their noise.
    layout_features = 0

    @property
    def weights_resolution(self) -> int:
        """The side of the images that the position tables in its weights file are for."""
        return self.resolution

    @abstractmethod
    def build(self, resolution: int) -> nn.Module:
        """A randomly initialised body, from normalised images to feature vectors."""

    @abstractmethod
    def pretrained(self) -> Mapping[str, Tensor]:
        """The body's default weights, which may have to be downloaded."""

    def width(self, body: Any, resolution: int) -> int:
        """How many features the body gives its head."""
        return getattr(body, "head_hidden_size", None) or body.num_features

    def rename(self, key: str) -> str:
        """The body's name for a tensor that another library's weights file calls `key`."""
        return key
