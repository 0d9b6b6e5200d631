"""A frozen backbone's features that need not be computed again: those of records, and of recent queries."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping

import numpy as np
import torch
import xxhash
from torch import Tensor

from doubledip.models.pixels import to_tensor


def digest(pixels: Tensor) -> bytes:
    """16 bytes that identify the pixels of one image, or of a batch."""
    return xxhash.xxh3_128_digest(pixels.detach().cpu().contiguous().numpy().data, seed=pixels.shape[-1])


def digests_of(images: np.ndarray, device: torch.device) -> list[bytes]:
    """The digest of each stored image, as a model on `device` is given it."""
    return [digest(to_tensor(image[None], device)[0]) for image in images]


def look_up(known: Mapping[bytes, Tensor], images: Tensor) -> Tensor | None:
    """The features of `images`, if `known` has them all under their digests."""
    rows = []
    for image in images:
        if (row := known.get(digest(image))) is None:
            return None
        rows.append(row)
    return torch.stack(rows).to(images.device)


def _batch_digest(images: Tensor) -> bytes:
    """A GPU first folds each image into a number, since copying large ones takes as long as their pass."""
    if images.is_cpu:
        return digest(images)
    bits = images.flatten(1).contiguous().view(torch.int32)
    generator = torch.Generator(images.device).manual_seed(0)
    factors = torch.randint(2**62, bits.shape[1:], generator=generator, device=images.device)
    return digest((bits * (2 * factors + 1)).sum(1))


class Memo:
    """A thread-safe cache of features by batch of images, which forgets the least recently used first.

    It holds whole batches, because an image's features may be rounded otherwise in a batch of another size.
    """

    def __init__(self, max_bytes: int) -> None:
        self._free = max_bytes
        self._entries: OrderedDict[Hashable, Tensor] = OrderedDict()
        self._lock = threading.Lock()

    def features(self, network: Hashable, images: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        key = (network, images.shape, images.device.type, _batch_digest(images))
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key].to(images.device, copy=True)
        features = compute(images)
        kept = features.to("cpu", copy=True)
        with self._lock:
            if key not in self._entries:
                self._entries[key] = kept
                self._free -= features.nbytes
            while self._free < 0:
                self._free += self._entries.popitem(last=False)[1].nbytes
        return features


MEMO = Memo(max_bytes=256 * 2**20)
