"""Features that this process has computed before, shared by trials that differ only in their head."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable

from torch import Tensor


class Memo:
    """A thread-safe cache of features by batch of images, which forgets the least recently used first."""

    def __init__(self, max_bytes: int) -> None:
        self._free = max_bytes
        self._entries: OrderedDict[Hashable, Tensor] = OrderedDict()
        self._lock = threading.Lock()

    def features(self, network: Hashable, images: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        key = (network, images.shape, hashlib.sha256(images.detach().contiguous().numpy().data).digest())
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key].clone()
        features = compute(images)
        with self._lock:
            if key not in self._entries:
                self._entries[key] = features.clone()
                self._free -= features.nbytes
            while self._free < 0:
                self._free += self._entries.popitem(last=False)[1].nbytes
        return features


MEMO = Memo(max_bytes=256 * 2**20)
