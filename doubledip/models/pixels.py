"""The one conversion from stored images to what every model takes."""

import numpy as np

from doubledip.lazy import Tensor, torch


def to_tensor(images: np.ndarray, device: "torch.device | str") -> Tensor:
    """From uint8 or uint16 [B, H, W, 3] to float [B, 3, H, W] in [0, 1]."""
    values = torch.tensor(images, device=device).permute(0, 3, 1, 2)
    values = values.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    return values.div_(65535 if images.dtype == np.uint16 else 255)
