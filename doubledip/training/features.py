"""The frozen trunk's output, computed once per image instead of once per epoch."""

from __future__ import annotations

import shutil
import tempfile
from typing import TYPE_CHECKING

import numpy as np

from doubledip.lazy import Tensor, torch
from doubledip.models.pixels import to_tensor
from doubledip.training.runtime import Runtime

if TYPE_CHECKING:
    from doubledip.models.network import Network

#: The head sees centred features of this typical length, so one learning rate suits every backbone.
FEATURE_NORM = 8.0
MAX_ON_DISK = 32 * 2**30


class Features:
    """Kept in the first that has room of GPU, memory and a nameless temporary file; or computed on demand."""

    def __init__(self, network: Network, images: np.ndarray, runtime: Runtime) -> None:
        self._network, self._images = network, images
        self._cache: list[Tensor] = []
        if not (network.architecture.frozen or network.head_only):
            return
        batch = runtime.batch
        starts = range(0, len(images), batch)
        computed = runtime.map(lambda start: self._compute(images[start : start + batch]), starts)
        for start, parts in zip(starts, computed, strict=True):
            self._cache = self._cache or self._allocate(parts, runtime)
            if not self._cache:
                return
            for kept, part in zip(self._cache, parts, strict=True):
                kept[start : start + batch] = part

    def __getitem__(self, rows: Tensor) -> tuple[Tensor, ...]:
        if not self._cache:
            return self._compute(self._images[rows.cpu().numpy()])
        device = self._network.device
        return tuple(kept.index_select(0, rows.to(kept.device)).to(device) for kept in self._cache)

    def _compute(self, images: np.ndarray) -> tuple[Tensor, ...]:
        with torch.no_grad():
            return self._network.trunk(to_tensor(images, self._network.device))

    def _allocate(self, parts: tuple[Tensor, ...], runtime: Runtime) -> list[Tensor]:
        shapes = [(len(self._images), *part.shape[1:]) for part in parts]
        size = len(self._images) * sum(part[0].nbytes for part in parts)
        if self._network.device.type != "cpu" and size <= runtime.gpu_room:
            return [torch.empty(shape, device=self._network.device) for shape in shapes]
        if size <= runtime.memory_room:
            return [torch.empty(shape) for shape in shapes]
        if size > min(MAX_ON_DISK, shutil.disk_usage(tempfile.gettempdir()).free // 4):
            return []
        return [_on_disk(shape) for shape in shapes]


def _on_disk(shape: tuple[int, ...]) -> Tensor:
    with tempfile.TemporaryFile() as file:
        return torch.from_numpy(np.memmap(file, np.float32, "w+", shape=shape))
