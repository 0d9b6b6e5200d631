"""torch, imported only when it is first used.

Importing torch takes seconds. `plan`, `status` and `results` read the settings of every attack and defense
but run none, so those modules take torch from here.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["Tensor", "functional", "torch"]


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self._name), attribute)


if TYPE_CHECKING:
    import torch
    from torch import Tensor
    from torch.nn import functional
else:
    torch, functional = _LazyModule("torch"), _LazyModule("torch.nn.functional")
    #: For annotations only; `isinstance` needs `torch.Tensor`.
    Tensor = Any
