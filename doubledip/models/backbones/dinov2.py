"""DINOv2-S (Oquab et al. 2024), read out so that a linear head needs few images.

Its 768 features are two halves. The first says what the image shows, from the last block. The second says
what lies where, from a middle block, and matters for aligned images of one thing, such as scans.
"""

import timm
import torch
from scipy.linalg import hadamard
from torch import Tensor, nn
from torch.nn.functional import layer_norm, normalize

from doubledip.models.backbones.timm_model import TimmModel
from doubledip.models.device import computing_in

WIDTH = 384
#: The block, counted from 0, that gives the layout; and the layout's length beside the first half's 1.
LAYOUT_BLOCK, LAYOUT_LENGTH = 5, 0.5
#: The layout is that of so many cells across and down.
CELLS = 4
#: `bodies.resized` looks for this function in the module that defines a body.
checkpoint_filter_fn = timm.models.vision_transformer.checkpoint_filter_fn


class Body(timm.models.VisionTransformer):
    signs: Tensor

    def forward(self, images: Tensor) -> Tensor:  # type: ignore[override]
        with computing_in(torch.float32):
            tokens = self._pos_embed(self.patch_embed(images))
        for number, block in enumerate(self.blocks):
            tokens = block(tokens)
            if number == LAYOUT_BLOCK:
                layout = (layer_norm(tokens[:, 1:], (WIDTH,)) * self.signs).mean(1)
        tokens = self.norm(tokens)
        content = normalize(tokens[:, 0]) + normalize(tokens[:, 1:].mean(1))
        return torch.cat([normalize(content), LAYOUT_LENGTH * normalize(layout)], 1)


class DinoV2(TimmModel):
    sharp_enlarging = True
    layout_features = WIDTH

    def __init__(self, name: str, model: str) -> None:
        super().__init__(name, model)
        self.resolution = 224

    @property
    def weights_resolution(self) -> int:
        return self.config.input_size[-1]

    def build(self, resolution: int) -> nn.Module:
        body = super().build(resolution)
        body.__class__ = Body
        body.register_buffer("signs", _signs(resolution // 14), persistent=False)
        return body

    def width(self, body: nn.Module, resolution: int) -> int:
        return 2 * WIDTH


def _signs(patches: int) -> Tensor:
    """+1 or -1 for each patch and channel. A channel compares one half of the cells with the other half."""
    cell = torch.arange(patches) * CELLS // patches
    patterns = torch.tensor(hadamard(CELLS**2)[:, 1:], dtype=torch.float32)
    return patterns[(cell[:, None] * CELLS + cell).flatten()][:, torch.arange(WIDTH) % patterns.shape[1]]
