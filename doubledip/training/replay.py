"""Training steps as CUDA graphs. A GPU runs a small batch's kernels faster than Python can launch them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Recording:
    graph: torch.cuda.CUDAGraph
    #: Where the graph reads its inputs and leaves its result.
    inputs: list[Tensor]
    result: Tensor


class Replayed:
    """`step`, recorded once for each shape of its inputs and from then on replayed.

    Only its work on the GPU is repeated, so it must not read a tensor's values or any changing Python value.
    """

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self._step, self._stream, self._pool = step, torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self._recordings: dict[tuple[torch.Size, ...], Recording] = {}

    def __call__(self, *inputs: Tensor) -> Tensor:
        """The result holds until the next call."""
        shapes = tuple(each.shape for each in inputs)
        if (recording := self._recordings.get(shapes)) is None:
            # The step is taken as usual first, which lets cuDNN choose its kernels. Recording runs none.
            result = self._step(*inputs)
            graph, kept = torch.cuda.CUDAGraph(), [each.clone() for each in inputs]
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                self._recordings[shapes] = Recording(graph, kept, self._step(*kept))
            return result
        for place, value in zip(recording.inputs, inputs, strict=True):
            place.copy_(value)
        recording.graph.replay()
        return recording.result
